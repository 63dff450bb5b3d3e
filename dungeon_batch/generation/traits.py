"""The values that each id draws once, before its cells: its shape, its range of cells and its target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dungeon_batch.engine.buffers import offsets_of
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.generation import random_streams
from dungeon_batch.generation.recipe import Recipe
from dungeon_batch.grids.batch import Batch

# Stored datasets with a target depend on these, since its method changes as the attempts run out.
_FEWEST_ATTEMPTS, MOST_ATTEMPTS, _MOST_CELLS_PER_ID = 64, 200_000, 2**28


@dataclass(frozen=True, slots=True)
class Traits:
    """The values that each id keeps through all its attempts. Every array has an entry for each id."""

    ids: Array
    rows: Array
    cols: Array
    lows: Array  # the least value that its cells may have
    highs: Array
    targets: Array  # 0 where the recipe has none
    parameters: dict[str, Array]  # the distribution's own, by the column that stores each

    def take(self, where: Array) -> "Traits":
        common = self.ids, self.rows, self.cols, self.lows, self.highs, self.targets
        ids, rows, cols, lows, highs, targets = (values[where] for values in common)
        parameters = {name: values[where] for name, values in self.parameters.items()}
        return Traits(ids, rows, cols, lows, highs, targets, parameters)

    @property
    def most_attempts(self) -> Array:
        return attempts_allowed(self.rows * self.cols)

    def batch(self, cells: Array) -> Batch:
        """Return the ids' grids, given their cells one grid after another."""
        return Batch.of(cells, offsets_of(self.rows * self.cols)[:-1], self.rows, self.cols)


@dataclass(frozen=True, slots=True)
class Drawn:
    """Finished dungeons, with the traits of their ids."""

    traits: Traits
    batch: Batch  # its grids lie one after another
    attempts: int  # the grids that were drawn to get these


def attempts_allowed(cells: Array) -> Array:
    """Return how many attempts a dungeon of so many cells gets before the job fails."""
    most: Array = np.clip(_MOST_CELLS_PER_ID // cells, _FEWEST_ATTEMPTS, MOST_ATTEMPTS)
    return most


def one_each(recipe: Recipe, purpose: int, ids: Array, low: int, high: int) -> Array:
    """Return a random integer from `low` to `high` for each id. `purpose` names the random stream."""
    if low == high:
        return np.full(len(ids), low)
    attempts, counts = np.zeros_like(ids), np.ones_like(ids)
    values = random_streams.uniform(recipe.key, purpose, ids, attempts, counts, low, high, np.dtype(np.int32))
    return values.astype(np.int64)


def choice_each(recipe: Recipe, purpose: int, ids: Array, choices: Sequence[float]) -> Array:
    """Return a random one of the choices for each id."""
    if len(choices) == 1:
        return np.full(len(ids), choices[0])
    return np.array(choices)[one_each(recipe, purpose, ids, 0, len(choices) - 1)]
