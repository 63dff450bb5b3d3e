"""Dungeons as chance gives them: uniform cells, or shares of traps and potions."""

import numpy as np

from dungeon_batch.grids.batch import Batch, offsets_of
from dungeon_batch.kernels import philox
from dungeon_batch.kernels.jit import Array
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.recipes.traits import Traits

_KIND_STEPS = 2**24  # shares are rounded to this many steps


def grids(recipe: Recipe, traits: Traits, attempts: Array) -> Batch:
    """The grid that each id has at its attempt."""
    counts, (low, high), dtype = traits.rows * traits.cols, recipe.cells, recipe.cell_dtype

    def uniform(purpose: int, low: int, high: int, dtype: np.dtype = dtype) -> Array:
        return philox.uniform(recipe.key, purpose, traits.ids, attempts, counts, low, high, dtype)

    def steps(shares: Array) -> Array:
        return np.repeat(np.rint(shares * _KIND_STEPS).astype(np.int32), counts)

    if recipe.has_shares:
        kinds = uniform(philox.KINDS, 0, _KIND_STEPS - 1, np.dtype(np.int32))
        is_trap, cells = kinds < steps(traits.trap_shares), np.zeros(len(kinds), dtype)
        if any(recipe.traps):
            cells += uniform(philox.TRAPS, low, min(high, -1)) * is_trap
        if any(recipe.potions):
            is_potion = ~is_trap & (kinds < steps(traits.trap_shares + traits.potion_shares))
            cells += uniform(philox.POTIONS, max(low, 1), high) * is_potion
    else:
        cells = uniform(philox.CELLS, low, high)
    return Batch.of(cells, offsets_of(counts)[:-1], traits.rows, traits.cols)
