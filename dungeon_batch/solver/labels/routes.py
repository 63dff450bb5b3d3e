"""Labels that follow a route through the dungeon."""

import numpy as np
import pyarrow as pa

from dungeon_batch.engine import buffers
from dungeon_batch.grids import lists
from dungeon_batch.solver.labels import route_kernels
from dungeon_batch.solver.labels.context import LabelContext


def route(context: LabelContext) -> list[pa.Array]:
    offsets, steps = context.optimal_routes
    return [buffers.from_runs(pa.string(), steps, offsets, context.valid)]


def bottleneck(context: LabelContext) -> list[pa.Array]:
    batch, lowest, trap = context.batch, context.blank(), context.blank()
    route_kernels.bottlenecks(batch.cells, batch.starts, batch.cols, *context.optimal_routes, lowest, trap)
    width = np.maximum(batch.cols, 1)
    return [
        buffers.from_numbers(axis, place >= 0) for place in (lowest, trap) for axis in np.divmod(place, width)
    ]


def table(context: LabelContext) -> list[pa.Array]:
    batch = context.batch
    need = np.empty(int(batch.counts.sum()), np.int64)
    route_kernels.tables(*batch.grids, need)
    return [lists.encode(need, batch.rows, batch.cols, context.valid)]


def viable(context: LabelContext) -> list[pa.Array]:
    batch, counts = context.batch, context.blank()
    need = np.empty(batch.counts.max(initial=0), np.int64)
    leaving = np.empty(batch.cols.max(initial=0), np.int64)
    route_kernels.viable(*batch.grids, need, leaving, counts)
    return context.columns(counts)


def replayed(context: LabelContext, proposed: pa.Array) -> pa.Array:
    """Return the health that each proposed route needs; null where it is no route."""
    steps, offsets = buffers.byte_runs(proposed)
    needed = context.blank()
    route_kernels.replay(*context.batch.grids, offsets, steps, needed)
    return buffers.from_numbers(needed, (needed > 0) & ~buffers.nulls(buffers.plain(proposed)))
