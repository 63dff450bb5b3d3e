"""The distribution of `traps` and `potions`: each cell is negative, positive or 0 by given chances."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.errors import UsageError, option
from dungeon_batch.generation import random_streams
from dungeon_batch.generation.recipe import Recipe, Span, span_text
from dungeon_batch.generation.traits import Traits, choice_each

_KIND_STEPS = 2**24  # shares are rounded to this many steps


@dataclass(frozen=True)
class Shares:
    """A `Distribution` in which each id draws a share of traps and a share of potions."""

    recipe: Recipe
    options: ClassVar[tuple[str, ...]] = ("traps", "potions")
    columns: ClassVar[tuple[str, ...]] = ("trap_share", "potion_share")
    keeps_kinds: ClassVar[bool] = True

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

    def cells(self, traits: Traits, attempts: Array, span: Span) -> Array:
        counts, (low, high), dtype = traits.rows * traits.cols, span, self.recipe.cell_dtype
        trap_shares, potion_shares = traits.parameters["trap_share"], traits.parameters["potion_share"]

        def uniform(purpose: int, low: int, high: int, dtype: np.dtype = dtype) -> Array:
            return random_streams.uniform(
                self.recipe.key, purpose, traits.ids, attempts, counts, low, high, dtype
            )

        def steps(shares: Array) -> Array:
            return np.repeat(np.rint(shares * _KIND_STEPS).astype(np.int32), counts)

        kinds = uniform(random_streams.KINDS, 0, _KIND_STEPS - 1, np.dtype(np.int32))
        is_trap, cells = kinds < steps(trap_shares), np.zeros(len(kinds), dtype)
        if any(self._traps):
            cells += uniform(random_streams.TRAPS, low, min(high, -1)) * is_trap
        if any(self._potions):
            is_potion = ~is_trap & (kinds < steps(trap_shares + potion_shares))
            cells += uniform(random_streams.POTIONS, max(low, 1), high) * is_potion
        return cells

    def extremes(self, span: Span) -> Span:
        low, high = span
        worst = low if min(self._traps) > 0 else 0
        if max(self._traps) == 1:
            return worst, min(high, -1)
        return worst, high if min(self._potions) > 0 else 0

    def remedy(self, kind: str) -> str:
        return f"Keep {option(kind)} above 0"
