"""`target_hp`: give each id an answer, and bring its grid to that answer.

There are three steps, and the first two only swap cells, so that the values say nothing of the answer:

1. Hardening raises the answer to the recipe's greatest target, the same for every id.
2. Easing swaps better cells onto one optimal route, until the answer is the id's own target.
3. Shifting changes the values, if the swaps fell short.

docs/reference/random-stream.md describes each step, and stored datasets depend on them.
"""

import math
from itertools import count

import numpy as np

from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.generation import random_streams, shifts, swaps
from dungeon_batch.generation.recipe import Recipe
from dungeon_batch.generation.traits import Traits, one_each
from dungeon_batch.grids.batch import Batch
from dungeon_batch.solver import dp
from dungeon_batch.solver.labels.routes import optimal_routes

_GOLDEN = 0x9E3779B97F4A7C15  # 2^64 divided by the golden ratio
# The first 1/1024 of an id's attempts harden to the greatest target, and the first 1/64 swap cells at all.
_HIDING_DIVISOR, _SWAPPING_DIVISOR = 1024, 64
_INTERPOLATED_GUESSES = 12  # after these, every second guess halves the bracket, which bounds the worst case


def targets(recipe: Recipe, ids: Array) -> Array:
    """Return each id's target. With K answers, each run ("lap") of K ids has every answer once, in random order."""
    if recipe.target_hp is None:
        return np.broadcast_to(0, len(ids))
    low, high = recipe.target_hp
    answers = high - low + 1
    laps, places = np.divmod(ids, answers)
    order = _shuffled if recipe.rearranges else _strided
    return low + order(recipe, laps, places, answers)


def _shuffled(recipe: Recipe, laps: Array, places: Array, answers: int) -> Array:
    """Return the places permuted at random, by another permutation in each lap."""
    keys = random_streams.seeds(recipe.key, random_streams.SHUFFLE, laps, np.zeros_like(laps))
    shuffled = np.empty_like(places)
    half_bits = max(((answers - 1).bit_length() + 1) // 2, 2)  # halves of one bit would mix badly
    random_streams.shuffle(places, answers, half_bits, keys, shuffled)
    return shuffled


def _strided(recipe: Recipe, laps: Array, places: Array, answers: int) -> Array:
    """Return the order of format 2: a fixed stride from a random start."""
    stride = next(length for length in count(answers * _GOLDEN >> 64) if math.gcd(length, answers) == 1)
    firsts = one_each(recipe, random_streams.FIRST_TARGET, laps, 0, min(answers, 2**31) - 1)
    exact = places if answers < 2**31 else places.astype(object)  # the products may pass 64 bits
    strided: Array = ((firsts + exact * stride) % answers).astype(np.int64)
    return strided


def reach(recipe: Recipe, drawn: Batch, traits: Traits, attempts: Array, keep_kinds: bool) -> Batch:
    """Return the drawn grids, changed to have their targets as answers, or as near to those as they can get."""
    cells = drawn.cells.copy()
    grids = traits.batch(cells.view())  # a batch's array is read-only, and still shows the changes
    if recipe.rearranges:
        _rearrange(recipe, grids, cells, traits, attempts)
    is_off = dp.min_hps(grids) != traits.targets
    if len(off := np.flatnonzero(is_off)):
        shifted = _shifted(recipe, grids.take(off), traits.take(off), attempts[off], keep_kinds)
        cells[np.repeat(is_off, grids.counts)] = shifted
    return grids


def _rearrange(recipe: Recipe, grids: Batch, cells: Array, traits: Traits, attempts: Array) -> None:
    """Swap `cells`, the writable cells of `grids`, towards the targets.

    A route that was eased a long way stands out, and the shortcuts find it. So an id whose attempts keep failing
    `hard` is next hardened only to its own target, and at last only shifted.
    """
    assert recipe.target_hp
    hides_target = attempts * _HIDING_DIVISOR < traits.most_attempts
    is_swapped = attempts * _SWAPPING_DIVISOR < traits.most_attempts
    goals = np.where(is_swapped, traits.targets, 0)
    tops = np.where(hides_target, recipe.target_hp[1], goals)
    zero = np.zeros(1, np.int64)
    (pair_seed,) = random_streams.seeds(recipe.key, random_streams.PAIRS, zero, zero)
    seeds = random_streams.seeds(recipe.key, random_streams.SWAPS, traits.ids, attempts)
    swaps.harden(cells, grids.starts, grids.rows, grids.cols, goals, tops, pair_seed, seeds)

    above = np.flatnonzero(is_swapped & (dp.min_hps(grids) > goals))
    layout = grids.starts[above], grids.rows[above], grids.cols[above]
    routes = optimal_routes(Batch.of(grids.cells, *layout))
    scratch = np.empty((4, (grids.rows + grids.cols).max()), np.int64)
    swaps.ease(cells, *layout, *routes, goals[above], seeds[above], scratch)


def _shifted(recipe: Recipe, drawn: Batch, traits: Traits, attempts: Array, keep_kinds: bool) -> Array:
    """Return the cells, lowered or raised by 1 in a random order until each grid has its target.

    A move of one cell by 1 changes the answer by 0 or 1, so no answer on the way is skipped. The number of
    moves ("turns") that gives the target is found by regula falsi, for all the grids at once.
    """
    answers = dp.min_hps(drawn)
    grids = _MovingGrids(
        recipe, drawn, traits, attempts, np.where(answers < traits.targets, -1, 1), keep_kinds
    )
    bounds, errors = np.zeros((len(drawn), 2), np.int64), np.empty((len(drawn), 2))
    errors[:, 0] = abs(answers - traits.targets) - 0.5
    last_side = np.full(len(drawn), -1, np.int8)

    turns = np.where(answers == traits.targets, 0, traits.highs - traits.lows << grids.bits)
    chosen = np.flatnonzero(turns)
    overshoots = grids.overshoots(chosen, turns)
    chosen, overshoots = chosen[overshoots >= 0], overshoots[overshoots >= 0]
    for guess in count():
        halve = guess >= _INTERPOLATED_GUESSES and guess % 2 == 0
        chosen = chosen[: shifts.close_in(chosen, overshoots, bounds, errors, last_side, halve, turns)]
        if not len(chosen):
            break
        overshoots = grids.overshoots(chosen, turns)
    grids.move(np.flatnonzero(turns), turns)
    return grids.cells


class _MovingGrids:
    """Grids being shifted, each up or down by its sign, in a random order of its cells. `cells` is their state."""

    def __init__(
        self, recipe: Recipe, drawn: Batch, traits: Traits, attempts: Array, signs: Array, keep_kinds: bool
    ) -> None:
        self._drawn, self._targets, self._signs = drawn, traits.targets, signs
        self.cells = drawn.cells.copy()
        self.bits = np.frexp(drawn.counts - 1)[1].astype(np.int64)  # a round has 2^bits turns

        key_counts = np.full(len(drawn), shifts.ORDER_KEYS)
        keys = random_streams.uniform(
            recipe.key,
            random_streams.ORDER,
            traits.ids,
            attempts,
            key_counts,
            0,
            2**24 - 1,
            np.dtype(np.int32),
        )
        self._ranks = np.empty(len(self.cells), np.min_scalar_type(recipe.rows[1] * recipe.cols[1] - 1))
        shifts.rank(drawn.starts, drawn.counts, self.bits, keys.reshape(-1, shifts.ORDER_KEYS), self._ranks)

        self._room = np.empty(len(self.cells), f"u{self.cells.itemsize}")
        shifts.measure_room(
            drawn.cells, drawn.starts, drawn.counts, signs, traits.lows, traits.highs, keep_kinds, self._room
        )
        if recipe.hard:  # few shortcuts fail without potions, so every second attempt does not lower those
            spared = np.repeat((signs < 0) & (attempts % 2 == 1), drawn.counts)
            self._room *= ~(spared & (drawn.cells > 0))

    def move(self, chosen: Array, turns: Array) -> None:
        drawn = self._drawn
        by_cell = drawn.cells, self._room, self._ranks
        shifts.move(*by_cell, drawn.starts, drawn.counts, self.bits, self._signs, turns, chosen, self.cells)

    def overshoots(self, chosen: Array, turns: Array) -> Array:
        """Return how far past its target each chosen grid's answer is after its turns; negative if it falls short."""
        self.move(chosen, turns)
        drawn, cells = self._drawn, self.cells.view()
        cells.flags.writeable = False  # as a batch has them, or the DP would be compiled again
        answers = dp.solve(cells, drawn.starts[chosen], drawn.rows[chosen], drawn.cols[chosen])
        overshoots: Array = (self._targets[chosen] - answers) * self._signs[chosen]
        return overshoots
