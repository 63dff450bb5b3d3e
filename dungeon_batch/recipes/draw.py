"""Dungeons from a recipe. Each depends on the recipe and its id, and on nothing else."""

from dataclasses import dataclass

import numpy as np

from dungeon_batch.errors import FatalError
from dungeon_batch.grids.batch import Batch, offsets_of
from dungeon_batch.kernels import philox
from dungeon_batch.kernels.jit import Array
from dungeon_batch.labels.added import min_hps
from dungeon_batch.settings import LARGEST_ANSWER, Recipe

_KIND_STEPS = 2**24  # shares are rounded to this many steps
_ROUND_CELLS = 2**21  # drawn at a time
_MOST_ATTEMPTS, _MOST_CELLS_PER_ID = 200_000, 2**28


@dataclass(frozen=True, slots=True)
class Frames:
    """What each id draws once and keeps through all its attempts."""

    ids: Array
    rows: Array
    cols: Array
    trap_shares: Array
    potion_shares: Array

    def take(self, where: Array) -> "Frames":
        own = self.ids, self.rows, self.cols, self.trap_shares, self.potion_shares
        return Frames(*(each[where] for each in own))


@dataclass(frozen=True, slots=True)
class Drawn:
    frames: Frames
    batch: Batch  # its grids lie one after another
    attempts: int


def cell_dtype(recipe: Recipe) -> np.dtype:
    """The narrowest type that holds the recipe's cells."""
    low, high = recipe.cells
    return next(
        np.dtype(t)
        for t in (np.int8, np.int16, np.int32)
        if np.iinfo(t).min <= low <= high <= np.iinfo(t).max
    )


def batch_rows(recipe: Recipe) -> int:
    """How many dungeons to draw at a time."""
    return min(int(_ROUND_CELLS / recipe.mean_cells) + 1, 2**15)


def draw(recipe: Recipe, ids: Array) -> Drawn:
    frames = Frames(
        ids,
        _one_each(recipe, philox.ROWS, ids, *recipe.rows),
        _one_each(recipe, philox.COLS, ids, *recipe.cols),
        _share_each(recipe, philox.TRAP_SHARE, ids, recipe.traps),
        _share_each(recipe, philox.POTION_SHARE, ids, recipe.potions),
    )
    attempts = _first_in_range(recipe, frames, *recipe.min_hp) if recipe.min_hp else np.zeros_like(ids)
    return Drawn(frames, _cells(recipe, frames, attempts), int(attempts.sum()) + len(ids))


def _one_each(recipe: Recipe, purpose: int, ids: Array, low: int, high: int) -> Array:
    if low == high:
        return np.full(len(ids), low)
    first, one = np.zeros_like(ids), np.ones_like(ids)
    return philox.uniform(recipe.seed, purpose, ids, first, one, low, high, np.dtype(np.int32)).astype(
        np.int64
    )


def _share_each(recipe: Recipe, purpose: int, ids: Array, shares: tuple[float, ...]) -> Array:
    if len(shares) < 2:
        return np.broadcast_to(float(sum(shares)), len(ids))
    return np.array(shares)[_one_each(recipe, purpose, ids, 0, len(shares) - 1)]


def _cells(recipe: Recipe, frames: Frames, attempts: Array) -> Batch:
    counts, (low, high), dtype = frames.rows * frames.cols, recipe.cells, cell_dtype(recipe)

    def uniform(purpose: int, low: int, high: int, dtype: np.dtype = dtype) -> Array:
        return philox.uniform(recipe.seed, purpose, frames.ids, attempts, counts, low, high, dtype)

    def steps(shares: Array) -> Array:
        return np.repeat(np.rint(shares * _KIND_STEPS).astype(np.int32), counts)

    if recipe.traps or recipe.potions:
        kinds = uniform(philox.KINDS, 0, _KIND_STEPS - 1, np.dtype(np.int32))
        is_trap, cells = kinds < steps(frames.trap_shares), np.zeros(len(kinds), dtype)
        if any(recipe.traps):
            cells += uniform(philox.TRAPS, low, min(high, -1)) * is_trap
        if any(recipe.potions):
            is_potion = ~is_trap & (kinds < steps(frames.trap_shares + frames.potion_shares))
            cells += uniform(philox.POTIONS, max(low, 1), high) * is_potion
    else:
        cells = uniform(philox.CELLS, low, high)
    return Batch.of(cells, offsets_of(counts)[:-1], frames.rows, frames.cols)


def _first_in_range(recipe: Recipe, frames: Frames, low: int, high: int) -> Array:
    """Each id's first attempt whose answer is in range.

    Each round serves the earliest waiting ids, with more attempts the more they have had. A hopeless id
    so reaches its cap in a few rounds, however many others wait.
    """
    counts = frames.rows * frames.cols
    caps = np.clip(_MOST_CELLS_PER_ID // counts, 64, _MOST_ATTEMPTS)
    attempts, waiting = np.zeros_like(frames.ids), np.arange(len(frames.ids))
    least, greatest = np.full(len(waiting), LARGEST_ANSWER), np.zeros_like(waiting)
    while len(waiting):
        tries = np.minimum(attempts[waiting] // 4 + 1, np.maximum(_ROUND_CELLS // counts[waiting], 1))
        tries = np.minimum(tries, (caps - attempts)[waiting])
        served = waiting[: max(int(np.searchsorted(np.cumsum(tries * counts[waiting]), _ROUND_CELLS)), 1)]
        tries = tries[: len(served)]
        firsts, owners = offsets_of(tries)[:-1], np.repeat(served, tries)
        numbers = attempts[owners] + np.arange(len(owners)) - np.repeat(firsts, tries)
        answers = min_hps(_cells(recipe, frames.take(owners), numbers))
        hits = np.minimum.reduceat(
            np.where((low <= answers) & (answers <= high), numbers, _MOST_ATTEMPTS), firsts
        )
        missed = hits == _MOST_ATTEMPTS
        attempts[served] = np.where(missed, attempts[served] + tries, hits)
        least[served] = np.minimum(least[served], np.minimum.reduceat(answers, firsts))
        greatest[served] = np.maximum(greatest[served], np.maximum.reduceat(answers, firsts))
        for d in served[missed & (attempts[served] >= caps[served])][:1]:
            shares = f" with shares {frames.trap_shares[d]} and {frames.potion_shares[d]}"
            raise FatalError(
                f"--min-hp {low}:{high} is out of reach for {frames.rows[d]} x {frames.cols[d]} dungeons"
                f"{shares if recipe.traps or recipe.potions else ''}: {attempts[d]:,} attempts for id "
                f"{frames.ids[d]} gave answers from {least[d]} to {greatest[d]}. "
                "Widen --min-hp, or change --rows, --cols or --cells."
            )
        waiting = np.concatenate([served[missed], waiting[len(served) :]])
    return attempts
