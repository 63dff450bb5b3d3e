"""Which way of drawing a recipe takes. In each, a dungeon depends on the recipe and its id, and on nothing else."""

import numpy as np

from dungeon_batch.kernels.jit import Array
from dungeon_batch.recipes import by_chance, in_range
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.recipes.traits import Drawn

_TRIAL_CELLS = 2**14


def draw(recipe: Recipe, ids: Array) -> Drawn:
    if recipe.min_hp:
        return in_range.draw(recipe, ids)
    return by_chance.draw(recipe, ids)


def try_out(recipe: Recipe, count: int) -> None:
    """Draw the first few dungeons of a recipe that can fail, so that it does before an output is touched."""
    if recipe.min_hp and count:
        draw(recipe, np.arange(min(count, int(_TRIAL_CELLS / recipe.mean_cells) + 1)))
