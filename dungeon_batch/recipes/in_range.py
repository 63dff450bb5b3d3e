"""`min_hp`: each id draws again until its answer lies in the range."""

import numpy as np

from dungeon_batch.codes import LARGEST_ANSWER
from dungeon_batch.errors import FatalError
from dungeon_batch.grids.batch import offsets_of
from dungeon_batch.kernels.jit import Array
from dungeon_batch.recipes import by_chance
from dungeon_batch.recipes.recipe import ROUND_CELLS, Recipe
from dungeon_batch.recipes.traits import Drawn, Traits
from dungeon_batch.spelling import option

_FEWEST_ATTEMPTS, _MOST_ATTEMPTS, _MOST_CELLS_PER_ID = 64, 200_000, 2**28
_NO_HIT = _MOST_ATTEMPTS


def draw(recipe: Recipe, ids: Array) -> Drawn:
    traits = Traits.of(recipe, ids)
    attempts = _Search(recipe, traits).first_hits()
    return Drawn(traits, by_chance.grids(recipe, traits, attempts), int(attempts.sum()) + len(ids))


class _Search:
    """Each round serves the earliest waiting ids, with more attempts the more they have had.

    A hopeless id so reaches its cap in a few rounds, however many others wait. Arrays have a place for each id.
    """

    def __init__(self, recipe: Recipe, traits: Traits) -> None:
        assert recipe.min_hp
        self._recipe, self._traits, (self._low, self._high) = recipe, traits, recipe.min_hp
        self._cells = traits.rows * traits.cols
        self._caps = np.clip(_MOST_CELLS_PER_ID // self._cells, _FEWEST_ATTEMPTS, _MOST_ATTEMPTS)
        self._misses = np.zeros_like(traits.ids)
        self._least_seen = np.full(len(traits.ids), LARGEST_ANSWER)
        self._greatest_seen = np.zeros_like(traits.ids)

    def first_hits(self) -> Array:
        """The number of each id's first attempt whose answer is in range."""
        waiting = np.arange(len(self._misses))
        while len(waiting):
            served, tries = self._next_round(waiting)
            unlucky = served[self._attempt(served, tries)]
            hopeless = unlucky[self._misses[unlucky] >= self._caps[unlucky]]
            if len(hopeless):
                raise self._out_of_reach(hopeless[0])
            waiting = np.concatenate([unlucky, waiting[len(served) :]])
        return self._misses

    def _next_round(self, waiting: Array) -> tuple[Array, Array]:
        """The ids whose attempts fit in one round, and how many each gets."""
        misses, cells = self._misses[waiting], self._cells[waiting]
        most = np.minimum(np.maximum(ROUND_CELLS // cells, 1), self._caps[waiting] - misses)
        tries = np.minimum(misses // 4 + 1, most)
        count = max(int(np.searchsorted(np.cumsum(tries * cells), ROUND_CELLS)), 1)
        return waiting[:count], tries[:count]

    def _attempt(self, served: Array, tries: Array) -> Array:
        """Draw and solve the attempts, and say which of the served ids missed with all of theirs."""
        firsts, owners = offsets_of(tries)[:-1], np.repeat(served, tries)
        attempts = self._misses[owners] + np.arange(len(owners)) - np.repeat(firsts, tries)
        answers = by_chance.grids(self._recipe, self._traits.take(owners), attempts).min_hps()
        self._least_seen[served] = np.minimum(self._least_seen[served], np.minimum.reduceat(answers, firsts))
        self._greatest_seen[served] = np.maximum(
            self._greatest_seen[served], np.maximum.reduceat(answers, firsts)
        )

        in_range = (self._low <= answers) & (answers <= self._high)
        first_hit = np.minimum.reduceat(np.where(in_range, attempts, _NO_HIT), firsts)
        missed: Array = first_hit == _NO_HIT
        self._misses[served] = np.where(missed, self._misses[served] + tries, first_hit)
        return missed

    def _out_of_reach(self, place: int) -> FatalError:
        traits = self._traits
        kind = f"{traits.rows[place]} x {traits.cols[place]} dungeons"
        if self._recipe.has_shares:
            kind += f" with shares {traits.trap_shares[place]} and {traits.potion_shares[place]}"
        return FatalError(
            f"{option('min_hp', f'{self._low}:{self._high}')} is out of reach for {kind}: "
            f"{self._misses[place]:,} attempts for id {traits.ids[place]} gave answers from "
            f"{self._least_seen[place]} to {self._greatest_seen[place]}. Widen {option('min_hp')}, or change "
            f"{option('rows')}, {option('cols')} or {option('cells')}."
        )
