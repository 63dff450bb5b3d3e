"""Read a Parquet footer, and tell a damaged file from an unreachable one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from dungeon_batch.errors import DamagedFileError
from dungeon_batch.inputs.listing import CONVERT
from dungeon_batch.stores.store import Store

MAGIC = b"PAR1"
_TAIL = 2**16
_SIGNATURE = 28  # the bytes that follow the plaintext footer of a file with encrypted columns
_DECRYPT = "is encrypted, and dungeon-batch takes no keys. Write a decrypted copy and solve that."


@dataclass(frozen=True, slots=True)
class Footer:
    metadata: pq.FileMetaData
    thrift: bytes
    data_size: int  # the bytes before the footer

    @property
    def key_values(self) -> dict[bytes, bytes]:
        return self.metadata.metadata or {}

    @property
    def group_rows(self) -> list[int]:
        """The rows of each row group. The footer's own total is sometimes wrong."""
        return [self.metadata.row_group(k).num_rows for k in range(self.metadata.num_row_groups)]


def damaged(path: str, cause: object) -> DamagedFileError:
    return DamagedFileError(f"{path} is damaged: {' '.join(str(cause).split()).rstrip('.')[:300]}.")


@contextmanager
def decoding(store: Store, path: str) -> Iterator[None]:
    """pyarrow raises OSError for bad bytes too; only the operating system's errors carry a number."""
    try:
        yield
    except MemoryError:
        raise
    except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
        raise (
            store.translate(error, path) if getattr(error, "errno", None) else damaged(path, error)
        ) from None


def read_footer(store: Store, path: str, size: int) -> Footer:
    with store.open(path, size) as file, decoding(store, path):
        tail = file.read_at(min(size, _TAIL), max(size - _TAIL, 0))
        length = int.from_bytes(tail[-8:-4], "little")
        if tail[-4:] != MAGIC or length + 12 > size:
            raise _not_parquet(path, file.read_at(min(size, 512), 0), tail)
        tail = file.read_at(length + 8, size - length - 8) if length + 8 > len(tail) else tail[-length - 8 :]
        reader = pq.ParquetReader()
        reader.open(pa.BufferReader(MAGIC + tail))
        if length - reader.metadata.serialized_size == _SIGNATURE:
            raise DamagedFileError(f"{path} {_DECRYPT}")
        return Footer(reader.metadata, tail[:-8], size - length - 8)


def _not_parquet(path: str, head: bytes, tail: bytes) -> DamagedFileError:
    if tail.endswith(b"PARE"):
        return DamagedFileError(f"{path} {_DECRYPT}")
    if not head or head.startswith(MAGIC):
        return damaged(path, "it is cut short, or still being written" if head else "it is empty")
    text, name = head.decode("utf-8-sig", "ignore").strip(), path.lower()
    is_text = "".join(text.split()).isprintable() and len(text) > len(head) / 2
    if (is_text and text.startswith(("[", "{"))) or name.endswith((".json", ".jsonl", ".json.gz")):
        return DamagedFileError(f"{path} looks like JSON, and {CONVERT}")
    if (is_text and any(mark in text for mark in ",;\t")) or name.endswith((".csv", ".tsv", ".csv.gz")):
        return DamagedFileError(f"{path} looks like CSV, and {CONVERT}")
    return damaged(path, "it neither begins nor ends as a Parquet file does")
