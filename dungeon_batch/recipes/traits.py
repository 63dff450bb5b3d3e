"""What each id draws before its cells."""

from dataclasses import dataclass, fields

import numpy as np

from dungeon_batch.grids.batch import Batch
from dungeon_batch.kernels import philox
from dungeon_batch.kernels.jit import Array
from dungeon_batch.recipes.recipe import Recipe


@dataclass(frozen=True, slots=True)
class Traits:
    """The shape and shares of each id, which it keeps through all its attempts."""

    ids: Array
    rows: Array
    cols: Array
    trap_shares: Array
    potion_shares: Array

    @staticmethod
    def of(recipe: Recipe, ids: Array) -> "Traits":
        return Traits(
            ids,
            _one_each(recipe, philox.ROWS, ids, *recipe.rows),
            _one_each(recipe, philox.COLS, ids, *recipe.cols),
            _share_each(recipe, philox.TRAP_SHARE, ids, recipe.traps),
            _share_each(recipe, philox.POTION_SHARE, ids, recipe.potions),
        )

    def take(self, where: Array) -> "Traits":
        return Traits(*(getattr(self, field.name)[where] for field in fields(self)))


@dataclass(frozen=True, slots=True)
class Drawn:
    """What every way of drawing returns."""

    traits: Traits
    batch: Batch  # its grids lie one after another
    attempts: int  # the grids that were drawn to get these


def _one_each(recipe: Recipe, purpose: int, ids: Array, low: int, high: int) -> Array:
    if low == high:
        return np.full(len(ids), low)
    attempts, counts = np.zeros_like(ids), np.ones_like(ids)
    values = philox.uniform(recipe.seed, purpose, ids, attempts, counts, low, high, np.dtype(np.int32))
    return values.astype(np.int64)


def _share_each(recipe: Recipe, purpose: int, ids: Array, shares: tuple[float, ...]) -> Array:
    if len(shares) < 2:
        return np.broadcast_to(float(sum(shares)), len(ids))
    return np.array(shares)[_one_each(recipe, purpose, ids, 0, len(shares) - 1)]
