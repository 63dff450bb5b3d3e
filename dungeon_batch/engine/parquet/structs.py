"""The structs of parquet.thrift, under its names, and a footer's schema as columns and leaves."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Annotated, NamedTuple

from dungeon_batch.engine.parquet.thrift import (
    BINARY,
    BOOL,
    I16,
    I32,
    I64,
    RAW_LIST,
    RAW_STRUCT,
    Malformed,
    Struct,
    list_of,
    struct,
)

MAGIC = b"PAR1"  # begins and ends a file


class Physical(IntEnum):
    BOOLEAN, INT32, INT64, INT96, FLOAT, DOUBLE, BYTE_ARRAY, FIXED_LEN_BYTE_ARRAY = range(8)


class Repetition(IntEnum):
    REQUIRED, OPTIONAL, REPEATED = range(3)


class Codec(IntEnum):
    UNCOMPRESSED, SNAPPY, GZIP, LZO, BROTLI, LZ4, ZSTD, LZ4_RAW = range(8)


class PageType(IntEnum):
    DATA_PAGE, INDEX_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = range(4)


class Encoding(IntEnum):
    PLAIN, PLAIN_DICTIONARY, RLE, DELTA_BINARY_PACKED, DELTA_BYTE_ARRAY, RLE_DICTIONARY = 0, 2, 3, 5, 7, 8


class Converted(IntEnum):
    ENUM, DECIMAL, BSON, INTERVAL = 4, 5, 20, 21


class TimeType(Struct, kw_only=True):
    is_adjusted_to_utc: Annotated[bool, 1, BOOL]
    unit: Annotated[bytes, 2, RAW_STRUCT]


class LogicalType(Struct, kw_only=True):
    """A union. Only the members that Arrow has a type for are named, so all others are `unknown`."""

    string: Annotated[bytes | None, 1, RAW_STRUCT] = None
    map: Annotated[bytes | None, 2, RAW_STRUCT] = None
    list: Annotated[bytes | None, 3, RAW_STRUCT] = None
    decimal: Annotated[bytes | None, 5, RAW_STRUCT] = None
    date: Annotated[bytes | None, 6, RAW_STRUCT] = None
    time: Annotated[TimeType | None, 7, struct(TimeType)] = None
    timestamp: Annotated[bytes | None, 8, RAW_STRUCT] = None
    integer: Annotated[bytes | None, 10, RAW_STRUCT] = None
    null: Annotated[bytes | None, 11, RAW_STRUCT] = None
    json: Annotated[bytes | None, 12, RAW_STRUCT] = None
    uuid: Annotated[bytes | None, 14, RAW_STRUCT] = None
    float16: Annotated[bytes | None, 15, RAW_STRUCT] = None


class SchemaElement(Struct, kw_only=True):
    type: Annotated[int | None, 1, I32] = None
    type_length: Annotated[int | None, 2, I32] = None
    repetition_type: Annotated[int | None, 3, I32] = None
    name: Annotated[bytes, 4, BINARY]
    num_children: Annotated[int | None, 5, I32] = None
    converted_type: Annotated[int | None, 6, I32] = None
    scale: Annotated[int | None, 7, I32] = None
    precision: Annotated[int | None, 8, I32] = None
    field_id: Annotated[int | None, 9, I32] = None
    logical_type: Annotated[LogicalType | None, 10, struct(LogicalType)] = None


class Statistics(Struct, kw_only=True):
    max: Annotated[bytes | None, 1, BINARY] = None
    min: Annotated[bytes | None, 2, BINARY] = None
    null_count: Annotated[int | None, 3, I64] = None
    distinct_count: Annotated[int | None, 4, I64] = None
    max_value: Annotated[bytes | None, 5, BINARY] = None
    min_value: Annotated[bytes | None, 6, BINARY] = None
    is_max_value_exact: Annotated[bool | None, 7, BOOL] = None
    is_min_value_exact: Annotated[bool | None, 8, BOOL] = None
    nan_count: Annotated[int | None, 9, I64] = None


class SizeStatistics(Struct, kw_only=True):
    unencoded_byte_array_data_bytes: Annotated[int | None, 1, I64] = None
    repetition_level_histogram: Annotated[list[int] | None, 2, list_of(I64)] = None
    definition_level_histogram: Annotated[list[int] | None, 3, list_of(I64)] = None


class ColumnMetaData(Struct, kw_only=True):
    type: Annotated[int, 1, I32]
    encodings: Annotated[list[int], 2, list_of(I32)]
    path_in_schema: Annotated[list[bytes] | None, 3, list_of(BINARY)] = None
    codec: Annotated[int, 4, I32]
    num_values: Annotated[int, 5, I64]
    total_uncompressed_size: Annotated[int, 6, I64]
    total_compressed_size: Annotated[int, 7, I64]
    key_value_metadata: Annotated[bytes | None, 8, RAW_LIST] = None
    data_page_offset: Annotated[int, 9, I64]
    index_page_offset: Annotated[int | None, 10, I64] = None
    dictionary_page_offset: Annotated[int | None, 11, I64] = None
    statistics: Annotated[bytes | None, 12, RAW_STRUCT] = None
    encoding_stats: Annotated[bytes | None, 13, RAW_LIST] = None
    bloom_filter_offset: Annotated[int | None, 14, I64] = None
    bloom_filter_length: Annotated[int | None, 15, I32] = None
    size_statistics: Annotated[SizeStatistics | None, 16, struct(SizeStatistics)] = None
    geospatial_statistics: Annotated[bytes | None, 17, RAW_STRUCT] = None

    @property
    def start(self) -> int:
        """The offset of the chunk's first page. Some writers give the dictionary offset 0 if there is no dictionary."""
        dictionary = self.dictionary_page_offset or 0
        return dictionary if 0 < dictionary < self.data_page_offset else self.data_page_offset

    @property
    def span(self) -> range:
        return range(self.start, self.start + self.total_compressed_size)


class ColumnChunk(Struct, kw_only=True):
    file_path: Annotated[bytes | None, 1, BINARY] = None
    file_offset: Annotated[int | None, 2, I64] = None
    meta_data: Annotated[ColumnMetaData, 3, struct(ColumnMetaData)]
    offset_index_offset: Annotated[int | None, 4, I64] = None
    offset_index_length: Annotated[int | None, 5, I32] = None
    column_index_offset: Annotated[int | None, 6, I64] = None
    column_index_length: Annotated[int | None, 7, I32] = None
    crypto_metadata: Annotated[bytes | None, 8, RAW_STRUCT] = None


class RowGroup(Struct, kw_only=True):
    columns: Annotated[list[ColumnChunk], 1, list_of(struct(ColumnChunk))]
    total_byte_size: Annotated[int, 2, I64]
    num_rows: Annotated[int, 3, I64]
    sorting_columns: Annotated[bytes | None, 4, RAW_LIST] = None
    file_offset: Annotated[int | None, 5, I64] = None
    total_compressed_size: Annotated[int | None, 6, I64] = None
    ordinal: Annotated[int | None, 7, I16] = None


class KeyValue(Struct, kw_only=True):
    key: Annotated[bytes, 1, BINARY]
    value: Annotated[bytes | None, 2, BINARY] = None


class FileMetaData(Struct, kw_only=True):
    version: Annotated[int, 1, I32]
    schema: Annotated[list[SchemaElement], 2, list_of(struct(SchemaElement))]
    num_rows: Annotated[int, 3, I64]
    row_groups: Annotated[list[RowGroup], 4, list_of(struct(RowGroup))]
    key_value_metadata: Annotated[list[KeyValue] | None, 5, list_of(struct(KeyValue))] = None
    created_by: Annotated[bytes | None, 6, BINARY] = None
    column_orders: Annotated[list[bytes] | None, 7, list_of(RAW_STRUCT)] = None
    encryption_algorithm: Annotated[bytes | None, 8, RAW_STRUCT] = None


class DataPageHeader(Struct, kw_only=True):
    num_values: Annotated[int, 1, I32]
    encoding: Annotated[int, 2, I32]
    definition_level_encoding: Annotated[int, 3, I32]
    repetition_level_encoding: Annotated[int, 4, I32]
    statistics: Annotated[Statistics | None, 5, struct(Statistics)] = None


class DictionaryPageHeader(Struct, kw_only=True):
    num_values: Annotated[int, 1, I32]
    encoding: Annotated[int, 2, I32]
    is_sorted: Annotated[bool | None, 3, BOOL] = None


class DataPageHeaderV2(Struct, kw_only=True):
    num_values: Annotated[int, 1, I32]
    num_nulls: Annotated[int, 2, I32]
    num_rows: Annotated[int, 3, I32]
    encoding: Annotated[int, 4, I32]
    definition_levels_byte_length: Annotated[int, 5, I32]
    repetition_levels_byte_length: Annotated[int, 6, I32]
    is_compressed: Annotated[bool, 7, BOOL] = True
    statistics: Annotated[Statistics | None, 8, struct(Statistics)] = None


class PageHeader(Struct, kw_only=True):
    type: Annotated[int, 1, I32]
    uncompressed_page_size: Annotated[int, 2, I32]
    compressed_page_size: Annotated[int, 3, I32]
    crc: Annotated[int | None, 4, I32] = None
    data_page_header: Annotated[DataPageHeader | None, 5, struct(DataPageHeader)] = None
    dictionary_page_header: Annotated[DictionaryPageHeader | None, 7, struct(DictionaryPageHeader)] = None
    data_page_header_v2: Annotated[DataPageHeaderV2 | None, 8, struct(DataPageHeaderV2)] = None


_REPETITIONS = (None, *Repetition)
_LAST_FIELD = 10  # of SchemaElement


class Leaf(NamedTuple):
    """A Parquet column: each row group has one chunk of it."""

    number: int
    element: SchemaElement
    path: list[bytes]
    max_repetition: int
    max_definition: int


class Column(NamedTuple):
    """A top-level column of a Parquet schema."""

    name: str
    elements: list[SchemaElement]
    leaves: list[Leaf]


def columns_of(schema: Sequence[SchemaElement]) -> list[Column]:
    """Return the top-level columns of a footer's schema, which is a tree stored depth first."""
    elements, columns, leaves = iter(schema), list[Column](), list[Leaf]()

    def descend(path: list[bytes], repetition: int, definition: int) -> Iterator[SchemaElement]:
        element = next(elements, None)
        if element is None or element.repetition_type not in _REPETITIONS:
            raise Malformed("the schema is not a tree of columns")
        if any(0 < field.id <= _LAST_FIELD for field in element.unknown):
            raise Malformed("a field of the schema has the wrong type")
        yield element
        path = [*path, element.name]
        repetition += element.repetition_type == Repetition.REPEATED
        definition += bool(element.repetition_type)
        if not element.num_children and element.type is not None:
            leaves.append(Leaf(len(leaves), element, path, repetition, definition))
        for _ in range(element.num_children or 0):
            yield from descend(path, repetition, definition)

    for _ in range(next(elements).num_children or 0):
        first = len(leaves)
        nodes = list(descend([], 0, 0))
        columns.append(Column(nodes[0].name.decode(), nodes, leaves[first:]))
    if next(elements, None) is not None:
        raise Malformed("the schema has columns outside its root")
    return columns
