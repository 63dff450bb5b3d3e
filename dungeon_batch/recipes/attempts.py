"""One attempt at an id's dungeon: its traits, its grid, and whether that grid is kept."""

import numpy as np

from dungeon_batch.grids.batch import Batch
from dungeon_batch.kernels import philox
from dungeon_batch.kernels.jit import Array
from dungeon_batch.labels.shortcuts import health_needed
from dungeon_batch.recipes import target
from dungeon_batch.recipes.recipe import Recipe, Span
from dungeon_batch.recipes.shares import Shares
from dungeon_batch.recipes.traits import Distribution, Traits, choice_each, one_each
from dungeon_batch.recipes.uniform import Uniform

DISTRIBUTIONS: tuple[type[Distribution], ...] = (Shares,)  # besides the default


def distribution_of(recipe: Recipe) -> Distribution:
    """Return the distribution whose options the recipe sets, or else the uniform one."""
    for kind in DISTRIBUTIONS:
        if any(getattr(recipe, name) for name in kind.options):
            return kind(recipe)
    return Uniform(recipe)


def traits_of(recipe: Recipe, ids: Array) -> Traits:
    """Return what each id draws only once: its shape, range of cells, target and the distribution's parameters."""

    def lengths(purpose: int, span: Span, listed: tuple[int, ...]) -> Array:
        return choice_each(recipe, purpose, ids, listed) if listed else one_each(recipe, purpose, ids, *span)

    rows = lengths(philox.ROWS, recipe.rows, recipe.row_list)
    cols = rows if recipe.square else lengths(philox.COLS, recipe.cols, recipe.col_list)
    lows, highs = (
        choice_each(recipe, philox.CELL_RANGE, ids, ends) for ends in zip(*recipe.cell_ranges, strict=True)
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
        hard[left] = health_needed(shortcut, remaining) != answers[left]
    return hard
