"""The default distribution: every value in the range of cells is equally likely."""

from dataclasses import dataclass
from typing import ClassVar

from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.errors import option
from dungeon_batch.generation import random_streams
from dungeon_batch.generation.recipe import Recipe, Span
from dungeon_batch.generation.traits import Traits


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
        return random_streams.uniform(
            recipe.key, random_streams.CELLS, traits.ids, attempts, counts, *span, recipe.cell_dtype
        )

    def extremes(self, span: Span) -> Span:
        return span

    def remedy(self, kind: str) -> str:
        return f"Start {option('cells')} below 0" if kind == "traps" else f"End {option('cells')} above 0"
