"""Labels that need no solving."""

import numpy as np
import pyarrow as pa

from dungeon_batch.engine import buffers
from dungeon_batch.solver.labels import fact_kernels
from dungeon_batch.solver.labels.context import LabelContext


def stats(context: LabelContext) -> list[pa.Array]:
    batch = context.batch
    figures = np.empty((4, len(batch)), np.int64)
    fact_kernels.stats(batch.cells, batch.starts, batch.counts, figures)
    return context.columns(batch.counts, *figures)


def grid_hash(context: LabelContext) -> list[pa.Array]:
    return context.columns(context.hashes)


def source(context: LabelContext) -> list[pa.Array]:
    count = len(context.batch)
    return [
        buffers.repeated(context.file, count),
        buffers.from_numbers(context.first_row + np.arange(count)),
    ]
