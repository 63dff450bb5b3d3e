"""`target_hp`: draw a grid, and lower or raise its cells in a random order until it has its id's answer.

A move of one cell by 1 changes the answer by 0 or 1, so no answer on the way is skipped.
"""

from itertools import count

import numpy as np

from dungeon_batch.grids.batch import Batch
from dungeon_batch.kernels import dp, moves, philox
from dungeon_batch.kernels.jit import Array
from dungeon_batch.recipes import by_chance
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.recipes.traits import Traits

_FREE_GUESSES = 12  # after these, every second guess halves the bracket, which bounds the worst case


def grids(recipe: Recipe, traits: Traits, attempts: Array) -> Batch:
    """The grid that each id has at its attempt. One whose target is beyond it ends as near as it can get."""
    drawn = by_chance.grids(recipe, traits, attempts)
    answers = drawn.min_hps()
    grids = _MovingGrids(recipe, drawn, traits, attempts, np.where(answers < traits.targets, -1, 1))
    bounds, errors = np.zeros((len(drawn), 2), np.int64), np.empty((len(drawn), 2))
    errors[:, 0] = abs(answers - traits.targets) - 0.5
    last_side = np.full(len(drawn), -1, np.int8)

    turns = np.where(answers == traits.targets, 0, recipe.cells[1] - recipe.cells[0] << grids.bits)
    chosen = np.flatnonzero(turns)
    overshoots = grids.overshoots(chosen, turns)
    chosen, overshoots = chosen[overshoots >= 0], overshoots[overshoots >= 0]
    for guess in count():
        halve = guess >= _FREE_GUESSES and guess % 2 == 0
        chosen = chosen[: moves.close_in(chosen, overshoots, bounds, errors, last_side, halve, turns)]
        if not len(chosen):
            break
        overshoots = grids.overshoots(chosen, turns)
    grids.move(np.flatnonzero(turns), turns)
    return Batch.of(grids.cells, drawn.starts, drawn.rows, drawn.cols)


class _MovingGrids:
    """Drawn grids, each with its direction and the order of its cells. `cells` has them as they were last moved."""

    def __init__(self, recipe: Recipe, drawn: Batch, traits: Traits, attempts: Array, signs: Array) -> None:
        self._drawn, self._targets, self._signs = drawn, traits.targets, signs
        self.cells = drawn.cells.copy()
        self.bits = np.frexp(drawn.counts - 1)[1].astype(np.int64)  # a round has 2^bits turns

        key_counts = np.full(len(drawn), moves.ORDER_KEYS)
        keys = philox.uniform(
            recipe.key, philox.ORDER, traits.ids, attempts, key_counts, 0, 2**24 - 1, np.dtype(np.int32)
        )
        self._ranks = np.empty(len(self.cells), np.min_scalar_type(recipe.rows[1] * recipe.cols[1] - 1))
        moves.rank(drawn.starts, drawn.counts, self.bits, keys.reshape(-1, moves.ORDER_KEYS), self._ranks)

        self._room = np.empty(len(self.cells), f"u{self.cells.itemsize}")
        moves.measure_room(
            drawn.cells, drawn.starts, drawn.counts, signs, *recipe.cells, recipe.has_shares, self._room
        )
        if recipe.hard:  # few shortcuts fail without potions, so every second attempt does not lower those
            spared = np.repeat((signs < 0) & (attempts % 2 == 1), drawn.counts)
            self._room *= ~(spared & (drawn.cells > 0))

    def move(self, chosen: Array, turns: Array) -> None:
        drawn = self._drawn
        by_cell = drawn.cells, self._room, self._ranks
        moves.move(*by_cell, drawn.starts, drawn.counts, self.bits, self._signs, turns, chosen, self.cells)

    def overshoots(self, chosen: Array, turns: Array) -> Array:
        """How far past its target each chosen grid's answer is after its turns; negative if it falls short."""
        self.move(chosen, turns)
        drawn, cells = self._drawn, self.cells.view()
        cells.flags.writeable = False  # as a batch has them, or the DP would be compiled again
        answers = dp.solve(cells, drawn.starts[chosen], drawn.rows[chosen], drawn.cols[chosen])
        overshoots: Array = (self._targets[chosen] - answers) * self._signs[chosen]
        return overshoots
