"""Convert stored numbers to cells and shapes, with an error code for each value that is not valid."""

from decimal import Decimal

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.engine import buffers
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.grids.batch import flag

Cells = tuple[Array, Array | None]  # the cells, and a code for each unless all are fine
UNKNOWN_SIDE = -1


def from_numpy(values: Array) -> Cells:
    values = np.require(values, values.dtype.newbyteorder("="), ["C", "A"])
    if values.dtype.kind == "i":
        if values.itemsize <= 2:
            return values, None
        values = buffers.read_only(values)
        cells = np.empty(len(values), np.int16)  # the kernel is fastest on these
        if buffers.narrow(values, cells):
            return cells, None
        if values.itemsize == 4:
            return values, None
    if values.dtype.kind == "f":
        values = values.astype(np.promote_types(values.dtype, np.float64), copy=False)
    with np.errstate(invalid="ignore"):
        cells = values.astype(np.int32)
        if (cells == values).all():
            return cells, None
        faults = flag(cells != values, codes.OUT_OF_RANGE)
        if values.dtype.kind == "f":
            faults[~np.isfinite(values) | (values != np.floor(values))] = codes.NOT_INTEGER
    return cells, faults


def from_arrow(values: pa.Array) -> Cells:
    values = buffers.plain(values)
    if pa.types.is_decimal(values.type) or pa.types.is_null(values.type):
        cells, faults = _from_decimals(values)
    else:
        cells, faults = from_numpy(buffers.numbers(values))
    if values.null_count:
        faults = np.maximum(flag(buffers.nulls(values), codes.NULL_CELL), 0 if faults is None else faults)
    return cells, faults


def _from_decimals(values: pa.Array) -> Cells:
    try:
        return from_numpy(buffers.numbers(values.cast(pa.int64())))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Arrow does not say which value was not whole
        return from_numpy(np.array([as_float(value or 0) for value in values.to_pylist()]))


def as_float(value: int | float | Decimal) -> float:
    """Return a float that gets the same error code as the value, and equals it if it is a valid cell."""
    try:
        whole = int(value)
    except (ValueError, OverflowError):  # NaN and the infinities
        return 0.5
    return float(max(-(2**32), min(whole, 2**32))) if whole == value else 0.5


def worst_faults(faults: Array | None, starts: Array) -> Array:
    """Return the largest cell code of each dungeon. A dungeon's cells end where the next one's start."""
    worst = np.zeros(len(starts), np.uint8)
    if faults is not None:
        bad = np.flatnonzero(faults)
        np.maximum.at(worst, np.searchsorted(starts, bad, side="right") - 1, faults[bad])
    return worst


def side(column: pa.Array) -> Array:
    """Return heights or widths as int64, capped at MAX_CELLS + 1. A value that is not a count is UNKNOWN_SIDE."""
    column = buffers.bare(column)
    if buffers.is_string(column.type):  # a hive key
        import pyarrow.compute as pc  # slow to load

        column = column.cast(pa.large_string())
        column = pc.if_else(pc.match_substring_regex(column, "^[0-9]+$"), column, None).cast(pa.float64())
    if pa.types.is_null(column.type):
        return np.full(len(column), UNKNOWN_SIDE)
    if pa.types.is_decimal(column.type):
        column = pa.array([None if v is None else as_float(v) for v in column.to_pylist()], pa.float64())
    values = buffers.numbers(column)
    if values.dtype.kind == "f":
        values = np.where(values == np.floor(values), values.astype(np.float64), UNKNOWN_SIDE)
    elif values.dtype != np.uint64:
        values = values.astype(np.int64)
    counts: Array = np.maximum(
        np.minimum(values, codes.MAX_CELLS + 1), 0 if values.dtype.kind == "u" else UNKNOWN_SIDE
    )
    counts = counts.astype(np.int64, copy=False)
    if column.null_count:
        counts[buffers.nulls(column)] = UNKNOWN_SIDE
    return counts


def shape_faults(rows: Array, cols: Array, stored: Array, item_size: int = 1) -> Array:
    """Return each dungeon's error code, from comparing its stated shape with its `stored` items or bytes."""
    claimed = rows * cols
    unknown = (rows < 0) | (cols < 0)
    found = flag(unknown | (claimed * item_size != stored), codes.SHAPE_MISMATCH)
    found[(claimed == 0) & (found == codes.OK)] = codes.EMPTY
    found[(claimed > codes.MAX_CELLS) & ~unknown] = codes.TOO_LARGE
    return found
