"""The columns that `generate` stores for its dungeons."""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import pyarrow as pa

from dungeon_batch.grids import buffers, lists, packed, text
from dungeon_batch.kernels.jit import Array
from dungeon_batch.recipes.attempts import distribution_of
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.recipes.traits import Drawn, Traits

ALWAYS = ("id", "rows", "cols")


class Column(NamedTuple):
    type: pa.DataType
    make: Callable[[Drawn], pa.Array]
    parquet_encoding: str | None = None  # where the values are all distinct, and a dictionary is wasted work


def _nested(drawn: Drawn) -> pa.Array:
    """Return the grids as lists of the cells' own type. Parts store int32, and the writer needs no widened copy."""
    return lists.encode(drawn.batch.cells, drawn.batch.rows, drawn.batch.cols)


_ENCODINGS = {
    "nested": Column(lists.NESTED_TYPE, _nested),
    "packed": Column(pa.binary(), lambda drawn: packed.encode(drawn.batch), "PLAIN"),
    "json": Column(pa.string(), lambda drawn: text.encode(drawn.batch), "PLAIN"),
}


def _trait(
    values: Callable[[Traits], Array], kind: pa.DataType, parquet_encoding: str | None = None
) -> Column:
    def make(drawn: Drawn) -> pa.Array:
        return buffers.from_numbers(values(drawn.traits).astype(kind.to_pandas_dtype(), copy=False))

    return Column(kind, make, parquet_encoding)


def _parameter(name: str) -> Column:
    return _trait(lambda traits: traits.parameters[name], pa.float64())


def all_columns(recipe: Recipe, encoding: str) -> dict[str, Column]:
    """Return the columns in their stored order, before any is dropped."""
    columns = {
        "id": _trait(attrgetter("ids"), pa.int64(), "DELTA_BINARY_PACKED"),
        "dungeon": _ENCODINGS[encoding],
        "rows": _trait(attrgetter("rows"), pa.int32()),
        "cols": _trait(attrgetter("cols"), pa.int32()),
    }
    if encoding == "packed":
        cell_type = recipe.cell_dtype.name
        columns["cell_type"] = Column(
            pa.string(), lambda drawn: buffers.repeated(cell_type, len(drawn.batch))
        )
    if recipe.cell_list:
        columns["cell_low"] = _trait(attrgetter("lows"), pa.int32())
        columns["cell_high"] = _trait(attrgetter("highs"), pa.int32())
    return columns | {name: _parameter(name) for name in distribution_of(recipe).columns}
