"""Each id draws again until its dungeon has the answer that is asked for, and is as hard as is asked for."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from dungeon_batch.codes import LARGEST_ANSWER
from dungeon_batch.errors import FatalError
from dungeon_batch.grids.batch import Batch, offsets_of
from dungeon_batch.kernels.jit import Array
from dungeon_batch.recipes import demands
from dungeon_batch.recipes.recipe import ROUND_CELLS, Recipe
from dungeon_batch.recipes.traits import Drawn, Traits
from dungeon_batch.spelling import option

Grids: TypeAlias = Callable[[Recipe, Traits, Array], Batch]  # the grid that each id has at its attempt
_NO_HIT = demands.MOST_ATTEMPTS


def draw(recipe: Recipe, traits: Traits, grids: Grids) -> Drawn:
    return _Search(recipe, traits, grids).first_hits()


class _Search:
    """Each round serves the earliest waiting ids, with more attempts the more they have had.

    A hopeless id so reaches its cap in a few rounds, however many others wait. Arrays have a place for each id.
    """

    def __init__(self, recipe: Recipe, traits: Traits, grids: Grids) -> None:
        self._recipe, self._traits, self._grids = recipe, traits, grids
        self._cells = traits.rows * traits.cols
        self._caps = demands.attempts_allowed(self._cells)
        self._misses = np.zeros_like(traits.ids)
        self._least_seen = np.full(len(traits.ids), LARGEST_ANSWER)
        self._greatest_seen = np.zeros_like(traits.ids)
        self._had_answer = np.zeros(len(traits.ids), bool)
        self._hits: list[tuple[Array, Batch]] = []

    def first_hits(self) -> Drawn:
        """Each id's first attempt that meets the demands."""
        count = len(self._misses)
        waiting = np.arange(count)
        while len(waiting):
            served, tries = self._next_round(waiting)
            unlucky = served[self._attempt(served, tries)]
            hopeless = unlucky[self._misses[unlucky] >= self._caps[unlucky]]
            if len(hopeless):
                raise self._out_of_reach(hopeless[0])
            waiting = np.concatenate([unlucky, waiting[len(served) :]])
        batch = Batch.merged(np.zeros(count, np.uint8), self._hits).take(np.arange(count))
        return Drawn(self._traits, batch, int(self._misses.sum()) + count)

    def _next_round(self, waiting: Array) -> tuple[Array, Array]:
        """The ids whose attempts fit in one round, and how many each gets."""
        misses, cells = self._misses[waiting], self._cells[waiting]
        most = np.minimum(np.maximum(ROUND_CELLS // cells, 1), self._caps[waiting] - misses)
        tries = np.minimum(misses // 4 + 1, most)
        count = max(int(np.searchsorted(np.cumsum(tries * cells), ROUND_CELLS)), 1)
        return waiting[:count], tries[:count]

    def _attempt(self, served: Array, tries: Array) -> Array:
        """Draw and solve the attempts, keep the hits, and say which of the served ids missed with all of theirs."""
        firsts, owners = offsets_of(tries)[:-1], np.repeat(served, tries)
        attempts = self._misses[owners] + np.arange(len(owners)) - np.repeat(firsts, tries)
        recipe, traits = self._recipe, self._traits.take(owners)
        batch = self._grids(recipe, traits, attempts)
        answers = batch.min_hps()
        self._least_seen[served] = np.minimum(self._least_seen[served], np.minimum.reduceat(answers, firsts))
        self._greatest_seen[served] = np.maximum(
            self._greatest_seen[served], np.maximum.reduceat(answers, firsts)
        )

        has_answer = answers == traits.targets if recipe.target_hp else demands.in_range(recipe, answers)
        self._had_answer[owners[has_answer]] = True
        is_hit = demands.hard_among(recipe, batch, answers, has_answer)
        first_hit = np.minimum.reduceat(np.where(is_hit, attempts, _NO_HIT), firsts)
        missed: Array = first_hit == _NO_HIT
        hit_places = firsts + first_hit - self._misses[served]
        self._hits.append((served[~missed], batch.take(hit_places[~missed])))
        self._misses[served] = np.where(missed, self._misses[served] + tries, first_hit)
        return missed

    def _out_of_reach(self, place: int) -> FatalError:
        recipe, traits = self._recipe, self._traits
        kind = f"{traits.rows[place]} x {traits.cols[place]} dungeons"
        if recipe.has_shares:
            kind += f" with shares {traits.trap_shares[place]} and {traits.potion_shares[place]}"
        attempts, target = f"{self._misses[place]:,} attempts", traits.targets[place]
        least, greatest = self._least_seen[place], self._greatest_seen[place]
        if self._had_answer[place]:
            answer = f" and the answer {target}" if recipe.target_hp else ""
            return FatalError(
                f"{recipe.spelt('hard')} is out of reach for {kind}{answer}: none of {attempts} defeated every "
                f"shortcut named. Allow larger grids, other answers, or {option('cells')} in which potions can make "
                "up for traps, or name fewer shortcuts."
            )
        if recipe.target_hp:
            limit = f"above {greatest}" if greatest < target else f"below {least}"
            if least < target < greatest:
                limit = f"of {target}"
            return FatalError(
                f"{recipe.spelt('target_hp')} is out of reach for {kind}: cells keep their kind, and none of "
                f"{attempts} could be given an answer {limit}. Narrow {option('target_hp')}, or change "
                f"{option('traps')}, {option('potions')} or {option('cells')}."
            )
        return FatalError(
            f"{recipe.spelt('min_hp')} is out of reach for {kind}: {attempts} for id {traits.ids[place]} gave "
            f"answers from {least} to {greatest}. Widen {option('min_hp')}, or pass {option('target_hp')} in its "
            "place, which builds each dungeon to its answer and does not wait for chance."
        )
