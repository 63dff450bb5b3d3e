"""The columns that `generate` stores for its dungeons."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from dungeon_batch.grids import buffers, lists, packed, text
from dungeon_batch.recipes.draw import Drawn, cell_dtype
from dungeon_batch.settings import Recipe, Settings

ALWAYS = ("id", "rows", "cols")
Column = tuple[pa.DataType, Callable[[Drawn], pa.Array]]

_ENCODINGS: dict[str | None, Column] = {
    "nested": (
        lists.NESTED_TYPE,
        lambda d: lists.encode(d.batch.cells.astype(np.int32), d.batch.rows, d.batch.cols),
    ),
    "packed": (pa.binary(), lambda d: packed.encode(d.batch)),
    "json": (pa.string(), lambda d: text.encode(d.batch)),
}


def all_columns(recipe: Recipe, encoding: str | None) -> dict[str, Column]:
    columns: dict[str, Column] = {
        "id": (pa.int64(), lambda d: buffers.from_numbers(d.frames.ids)),
        "dungeon": _ENCODINGS[encoding],
        "rows": (pa.int32(), lambda d: buffers.from_numbers(d.frames.rows.astype(np.int32))),
        "cols": (pa.int32(), lambda d: buffers.from_numbers(d.frames.cols.astype(np.int32))),
    }
    if encoding == "packed":
        columns["cell_type"] = pa.string(), lambda d: buffers.repeated(cell_dtype(recipe).name, len(d.batch))
    if recipe.traps or recipe.potions:
        columns["trap_share"] = pa.float64(), lambda d: buffers.from_numbers(d.frames.trap_shares)
        columns["potion_share"] = pa.float64(), lambda d: buffers.from_numbers(d.frames.potion_shares)
    return columns


def kept_columns(recipe: Recipe, settings: Settings) -> dict[str, Column]:
    dropped = {*settings.drop, *(["cell_type"] if "dungeon" in settings.drop else [])}
    return {
        name: column for name, column in all_columns(recipe, settings.encoding).items() if name not in dropped
    }
