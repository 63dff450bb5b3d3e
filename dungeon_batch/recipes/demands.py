"""What `min_hp` and `hard` demand of a dungeon, however it was drawn."""

import numpy as np

from dungeon_batch.grids.batch import Batch
from dungeon_batch.kernels.jit import Array
from dungeon_batch.labels.shortcuts import health_needed
from dungeon_batch.recipes.recipe import Recipe

_FEWEST_ATTEMPTS, MOST_ATTEMPTS, _MOST_CELLS_PER_ID = 64, 200_000, 2**28


def attempts_allowed(cells: Array) -> Array:
    """For one dungeon of so many cells, before the job fails."""
    allowed: Array = np.clip(_MOST_CELLS_PER_ID // cells, _FEWEST_ATTEMPTS, MOST_ATTEMPTS)
    return allowed


def in_range(recipe: Recipe, answers: Array) -> Array:
    if recipe.min_hp is None:
        return np.ones(len(answers), bool)
    return (recipe.min_hp[0] <= answers) & (answers <= recipe.min_hp[1])


def hard_among(recipe: Recipe, batch: Batch, answers: Array, candidates: Array) -> Array:
    """The mask `candidates`, without the dungeons that one of the recipe's shortcuts gets right."""
    hard = candidates.copy()
    for shortcut in recipe.hard:
        left = np.flatnonzero(hard)
        remaining = Batch.of(batch.cells, batch.starts[left], batch.rows[left], batch.cols[left])
        hard[left] = health_needed(shortcut, remaining) > answers[left]
    return hard
