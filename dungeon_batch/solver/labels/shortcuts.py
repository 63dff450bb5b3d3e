"""The health that each shortcut asks for. `hard` keeps the dungeons on which that is not `min_hp`."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.grids.batch import Batch
from dungeon_batch.solver.labels import shortcut_kernels
from dungeon_batch.solver.labels.context import LabelContext

_ROW_BY_ROW: dict[str, Callable[..., None]] = {
    "forward": shortcut_kernels.forward,
    "richest": shortcut_kernels.richest,
}


def health_needed(shortcut: str, batch: Batch) -> Array:
    needed = np.empty(len(batch), np.int64)
    if shortcut == "greedy":
        shortcut_kernels.greedy(*batch.grids, needed)
    elif shortcut == "total":
        shortcut_kernels.total(*batch.grids, np.empty(batch.cols.max(initial=0), np.int64), needed)
    else:
        sums, dips = np.empty((2, batch.cols.max(initial=0)), np.int64)
        _ROW_BY_ROW[shortcut](*batch.grids, sums, dips, needed)
    return needed


def greedy(context: LabelContext) -> list[pa.Array]:
    return context.columns(health_needed("greedy", context.batch))


def forward(context: LabelContext) -> list[pa.Array]:
    return context.columns(health_needed("forward", context.batch))


def richest(context: LabelContext) -> list[pa.Array]:
    return context.columns(health_needed("richest", context.batch))


def total(context: LabelContext) -> list[pa.Array]:
    return context.columns(health_needed("total", context.batch))
