"""Encode the columns of one row group in memory, for the writer to copy into its file.

pyarrow writes a column without any logical type that Arrow lacks, so that is put back from the field's note.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from dungeon_batch.engine import buffers
from dungeon_batch.engine.parquet import thrift
from dungeon_batch.engine.parquet.footer import noted_elements
from dungeon_batch.engine.parquet.page_writer import Encodable, encodable
from dungeon_batch.engine.parquet.structs import (
    Column,
    Converted,
    FileMetaData,
    Physical,
    SchemaElement,
    columns_of,
)
from dungeon_batch.engine.schemas import conform
from dungeon_batch.errors import DungeonBatchError, option, quoted


class ChunkSource(NamedTuple):
    """A Parquet file that the writer takes column chunks from: the input, or columns encoded in memory."""

    footer: FileMetaData
    columns: dict[str, Column]
    read: Callable[[int, int], bytes | pa.Buffer]
    unwritten: Encodable | None = None  # values for `page_writer`; the file then has only their schema


class _Style(NamedTuple):
    """The options for `pq.write_table` that depend on the column. Columns that differ in them are encoded apart."""

    use_dictionary: bool
    column_encoding: str | None
    write_statistics: bool
    use_deprecated_int96_timestamps: bool
    store_decimal_as_integer: bool


class ColumnEncoder:
    """Holds some columns of a row group, and then has pyarrow encode them."""

    def __init__(self, fields: Iterable[pa.Field], style: _Style, compression: str) -> None:
        self._schema, self._style, self._compression = pa.schema(fields), style, compression
        self._held: list[pa.RecordBatch] = []

    def hold(self, batch: pa.RecordBatch) -> int:
        """Keep this encoder's columns of the batch, and return the bytes that they take."""
        is_int96 = self._style.use_deprecated_int96_timestamps
        self._held.append(conform(batch, self._as_read(batch) if is_int96 else self._schema))
        size: int = self._held[-1].get_total_buffer_size()
        return size

    def _as_read(self, batch: pa.RecordBatch) -> pa.Schema:
        """Return the schema with the batch's own types. INT96 has no unit, so times keep the unit they were read in."""
        types = {field.name: field.type for field in batch.schema if field.type != pa.null()}
        return pa.schema(field.with_type(types.get(field.name, field.type)) for field in self._schema)

    def encode(self) -> ChunkSource:
        """Return the held rows as a file of one row group."""
        return self._encoded(pa.Table.from_batches(self._held, None if self._held else self._schema))

    def _encoded(self, table: pa.Table) -> ChunkSource:
        stream = pa.BufferOutputStream()
        pq.write_table(
            table,
            stream,
            row_group_size=max(len(table), 1),
            compression=self._compression,
            write_page_checksum=True,
            data_page_version="1.0",  # readers misread version 2 pages under the names of some old writers
            store_schema=False,
            **self._style._asdict(),
        )
        data = stream.getvalue()
        length = int.from_bytes(data[-8:-4].to_pybytes(), "little")
        footer = thrift.decode(FileMetaData, data[-8 - length : -8].to_pybytes())[0]
        written = zip(columns_of(footer.schema), self._schema, table.columns, strict=True)
        footer.schema[1:] = [element for column in written for element in _with_logical_type(*column)]
        return ChunkSource(footer, {column.name: column for column in columns_of(footer.schema)}, data.slice)

    def clear(self) -> None:
        self._held = []


class _OwnPageEncoder(ColumnEncoder):
    """Holds one column for `page_writer`. If that cannot take the values, pyarrow encodes them."""

    def hold(self, batch: pa.RecordBatch) -> int:
        field = self._schema.field(0)
        if field.name not in batch.schema.names or not _widens_to(batch[field.name].type, field.type):
            return super().hold(batch)
        self._held.append(batch.select([field.name]))
        column = batch[field.name]
        growth = field.type.value_type.value_type.byte_width - column.type.value_type.value_type.byte_width
        size: int = column.get_total_buffer_size() + growth * len(column.flatten().flatten())
        return size  # after widening, which is what a reader will hold

    def encode(self) -> ChunkSource:
        if values := encodable([batch.column(0) for batch in self._held]):
            return self._schema_alone._replace(unwritten=values)
        self._held = [conform(batch, self._schema) for batch in self._held]
        return super().encode()

    @cached_property
    def _schema_alone(self) -> ChunkSource:
        return self._encoded(pa.Table.from_batches([], self._schema))


def _widens_to(own: pa.DataType, wanted: pa.DataType) -> bool:
    """Return True if both are nested integer lists, and `wanted` differs only by integers that are no narrower."""
    if not (buffers.is_nested_integers(own) and buffers.is_nested_integers(wanted)):
        return False
    item, wanted_item = own.value_type.value_type, wanted.value_type.value_type
    fits = np.can_cast(item.to_pandas_dtype(), wanted_item.to_pandas_dtype())
    return fits and own == pa.list_(pa.list_(item)) and wanted == pa.list_(pa.list_(wanted_item))


def _with_logical_type(written: Column, field: pa.Field, values: pa.ChunkedArray) -> list[SchemaElement]:
    """Return the schema of an encoded column, with the logical type that Arrow lost put back."""
    if not (original := noted_elements(field)):
        return written.elements
    if elements := _restored(written.elements, original):
        return elements
    if values.null_count == len(values):
        return written.elements
    raise DungeonBatchError(
        f"Column {quoted(field.name)} has to be encoded again, and pyarrow cannot write its Parquet type. "
        f"Leave it out with {option('drop')}."
    )


def encoders_for(
    fields: Iterable[pa.Field], int96: Collection[str], encodings: Mapping[str, str], compression: str
) -> list[ColumnEncoder]:
    """Return the encoders for these columns: one for each style, and one for each column that `page_writer` takes."""
    styles: dict[_Style, list[pa.Field]] = {}
    encoders: list[ColumnEncoder] = []
    for field in fields:
        encoding, elements = encodings.get(field.name), noted_elements(field)
        style = _Style(
            use_dictionary=encoding is None,
            column_encoding=encoding,
            # Long texts make useless bounds, and pyarrow does not know the order of a type that Arrow lacks.
            write_statistics=not elements and (encoding is None or pa.types.is_integer(field.type)),
            use_deprecated_int96_timestamps=field.name in int96,
            store_decimal_as_integer=_has_integer_decimals(elements),
        )
        is_plain_text = buffers.is_plain_bytes(field.type) and encoding == "PLAIN"
        if (is_plain_text or buffers.is_nested_integers(field.type)) and not elements:
            encoders.append(_OwnPageEncoder([field], style, compression))
        else:
            styles.setdefault(style, []).append(field)
    return encoders + [ColumnEncoder(alike, style, compression) for style, alike in styles.items()]


def _has_integer_decimals(elements: list[SchemaElement]) -> bool:
    return any(
        element.converted_type == Converted.DECIMAL and element.type in (Physical.INT32, Physical.INT64)
        for element in elements
    )


def _restored(written: list[SchemaElement], original: list[SchemaElement]) -> list[SchemaElement] | None:
    """Return the original schema of a column if it also describes the chunks that pyarrow wrote, or else None."""
    top = replace(original[0], name=written[0].name, repetition_type=written[0].repetition_type)
    elements = [
        # A decimal is the same number however wide it is stored.
        replace(old, type=new.type, type_length=new.type_length)
        if old.converted_type == Converted.DECIMAL
        else old
        for old, new in zip([top, *original[1:]], written, strict=False)
    ]
    return elements if list(map(_storage, elements)) == list(map(_storage, written)) else None


def _storage(element: SchemaElement) -> tuple[int | None, ...]:
    """Return the fields of a schema element that decide how its values are stored."""
    length = element.type_length if element.type == Physical.FIXED_LEN_BYTE_ARRAY else None
    return element.type, length, element.repetition_type or 0, element.num_children or 0
