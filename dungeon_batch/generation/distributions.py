"""The ways of drawing a grid's cells.

To add one, write a `Distribution` here and list it in `DISTRIBUTIONS`. Each of its options is a field of `Recipe`,
which is empty when the option is left out. Shapes, lists of ranges, targets and redrawing then work with it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.errors import UsageError, option
from dungeon_batch.generation import random_streams
from dungeon_batch.generation.recipe import Bounds, Recipe, span_text
from dungeon_batch.generation.traits import Traits, choice_each

_KIND_STEPS = 2**24  # shares are rounded to this many steps


@dataclass(frozen=True)
class Distribution(ABC):
    """A way of drawing cells. A subclass needs only `options` and `cells`, if the defaults are true of it."""

    recipe: Recipe
    options: ClassVar[tuple[str, ...]] = ()  # the fields of a recipe that choose this distribution
    columns: ClassVar[tuple[str, ...]] = ()  # the keys of `parameters`, which are stored as float64
    keeps_kinds: ClassVar[bool] = False  # whether a target must leave each cell a trap, a potion or 0

    @abstractmethod
    def cells(self, traits: Traits, attempts: Array, span: Bounds) -> Array:
        """Return the cells of each id at its attempt, one grid after another, in the recipe's `cell_dtype`.

        All must lie within `span`.
        """

    def check(self) -> None:  # noqa: B027
        """Raise UsageError if the recipe's options do not fit together."""

    def parameters(self, ids: Array) -> dict[str, Array]:
        """Return the parameters that each id draws once, by the column that stores each."""
        return {}

    def extremes(self, span: Bounds) -> Bounds:
        """Return the worst and the best cell that every id with this range can have."""
        return span

    def remedy(self, kind: str) -> str:
        """Return advice on how to get cells of a kind, "traps" or "potions", into every dungeon."""
        return f"Start {option('cells')} below 0" if kind == "traps" else f"End {option('cells')} above 0"

    def _uniform(
        self, purpose: int, traits: Traits, attempts: Array, span: Bounds, dtype: np.dtype | None = None
    ) -> Array:
        """Return a uniform integer for each cell, from the random stream that `purpose` names.

        A recipe with a new option has a key of its own, so a new distribution can use any purpose for cells.
        """
        counts, dtype = traits.rows * traits.cols, self.recipe.cell_dtype if dtype is None else dtype
        return random_streams.uniform(self.recipe.key, purpose, traits.ids, attempts, counts, *span, dtype)


class Uniform(Distribution):
    """The default: every value in the range of cells is equally likely."""

    def cells(self, traits: Traits, attempts: Array, span: Bounds) -> Array:
        return self._uniform(random_streams.CELLS, traits, attempts, span)


class TrapsAndPotions(Distribution):
    """Each id draws a share of traps and a share of potions, and each cell is one or the other by those chances.

    The other cells are 0.
    """

    options = ("traps", "potions")
    columns = ("trap_share", "potion_share")
    keeps_kinds = True

    @property
    def _traps(self) -> tuple[float, ...]:
        return self.recipe.traps or (0.0,)

    @property
    def _potions(self) -> tuple[float, ...]:
        return self.recipe.potions or (0.0,)

    def check(self) -> None:
        most_traps, most_potions = max(self._traps), max(self._potions)
        if most_traps + most_potions > 1 + 1e-12:
            raise UsageError(
                f"{option('traps', most_traps)} and {option('potions', most_potions)} add up to more than 1. "
                "Lower one."
            )
        for low, high in self.recipe.cell_ranges:
            cells = option("cells", span_text((low, high)))
            if most_traps and low >= 0:
                raise UsageError(f"{option('traps')} needs negative cells. Start {cells} below 0.")
            if most_potions and high <= 0:
                raise UsageError(f"{option('potions')} needs positive cells. End {cells} above 0.")

    def parameters(self, ids: Array) -> dict[str, Array]:
        return {
            "trap_share": choice_each(self.recipe, random_streams.TRAP_SHARE, ids, self._traps),
            "potion_share": choice_each(self.recipe, random_streams.POTION_SHARE, ids, self._potions),
        }

    def cells(self, traits: Traits, attempts: Array, span: Bounds) -> Array:
        counts, (low, high), dtype = traits.rows * traits.cols, span, self.recipe.cell_dtype
        trap_shares, potion_shares = traits.parameters["trap_share"], traits.parameters["potion_share"]

        def steps(shares: Array) -> Array:
            return np.repeat(np.rint(shares * _KIND_STEPS).astype(np.int32), counts)

        kinds = self._uniform(
            random_streams.KINDS, traits, attempts, (0, _KIND_STEPS - 1), np.dtype(np.int32)
        )
        is_trap, cells = kinds < steps(trap_shares), np.zeros(len(kinds), dtype)
        if any(self._traps):
            cells += self._uniform(random_streams.TRAPS, traits, attempts, (low, min(high, -1))) * is_trap
        if any(self._potions):
            is_potion = ~is_trap & (kinds < steps(trap_shares + potion_shares))
            cells += self._uniform(random_streams.POTIONS, traits, attempts, (max(low, 1), high)) * is_potion
        return cells

    def extremes(self, span: Bounds) -> Bounds:
        low, high = span
        worst = low if min(self._traps) > 0 else 0
        if max(self._traps) == 1:
            return worst, min(high, -1)
        return worst, high if min(self._potions) > 0 else 0

    def remedy(self, kind: str) -> str:
        return f"Keep {option(kind)} above 0"


DISTRIBUTIONS: tuple[type[Distribution], ...] = (TrapsAndPotions,)  # besides the default


def distribution_of(recipe: Recipe) -> Distribution:
    """Return the distribution whose options the recipe sets, or else the uniform one."""
    for kind in DISTRIBUTIONS:
        if any(getattr(recipe, name) for name in kind.options):
            return kind(recipe)
    return Uniform(recipe)
