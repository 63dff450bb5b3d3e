"""What a label's function is given."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from dungeon_batch.engine import buffers
from dungeon_batch.engine.buffers import offsets_of
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.grids.batch import Batch
from dungeon_batch.solver.labels import fact_kernels, route_kernels


@dataclass(frozen=True)
class LabelContext:
    """A batch, where it came from, and what several labels share."""

    batch: Batch
    file: str = ""
    first_row: int = 0

    @cached_property
    def valid(self) -> Array:
        return self.batch.rows > 0

    @cached_property
    def optimal_routes(self) -> tuple[Array, Array]:
        """The offset of each dungeon's route, and the steps of all routes as one array of bytes."""
        batch = self.batch
        offsets = offsets_of(np.maximum(batch.rows + batch.cols - 2, 0))
        steps = np.empty(offsets[-1], np.uint8)
        need = np.empty(batch.cols.max(initial=0), np.int64)
        turns = np.empty(batch.counts.max(initial=0), np.uint8)
        route_kernels.optimal(*batch.grids, need, turns, offsets, steps)
        return offsets, steps

    @cached_property
    def hashes(self) -> Array:
        hashes = self.blank()
        fact_kernels.hashes(*self.batch.grids, hashes)
        return hashes

    def blank(self) -> Array:
        """Return an uninitialised int64 array with an entry for each dungeon."""
        return np.empty(len(self.batch), np.int64)

    def columns(self, *values: Array) -> list[pa.Array]:
        """Return the values as columns that are null for rejected rows."""
        return [buffers.from_numbers(column, self.valid) for column in values]
