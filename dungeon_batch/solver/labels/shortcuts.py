"""The health that each shortcut asks for. `hard` keeps the dungeons on which that is not `min_hp`."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.grids.batch import Batch
from dungeon_batch.solver.labels import shortcut_kernels
from dungeon_batch.solver.labels.context import Labeller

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


def greedy(labeller: Labeller) -> list[pa.Array]:
    return labeller.columns(health_needed("greedy", labeller.batch))


def forward(labeller: Labeller) -> list[pa.Array]:
    return labeller.columns(health_needed("forward", labeller.batch))


def richest(labeller: Labeller) -> list[pa.Array]:
    return labeller.columns(health_needed("richest", labeller.batch))


def total(labeller: Labeller) -> list[pa.Array]:
    return labeller.columns(health_needed("total", labeller.batch))
