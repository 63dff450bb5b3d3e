"""Shapes that are stated beside the cells, and so may be wrong."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dungeon_batch import codes
from dungeon_batch.grids import buffers, cells
from dungeon_batch.grids.batch import flag
from dungeon_batch.kernels.jit import Array

UNKNOWN = -1


def side(column: pa.Array) -> Array:
    """A column of heights or widths as int64, capped just past the limit; UNKNOWN where it is no count."""
    column = buffers.bare(column)
    if buffers.is_string(column.type):  # a hive key
        column = column.cast(pa.large_string())
        column = pc.if_else(pc.match_substring_regex(column, "^[0-9]+$"), column, None).cast(pa.float64())
    if pa.types.is_null(column.type):
        return np.full(len(column), UNKNOWN)
    if pa.types.is_decimal(column.type):
        column = pa.array(
            [None if v is None else cells.as_float(v) for v in column.to_pylist()], pa.float64()
        )
    values = buffers.numbers(column)
    if values.dtype.kind == "f":
        values = np.where(values == np.floor(values), values.astype(np.float64), UNKNOWN)
    elif values.dtype != np.uint64:
        values = values.astype(np.int64)
    counts: Array = np.maximum(
        np.minimum(values, codes.MAX_CELLS + 1), 0 if values.dtype.kind == "u" else UNKNOWN
    )
    counts = counts.astype(np.int64, copy=False)
    if column.null_count:
        counts[buffers.nulls(column)] = UNKNOWN
    return counts


def faults(rows: Array, cols: Array, stored: Array, item_size: int = 1) -> Array:
    """The code of each dungeon that claims a shape and has `stored` items or bytes."""
    claimed = rows * cols
    unknown = (rows < 0) | (cols < 0)
    found = flag(unknown | (claimed * item_size != stored), codes.SHAPE_MISMATCH)
    found[(claimed == 0) & (found == codes.OK)] = codes.EMPTY
    found[(claimed > codes.MAX_CELLS) & ~unknown] = codes.TOO_LARGE
    return found
