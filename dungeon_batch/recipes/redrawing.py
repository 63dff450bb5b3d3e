"""Rejection sampling: each id draws again until its dungeon meets `min_hp`, `target_hp` and `hard`."""

from dataclasses import dataclass

import numpy as np

from dungeon_batch.codes import LARGEST_ANSWER
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.buffers import offsets_of
from dungeon_batch.kernels.jit import Array
from dungeon_batch.recipes import attempts
from dungeon_batch.recipes.recipe import ROUND_CELLS, Recipe
from dungeon_batch.recipes.traits import MOST_ATTEMPTS, Drawn, Traits

_NO_HIT = MOST_ATTEMPTS


@dataclass(frozen=True, slots=True)
class Failure:
    """An id that has used up its attempts, and what they gave."""

    traits: Traits  # of that id alone
    attempts: int
    least: int  # the least answer of any attempt
    greatest: int
    had_answer: bool  # whether any attempt had an answer that the recipe allows


def first_hits(recipe: Recipe, traits: Traits, caps: Array | None = None) -> Drawn | Failure:
    """Return each id's first attempt that meets the recipe's demands. `caps` replace the attempts allowed."""
    return _Search(recipe, traits, traits.most_attempts if caps is None else caps).run()


class _Search:
    """The state of the search for a batch of ids. Each round draws attempts for the earliest ids without a hit.

    An id gets more attempts in a round the more it has missed, so a hopeless one reaches its cap in a few
    rounds, however many others wait. Arrays have an entry for each id.
    """

    def __init__(self, recipe: Recipe, traits: Traits, caps: Array) -> None:
        self._recipe, self._traits, self._caps = recipe, traits, caps
        self._cells = traits.rows * traits.cols
        self._misses = np.zeros_like(traits.ids)
        self._least_seen = np.full(len(traits.ids), LARGEST_ANSWER)
        self._greatest_seen = np.zeros_like(traits.ids)
        self._had_answer = np.zeros(len(traits.ids), bool)
        self._hits: list[tuple[Array, Batch]] = []

    def run(self) -> Drawn | Failure:
        count = len(self._misses)
        waiting = np.arange(count)
        while len(waiting):
            served, tries = self._next_round(waiting)
            unlucky = served[self._attempt(served, tries)]
            hopeless = unlucky[self._misses[unlucky] >= self._caps[unlucky]]
            if len(hopeless):
                return self._failure(hopeless[0])
            waiting = np.concatenate([unlucky, waiting[len(served) :]])
        return Drawn(self._traits, attempts.in_order(self._hits, count), int(self._misses.sum()) + count)

    def _next_round(self, waiting: Array) -> tuple[Array, Array]:
        """Return the ids whose attempts fit in one round, and how many each gets."""
        misses, cells = self._misses[waiting], self._cells[waiting]
        most = np.minimum(np.maximum(ROUND_CELLS // cells, 1), self._caps[waiting] - misses)
        tries = np.minimum(misses // 4 + 1, most)
        count = max(int(np.searchsorted(np.cumsum(tries * cells), ROUND_CELLS)), 1)
        return waiting[:count], tries[:count]

    def _attempt(self, served: Array, tries: Array) -> Array:
        """Draw and solve the attempts, and keep the hits. Return a mask of the served ids that had no hit."""
        firsts, owners = offsets_of(tries)[:-1], np.repeat(served, tries)
        numbers = self._misses[owners] + np.arange(len(owners)) - np.repeat(firsts, tries)
        recipe, traits = self._recipe, self._traits.take(owners)
        batch = attempts.grids(recipe, traits, numbers)
        answers = batch.min_hps()
        self._least_seen[served] = np.minimum(self._least_seen[served], np.minimum.reduceat(answers, firsts))
        self._greatest_seen[served] = np.maximum(
            self._greatest_seen[served], np.maximum.reduceat(answers, firsts)
        )

        has_answer = answers == traits.targets if recipe.target_hp else attempts.in_range(recipe, answers)
        self._had_answer[owners[has_answer]] = True
        is_hit = attempts.hard_among(recipe, batch, answers, has_answer)
        first_hit = np.minimum.reduceat(np.where(is_hit, numbers, _NO_HIT), firsts)
        missed: Array = first_hit == _NO_HIT
        hit_places = firsts + first_hit - self._misses[served]
        self._hits.append((served[~missed], batch.take(hit_places[~missed])))
        self._misses[served] = np.where(missed, self._misses[served] + tries, first_hit)
        return missed

    def _failure(self, place: int) -> Failure:
        return Failure(
            self._traits.take(np.array([place])),
            attempts=int(self._misses[place]),
            least=int(self._least_seen[place]),
            greatest=int(self._greatest_seen[place]),
            had_answer=bool(self._had_answer[place]),
        )
