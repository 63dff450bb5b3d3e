"""Read and check a Parquet footer, and say why a file cannot be read.

pyarrow trusts a footer: it stops at a row count that is too low, and some contradictions abort the process. A file is
called damaged only if no writer makes such files.
"""

import base64
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from msgspec.structs import replace

from dungeon_batch.engine.parquet import thrift
from dungeon_batch.engine.parquet.arrow_internals import LeafReader, without_lacking_types
from dungeon_batch.engine.parquet.structs import (
    MAGIC,
    Codec,
    Column,
    ColumnChunk,
    Converted,
    FileMetaData,
    KeyValue,
    Leaf,
    Physical,
    SchemaElement,
    columns_of,
)
from dungeon_batch.engine.parquet.thrift import Malformed
from dungeon_batch.engine.schemas import LACKING_TYPE, PARQUET_TYPE, Schema, note, noted
from dungeon_batch.engine.storage.failures import (
    LFS_POINTER,
    UnsupportedFileError,
    damaged,
    lfs_pointer,
    one_line,
    retrying,
)
from dungeon_batch.engine.storage.store import Store
from dungeon_batch.errors import DungeonBatchError, option, quoted
from dungeon_batch.file_formats import compression_of

ARROW = b"ARROW:schema"
_TAIL = 2**16  # the bytes that are read first, which hold most footers
_DIGEST_BLOCK = 2**23
_CODECS, _PHYSICAL_TYPES = frozenset(Codec), frozenset(Physical)
_NOT_IMPLEMENTED = ("not yet implemented", "not implemented", "not built")  # in pyarrow's OSErrors
# How ORC, Avro, HDF5, SQLite, MATLAB, 7-Zip and pickle files begin.
_OTHER_FORMATS = (
    b"ORC",
    b"Obj\x01",
    b"\x89HDF",
    b"SQLite format",
    b"MATLAB",
    b"7z\xbc\xaf",
    b"\x80\x04",
    b"\x80\x05",
)
# Phrases in pyarrow's errors that mean a limit, and not damage.
_LIMITS = {
    "Exceeded size limit": "a value of over 100 MB or a list of over a million entries",
    "too deeply nested": "a schema that is nested over 100 levels deep",
}


@dataclass(frozen=True)
class Footer:
    """A footer that has been checked for contradictions. `schema` can still fail, so use it within `decoding`."""

    metadata: pq.FileMetaData  # as pyarrow reads it
    stated: FileMetaData  # as our own Thrift decoder reads it
    columns: list[Column]
    lacking: dict[int, str]  # the positions of columns whose type pyarrow lacks, with its error for each
    thrift: bytes  # as it is stored
    data_size: int  # the bytes before the footer

    @cached_property
    def key_values(self) -> dict[bytes, bytes]:
        return _key_values(self.stated)

    @property
    def created_by(self) -> bytes:
        return self.stated.created_by or b""

    @cached_property
    def group_rows(self) -> list[int]:
        """The rows of each row group. The footer's own total is sometimes wrong."""
        return [group.num_rows for group in self.stated.row_groups]

    @cached_property
    def group_sizes(self) -> list[int]:
        """The stored bytes of each row group."""
        groups = self.stated.row_groups
        return [sum(chunk.meta_data.total_compressed_size for chunk in group.columns) for group in groups]

    @cached_property
    def leaves(self) -> dict[str, list[Leaf]]:
        """The Parquet columns that make up each top-level column, by its name."""
        leaves: dict[str, list[Leaf]] = {}
        for column in self.columns:
            leaves.setdefault(column.name, []).extend(column.leaves)
        return leaves

    @cached_property
    def schema(self) -> Schema:
        """The columns as pyarrow reads them, with notes on the types that it loses or lacks."""
        arrow = LeafReader(pa.BufferReader(b""), self.metadata).schema
        fields = [_with_type_note(field, column) for field, column in zip(arrow, self.columns, strict=True)]
        for position, cause in self.lacking.items():
            fields[position] = noted(fields[position], LACKING_TYPE, cause.encode())
        int96 = frozenset(
            column.name
            for column in self.columns
            if any(leaf.element.type == Physical.INT96 for leaf in column.leaves)
        )
        return Schema(pa.schema(fields, arrow.metadata), int96)


@contextmanager
def decoding(store: Store, path: str) -> Iterator[None]:
    """Turn errors from reading a file into ours: a storage error, an unsupported feature or damage.

    pyarrow raises OSError for bad bytes too. Only the operating system's errors have an errno.
    """
    try:
        yield
    except MemoryError:
        raise
    except (OSError, pa.ArrowException, UnicodeDecodeError, Malformed) as error:
        if getattr(error, "errno", None):
            raise store.translate(error, path) from None
        said = str(error).lower()
        if isinstance(error, pa.ArrowNotImplementedError) or any(text in said for text in _NOT_IMPLEMENTED):
            raise unsupported(path, error) from None
        raise damaged(path, error) from None


@retrying
def read_footer(store: Store, path: str, size: int) -> Footer:
    """Read and check the footer of a file of `size` bytes."""
    with store.open(path, size) as file, decoding(store, path):
        tail = file.read_at(min(size, _TAIL), max(size - _TAIL, 0))
        length = int.from_bytes(tail[-8:-4], "little")
        if tail[-4:] != MAGIC or length + 12 > size:
            raise _not_parquet(path, file.read_at(min(size, 512), 0), tail)
        tail = file.read_at(length + 8, size - length - 8) if length + 8 > len(tail) else tail[-length - 8 :]
        return _checked(path, tail[:-8], size - length - 8)


def _checked(path: str, encoded: bytes, data_size: int) -> Footer:
    """Decode a footer with our own decoder and with pyarrow, and raise if it contradicts itself."""
    stated, length = thrift.decode(FileMetaData, encoded)
    if stated.encryption_algorithm is not None and length < len(encoded):  # a signature follows
        raise _encrypted(path)
    if stated.created_by is None and any(encoded[length:]):
        raise Malformed("its footer ends before its length is used up")
    if (name := stated.created_by or b"") != name.decode(errors="ignore").encode():
        raise Malformed("the name of its writer is not text")
    metadata, lacking = _as_pyarrow_reads(path, encoded, stated)
    columns = columns_of(stated.schema)
    if data_size == len(MAGIC) and any(c.file_path for group in stated.row_groups for c in group.columns):
        raise unsupported(path, "its rows are in other files, of which it is only a summary")
    _check_chunks(stated, [leaf for column in columns for leaf in column.leaves], data_size)
    return Footer(metadata, stated, columns, lacking, encoded, data_size)


def _as_pyarrow_reads(
    path: str, encoded: bytes, stated: FileMetaData
) -> tuple[pq.FileMetaData, dict[int, str]]:
    """Return pyarrow's view of a footer, and its error for each column whose type it lacks, by position."""
    try:
        return pq.read_metadata(pa.BufferReader(MAGIC + framed(encoded))), {}
    except pa.ArrowNotImplementedError:
        key_values = _key_values(stated)
        try:
            schema, lacking = without_lacking_types(base64.b64decode(key_values[ARROW]))
        except (KeyError, ValueError, struct.error):
            lacking = {}
        if not lacking or len(schema) != stated.schema[0].num_children:
            raise
    except (OSError, pa.ArrowException) as error:
        raise _past_a_limit(path, error) or error from None
    key_values[ARROW] = base64.b64encode(schema.serialize().to_pybytes())
    readable = thrift.encode(replace(stated, key_value_metadata=as_pairs(key_values)))
    return pq.read_metadata(pa.BufferReader(MAGIC + framed(readable))), lacking


def framed(encoded: bytes) -> bytes:
    """Return an encoded footer with the length and the magic number that end a file."""
    return encoded + len(encoded).to_bytes(4, "little") + MAGIC


def _key_values(stated: FileMetaData) -> dict[bytes, bytes]:
    return {pair.key: pair.value or b"" for pair in stated.key_value_metadata or ()}


def as_pairs(key_values: dict[bytes, bytes]) -> list[KeyValue]:
    return [KeyValue(key=key, value=value) for key, value in key_values.items()]


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """The digest and the row count of a file's data. Neither depends on the key-value metadata."""

    data: str  # XXH3-64 of the bytes before the footer
    rows: int


def footer_digest(store: Store, path: str, size: int) -> str:
    """Return the XXH3-64 of `Footer.thrift`, without the cost of parsing it."""
    tail = store.read(path, max(size - _TAIL, 0), min(size, _TAIL))
    length = min(int.from_bytes(tail[-8:-4], "little") + 8, size)
    tail = store.read(path, size - length, length) if length > len(tail) else tail[-length:]
    return xxhash.xxh3_64_hexdigest(tail[:-8])


def fingerprint(store: Store, path: str, size: int) -> Fingerprint:
    """Return the file's fingerprint. This reads the whole file."""
    footer, digest = read_footer(store, path, size), xxhash.xxh3_64()
    for at in range(0, footer.data_size, _DIGEST_BLOCK):
        digest.update(store.read(path, at, min(_DIGEST_BLOCK, footer.data_size - at)))
    return Fingerprint(digest.hexdigest(), sum(footer.group_rows))


def _check_chunks(footer: FileMetaData, leaves: Sequence[Leaf], data_size: int) -> None:
    """Raise Malformed at the first contradiction. The total row count is not checked: valid files get it wrong."""
    spans = [(0, len(MAGIC)), (data_size, data_size)]
    for number, group in enumerate(footer.row_groups):
        if group.num_rows < 0:
            raise Malformed(f"row group {number} has a negative number of rows")
        if len(group.columns) != len(leaves) and (group.columns or group.num_rows):
            raise Malformed(f"row group {number} has {len(group.columns)} of {len(leaves)} columns")
        for chunk, leaf in zip(group.columns, leaves, strict=False):
            if fault := _contradiction(chunk, leaf, group.num_rows):
                name = quoted(leaf.path[0].decode())
                raise Malformed(f"in row group {number}, column {name} {fault}")
            if group.num_rows:
                start = chunk.meta_data.start
                spans.append((start, start + chunk.meta_data.total_compressed_size))
    reached = 0
    for start, end in sorted(spans):
        if not reached <= start <= end <= data_size:
            raise Malformed("its column chunks overlap, or reach outside its data")
        reached = end


def _contradiction(chunk: ColumnChunk, leaf: Leaf, rows: int) -> str | None:
    """Return how a column chunk contradicts the schema or its row group, or None."""
    stated = chunk.meta_data
    if stated.type != leaf.element.type or stated.type not in _PHYSICAL_TYPES:
        return "has another type than the schema says"
    # Writers differ on where a name with dots is split.
    if stated.path_in_schema and b".".join(stated.path_in_schema) != b".".join(leaf.path):
        return "has another name than the schema says"
    if stated.codec not in _CODECS:
        return f"has the compression {stated.codec}, which does not exist"
    if chunk.crypto_metadata is not None:
        return "has a key, in a file with no encryption"
    if stated.num_values < rows or (stated.num_values > rows and not (rows and leaf.max_repetition)):
        return f"has {stated.num_values:,} values for {rows:,} rows"
    if stated.total_uncompressed_size < 0:
        return "has a negative size"
    if sizes := stated.size_statistics:
        fits = (
            len(sizes.repetition_level_histogram or ()) in (0, leaf.max_repetition + 1)
            and len(sizes.definition_level_histogram or ()) in (0, leaf.max_definition + 1)
            and (sizes.unencoded_byte_array_data_bytes is None or stated.type == Physical.BYTE_ARRAY)
        )
        if not fits:
            return "has statistics that do not fit the schema"
    return None


def unsupported(path: str, cause: object) -> UnsupportedFileError:
    return UnsupportedFileError(
        f"{path} uses a feature that pyarrow lacks: {one_line(cause)}. Write the file again without it."
    )


def _encrypted(path: str) -> UnsupportedFileError:
    return UnsupportedFileError(
        f"{path} is encrypted, and dungeon-batch takes no keys. Write a decrypted copy and use that."
    )


def _past_a_limit(path: str, error: Exception) -> UnsupportedFileError | None:
    """Return the error for a valid footer that is too large or too deep for pyarrow; None for any other error."""
    for phrase, limit in _LIMITS.items():
        if phrase in str(error):
            return UnsupportedFileError(
                f"The footer of {path} holds {limit}, which is past the limit of Parquet readers. "
                "Write the file again with a smaller footer."
            )
    return None


def _not_parquet(path: str, head: bytes, tail: bytes) -> DungeonBatchError:
    """Return the error for a file that does not end as Parquet does, given its first and last bytes."""
    if tail.endswith(b"PARE") and not head.startswith(MAGIC):
        return _encrypted(path)
    if head.startswith(LFS_POINTER):
        return lfs_pointer(path)
    if not head or head.startswith(MAGIC):
        return damaged(path, "it is cut short, or still being written" if head else "it is empty")
    if codec := compression_of(head):
        return UnsupportedFileError(
            f"{path} is compressed as a whole with {codec}, which a Parquet file cannot be. Decompress it, "
            f"or pass {option('format')} if it holds another format."
        )
    if head.startswith(_OTHER_FORMATS):
        return UnsupportedFileError(f"{path} is not Parquet, but of a format that is not read. Convert it.")
    if lookalike := _lookalike(head):
        name, format = lookalike
        return UnsupportedFileError(
            f"{path} looks like {name}, not Parquet. If it is, pass {option('format', format)} or rename it."
        )
    return damaged(path, "it neither begins nor ends as a Parquet file does")


def _lookalike(head: bytes) -> tuple[str, str] | None:
    """Return the name of another format that the file seems to have, and its value for the option `format`."""
    if head.startswith(b"ARROW1") or (head.startswith(b"\xff" * 4) and head[4:8].endswith(b"\0")):
        return "an Arrow file", "arrow"
    if head.startswith(b"\x93NUMPY"):
        return "a NumPy array", "npy"
    text = head.decode("utf-8-sig", "ignore").strip()
    if not "".join(text.split()).isprintable() or len(text) <= len(head) / 2 or text.startswith("<"):
        return None  # such as a server's error page that a download saved
    if text.startswith(("[", "{")):
        return ("JSON Lines", "jsonl") if text.startswith("{") and "\n{" in text else ("JSON", "json")
    if any(mark in text for mark in ",;\t|"):
        return "CSV", "csv"
    return ("text", "text") if text[0] in "-0123456789#" and "\n" in text else None


class _Note(thrift.Struct, kw_only=True):
    """The Parquet schema of one column, as it is stored in a field's metadata."""

    elements: Annotated[list[SchemaElement], 1, thrift.list_of(thrift.struct(SchemaElement))]


def _with_type_note(field: pa.Field, column: Column) -> pa.Field:
    """Return the field with its Parquet schema as a note, if it has a logical type that Arrow lacks.

    pyarrow reads and writes the values of a VARIANT, an INTERVAL or a GEOMETRY without their type. On any other
    column a note is removed, since it is left over from before another program rewrote the file.
    """
    if not any(map(_is_lost_in_arrow, column.elements)):
        return noted(field, PARQUET_TYPE, None)
    return noted(field, PARQUET_TYPE, base64.b64encode(thrift.encode(_Note(elements=column.elements))))


def _is_lost_in_arrow(element: SchemaElement) -> bool:
    logical = element.logical_type
    if logical and (logical.unknown or (logical.time and logical.time.is_adjusted_to_utc)):
        return True
    return element.converted_type in (Converted.ENUM, Converted.BSON, Converted.INTERVAL)


def noted_elements(field: pa.Field) -> list[SchemaElement]:
    """Return the Parquet schema in the field's note; an empty list if it has none."""
    encoded = note(field, PARQUET_TYPE)
    return thrift.decode(_Note, base64.b64decode(encoded))[0].elements if encoded else []
