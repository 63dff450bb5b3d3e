"""Choose the column that holds a table's dungeons, and describe how it stores them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import astuple, replace

from dungeon_batch.engine.buffers import (
    is_binary,
    is_list,
    is_number,
    is_string,
    nulls,
    plain,
    plain_type,
    unwrapped_type,
)
from dungeon_batch.engine.schemas import ray_tensor_shape
from dungeon_batch.errors import DungeonBatchError, listed, option, quoted
from dungeon_batch.grids import grammar

Kind = Literal["nested", "tensor", "flat", "bytes", "text", "struct", "matrix"]
# What precedes the cells in a text of plain numbers. The last three come only from `auto`: "range" is numbered column
# labels, "index" is a numbered first column, and "unknown" assumes no header but rejects a text that could have one.
Header = Literal["none", "size", "labels", "range", "index", "unknown"]
Sample = Mapping[str, Sequence[Any]]  # the first values of some columns, as Python objects

_SURE_NAMES = ("dungeon", "grid", "cells")  # these seldom mean anything else
NAMES = (*_SURE_NAMES, "level", "board", "matrix")  # the usual names of a column of dungeons
_SAMPLED_VALUES, _LONGEST_PARSED = 20, 2**16
_HOLDS_LISTS = re.compile(rb"[\[({]\s*(?:[\w.]*array\()?[\[({]\s*[-+]?\d")
_FLAT_LIST = re.compile(r"\[\s*[-+]?\d")
_LABEL = re.compile(r"[^\W\d][\w .'-]{0,39}|\d[\w.-]{0,19}|")  # such as "easy", "3" or "1-2"
_SHAPE_NAMES = (
    ("rows", "cols"),
    ("height", "width"),
    ("n_rows", "n_cols"),
    ("num_rows", "num_cols"),
    ("nrows", "ncols"),
    ("nrow", "ncol"),
    ("rows", "columns"),
    ("h", "w"),
)
_SHAPE_ADVICE = "rows and cols, or height and width"
_SPARK_MATRIX = {
    "type": pa.types.is_integer,
    "numRows": pa.types.is_integer,
    "numCols": pa.types.is_integer,
    "values": lambda kind: _kind_of(kind) == "flat",
    "isTransposed": pa.types.is_boolean,
}
_COORDINATES = ({"row", "col"}, {"row", "column"}, {"x", "y"}, {"i", "j"}, {"r", "c"})
CELLS_SQL = (  # for DuckDB: turns a row for each cell into a row for each grid
    "COPY (SELECT id, CASE WHEN count(DISTINCT (row, col)) FILTER (row + col IS NOT NULL) = count(*) "
    "THEN list(value ORDER BY row, col) END AS cells, max(row) - min(row) + 1 AS rows, "
    "max(col) - min(col) + 1 AS cols FROM 'cells.parquet' GROUP BY id) TO 'grids.parquet'"
)


class NoDungeonsError(DungeonBatchError):
    """Nothing in a file or a frame looks like a dungeon."""


class Candidate(NamedTuple):
    """A column, or a field within one, that could hold the dungeons."""

    path: tuple[str, ...]
    is_clear: bool  # False for values like "3 4"; such a column is never chosen, but counts as a rival


class Layout(msgspec.Struct, frozen=True, omit_defaults=True, eq=False):
    """How one file stores its dungeons. Receipts hold it."""

    column: str
    kind: Kind
    shape: tuple[str, ...] = ()  # the columns of height and width, or one column of pairs
    type_column: str | None = None
    cell_type: str | None = None
    fields: "Layout | None" = None  # of a struct
    header: Header = "none"
    fixed_shape: tuple[int, int] | None = None  # of flat lists that are Ray's tensors
    grammar: int = 1  # the revision of the rules that chose the column and read its texts

    def __eq__(self, other: object) -> bool:
        """Return True if no value can decode to two different grids under the two layouts."""
        return isinstance(other, Layout) and self._comparison_key == other._comparison_key

    def __ne__(self, other: object) -> bool:  # msgspec's own would compare identities
        return not self == other

    def __hash__(self) -> int:
        return hash(self._comparison_key)

    @property
    def _comparison_key(self) -> tuple[object, ...]:
        return astuple(replace(self, header="none" if self.header == "unknown" else self.header, grammar=1))

    @property
    def can_narrow(self) -> bool:
        """Whether the dungeons' column may be read in a narrower type than the file's."""
        return self.kind in ("nested", "text", "bytes")

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that are needed to decode a dungeon."""
        return (self.column, *self.shape, *filter(None, [self.type_column]))

    @property
    def untyped(self) -> bool:
        """Whether the column is bytes with a shape but no cell type. Only text and `.npy` can then be read."""
        if self.fields:
            return self.fields.untyped
        return self.kind == "bytes" and not (self.type_column or self.cell_type)

    @property
    def holds_text(self) -> bool:
        return self.fields.holds_text if self.fields else self.kind == "text" or self.untyped

    def cells_in(self, table: pa.RecordBatch) -> pa.Array:
        """Return the column, or the struct field, that holds the cells."""
        column = plain(table[self.column])
        return self.fields.cells_in(pa.RecordBatch.from_struct_array(column)) if self.fields else column

    def with_header(self, header: Header) -> "Layout":
        if self.fields:
            return replace(self, fields=self.fields.with_header(header))
        return replace(self, header=header)

    def describe(self) -> str:
        """Say which column is read and how, as in `"grid" as nested lists`."""
        path, inner = [self.column], self
        while inner.fields:
            inner = inner.fields
            path.append(inner.column)
        how = _DESCRIPTIONS["text" if inner.untyped else inner.kind]
        if inner.cell_type and not inner.type_column:
            how += f" of {inner.cell_type}"
        if inner.shape and inner.kind != "text":
            how += f", shaped by {' and '.join(map(quoted, inner.shape))}"
        return f"{quoted('.'.join(path))} as {how}{_HEADER_DESCRIPTIONS.get(inner.header, '')}"


_DESCRIPTIONS = {
    "nested": "nested lists",
    "tensor": "tensors",
    "flat": "flat lists",
    "bytes": "raw bytes",
    "text": "text",
    "matrix": "Spark matrices",
}
_HEADER_DESCRIPTIONS = {
    "size": " that begins with its size",
    "labels": " under a line of labels",
    "range": " under a line of labels",
    "index": " beside an index",
}


def detect(
    schema: pa.Schema, column: str | None, cell_type: str | None, sample: Sample | None = None
) -> Layout:
    """Return the layout of the column that `choose_column` chooses."""
    return _layout(schema, _choose_path(schema, column, sample or {}), cell_type)


def choose_column(schema: pa.Schema, column: str | None, sample: Sample | None = None) -> str:
    """Return the name of the dungeon column, with dots for a struct's field, or raise.

    `column` decides, in any letter case. Without it, a usual name (see NAMES) does. Failing that, there must be
    exactly one candidate. Text columns are judged by their values, so `sample` should hold the `columns_to_sample`.
    """
    return ".".join(_choose_path(schema, column, sample or {}))


def columns_to_sample(schema: pa.Schema, column: str | None) -> list[str]:
    """Return the columns whose first values may decide the choice. Usually there are none."""
    usual = _with_usual_name(schema)
    if column is not None or (len(usual) == 1 and not _may_be_label(usual[0])):
        return []
    return [field.name for field in schema if _has_text(field.type)]


def first_values(table: pa.RecordBatch) -> Sample:
    """Return the first values that are not null, of each column that has any."""
    sample: dict[str, list[Any]] = {}
    for name in table.schema.names:
        column = plain(table[name])
        if len(places := np.flatnonzero(~nulls(column))[:_SAMPLED_VALUES]):
            try:
                sample[name] = [column[k].as_py() for k in places]
            except (UnicodeDecodeError, OverflowError, pa.ArrowException):
                sample[name] = []  # values that cannot be converted are not grids
    return sample


def _choose_path(schema: pa.Schema, column: str | None, sample: Sample) -> tuple[str, ...]:
    if column is not None:
        if path := _path_of(schema, column):
            return path
        raise DungeonBatchError(f"There is no column {quoted(column)}. {column_advice(schema)}")
    found = candidates(schema, sample)
    names = listed(quoted(".".join(candidate.path)) for candidate in found)
    if len(found) > 1:
        raise DungeonBatchError(
            f"Several columns could hold the dungeons: {names}. Name the right one with {option('column')}."
        )
    if not found or not found[0].is_clear:
        maybe = f", unless {names} does" if found else ""
        raise NoDungeonsError(f"No column looks like dungeons{maybe}. {column_advice(schema)}")
    return found[0].path


def candidates(schema: pa.Schema, sample: Sample) -> list[Candidate]:
    """Return the columns with a usual name, or else all that could hold grids."""
    usual, others = _with_usual_name(schema), list(_candidates_by_contents(schema, sample))
    if len(usual) > 1:
        usual = [field for field in usual if not _holds_labels(field, sample)] or usual
    if len(usual) > 1 and not sample:
        usual = [field for field in usual if not _may_be_label(field)] or usual
    if len(usual) == 1 and _may_be_label(usual[0]) and _holds_labels(usual[0], sample) and others:
        return others
    return [Candidate((field.name,), True) for field in usual] or others


def _path_of(fields: Iterable[pa.Field], column: str) -> tuple[str, ...]:
    """Return the path to the column that the user has named, or () if there is none. Exact letter case wins."""
    for field in sorted(fields, key=lambda field: (not column.startswith(field.name), -len(field.name))):
        if field.name.lower() == column.lower():
            return (field.name,)
        kind = plain_type(field.type)
        is_parent = pa.types.is_struct(kind) and column.lower().startswith(f"{field.name.lower()}.")
        if is_parent and (below := _path_of(kind, column[len(field.name) + 1 :])):
            return (field.name, *below)
    return ()


def _with_usual_name(schema: pa.Schema) -> list[pa.Field]:
    return [field for field in schema if field.name.lower() in NAMES and _kind_of(field.type)]


def _may_be_label(field: pa.Field) -> bool:
    """Return True for a text column named `level`, which holds "easy" more often than a grid."""
    return bool(field.name.lower() == "level" and _kind_of(field.type) == "text")


def _holds_labels(field: pa.Field, sample: Sample) -> bool:
    values = [value for value in sample.get(field.name, ()) if value is not None]
    return bool(values) and all(isinstance(value, str) and _LABEL.fullmatch(value) for value in values)


def _has_text(kind: pa.DataType) -> bool:
    kind = plain_type(kind)
    if _kind_of(kind) == "struct":
        return any(_has_text(field.type) for field in kind)
    return is_string(plain_type(kind.value_type)) if is_list(kind) else is_string(kind) or is_binary(kind)


def _candidates_by_contents(schema: pa.Schema, sample: Sample) -> Iterator[Candidate]:
    """Yield the columns whose type or sampled values suggest grids."""
    shape = _shape_columns({field.name.lower(): field for field in schema})
    for field in (field for field in schema if field.name not in shape):
        kind, values, name = _kind_of(field.type), sample.get(field.name, ()), field.name.lower()
        if kind == "struct":
            fields = pa.schema(list(plain_type(field.type)))
            records = [value for value in values if isinstance(value, dict)]
            inner = {key: [record.get(key) for record in records] for key in fields.names}
            for path, is_clear in _candidates_by_contents(fields, inner):
                stands_out = len(fields) == 1 or path[-1].lower() in NAMES
                yield Candidate((field.name, *path), is_clear and stands_out)
        elif _is_grid_type(field) or (kind == "flat" and shape):
            yield Candidate((field.name,), True)
        elif kind is None:
            lists = (value for value in values if isinstance(value, list | np.ndarray))
            has_rows_as_texts = any(_is_clearly_grid("\n".join(map(str, rows))) for rows in lists)
            is_usual_list = name in NAMES and is_list(plain_type(field.type))
            if has_rows_as_texts or is_usual_list or _has_lists_of_lists(field.type):
                yield Candidate((field.name,), False)
        elif kind in ("text", "bytes"):
            first = islice((value for value in values if isinstance(value, str | bytes)), _SAMPLED_VALUES)
            verdicts = [verdict for verdict in map(_is_clearly_grid, first) if verdict is not None]
            is_flat = kind == "bytes" or any(
                _FLAT_LIST.match(value) for value in values if isinstance(value, str)
            )
            if verdicts or (is_flat and shape) or name in _SURE_NAMES:
                yield Candidate((field.name,), any(verdicts))


def _has_lists_of_lists(kind: pa.DataType) -> bool:
    """Return True if, at any depth, the type has lists of lists, whatever their items are."""
    kind = plain_type(kind)
    if is_list(kind) and is_list(unwrapped_type(kind.value_type)):
        return True
    return any(_has_lists_of_lists(kind.field(k).type) for k in range(kind.num_fields))


def _is_clearly_grid(value: str | bytes) -> bool | None:
    """Return True for a grid, False for a text that may be or hold one, and None for any other."""
    data = value.encode(errors="replace") if isinstance(value, str) else value
    if data.startswith(b"\x93NUMPY"):
        return True
    has_lists = bool(_HOLDS_LISTS.search(data, 0, _LONGEST_PARSED))
    if len(data) > _LONGEST_PARSED:  # judged by how it begins
        if re.match(rb"[-+\d\s,;.\[\]]{1000}", data):
            return True
        return False if has_lists else None
    for header in ("none", *grammar.HEADERS):
        grid = grammar.parse(data, header)
        if has_lists and grid != "unparsable":
            return True
        if isinstance(grid, list) and len(grid) * len(grid[0]) > 1:
            return len(grid) > 1 and len(grid[0]) > 1
    return False if has_lists else None


def column_advice(schema: pa.Schema) -> str:
    """Return the end of a message about a missing column: the columns that there are, and what to do."""
    advice = f"The columns are: {_list_columns(schema)}. Name the right one with {option('column')}."
    if has_coordinates(schema) or sum(is_number(field.type) for field in schema) >= 3:
        advice += f" If each row is one cell, gather the grids in DuckDB, with your own names in: {CELLS_SQL}"
    return advice


def has_other_candidates(schema: pa.Schema, column: str) -> bool:
    """Return True if, going by its type, a stored column besides this one could hold grids."""
    others = (field for field in schema if field.name not in (column, "source_file"))
    return any(_has_text(field.type) or _has_lists_of_lists(field.type) for field in others)


def has_coordinates(schema: pa.Schema) -> bool:
    """Return True if the table seems to have a row for each cell, with columns such as x and y."""
    names = set(map(str.lower, schema.names))
    return any(pair <= names for pair in _COORDINATES)


def _list_columns(fields: Iterable[pa.Field]) -> str:
    return listed((f"{field.name} ({str(field.type)[:60]})" for field in fields), most=50) or "none"


def _is_grid_type(field: pa.Field) -> bool:
    """Return True for lists of lists, tensors, and grids as Spark, Ray or BigQuery write them."""
    kind = _kind_of(field.type)
    if kind == "nested":  # an empty list of unknown type is not enough
        return is_list(unwrapped_type(plain_type(field.type).value_type))
    return kind in ("tensor", "matrix") or (kind == "flat" and bool(ray_tensor_shape(field)))


def _kind_of(kind: pa.DataType) -> Kind | None:
    """Return how a column of this type would store grids, or None if it cannot."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return "tensor" if len(kind.shape) == 2 and is_number(kind.value_type) else None
    if getattr(kind, "extension_name", "") == "arrow.variable_shape_tensor":
        return None  # pyarrow does not show its permutation
    kind = plain_type(kind)
    if is_string(kind) or pa.types.is_null(kind):
        return "text"
    if is_binary(kind):
        return "bytes"
    if pa.types.is_struct(kind):
        types = {field.name: field.type for field in kind}
        is_matrix = all(name in types and fits(types[name]) for name, fits in _SPARK_MATRIX.items())
        return "matrix" if is_matrix else "struct"
    if not is_list(kind):
        return None
    item = unwrapped_type(kind.value_type)
    if is_list(item):
        return "nested" if is_number(unwrapped_type(item.value_type)) else None
    return "nested" if pa.types.is_null(item) else "flat" if is_number(item) else None


def _layout(schema: pa.Schema, path: tuple[str, ...], cell_type: str | None) -> Layout:
    """Return the layout of the column or struct field at this path, or raise if it can hold no grids."""
    column, below = path[0], path[1:]
    layout = partial(Layout, column, grammar=grammar.REVISION)
    stored = schema.field(column).type
    kind = _kind_of(stored)
    if kind is None:
        raise DungeonBatchError(
            f"Column {quoted(column)} is of type {stored}, which holds no grids. {column_advice(schema)}"
        )
    if kind == "struct" or below:
        fields = pa.schema(list(plain_type(stored)))
        return layout("struct", fields=_layout(fields, below or (_cells_field(column, fields),), cell_type))
    if kind in ("nested", "tensor", "matrix"):
        return layout(kind)
    others = {field.name.lower(): field for field in schema if field.name != column}
    shape = _shape_columns(others)
    if kind == "flat" and not shape and (fixed_shape := ray_tensor_shape(schema.field(column))):
        return layout(kind, fixed_shape=fixed_shape)
    if not shape and (kind == "flat" or (kind == "bytes" and cell_type)):
        raise DungeonBatchError(
            f"Column {quoted(column)} holds {'flat lists' if kind == 'flat' else 'raw bytes'}, and nothing gives "
            f"their shape. Add the columns {_SHAPE_ADVICE}, or name another column with {option('column')}. "
            f"The columns are: {_list_columns(schema)}."
        )
    if kind == "flat":
        return layout(kind, shape)
    if kind == "text" and not shape:
        shape = _hints_of_shape(others)
    if kind == "text" or not shape:
        return layout("text", shape)
    types = others.get("cell_type")
    type_column = types.name if types and _kind_of(types.type) == "text" else None
    return layout(kind, shape, type_column, cell_type)


def _shape_columns(
    fields: dict[str, pa.Field], names: Sequence[tuple[str, str]] = _SHAPE_NAMES
) -> tuple[str, ...]:
    """Return the columns that state each grid's shape: two of counts, one of pairs, or none."""

    def is_count(name: str) -> bool:
        return name in fields and (is_number(kind := plain_type(fields[name].type)) or is_string(kind))

    pairs = [tuple(fields[name].name for name in pair) for pair in names if all(map(is_count, pair))]
    if not pairs and "shape" in fields and _kind_of(fields["shape"].type) == "flat":
        return (fields["shape"].name,)
    return pairs[0] if pairs else ()


def _hints_of_shape(fields: dict[str, pa.Field]) -> tuple[str, ...]:
    """Return columns that are too unsure to fold cells by, but can show that a text is a flattened grid."""
    if "shape" in fields and is_string(plain_type(fields["shape"].type)):  # in CSV, a pair is text too
        return (fields["shape"].name,)
    return _shape_columns(fields, [("m", "n")])  # people disagree on which is the height


def _cells_field(column: str, fields: pa.Schema) -> str:
    """Return the field of a struct column that holds the cells, or raise."""
    usable = [f for f in fields if f.name.lower() != "shape" and _kind_of(f.type)]
    named = [f for f in usable if f.name.lower() in (*NAMES, "data", "values")]
    usual = [f for f in named if f.name.lower() in NAMES and not _may_be_label(f)]
    for choice in (usual, named, [f for f in usable if _kind_of(f.type) != "text"]):
        if len(choice) == 1:
            return str(choice[0].name)
    raise DungeonBatchError(
        f"Column {quoted(column)} is a struct without one clear field of cells: {_list_columns(fields)}. "
        f"Name the field with {option('column', f'{column}.FIELD')}."
    )
