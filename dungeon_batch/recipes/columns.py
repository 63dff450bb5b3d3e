"""The columns that `generate` stores for its dungeons."""

from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from dungeon_batch.grids import buffers, lists, packed, text
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.recipes.traits import Drawn

ALWAYS = ("id", "rows", "cols")


class Column(NamedTuple):
    type: pa.DataType
    make: Callable[[Drawn], pa.Array]
    parquet_encoding: str | None = None  # where the values are all distinct, and a dictionary is wasted work


def _nested(drawn: Drawn) -> pa.Array:
    """In the cells' own type. Parts store int32, and the writer needs no widened copy."""
    return lists.encode(drawn.batch.cells, drawn.batch.rows, drawn.batch.cols)


_ENCODINGS = {
    "nested": Column(lists.NESTED_TYPE, _nested),
    "packed": Column(pa.binary(), lambda drawn: packed.encode(drawn.batch), "PLAIN"),
    "json": Column(pa.string(), lambda drawn: text.encode(drawn.batch), "PLAIN"),
}


def _trait(name: str, kind: pa.DataType, parquet_encoding: str | None = None) -> Column:
    def make(drawn: Drawn) -> pa.Array:
        return buffers.from_numbers(getattr(drawn.traits, name).astype(kind.to_pandas_dtype(), copy=False))

    return Column(kind, make, parquet_encoding)


def all_columns(recipe: Recipe, encoding: str) -> dict[str, Column]:
    columns = {
        "id": _trait("ids", pa.int64(), "DELTA_BINARY_PACKED"),
        "dungeon": _ENCODINGS[encoding],
        "rows": _trait("rows", pa.int32()),
        "cols": _trait("cols", pa.int32()),
    }
    if encoding == "packed":
        cell_type = recipe.cell_dtype.name
        columns["cell_type"] = Column(
            pa.string(), lambda drawn: buffers.repeated(cell_type, len(drawn.batch))
        )
    if recipe.has_shares:
        columns["trap_share"] = _trait("trap_shares", pa.float64())
        columns["potion_share"] = _trait("potion_shares", pa.float64())
    return columns
