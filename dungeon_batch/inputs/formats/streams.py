"""The bytes and the text of a file, compressed or not, on any store."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa

from dungeon_batch.errors import DamagedFileError, DungeonBatchError
from dungeon_batch.outputs.receipts import Source
from dungeon_batch.parquet.refusals import LFS_POINTER, lfs_pointer
from dungeon_batch.stores.store import Entry, Store

BATCH_BYTES = 2**22
BATCH_ROWS = 2**15

# A link's target often has no suffix, so a file's first bytes name its codec.
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}


def codec_of(store: Store, file: Entry | Source) -> str | None:
    """Every reader begins here, so this also refuses what only stands in for a file."""
    head = store.read(file.path, 0, min(file.size, len(LFS_POINTER)))
    if head == LFS_POINTER:
        raise lfs_pointer(file.path)
    return next((codec for magic, codec in _CODECS.items() if head.startswith(magic)), None)


def damaged(path: str, cause: object) -> DamagedFileError:
    return DamagedFileError(f"{path} is damaged: {str(cause).rstrip('.')}.")


def not_utf8(path: str) -> DungeonBatchError:
    return DungeonBatchError(f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").')


def too_large(path: str, what: str, most: int, way_out: str) -> DungeonBatchError:
    return DungeonBatchError(
        f"{path}: {what} is held whole, and may have at most {most >> 20} MiB. {way_out}"
    )


@contextmanager
def opened(store: Store, file: Entry | Source) -> Iterator[IO[bytes]]:
    """The decompressed bytes. Only a file that is not compressed can seek."""
    codec = codec_of(store, file)
    try:
        with store.open(file.path, file.size) as stored:
            raw = stored
            if codec:
                raw = pa.CompressedInputStream(pa.BufferedInputStream(stored, store.least_read), codec)
            yield io.BufferedReader(raw, store.least_read)
    except UnicodeDecodeError:
        raise not_utf8(file.path) from None
    except MemoryError:
        raise
    except (OSError, pa.ArrowException) as error:  # only the operating system's errors carry a number
        if getattr(error, "errno", None):
            raise store.translate(error, file.path) from None
        raise damaged(file.path, error) from None


def whole(store: Store, file: Entry | Source, what: str, most: int, way_out: str) -> bytes:
    """All the decompressed bytes, or a refusal if they are more than `most`."""
    chunks, size = [], 0
    if file.size <= most:
        with opened(store, file) as stream:
            while size <= most and (chunk := stream.read(store.least_read)):
                chunks.append(chunk)
                size += len(chunk)
    if max(file.size, size) > most:
        raise too_large(file.path, what, most, way_out)
    return b"".join(chunks)


def text_of(path: str, data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise not_utf8(path) from None
