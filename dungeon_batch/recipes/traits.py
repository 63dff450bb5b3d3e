"""What each id draws before its cells."""

import math
from dataclasses import dataclass, fields
from itertools import count

import numpy as np

from dungeon_batch.grids.batch import Batch
from dungeon_batch.kernels import philox
from dungeon_batch.kernels.jit import Array
from dungeon_batch.recipes.recipe import Recipe

_GOLDEN = 0x9E3779B97F4A7C15  # 2^64 divided by the golden ratio


@dataclass(frozen=True, slots=True)
class Traits:
    """The shape, shares and target of each id, which it keeps through all its attempts."""

    ids: Array
    rows: Array
    cols: Array
    trap_shares: Array
    potion_shares: Array
    targets: Array  # this and the shares are 0 where the recipe has none

    @staticmethod
    def of(recipe: Recipe, ids: Array) -> "Traits":
        rows = _length_each(recipe, philox.ROWS, ids, recipe.rows, recipe.row_list)
        return Traits(
            ids,
            rows,
            rows if recipe.square else _length_each(recipe, philox.COLS, ids, recipe.cols, recipe.col_list),
            _share_each(recipe, philox.TRAP_SHARE, ids, recipe.traps),
            _share_each(recipe, philox.POTION_SHARE, ids, recipe.potions),
            _target_each(recipe, ids),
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
    values = philox.uniform(recipe.key, purpose, ids, attempts, counts, low, high, np.dtype(np.int32))
    return values.astype(np.int64)


def _length_each(
    recipe: Recipe, purpose: int, ids: Array, span: tuple[int, int], listed: tuple[int, ...]
) -> Array:
    if listed:
        return np.array(listed)[_one_each(recipe, purpose, ids, 0, len(listed) - 1)]
    return _one_each(recipe, purpose, ids, *span)


def _share_each(recipe: Recipe, purpose: int, ids: Array, shares: tuple[float, ...]) -> Array:
    if len(shares) < 2:
        return np.broadcast_to(float(sum(shares)), len(ids))
    return np.array(shares)[_one_each(recipe, purpose, ids, 0, len(shares) - 1)]


def _target_each(recipe: Recipe, ids: Array) -> Array:
    """Each lap of ids has every answer once. Golden strides spread even a part of a lap over the whole range."""
    if recipe.target_hp is None:
        return np.broadcast_to(0, len(ids))
    low, high = recipe.target_hp
    answers = high - low + 1
    stride = next(length for length in count(answers * _GOLDEN >> 64) if math.gcd(length, answers) == 1)
    laps, places = np.divmod(ids, answers)
    firsts = _one_each(recipe, philox.FIRST_TARGET, laps, 0, min(answers, 2**31) - 1)
    exact = places if answers < 2**31 else places.astype(object)  # the products may pass 64 bits
    targets: Array = low + ((firsts + exact * stride) % answers).astype(np.int64)
    return targets
