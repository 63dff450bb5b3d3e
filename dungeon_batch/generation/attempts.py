"""Draw an id's dungeon again and again, until an attempt meets `min_hp`, `target_hp` and `hard`."""

from dataclasses import dataclass

import numpy as np

from dungeon_batch.codes import LARGEST_ANSWER
from dungeon_batch.engine import buffers
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.generation import random_streams, target
from dungeon_batch.generation.distributions import distribution_of
from dungeon_batch.generation.recipe import ROUND_CELLS, Bounds, Recipe
from dungeon_batch.generation.traits import MOST_ATTEMPTS, Drawn, Traits, choice_each, one_each
from dungeon_batch.grids.batch import Batch
from dungeon_batch.solver import dp
from dungeon_batch.solver.labels.catalogue import LABELS
from dungeon_batch.solver.labels.context import LabelContext

_NO_HIT = MOST_ATTEMPTS  # in place of an attempt's number, if none was a hit


def traits_of(recipe: Recipe, ids: Array) -> Traits:
    """Return what each id draws only once: its shape, range of cells, target and the distribution's parameters."""

    def lengths(purpose: int, span: Bounds, listed: tuple[int, ...]) -> Array:
        return choice_each(recipe, purpose, ids, listed) if listed else one_each(recipe, purpose, ids, *span)

    rows = lengths(random_streams.ROWS, recipe.rows, recipe.row_list)
    cols = rows if recipe.square else lengths(random_streams.COLS, recipe.cols, recipe.col_list)
    lows, highs = (
        choice_each(recipe, random_streams.CELL_RANGE, ids, ends)
        for ends in zip(*recipe.cell_ranges, strict=True)
    )
    parameters = distribution_of(recipe).parameters(ids)
    return Traits(ids, rows, cols, lows, highs, target.targets(recipe, ids), parameters)


def grids(recipe: Recipe, traits: Traits, attempts: Array) -> Batch:
    """Return the grid that each id has at its attempt, brought as near as it can be to its target."""
    drawn = by_chance(recipe, traits, attempts)
    if not recipe.target_hp:
        return drawn
    return target.reach(recipe, drawn, traits, attempts, distribution_of(recipe).keeps_kinds)


def by_chance(recipe: Recipe, traits: Traits, attempts: Array) -> Batch:
    """Return the grids as the distribution draws them."""
    distribution = distribution_of(recipe)
    if not recipe.cell_list:
        return traits.batch(distribution.cells(traits, attempts, recipe.cells))
    pieces = []
    for low, high in set(recipe.cell_list):
        where = np.flatnonzero((traits.lows == low) & (traits.highs == high))
        if len(where):
            own = traits.take(where)
            pieces.append((where, own.batch(distribution.cells(own, attempts[where], (low, high)))))
    return in_order(pieces, len(attempts))


def in_order(pieces: list[tuple[Array, Batch]], count: int) -> Batch:
    """Return one contiguous batch of `count` grids. Each piece is the indices that its grids get, and the grids."""
    return Batch.merged(np.zeros(count, np.uint8), pieces).take(np.arange(count))


def can_miss(recipe: Recipe) -> bool:
    """Return whether an attempt may be thrown away."""
    return recipe.filters or bool(recipe.target_hp and distribution_of(recipe).keeps_kinds)


def in_range(recipe: Recipe, answers: Array) -> Array:
    """Return a mask of the answers that `min_hp` allows."""
    if recipe.min_hp is None:
        return np.ones(len(answers), bool)
    return (recipe.min_hp[0] <= answers) & (answers <= recipe.min_hp[1])


def hard_among(recipe: Recipe, batch: Batch, answers: Array, candidates: Array) -> Array:
    """Return the mask `candidates`, without the dungeons that one of the recipe's shortcuts gets right."""
    hard = candidates.copy()
    for shortcut in reversed(recipe.hard):  # the later ones reject more grids, so they go first
        left = np.flatnonzero(hard)
        remaining = Batch.of(batch.cells, batch.starts[left], batch.rows[left], batch.cols[left])
        (needed,) = LABELS[shortcut].function(LabelContext(remaining))
        hard[left] = buffers.numbers(needed) != answers[left]
    return hard


@dataclass(frozen=True, slots=True)
class Exhausted:
    """An id that has used up its attempts, and the answers that they gave."""

    traits: Traits  # of that id alone
    attempts: int
    least: int  # the least answer of any attempt
    greatest: int
    had_answer: bool  # whether any attempt had an answer that the recipe allows


def first_hits(recipe: Recipe, traits: Traits, caps: Array | None = None) -> Drawn | Exhausted:
    """Return each id's first attempt that meets the recipe's demands. `caps` replace the attempts allowed."""
    return _Search(recipe, traits, traits.most_attempts if caps is None else caps).run()


class _Search:
    """The state of the search for a batch of ids. Each round draws attempts for the earliest ids without a hit.

    An id gets more attempts in a round the more it has missed, so an impossible one reaches its cap in a few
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

    def run(self) -> Drawn | Exhausted:
        count = len(self._misses)
        waiting = np.arange(count)
        while len(waiting):
            served, tries = self._next_round(waiting)
            missed_ids = served[self._attempt(served, tries)]
            exhausted = missed_ids[self._misses[missed_ids] >= self._caps[missed_ids]]
            if len(exhausted):
                return self._failure(exhausted[0])
            waiting = np.concatenate([missed_ids, waiting[len(served) :]])
        return Drawn(self._traits, in_order(self._hits, count), int(self._misses.sum()) + count)

    def _next_round(self, waiting: Array) -> tuple[Array, Array]:
        """Return the ids whose attempts fit in one round, and how many each gets."""
        misses, cells = self._misses[waiting], self._cells[waiting]
        most = np.minimum(np.maximum(ROUND_CELLS // cells, 1), self._caps[waiting] - misses)
        tries = np.minimum(misses // 4 + 1, most)
        count = max(int(np.searchsorted(np.cumsum(tries * cells), ROUND_CELLS)), 1)
        return waiting[:count], tries[:count]

    def _attempt(self, served: Array, tries: Array) -> Array:
        """Draw and solve the attempts, and keep the hits. Return a mask of the served ids that had no hit."""
        firsts, owners = buffers.offsets_of(tries)[:-1], np.repeat(served, tries)
        numbers = self._misses[owners] + np.arange(len(owners)) - np.repeat(firsts, tries)
        recipe, traits = self._recipe, self._traits.take(owners)
        batch = grids(recipe, traits, numbers)
        answers = dp.min_hps(batch)
        self._least_seen[served] = np.minimum(self._least_seen[served], np.minimum.reduceat(answers, firsts))
        self._greatest_seen[served] = np.maximum(
            self._greatest_seen[served], np.maximum.reduceat(answers, firsts)
        )

        has_answer = answers == traits.targets if recipe.target_hp else in_range(recipe, answers)
        self._had_answer[owners[has_answer]] = True
        is_hit = hard_among(recipe, batch, answers, has_answer)
        first_hit = np.minimum.reduceat(np.where(is_hit, numbers, _NO_HIT), firsts)
        missed: Array = first_hit == _NO_HIT
        hit_places = firsts + first_hit - self._misses[served]
        self._hits.append((served[~missed], batch.take(hit_places[~missed])))
        self._misses[served] = np.where(missed, self._misses[served] + tries, first_hit)
        return missed

    def _failure(self, place: int) -> Exhausted:
        return Exhausted(
            self._traits.take(np.array([place])),
            attempts=int(self._misses[place]),
            least=int(self._least_seen[place]),
            greatest=int(self._greatest_seen[place]),
            had_answer=bool(self._had_answer[place]),
        )
