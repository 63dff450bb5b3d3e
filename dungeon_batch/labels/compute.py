"""The labels of `--with`: for each, its columns and how they are computed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from dungeon_batch.grids import buffers, lists
from dungeon_batch.grids.batch import Batch, offsets_of
from dungeon_batch.kernels import features, routes
from dungeon_batch.kernels.jit import Array


@dataclass(frozen=True)
class Labeller:
    """A batch, where it came from, and what several labels share."""

    batch: Batch
    file: str = ""
    first_row: int = 0

    @cached_property
    def valid(self) -> Array:
        return self.batch.rows > 0

    @property
    def grids(self) -> tuple[Array, Array, Array, Array]:
        return self.batch.cells, self.batch.starts, self.batch.rows, self.batch.cols

    @cached_property
    def optimal_routes(self) -> tuple[Array, Array]:
        batch = self.batch
        offsets = offsets_of(np.maximum(batch.rows + batch.cols - 2, 0))
        steps = np.empty(offsets[-1], np.uint8)
        need, turns = (
            np.empty(batch.cols.max(initial=0), np.int64),
            np.empty(batch.counts.max(initial=0), np.uint8),
        )
        routes.optimal(*self.grids, need, turns, offsets, steps)
        return offsets, steps

    def _blank(self) -> Array:
        return np.empty(len(self.batch), np.int64)

    def _columns(self, *values: Array) -> list[pa.Array]:
        return [buffers.from_numbers(each, self.valid) for each in values]

    def route(self) -> list[pa.Array]:
        offsets, steps = self.optimal_routes
        return [buffers.from_runs(pa.string(), steps, offsets, self.valid)]

    def bottleneck(self) -> list[pa.Array]:
        batch, places = self.batch, (self._blank(), self._blank())
        routes.bottlenecks(batch.cells, batch.starts, batch.cols, *self.optimal_routes, *places)
        width = np.maximum(batch.cols, 1)
        return [
            buffers.from_numbers(axis, place >= 0) for place in places for axis in np.divmod(place, width)
        ]

    def table(self) -> list[pa.Array]:
        need = np.empty(int(self.batch.counts.sum()), np.int64)
        routes.tables(*self.grids, need)
        return [lists.encode(need, self.batch.rows, self.batch.cols, self.valid)]

    def greedy(self) -> list[pa.Array]:
        routes.greedy(*self.grids, needed := self._blank())
        return self._columns(needed)

    def stats(self) -> list[pa.Array]:
        found = np.empty((4, len(self.batch)), np.int64)
        features.stats(self.batch.cells, self.batch.starts, self.batch.counts, found)
        return self._columns(self.batch.counts, *found)

    def hash(self) -> list[pa.Array]:
        features.hashes(*self.grids, found := self._blank())
        return self._columns(found)

    def source(self) -> list[pa.Array]:
        count = len(self.batch)
        return [buffers.repeated(self.file, count), buffers.from_numbers(self.first_row + np.arange(count))]

    def replay(self, proposed: pa.Array) -> pa.Array:
        steps, offsets = buffers.byte_runs(proposed)
        routes.replay(*self.grids, offsets, steps, needed := self._blank())
        return buffers.from_numbers(needed, (needed > 0) & ~buffers.nulls(buffers.plain(proposed)))


def _integers(*names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names, pa.int64())


EXTRAS: dict[str, tuple[Callable[[Labeller], list[pa.Array]], dict[str, pa.DataType]]] = {
    "route": (Labeller.route, {"route": pa.string()}),
    "bottleneck": (Labeller.bottleneck, _integers("lowest_row", "lowest_col", "trap_row", "trap_col")),
    "table": (Labeller.table, {"need": pa.list_(pa.list_(pa.int64()))}),
    "greedy": (Labeller.greedy, _integers("greedy_hp")),
    "stats": (Labeller.stats, _integers("cell_count", "cell_min", "cell_max", "cell_sum", "trap_count")),
    "hash": (Labeller.hash, _integers("grid_hash")),
    "source": (Labeller.source, {"source_file": pa.string(), "source_row": pa.int64()}),
}
