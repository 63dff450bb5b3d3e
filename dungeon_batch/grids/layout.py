"""Which column of a table holds the dungeons, and how."""

from collections.abc import Iterable
from typing import Literal

import msgspec
import pyarrow as pa
from msgspec.structs import astuple, replace

from dungeon_batch.errors import DungeonBatchError, listed, quoted
from dungeon_batch.grids import ray
from dungeon_batch.grids.buffers import (
    is_binary,
    is_list,
    is_number,
    is_string,
    plain,
    plain_type,
    unwrapped_type,
)
from dungeon_batch.spelling import option

Kind = Literal["nested", "tensor", "flat", "bytes", "text", "struct", "matrix"]
# What stands before the cells of a text of plain numbers. The last two come from `auto` alone: "range" is labels
# that count from 0, and "unknown" is none, but rejects a text that could have one.
Header = Literal["none", "size", "labels", "range", "unknown"]

NAMES = ("dungeon", "grid", "cells", "level", "board", "matrix")
GRIDS = {b"dungeon_batch": b"grids"}  # the metadata of a field in which a file's reader has seen grids
_SHAPE_NAMES = (("rows", "cols"), ("height", "width"), ("n_rows", "n_cols"))
_SHAPE_ADVICE = "rows and cols, height and width, or n_rows and n_cols"
_SPARK_MATRIX = {
    "type": pa.types.is_integer,
    "numRows": pa.types.is_integer,
    "numCols": pa.types.is_integer,
    "values": lambda kind: _kind(kind) == "flat",
    "isTransposed": pa.types.is_boolean,
}
_COORDINATES = ({"row", "col"}, {"row", "column"}, {"x", "y"}, {"i", "j"}, {"r", "c"})
CELLS_RECIPE = (
    "COPY (SELECT id, CASE WHEN count(DISTINCT (row, col)) FILTER (row + col IS NOT NULL) = count(*) "
    "THEN list(value ORDER BY row, col) END AS cells, max(row) - min(row) + 1 AS rows, "
    "max(col) - min(col) + 1 AS cols FROM 'cells.parquet' GROUP BY id) TO 'grids.parquet'"
)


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

    def __eq__(self, other: object) -> bool:
        """Layouts are equal if they never give one value two answers."""
        return isinstance(other, Layout) and self._reading == other._reading

    def __ne__(self, other: object) -> bool:  # msgspec's own would compare identities
        return not self == other

    def __hash__(self) -> int:
        return hash(self._reading)

    @property
    def _reading(self) -> tuple[object, ...]:
        return astuple(replace(self, header="none") if self.header == "unknown" else self)

    @property
    def can_narrow(self) -> bool:
        """Whether the dungeons' column may be read in a narrower type than the file's."""
        return self.kind in ("nested", "text", "bytes")

    @property
    def columns(self) -> tuple[str, ...]:
        """What must be read to decode a dungeon."""
        return (self.column, *self.shape, *filter(None, [self.type_column]))

    @property
    def untyped(self) -> bool:
        """Bytes with a shape but no cell type: fine for text and `.npy`, a guess for raw cells."""
        if self.fields:
            return self.fields.untyped
        return self.kind == "bytes" and not (self.type_column or self.cell_type)

    @property
    def holds_text(self) -> bool:
        return self.fields.holds_text if self.fields else self.kind == "text" or self.untyped

    def cells_in(self, table: pa.RecordBatch) -> pa.Array:
        """The column of cells, or a struct's field of them."""
        column = plain(table[self.column])
        return self.fields.cells_in(pa.RecordBatch.from_struct_array(column)) if self.fields else column

    def with_header(self, header: Header) -> "Layout":
        if self.fields:
            return replace(self, fields=self.fields.with_header(header))
        return replace(self, header=header)


def detect(schema: pa.Schema, column: str | None, cell_type: str | None) -> Layout:
    return _layout(schema, choose_column(schema, column), cell_type)


def choose_column(schema: pa.Schema, column: str | None) -> str:
    if column is not None:
        if column in schema.names:
            return column
        problem = f"There is no column {quoted(column)}"
    else:
        named = [f for f in schema if f.name.lower() in NAMES and _kind(f.type)]
        if len(named) > 1:  # beside another candidate, a text "level" is a label such as "easy"
            named = [f for f in named if f.name.lower() != "level" or _kind(f.type) != "text"]
        marked = [f for f in schema if f.metadata == GRIDS]
        typed = [f for f in schema if _is_grid_type(f.type)]
        candidates = marked or named or typed or [f for f in schema if _is_export(f)]
        if len(candidates) == 1:
            return str(candidates[0].name)
        problem = "Several columns could hold the dungeons" if candidates else "No column looks like dungeons"
    raise DungeonBatchError(f"{problem}. {column_advice(schema)}")


def column_advice(schema: pa.Schema) -> str:
    advice = f"The columns are: {_described(schema)}. Name the right one with {option('column')}."
    if has_coordinates(schema) or sum(is_number(field.type) for field in schema) >= 3:
        advice += (
            f" If each row is one cell, gather the grids in DuckDB, with your own names in: {CELLS_RECIPE}"
        )
    return advice


def has_coordinates(schema: pa.Schema) -> bool:
    names = set(map(str.lower, schema.names))
    return any(pair <= names for pair in _COORDINATES)


def _described(fields: Iterable[pa.Field]) -> str:
    return listed((f"{field.name} ({str(field.type)[:60]})" for field in fields), most=50) or "none"


def _is_grid_type(kind: pa.DataType) -> bool:
    return _kind(kind) == "tensor" or (
        _kind(kind) == "nested" and is_list(plain_type(kind)) and is_list(plain_type(kind).value_type)
    )


def _is_export(field: pa.Field) -> bool:
    """Whether the column has grids as Spark, Ray or BigQuery write them."""
    kind = unwrapped_type(field.type)
    wraps_rows = _kind(kind) == "nested" and is_list(unwrapped_type(kind.value_type))
    return wraps_rows or _kind(kind) == "matrix" or (_kind(kind) == "flat" and bool(ray.shape_of(field)))


def _kind(kind: pa.DataType) -> Kind | None:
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


def _layout(schema: pa.Schema, column: str, cell_type: str | None) -> Layout:
    stored = schema.field(column).type
    kind = _kind(stored)
    if kind is None:
        raise DungeonBatchError(
            f"Column {quoted(column)} is of type {stored}, which holds no grids. {column_advice(schema)}"
        )
    if kind == "struct":
        fields = pa.schema(list(plain_type(stored)))
        return Layout(column, kind, fields=_layout(fields, _cells_field(column, fields), cell_type))
    if kind in ("nested", "tensor", "matrix"):
        return Layout(column, kind)
    others = {field.name.lower(): field for field in schema if field.name != column}
    shape = _shape_columns(others)
    if kind == "flat" and not shape and (fixed_shape := ray.shape_of(schema.field(column))):
        return Layout(column, kind, fixed_shape=fixed_shape)
    if not shape and (kind == "flat" or (kind == "bytes" and cell_type)):
        raise DungeonBatchError(
            f"Column {quoted(column)} holds {'flat lists' if kind == 'flat' else 'raw bytes'}, and nothing gives "
            f"their shape. Add the columns {_SHAPE_ADVICE}, or name another column with {option('column')}. "
            f"The columns are: {_described(schema)}."
        )
    if kind != "bytes" or not shape:
        return Layout(column, "flat" if kind == "flat" else "text", shape)
    types = others.get("cell_type")
    return Layout(
        column, kind, shape, types.name if types and _kind(types.type) == "text" else None, cell_type
    )


def _shape_columns(fields: dict[str, pa.Field]) -> tuple[str, ...]:
    def counts(name: str) -> bool:
        return name in fields and (is_number(kind := plain_type(fields[name].type)) or is_string(kind))

    pairs = [tuple(fields[name].name for name in pair) for pair in _SHAPE_NAMES if all(map(counts, pair))]
    if not pairs and "shape" in fields and _kind(fields["shape"].type) == "flat":
        return (fields["shape"].name,)
    return pairs[0] if pairs else ()


def _cells_field(column: str, fields: pa.Schema) -> str:
    usable = [f for f in fields if f.name.lower() != "shape" and _kind(f.type)]
    named = [f for f in usable if f.name.lower() in (*NAMES, "data", "values")]
    for candidates in (named, [f for f in usable if _kind(f.type) != "text"]):
        if len(candidates) == 1:
            return str(candidates[0].name)
    raise DungeonBatchError(
        f"Column {quoted(column)} is a struct without one clear field of cells: {_described(fields)}. "
        f"Call that field cells, or name another column with {option('column')}."
    )
