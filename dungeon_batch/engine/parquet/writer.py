"""The interface of a part's writer, and the plain one: pyarrow encodes every column."""

import os
from collections.abc import Iterator, Mapping
from typing import IO, Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from dungeon_batch.engine import buffers
from dungeon_batch.engine.parquet.arrow_internals import abandon
from dungeon_batch.engine.schemas import conform
from dungeon_batch.engine.storage.store import Store

GROUP_BYTES = 2**25  # held in memory, then written as one row group
_WRITE_BEHIND = 2**22
KeyValues = Mapping[bytes, bytes]


class Sink:
    """A draft that knows its length and the digest of what it has been given."""

    closed = False

    def __init__(self, store: Store, path: str, file: IO[bytes]) -> None:
        self._store, self._path, self._file = store, path, file
        self._hash, self._length, self._flushed = xxhash.xxh3_64(), 0, 0

    def write(self, data: bytes | memoryview | pa.Buffer) -> None:
        try:
            self._length += self._file.write(data)
        except OSError as error:
            raise self._store.translate(error, self._path, "write") from None
        self._hash.update(data)
        if self._length - self._flushed > _WRITE_BEHIND and hasattr(os, "posix_fadvise"):
            # The disk starts now, beside the work, and not at the final fsync; and the input stays cached.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._flushed = self._length

    def tell(self) -> int:
        return self._length

    def digest(self) -> str:
        return self._hash.hexdigest()


class Writer(Protocol):
    def write(self, batch: pa.RecordBatch) -> None:
        """Add rows. Columns are cast to the part's schema, and those that the batch lacks are null."""

    def end_data(self) -> str:
        """Write the last rows, and return the digest of all that stands before the footer."""

    def write_footer(self, key_values: KeyValues) -> None:
        """End the file."""

    def close(self) -> None:
        """Let go of the sink, finished or not."""


def encoder_options(schema: pa.Schema, tuned: Mapping[str, str], compression: str) -> dict[str, Any]:
    """pyarrow's options. `tuned` gives Parquet encodings for columns on which a dictionary is wasted."""
    options: dict[str, Any] = {
        "compression": compression,
        "write_page_checksum": True,
        "data_page_version": "1.0",  # old writers' names break v2 pages
    }
    if tuned := {name: encoding for name, encoding in tuned.items() if name in schema.names}:
        others = [
            path
            for field in schema
            if field.name not in tuned
            for path in _leaf_paths(field.name, field.type)
        ]
        options |= {
            "column_encoding": tuned,
            "use_dictionary": others,
            "write_statistics": others + _counted(schema, tuned),
        }
    return options


def _counted(schema: pa.Schema, tuned: Mapping[str, str]) -> list[str]:
    return [name for name in tuned if pa.types.is_integer(schema.field(name).type)]


def _leaf_paths(path: str, kind: pa.DataType) -> list[str]:
    kind = buffers.plain_type(kind)
    if pa.types.is_map(kind):
        children = {"key_value.key": kind.key_type, "key_value.value": kind.item_type}
    elif buffers.is_list(kind):
        children = {"list.element": kind.value_type}
    elif pa.types.is_struct(kind):
        children = {field.name: field.type for field in kind}
    else:
        return [path]
    return [leaf for name, child in children.items() for leaf in _leaf_paths(f"{path}.{name}", child)]


class DictionaryValues:
    """The values of the dictionary columns in the row group being written.

    Parquet has one dictionary for a row group, and readers fail if it outgrows the column's index type.
    """

    def __init__(self) -> None:
        self._values: dict[str, set[object]] = {}

    def start_group_for(self, batch: pa.RecordBatch) -> bool:
        """Add the batch's values. Return True if they do not fit, and so begin a new row group."""
        found = {
            path: column
            for name in batch.schema.names
            for path, column in _narrow_dictionaries(name, batch[name])
        }
        own = {path: set(column.dictionary.to_pylist()) for path, column in found.items()}
        merged = {path: values | self._values.get(path, set()) for path, values in own.items()}
        overflows = any(len(merged[path]) >= 2 ** (found[path].type.bit_width - 1) for path in found)
        self._values = own if overflows else self._values | merged
        return overflows


def _narrow_dictionaries(path: str, column: pa.Array) -> Iterator[tuple[str, pa.DictionaryArray]]:
    if pa.types.is_dictionary(column.type):
        if column.type.bit_width < 32:
            yield path, column
    elif pa.types.is_struct(column.type):
        for number in range(column.type.num_fields):
            yield from _narrow_dictionaries(f"{path}.{number}", column.field(number))
    elif column.type.num_fields and hasattr(column, "values"):
        yield from _narrow_dictionaries(path, column.values)


class PlainWriter:
    def __init__(self, sink: Sink, schema: pa.Schema, tuned: Mapping[str, str], compression: str) -> None:
        self._sink, self._schema = sink, schema
        self._parquet = pq.ParquetWriter(
            pa.PythonFile(sink, "w"), schema, **encoder_options(schema, tuned, compression)
        )
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self._dictionaries = DictionaryValues()

    def write(self, batch: pa.RecordBatch) -> None:
        if self._dictionaries.start_group_for(batch):
            self._flush()
        self._held.append(conform(batch, self._schema))
        self._held_bytes += self._held[-1].get_total_buffer_size()
        if self._held_bytes >= GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._held:
            self._parquet.write_table(pa.Table.from_batches(self._held))
        self._held, self._held_bytes = [], 0

    def end_data(self) -> str:
        self._flush()
        return self._sink.digest()

    def write_footer(self, key_values: KeyValues) -> None:
        self._parquet.add_key_value_metadata(key_values)
        self._parquet.close()

    def close(self) -> None:
        abandon(self._parquet)
