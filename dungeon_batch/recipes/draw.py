"""Which way of drawing a recipe takes. In each, a dungeon depends on the recipe and its id, and on nothing else."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dungeon_batch.kernels.jit import Array
from dungeon_batch.recipes import by_chance, by_function, redrawing, to_target
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.recipes.traits import Drawn, Traits

_TRIAL_CELLS = 2**14


def draw(recipe: Recipe, ids: Array) -> Drawn:
    """Any ids of a built-in recipe."""
    assert recipe.is_built_in
    return _draw(recipe, Traits.of(recipe, ids))


def batches(recipe: Recipe, ids: range, function: by_function.Shipped | None) -> Iterator[Drawn]:
    """A range of ids of any recipe, a few megabytes at a time."""
    if function:
        yield from by_function.batches(recipe, ids, function)
        return
    for start in ids[:: recipe.batch_rows]:
        yield draw(recipe, np.arange(start, min(start + recipe.batch_rows, ids.stop)))


def try_out(recipe: Recipe, count: int) -> None:
    """Draw the first few dungeons of a recipe that can fail, so that it does before an output is touched."""
    if not (recipe.is_built_in and recipe.redraws and count):
        return
    traits = Traits.of(recipe, np.arange(min(count, int(_TRIAL_CELLS / recipe.mean_cells) + 1)))
    if not recipe.target_hp:
        _draw(recipe, traits)
        return
    for end in set(recipe.target_hp):  # the ends are the hardest to reach, and the first ids may miss them
        _draw(recipe, replace(traits, targets=np.full(len(traits.ids), end)))


def _draw(recipe: Recipe, traits: Traits) -> Drawn:
    grids = to_target.grids if recipe.target_hp else by_chance.grids
    if recipe.redraws:
        return redrawing.draw(recipe, traits, grids)
    return Drawn(traits, grids(recipe, traits, np.zeros_like(traits.ids)), len(traits.ids))
