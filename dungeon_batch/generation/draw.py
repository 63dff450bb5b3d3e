"""Draw the dungeons of a recipe. Each depends on the recipe and its id, and on nothing else."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dungeon_batch.engine import buffers
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.errors import option
from dungeon_batch.generation import attempts, feasibility, user_draws
from dungeon_batch.generation.distributions import distribution_of
from dungeon_batch.generation.recipe import Recipe
from dungeon_batch.generation.traits import Drawn, Traits
from dungeon_batch.grids import packed, text
from dungeon_batch.grids.batch import NESTED_TYPE, nested_lists

ALWAYS = ("id", "rows", "cols")  # the columns that cannot be dropped
_TRIAL_CELLS = 2**14
# One large grid may be lucky, so a trial takes a few, as far as they fit in this many cells.
_FEW_IDS, _FEW_IDS_CELLS = 8, 2**20


def draw(recipe: Recipe, ids: Array) -> Drawn:
    """Return the dungeons of any ids of a built-in recipe."""
    assert recipe.is_built_in
    return _draw(recipe, attempts.traits_of(recipe, ids))


def batches(recipe: Recipe, ids: range, function: user_draws.Shipped | None) -> Iterator[Drawn]:
    """Yield the dungeons of a range of ids of any recipe, a few megabytes at a time."""
    if function:
        yield from user_draws.batches(recipe, ids, function)
        return
    for start in ids[:: recipe.batch_rows]:
        yield draw(recipe, np.arange(start, min(start + recipe.batch_rows, ids.stop)))


def try_out(recipe: Recipe, count: int) -> None:
    """Draw the first few dungeons of a recipe, so that an impossible one fails before an output is touched."""
    if not (recipe.is_built_in and attempts.can_miss(recipe) and count):
        return
    enough = max(_TRIAL_CELLS / recipe.mean_cells + 1, min(_FEW_IDS, _FEW_IDS_CELLS / recipe.mean_cells))
    traits = attempts.traits_of(recipe, np.arange(min(count, int(enough))))
    if not recipe.target_hp:
        _draw(recipe, traits)
        return
    for end in set(recipe.target_hp):  # the ends are the hardest to reach, and the first ids may miss them
        _draw(recipe, replace(traits, targets=np.full(len(traits.ids), end)))


def warnings(recipe: Recipe, function: user_draws.Shipped | None) -> list[str]:
    """Return what a user should know about the dungeons of a recipe that is otherwise sound."""
    if recipe.target_hp and not recipe.rearranges:
        return [
            f"An earlier release began this output, so {option('target_hp')} goes on shifting values, which gives "
            f"the answers away. For rearranged dungeons, choose another {option('output')} or remove this one."
        ]
    return user_draws.warnings(recipe, function)


def _draw(recipe: Recipe, traits: Traits) -> Drawn:
    if not attempts.can_miss(recipe):
        return Drawn(traits, attempts.grids(recipe, traits, np.zeros_like(traits.ids)), len(traits.ids))
    found = attempts.first_hits(recipe, traits)
    if isinstance(found, attempts.Exhausted):
        raise feasibility.out_of_reach(recipe, found)
    return found


class GeneratedColumn(NamedTuple):
    """A column of a generated dataset: its type, and how to make it from drawn dungeons."""

    type: pa.DataType
    make: Callable[[Drawn], pa.Array]
    parquet_encoding: str | None = None  # where the values are all distinct, and a dictionary is wasted work


def _nested(drawn: Drawn) -> pa.Array:
    """Return the grids as lists of the cells' own type. Parts store int32, and the writer needs no widened copy."""
    return nested_lists(drawn.batch.cells, drawn.batch.rows, drawn.batch.cols)


_ENCODINGS = {
    "nested": GeneratedColumn(NESTED_TYPE, _nested),
    "packed": GeneratedColumn(pa.binary(), lambda drawn: packed.encode(drawn.batch), "PLAIN"),
    "json": GeneratedColumn(pa.string(), lambda drawn: text.encode(drawn.batch), "PLAIN"),
}


def _trait(
    values: Callable[[Traits], Array], kind: pa.DataType, parquet_encoding: str | None = None
) -> GeneratedColumn:
    def make(drawn: Drawn) -> pa.Array:
        return buffers.from_numbers(values(drawn.traits).astype(kind.to_pandas_dtype(), copy=False))

    return GeneratedColumn(kind, make, parquet_encoding)


def _parameter(name: str) -> GeneratedColumn:
    return _trait(lambda traits: traits.parameters[name], pa.float64())


def all_columns(recipe: Recipe, encoding: str) -> dict[str, GeneratedColumn]:
    """Return the columns in their stored order, before any is dropped."""
    columns = {
        "id": _trait(attrgetter("ids"), pa.int64(), "DELTA_BINARY_PACKED"),
        "dungeon": _ENCODINGS[encoding],
        "rows": _trait(attrgetter("rows"), pa.int32()),
        "cols": _trait(attrgetter("cols"), pa.int32()),
    }
    if encoding == "packed":
        cell_type = recipe.cell_dtype.name
        columns["cell_type"] = GeneratedColumn(
            pa.string(), lambda drawn: buffers.repeated(cell_type, len(drawn.batch))
        )
    if recipe.cell_list:
        columns["cell_low"] = _trait(attrgetter("lows"), pa.int32())
        columns["cell_high"] = _trait(attrgetter("highs"), pa.int32())
    return columns | {name: _parameter(name) for name in distribution_of(recipe).columns}
