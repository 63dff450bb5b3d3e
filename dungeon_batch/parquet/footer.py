"""Read a Parquet footer, and tell a damaged file from an unreachable one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from dungeon_batch.errors import CONVERT, DamagedFileError
from dungeon_batch.parquet.arrow_internals import LeafReader
from dungeon_batch.schemas import Schema
from dungeon_batch.stores.retries import retrying
from dungeon_batch.stores.store import Store

MAGIC = b"PAR1"
_TAIL = 2**16
_DIGEST_BLOCK = 2**23
_SIGNATURE = 28  # the bytes that follow the plaintext footer of a file with encrypted columns
_DECRYPT = "is encrypted, and dungeon-batch takes no keys. Write a decrypted copy and solve that."


@dataclass(frozen=True, slots=True)
class Columns:
    schema: Schema
    leaves: dict[str, list[int]]  # the Parquet columns of each top-level column


@dataclass(frozen=True)
class Footer:
    """Use `group_sizes` and `columns` within `decoding`: they look deeper than reading the footer did."""

    metadata: pq.FileMetaData
    thrift: bytes
    data_size: int  # the bytes before the footer

    @property
    def key_values(self) -> dict[bytes, bytes]:
        return self.metadata.metadata or {}

    @cached_property
    def group_rows(self) -> list[int]:
        """The rows of each row group. The footer's own total is sometimes wrong."""
        return [self.metadata.row_group(k).num_rows for k in range(self.metadata.num_row_groups)]

    @cached_property
    def group_sizes(self) -> list[int]:
        """The stored bytes of each row group."""
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        return [
            sum(group.column(k).total_compressed_size for k in range(group.num_columns)) for group in groups
        ]

    @cached_property
    def columns(self) -> Columns:
        reader = LeafReader(pa.BufferReader(b""), self.metadata)
        leaves: dict[str, list[int]] = {}
        int96 = set()
        for leaf, name in enumerate(reader.leaf_owners):
            leaves.setdefault(name, []).append(leaf)
            if self.metadata.schema.column(leaf).physical_type == "INT96":
                int96.add(name)
        return Columns(Schema(reader.schema, frozenset(int96)), leaves)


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


@retrying
def read_footer(store: Store, path: str, size: int) -> Footer:
    with store.open(path, size) as file, decoding(store, path):
        tail = file.read_at(min(size, _TAIL), max(size - _TAIL, 0))
        length = int.from_bytes(tail[-8:-4], "little")
        if tail[-4:] != MAGIC or length + 12 > size:
            raise _not_parquet(path, file.read_at(min(size, 512), 0), tail)
        tail = file.read_at(length + 8, size - length - 8) if length + 8 > len(tail) else tail[-length - 8 :]
        metadata = pq.read_metadata(pa.BufferReader(MAGIC + tail))
        if length - metadata.serialized_size == _SIGNATURE:
            raise DamagedFileError(f"{path} {_DECRYPT}")
        footer = Footer(metadata, tail[:-8], size - length - 8)
        if min(footer.group_rows, default=0) < 0:
            raise damaged(path, "a row group has a negative number of rows")
        return footer


@dataclass(frozen=True, slots=True)
class Fingerprint:
    data: str  # XXH3-64 of the bytes before the footer
    rows: int


def footer_digest(store: Store, path: str, size: int) -> str:
    """The XXH3-64 of `Footer.thrift`, without the cost of parsing it."""
    tail = store.read(path, max(size - _TAIL, 0), min(size, _TAIL))
    length = min(int.from_bytes(tail[-8:-4], "little") + 8, size)
    tail = store.read(path, size - length, length) if length > len(tail) else tail[-length:]
    return xxhash.xxh3_64_hexdigest(tail[:-8])


def fingerprint(store: Store, path: str, size: int) -> Fingerprint:
    """Reads the whole file."""
    footer, digest = read_footer(store, path, size), xxhash.xxh3_64()
    for at in range(0, footer.data_size, _DIGEST_BLOCK):
        digest.update(store.read(path, at, min(_DIGEST_BLOCK, footer.data_size - at)))
    return Fingerprint(digest.hexdigest(), sum(footer.group_rows))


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
