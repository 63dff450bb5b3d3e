"""The argument of every label's function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from dungeon_batch.engine import buffers
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.grids.batch import Batch

T = TypeVar("T")


@dataclass(frozen=True)
class LabelContext:
    """A batch of dungeons, where it came from, and the results that several labels share."""

    batch: Batch
    origins: Sequence[tuple[str, range]] = ()  # the files that the rows come from, and their numbers there
    _results: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def valid(self) -> Array:
        """A mask of the dungeons that were not rejected."""
        return self.batch.rows > 0

    def shared(self, function: Callable[[Batch], T]) -> T:
        """Return `function(batch)`, which is computed once however many labels ask for it."""
        if function not in self._results:
            self._results[function] = function(self.batch)
        result: T = self._results[function]
        return result

    def blank(self) -> Array:
        """Return an uninitialised int64 array with an entry for each dungeon."""
        return np.empty(len(self.batch), np.int64)

    def columns(self, *values: Array) -> list[pa.Array]:
        """Return the values as columns that are null for rejected rows."""
        return [buffers.from_numbers(column, self.valid) for column in values]
