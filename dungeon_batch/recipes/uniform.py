"""The default distribution: every value in the range of cells is equally likely."""

from dataclasses import dataclass
from typing import ClassVar

from dungeon_batch.kernels import philox
from dungeon_batch.kernels.jit import Array
from dungeon_batch.recipes.recipe import Recipe, Span
from dungeon_batch.recipes.traits import Traits
from dungeon_batch.spelling import option


@dataclass(frozen=True)
class Uniform:
    """A `Distribution` with no parameters of its own."""

    recipe: Recipe
    options: ClassVar[tuple[str, ...]] = ()
    columns: ClassVar[tuple[str, ...]] = ()
    keeps_kinds: ClassVar[bool] = False

    def check(self) -> None:
        """Any range will do."""

    def parameters(self, ids: Array) -> dict[str, Array]:
        return {}

    def cells(self, traits: Traits, attempts: Array, span: Span) -> Array:
        recipe, counts = self.recipe, traits.rows * traits.cols
        return philox.uniform(
            recipe.key, philox.CELLS, traits.ids, attempts, counts, *span, recipe.cell_dtype
        )

    def extremes(self, span: Span) -> Span:
        return span

    def remedy(self, kind: str) -> str:
        return f"Start {option('cells')} below 0" if kind == "traps" else f"End {option('cells')} above 0"
