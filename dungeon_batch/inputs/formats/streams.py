"""What the formats without a footer share: open a file, compressed or not, and group its rows into batches."""

import bz2
import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, TypeVar

import pyarrow as pa
from zlib_ng import gzip_ng, zlib_ng

from dungeon_batch.engine.storage.failures import UnsupportedFileError, damaged
from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.file_formats import MAGIC_BYTES, compression_of
from dungeon_batch.inputs.formats.format import RawFile

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BATCH_BYTES = 2**22
BATCH_ROWS = 2**15

_LONGEST_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}  # that of `zstd --long=31`
_DAMAGE: tuple[Any, ...] = (
    EOFError,
    zlib.error,
    zlib_ng.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
)
S = TypeVar("S", bound=Collection[object])

DUNGEON = "dungeon"  # the name of the grid column, if the file gives it none


def not_utf8(path: str) -> DungeonBatchError:
    return DungeonBatchError(f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").')


def too_large(path: str, what: str, most: int, advice: str) -> DungeonBatchError:
    return DungeonBatchError(
        f"{path}: {what} may have at most {most >> 20} MiB, as it is kept in memory. {advice}"
    )


@contextmanager
def opened(file: RawFile, unzip: bool = True) -> Iterator[IO[bytes]]:
    """Yield a stream of the decompressed bytes. Seeking is cheap only if the file is not compressed.

    Errors that reading raises in the block are turned into ours, with the file's path.
    """
    store, codec = file.store, file.codec
    try:
        with store.open(file.path, file.size) as stored:
            stream = io.BufferedReader(stored, store.least_read)
            if codec and (unzip or codec != "zip"):
                stream = io.BufferedReader(_decompressing(file.path, stream, codec))
                if (inner := compression_of(stream.peek(MAGIC_BYTES))) not in (None, "zip"):  # as .npz is
                    raise UnsupportedFileError(f"{file.path} holds {inner} inside {codec}. Unpack it.")
            yield stream
    except _DAMAGE as error:
        raise damaged(file.path, str(error) or "it is cut short") from None
    except UnicodeDecodeError:
        raise not_utf8(file.path) from None
    except MemoryError:
        raise
    except (OSError, pa.ArrowException) as error:  # only the operating system's errors have an errno
        if getattr(error, "errno", None):
            raise store.translate(error, file.path) from None
        raise damaged(file.path, error) from None


def _decompressing(path: str, stream: IO[bytes], codec: str) -> Any:
    match codec:
        case "gzip":
            return gzip_ng.open(stream)  # type: ignore[no-untyped-call]
        case "zstd":
            return zstd.open(stream, options=_LONGEST_WINDOW)
        case "bzip2":
            return _Concatenated(stream, bz2.BZ2Decompressor)
        case "xz":
            return _Concatenated(stream, lzma.LZMADecompressor)
        case "zip":
            return _only_member(path, zipfile.ZipFile(stream))
    raise UnsupportedFileError(f"{path} is compressed with {codec}, which is not read. Decompress it.")


class _Concatenated(io.RawIOBase):
    """Reads concatenated compressed streams. `bz2.open` and `lzma.open` stop silently at padding or damage."""

    def __init__(
        self, stream: IO[bytes], new: Callable[[], bz2.BZ2Decompressor | lzma.LZMADecompressor]
    ) -> None:
        self._stream, self._new, self._current = stream, new, new()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            data = b""
            if self._current.eof:
                data = self._current.unused_data
                while not (data := data.lstrip(b"\0")):
                    if not (data := self._stream.read(2**16)):
                        return 0
                self._current = self._new()
            elif self._current.needs_input and not (data := self._stream.read(2**16)):
                raise EOFError
            if text := self._current.decompress(data, len(buffer)):
                buffer[: len(text)] = text
                return len(text)


def _only_member(path: str, archive: zipfile.ZipFile) -> IO[bytes]:
    names = [
        name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")
    ]
    if len(names) != 1:
        raise UnsupportedFileError(
            f"{path} is a zip archive of {len(names)} files, not of one. Unpack it, or save a workbook as CSV."
        )
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # a password, or a rare method
        raise UnsupportedFileError(f"{path} cannot be unpacked here ({error}). Unpack it first.") from None


def read_whole(file: RawFile, what: str, most: int, advice: str) -> bytes:
    """Return all the decompressed bytes, or refuse the file if they are more than `most`."""
    chunks, size = [], 0
    if file.size <= most:
        with opened(file) as stream:
            while size <= most and (chunk := stream.read(file.store.least_read)):
                chunks.append(chunk)
                size += len(chunk)
    if max(file.size, size) > most:
        raise too_large(file.path, what, most, advice)
    return b"".join(chunks)


def text_of(path: str, data: bytes) -> str:
    if b"\0" in data[:4] and data[:4].strip(b"\0"):  # UTF-16 without a byte order mark
        raise not_utf8(path)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise not_utf8(path) from None


def batch_of(columns: Mapping[str, pa.Array], rows: int) -> pa.RecordBatch:
    """Return a batch of these columns. It has `rows` rows even if there are no columns."""
    return pa.record_batch(dict(columns)) if columns else pa.record_batch({"": pa.nulls(rows)}).select([])


def in_batches(sized: Iterable[tuple[S, int]]) -> Iterator[list[S]]:
    """Group (row, bytes) pairs into lists of rows that each fill one batch."""
    rows: list[S] = []
    held = 0
    for row, size in sized:
        rows.append(row)
        held += size
        if held >= BATCH_BYTES or len(rows) >= BATCH_ROWS:
            yield rows
            rows, held = [], 0
    if rows:
        yield rows
