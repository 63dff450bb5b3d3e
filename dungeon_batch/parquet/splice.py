"""The writer that copies the input's column chunks byte for byte, and encodes only the other columns.

Numbers are field ids of parquet.thrift.
"""

import re
from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from dungeon_batch.parquet import metadata, thrift
from dungeon_batch.parquet.footer import MAGIC
from dungeon_batch.parquet.reader import Reader
from dungeon_batch.parquet.thrift import I32, I64, LIST, STRUCT, Struct
from dungeon_batch.parquet.writer import GROUP_BYTES, KeyValues, PlainWriter, Sink, Writer, encoder_options
from dungeon_batch.schemas import Schema, conform, stored_as

MOST_HELD_BYTES = 2**27  # new columns must wait in memory until the source's row group ends
_BLOCK = 2**20
_SCHEMA, _ROWS, _GROUPS, _KEY_VALUES, _CREATED_BY, _ORDERS = 2, 3, 4, 5, 6, 7  # FileMetaData
_NAME, _CHILDREN = 4, 5  # SchemaElement
_CHUNKS, _GROUP_BYTES, _GROUP_ROWS, _GROUP_OFFSET, _GROUP_STORED = 1, 2, 3, 5, 6  # RowGroup
_FILE_PATH, _FILE_OFFSET, _META = 1, 2, 3  # ColumnChunk
_BYTES, _STORED, _DATA_PAGE, _DICTIONARY_PAGE = 6, 7, 9, 11  # ColumnMetaData
_LEFT_BEHIND = (10, 14, 15)  # its offsets of index pages and bloom filters
_WANTED: thrift.Wanted = {_SCHEMA: {}, _GROUPS: {_CHUNKS: {_META: {}}}, _ORDERS: {}}


class CannotCopy(Exception):
    """Says why this partition has to be re-encoded."""


@dataclass(frozen=True, slots=True)
class Original:
    """The row groups of a Parquet file that a part is made from, and the columns to copy from them."""

    reader: Reader
    groups: range
    copied: Collection[str]


def copyable(reader: Reader, is_kept: Callable[[str], bool], wanted: Schema) -> list[str]:
    """The kept columns that the file stores just as `wanted` would."""
    stored = reader.footer.columns.schema

    def fits(field: pa.Field) -> bool:
        target = wanted.arrow.field(field.name)
        return (
            (field.name in stored.int96) == (field.name in wanted.int96)
            and field.nullable == target.nullable
            and (field.type == target.type or stored_as(field.type) == stored_as(target.type))
        )

    return [field.name for field in stored.arrow if is_kept(field.name) and fits(field)]


def encoding_writer(sink: Sink, schema: Schema, tuned: Mapping[str, str]) -> Writer:
    """A writer that encodes every column. pyarrow alone would make all timestamps INT96, or none."""
    if schema.int96:
        return SpliceWriter(sink, schema, tuned, None)
    return PlainWriter(sink, schema.arrow, tuned)


@dataclass(frozen=True, slots=True)
class _Donor:
    """A Parquet file that gives chunks: the input, or new columns just encoded in memory."""

    footer: Struct
    columns: dict[str, tuple[list[Struct], range]]  # the schema elements and leaves of each top-level column
    data_size: int
    read: Callable[[int, int], bytes | pa.Buffer]


def _parse(data: bytes) -> tuple[Struct, dict[str, tuple[list[Struct], range]]]:
    footer = thrift.read(data, _WANTED)[0]
    columns, elements, leaf = {}, iter(footer[_SCHEMA][1][1:]), 0
    for top in elements:
        own, first = [top], leaf
        owed = top.get(_CHILDREN, (I32, 0))[1]
        while owed:
            own.append(next(elements))
            owed += own[-1].get(_CHILDREN, (I32, 0))[1] - 1
        leaf += sum(not element.get(_CHILDREN, (I32, 0))[1] for element in own)
        columns[thrift.text(top[_NAME])] = own, range(first, leaf)
    return footer, columns


_parse_once = lru_cache(8)(_parse)  # for a file that is cut into many partitions


def _input_donor(reader: Reader) -> _Donor:
    old = re.match(r"parquet-mr(?: version (\d+)\.(\d+)\.(\d+))?", reader.footer.metadata.created_by or "")
    if old and tuple(map(int, old.groups("0"))) < (1, 2, 9):
        raise CannotCopy("parquet-mr before 1.2.9 understates the sizes of chunks")
    try:
        donor = _Donor(*_parse_once(reader.footer.thrift), reader.footer.data_size, reader.read_bytes)
    except (ValueError, LookupError, StopIteration) as error:
        raise CannotCopy(f"the footer is not as expected: {error!r}") from None
    _refuse_unknown(donor.footer, _ORDERS)
    return donor


def _refuse_unknown(fields: Struct, last_known: int) -> None:
    if max(fields) > last_known:  # it might be an offset, which would then be wrong
        raise CannotCopy(f"the footer has the unknown field {max(fields)}")


class SpliceWriter:
    """With no original it copies nothing, which still lets INT96 columns stand beside modern timestamps.

    With one, no batch may reach across two of its row groups.
    """

    def __init__(
        self, sink: Sink, schema: Schema, tuned: Mapping[str, str], original: Original | None
    ) -> None:
        self._sink, self._schema, self._tuned = sink, schema, tuned
        self._input = _input_donor(original.reader) if original else None
        self._copied = original.copied if original else ()
        self._groups_to_copy: deque[tuple[int, int]] = deque()  # the index and the rows of each
        if original:
            rows = original.reader.footer.group_rows
            self._groups_to_copy.extend((index, rows[index]) for index in original.groups if rows[index])
        encoded = [field for field in schema.arrow if field.name not in self._copied]
        self._modern = pa.schema(field for field in encoded if field.name not in schema.int96)
        self._int96 = pa.schema(field for field in encoded if field.name in schema.int96)
        self._donors: dict[str, _Donor] = {}
        self._groups: list[Struct] = []
        self._held_modern: list[pa.RecordBatch] = []
        self._held_int96: list[pa.RecordBatch] = []
        self._held_rows = self._held_bytes = 0
        sink.write(MAGIC)

    def write(self, batch: pa.RecordBatch) -> None:
        self._hold(self._held_modern, conform(batch, self._modern))
        if self._int96:
            self._hold(self._held_int96, conform(batch, self._int96_as_read(batch)))
        self._held_rows += len(batch)
        if self._input is None:
            if self._held_bytes >= GROUP_BYTES:
                self._flush(0)
        elif self._held_bytes > MOST_HELD_BYTES:
            raise CannotCopy("the new columns of one row group would not fit in memory")
        elif not self._groups_to_copy:
            raise CannotCopy("there are more rows than the row groups hold")
        elif self._held_rows >= self._groups_to_copy[0][1]:
            self._flush(self._groups_to_copy.popleft()[0])

    def _hold(self, held: list[pa.RecordBatch], batch: pa.RecordBatch) -> None:
        held.append(batch)
        self._held_bytes += batch.get_total_buffer_size()

    def _int96_as_read(self, batch: pa.RecordBatch) -> pa.Schema:
        """INT96 has no unit, so those columns keep the one in which they were read."""
        types = {field.name: field.type for field in batch.schema if field.type != pa.null()}
        return pa.schema(field.with_type(types.get(field.name, field.type)) for field in self._int96)

    def _flush(self, index: int) -> None:
        rows = self._held_rows
        self._encode_held()
        chunks, offset = [], self._sink.tell()
        for name in self._schema.arrow.names:
            donor = self._donors[name]
            group = donor.footer[_GROUPS][1][index if donor is self._input else 0]
            _refuse_unknown(group, 7)
            if group[_GROUP_ROWS][1] != rows:  # readers would cut the longer columns short in silence
                raise CannotCopy("the new columns and the row group differ in length")
            chunks += [self._copy(donor, group[_CHUNKS][1][leaf]) for leaf in donor.columns[name][1]]
        self._groups.append(
            {
                _CHUNKS: (LIST, chunks),
                _GROUP_BYTES: (I64, sum(chunk[_META][1][_BYTES][1] for chunk in chunks)),
                _GROUP_ROWS: (I64, rows),
                _GROUP_OFFSET: (I64, offset),
                _GROUP_STORED: (I64, self._sink.tell() - offset),
            }
        )

    def _encode_held(self) -> None:
        """Give every column a donor for the row group that is held."""
        self._donors = dict.fromkeys(self._copied, self._input) if self._input else {}
        self._donors |= self._encoded(self._held_modern, self._modern, as_int96=False)
        self._donors |= self._encoded(self._held_int96, self._int96, as_int96=True)
        self.close()

    def _encoded(self, batches: list[pa.RecordBatch], schema: pa.Schema, as_int96: bool) -> dict[str, _Donor]:
        """The batches as one row group of a Parquet file in memory, under the name of each column."""
        if not schema:
            return {}
        table, stream = pa.Table.from_batches(batches, None if batches else schema), pa.BufferOutputStream()
        pq.write_table(
            table,
            stream,
            row_group_size=max(len(table), 1),
            store_schema=False,
            use_deprecated_int96_timestamps=as_int96,
            **encoder_options(table.schema, self._tuned),
        )
        data = stream.getvalue()
        data_size = len(data) - 8 - int.from_bytes(data[-8:-4].to_pybytes(), "little")
        footer, columns = _parse(data[data_size:-8].to_pybytes())
        return dict.fromkeys(schema.names, _Donor(footer, columns, data_size, data.slice))

    def _copy(self, donor: _Donor, chunk: Struct) -> Struct:
        if _FILE_PATH in chunk or _META not in chunk:
            raise CannotCopy("a column chunk or its metadata lies outside the footer's file")
        _refuse_unknown(chunk, 7)
        _refuse_unknown(chunk[_META][1], 17)
        meta = {field: value for field, value in chunk[_META][1].items() if field not in _LEFT_BEHIND}
        pages = {
            field: meta[field][1] for field in (_DATA_PAGE, _DICTIONARY_PAGE) if meta.get(field, (I64, 0))[1]
        }
        start, size = min(pages.values(), default=0), meta[_STORED][1]
        if not len(MAGIC) <= start <= start + size <= donor.data_size:
            raise CannotCopy("a column chunk reaches outside the file's data")
        meta |= {field: (I64, offset - start + self._sink.tell()) for field, offset in pages.items()}
        for at in range(start, start + size, _BLOCK):
            self._sink.write(donor.read(at, min(_BLOCK, start + size - at)))
        return {_FILE_OFFSET: (I64, 0), _META: (STRUCT, meta)}

    def end_data(self) -> str:
        if self._groups_to_copy:
            raise CannotCopy("there are fewer rows than the row groups hold")
        if self._held_rows:
            self._flush(0)
        elif not self._groups:
            self._encode_held()  # for the schema alone
        return self._sink.digest()

    def write_footer(self, key_values: KeyValues) -> None:
        donors = [
            (self._donors[name], *self._donors[name].columns[name]) for name in self._schema.arrow.names
        ]
        # Readers key their workarounds on the writer's name, so the name goes with the copied chunks.
        model = (self._input or donors[0][0]).footer
        root = model[_SCHEMA][1][0] | {_CHILDREN: (I32, len(donors))}
        pairs = {**metadata.own(self._schema.arrow), **key_values}
        footer = {field: model[field] for field in (1, _CREATED_BY) if field in model} | {
            _SCHEMA: (LIST, [root, *(element for _, elements, _ in donors for element in elements)]),
            _ROWS: (I64, sum(group[_GROUP_ROWS][1] for group in self._groups)),
            _GROUPS: (LIST, self._groups),
            _KEY_VALUES: (
                LIST,
                [{1: thrift.binary(key), 2: thrift.binary(value)} for key, value in pairs.items()],
            ),
        }
        if all(_ORDERS in donor.footer for donor, _, _ in donors):
            footer[_ORDERS] = (
                LIST,
                [donor.footer[_ORDERS][1][leaf] for donor, _, leaves in donors for leaf in leaves],
            )
        encoded = thrift.write(footer, bytearray())
        self._sink.write(bytes(encoded) + len(encoded).to_bytes(4, "little") + MAGIC)

    def close(self) -> None:
        self._held_modern, self._held_int96 = [], []
        self._held_rows = self._held_bytes = 0
