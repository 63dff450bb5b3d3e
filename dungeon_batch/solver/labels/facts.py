"""Labels that need no solving."""

import numpy as np
import pyarrow as pa

from dungeon_batch.engine import buffers
from dungeon_batch.solver.labels import fact_kernels
from dungeon_batch.solver.labels.context import Labeller


def stats(labeller: Labeller) -> list[pa.Array]:
    batch = labeller.batch
    figures = np.empty((4, len(batch)), np.int64)
    fact_kernels.stats(batch.cells, batch.starts, batch.counts, figures)
    return labeller.columns(batch.counts, *figures)


def grid_hash(labeller: Labeller) -> list[pa.Array]:
    return labeller.columns(labeller.hashes)


def source(labeller: Labeller) -> list[pa.Array]:
    count = len(labeller.batch)
    return [
        buffers.repeated(labeller.file, count),
        buffers.from_numbers(labeller.first_row + np.arange(count)),
    ]
