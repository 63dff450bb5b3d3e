"""Write a Parquet file, copying an input's column chunks byte for byte where possible and encoding the rest.

pyarrow's own writer cannot copy chunks, is slow on nested lists, makes all timestamps INT96 or none, and loses the
logical types that Arrow lacks.
"""

import os
import re
from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import IO, TypeAlias

import pyarrow as pa
import xxhash
from msgspec.structs import replace

from dungeon_batch.engine.buffers import leaf_arrays
from dungeon_batch.engine.parquet import metadata, thrift
from dungeon_batch.engine.parquet.column_encoders import ChunkSource, encoders_for
from dungeon_batch.engine.parquet.footer import as_pairs, framed
from dungeon_batch.engine.parquet.page_writer import write_chunk
from dungeon_batch.engine.parquet.reader import Reader
from dungeon_batch.engine.parquet.structs import (
    MAGIC,
    ColumnChunk,
    FileMetaData,
    Leaf,
    Physical,
    RowGroup,
    Statistics,
)
from dungeon_batch.engine.schemas import Schema, stored_as
from dungeon_batch.engine.storage.store import Store
from dungeon_batch.version import __version__

KeyValues: TypeAlias = Mapping[bytes, bytes]

_GROUP_BYTES = 2**25  # held in memory, then written as one row group
_WRITE_BEHIND = 2**22  # bytes after which the system is asked to start writing to the disk
_MOST_HELD_BYTES = 2**27  # new columns must wait in memory until the input's row group ends
_COPIED_AT_ONCE = 2**21  # bytes
_FASTPARQUET = b"fastparquet"
_WIDTHS: dict[int | None, int] = {  # the least bytes of a value
    Physical.BOOLEAN: 1,
    Physical.INT32: 4,
    Physical.INT64: 8,
    Physical.INT96: 12,
    Physical.FLOAT: 4,
    Physical.DOUBLE: 8,
    Physical.BYTE_ARRAY: 0,
}


class CannotCopy(Exception):
    """The input's chunks cannot be copied, so the file must be written again without them. The message says why."""


class Sink:
    """A file being written, which keeps its length and the digest of its bytes."""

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
            # Start writing to the disk now, not at the final fsync, and keep the input in the page cache.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._flushed = self._length

    def tell(self) -> int:
        return self._length

    def digest(self) -> str:
        return self._hash.hexdigest()


@dataclass(frozen=True, slots=True)
class Original:
    """The row groups of a Parquet file that a new file is made from, and the columns to copy from them."""

    reader: Reader
    groups: range
    copied: Collection[str]


def copyable(reader: Reader, is_kept: Callable[[str], bool], wanted: Schema) -> list[str]:
    """Return the kept columns that the file stores just as `wanted` would."""
    stored = reader.footer.schema
    # fastparquet misreads its own widest dictionary indices in a file without its name. See `_writer_name`.
    copies_dictionaries = _FASTPARQUET not in reader.footer.created_by

    def has_dictionary(name: str) -> bool:
        groups, leaves = reader.footer.stated.row_groups, reader.footer.leaves[name]
        chunks = (group.columns[leaf.number] for group in groups if group.num_rows for leaf in leaves)
        return any(chunk.meta_data.dictionary_page_offset for chunk in chunks)

    def fits(field: pa.Field) -> bool:
        target = wanted.arrow.field(field.name)
        return (
            (field.name in stored.int96) == (field.name in wanted.int96)
            and field.nullable == target.nullable
            and (copies_dictionaries or not has_dictionary(field.name))
            and (field.type == target.type or stored_as(field.type) == stored_as(target.type))
        )

    return [field.name for field in stored.arrow if is_kept(field.name) and fits(field)]


def _input_source(reader: Reader) -> ChunkSource:
    """Return the input as a source of chunks. Raise CannotCopy if its footer cannot be relied on."""
    footer = reader.footer
    old = re.match(rb"parquet-mr(?: version (\d+)\.(\d+)\.(\d+))?", footer.created_by)
    if old and tuple(map(int, old.groups(b"0"))) < (1, 2, 9):
        raise CannotCopy("parquet-mr before 1.2.9 understates the sizes of chunks")
    _refuse_unknown(footer.stated)
    return ChunkSource(footer.stated, {column.name: column for column in footer.columns}, reader.read_bytes)


def _refuse_unknown(*structs: thrift.Struct) -> None:
    for struct in structs:
        if struct.unknown:  # it might be an offset, which would then be wrong
            raise CannotCopy(f"the footer has the unknown field {struct.unknown[0].id}")


class Writer:
    """Writes one Parquet file: call `write` for each batch, then `end_data`, then `write_footer`.

    With an `original`, its copied columns are left out of the batches, and no batch may span two of its row groups.
    Without one, every column is encoded. `encodings` gives a Parquet encoding for each column that needs no dictionary.
    """

    def __init__(
        self,
        sink: Sink,
        schema: Schema,
        encodings: Mapping[str, str],
        original: Original | None = None,
        compression: str = "snappy",
    ) -> None:
        self._sink, self._schema, self._compression = sink, schema, compression
        self._input = _input_source(original.reader) if original else None
        self._copied = original.copied if original else ()
        groups = (original.reader.footer.stated.row_groups[k] for k in original.groups) if original else ()
        self._groups_to_copy = deque(group for group in groups if group.num_rows)
        encoded = [field for field in schema.arrow if field.name not in self._copied]
        self._encoders = encoders_for(encoded, schema.int96, encodings, compression)
        self._sources: dict[str, ChunkSource] = {}
        self._groups: list[RowGroup] = []
        self._held_rows = self._held_bytes = 0
        self._int96_units: list[pa.DataType] = []
        self._dictionaries = _DictionaryValues()
        sink.write(MAGIC)

    def write(self, batch: pa.RecordBatch) -> None:
        """Add rows. Columns are cast to the file's schema, and those that the batch lacks are null."""
        if self._input is None and self._needs_new_group(batch) and self._held_rows:
            self._write_group()
        self._held_bytes += sum(encoder.hold(batch) for encoder in self._encoders)
        self._held_rows += len(batch)
        if self._input is None:
            if self._held_bytes >= _GROUP_BYTES:
                self._write_group()
        elif not self._groups_to_copy:
            raise CannotCopy("there are more rows than the row groups hold")
        elif self._held_rows >= self._groups_to_copy[0].num_rows:
            self._write_group(self._groups_to_copy.popleft())
        elif self._held_bytes > _MOST_HELD_BYTES:
            raise CannotCopy("the new columns of one row group would not fit in memory")

    def _needs_new_group(self, batch: pa.RecordBatch) -> bool:
        """Return True if the batch would overflow a dictionary, or has its INT96 times in other units than the last."""
        earlier_units = self._int96_units
        self._int96_units = [field.type for field in batch.schema if field.name in self._schema.int96]
        return self._dictionaries.overflow_with(batch) or self._int96_units != earlier_units

    def _write_group(self, copied_group: RowGroup | None = None) -> None:
        """Write the held rows as a row group, with the copied columns from this row group of the input."""
        rows, start, chunks = self._held_rows, self._sink.tell(), []
        self._encode_held()
        for name in self._schema.arrow.names:
            source = self._sources[name]
            leaves = source.columns[name].leaves
            if values := source.unwritten:
                at = self._sink.tell()
                chunks.append(write_chunk(self._sink.write, at, values, leaves[0], self._compression))
                continue
            group = copied_group if copied_group and source is self._input else source.footer.row_groups[0]
            if group.num_rows != rows:  # readers would cut the longer columns short
                raise CannotCopy("the new columns and the row group differ in length")
            _refuse_unknown(group)
            chunks += [self._copy_chunk(source, group.columns[leaf.number], leaf) for leaf in leaves]
        self._groups.append(
            RowGroup(
                columns=chunks,
                total_byte_size=sum(chunk.meta_data.total_uncompressed_size for chunk in chunks),
                num_rows=rows,
                file_offset=start,
                total_compressed_size=self._sink.tell() - start,
            )
        )

    def _encode_held(self) -> None:
        """Encode the held columns, and record which file supplies each column's bytes."""
        self._sources = dict.fromkeys(self._copied, self._input) if self._input else {}
        for encoder in self._encoders:
            source = encoder.encode()
            self._sources |= dict.fromkeys(source.columns, source)
        self.close()

    def _copy_chunk(self, source: ChunkSource, chunk: ColumnChunk, leaf: Leaf) -> ColumnChunk:
        """Copy a column chunk into the file, and return its entry for the new footer."""
        stated = chunk.meta_data
        if chunk.file_path is not None:
            raise CannotCopy("a column chunk is said to lie in another file")
        _refuse_unknown(chunk, stated)
        shift = self._sink.tell() - stated.start
        for start in stated.span[::_COPIED_AT_ONCE]:
            self._sink.write(source.read(start, min(_COPIED_AT_ONCE, stated.span.stop - start)))
        has_dictionary = stated.start == stated.dictionary_page_offset
        is_input = source is self._input
        moved = replace(
            stated,
            path_in_schema=leaf.path,
            data_page_offset=stated.data_page_offset + shift,
            dictionary_page_offset=stated.start + shift if has_dictionary else None,
            statistics=_readable_statistics(stated.statistics, leaf) if is_input else stated.statistics,
            index_page_offset=None,  # indexes and bloom filters are left behind
            bloom_filter_offset=None,
            bloom_filter_length=None,
        )
        return ColumnChunk(file_offset=0, meta_data=moved)

    def end_data(self) -> str:
        """Write the last rows, and return the digest of all the bytes before the footer."""
        if self._groups_to_copy:
            raise CannotCopy("there are fewer rows than the row groups hold")
        if self._held_rows:
            self._write_group()
        elif not self._groups:
            self._encode_held()  # for the schema alone
        return self._sink.digest()

    def write_footer(self, key_values: KeyValues) -> None:
        """End the file, with these entries in its footer."""
        names = self._schema.arrow.names
        columns = [(self._sources[name].footer, self._sources[name].columns[name]) for name in names]
        model = self._input.footer if self._input else columns[0][0]
        root = replace(model.schema[0], num_children=len(columns))
        orders = [
            footer.column_orders[leaf.number] if footer.column_orders else None
            for footer, column in columns
            for leaf in column.leaves
        ]
        footer = FileMetaData(
            version=model.version,
            schema=[root, *(element for _, column in columns for element in column.elements)],
            num_rows=sum(group.num_rows for group in self._groups),
            row_groups=self._groups,
            key_value_metadata=as_pairs({**metadata.entries_for(self._schema.arrow), **key_values}),
            created_by=_writer_name(model),
            column_orders=None if None in orders else list(filter(None, orders)),
        )
        self._sink.write(framed(thrift.encode(footer)))

    def close(self) -> None:
        """Free the rows that are held, whether or not the file is finished."""
        for encoder in self._encoders:
            encoder.clear()
        self._held_rows = self._held_bytes = 0


def _writer_name(model: FileMetaData) -> bytes | None:
    """Return the footer's `created_by`: that of the copied chunks, since readers choose workarounds by it.

    The exception is fastparquet. In a file with its name, it misreads the chunks of any other writer.
    """
    if _FASTPARQUET in (model.created_by or b""):
        return f"dungeon-batch version {__version__} (build 0)".encode()
    return model.created_by


class _DictionaryValues:
    """The values of the dictionary columns in the row group being written.

    Parquet has one dictionary for a row group, and readers fail if it outgrows the column's index type.
    """

    def __init__(self) -> None:
        self._values: dict[str, set[object]] = {}

    def overflow_with(self, batch: pa.RecordBatch) -> bool:
        """Add the batch's values. If they do not fit, return True and start again from them, for a new row group."""
        found = {
            path: column
            for name in batch.schema.names
            for path, column in leaf_arrays(batch[name], name)
            if pa.types.is_dictionary(column.type) and column.type.bit_width < 32
        }
        own = {path: set(column.dictionary.to_pylist()) for path, column in found.items()}
        merged = {path: values | self._values.get(path, set()) for path, values in own.items()}
        overflows = any(len(merged[path]) >= 2 ** (found[path].type.bit_width - 1) for path in found)
        self._values = own if overflows else self._values | merged
        return overflows


def _readable_statistics(stored: bytes | None, leaf: Leaf) -> bytes | None:
    """Return the statistics, or None if a bound is too short for its type: pyarrow would refuse the column."""
    width = _WIDTHS.get(leaf.element.type, leaf.element.type_length or 0)
    if stored is None or not width:
        return stored
    stated = thrift.decode(Statistics, stored)[0]
    bounds = stated.min, stated.max, stated.min_value, stated.max_value
    return stored if all(bound is None or len(bound) >= width for bound in bounds) else None
