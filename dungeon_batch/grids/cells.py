"""Numbers of any type to cells, with a code for each number that cannot be one."""

from decimal import Decimal

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.grids import buffers
from dungeon_batch.grids.batch import flag
from dungeon_batch.kernels import arrays
from dungeon_batch.kernels.jit import Array

Cells = tuple[Array, Array | None]  # the cells, and a code for each unless all are fine


def from_numpy(values: Array) -> Cells:
    values = np.require(values, values.dtype.newbyteorder("="), ["C", "A"])
    if values.dtype.kind == "i":
        if values.itemsize <= 2:
            return values, None
        values = buffers.read_only(values)
        cells = np.empty(len(values), np.int16)  # the kernel is fastest on these
        if arrays.narrow(values, cells):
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
    """A float with the same fate as a cell: exact if it is one, else out of range or not whole."""
    try:
        whole = int(value)
    except (ValueError, OverflowError):  # NaN and the infinities
        return 0.5
    return float(max(-(2**32), min(whole, 2**32))) if whole == value else 0.5


def worst_faults(faults: Array | None, starts: Array) -> Array:
    """The largest code in each dungeon, given that each ends where the next starts."""
    worst = np.zeros(len(starts), np.uint8)
    if faults is not None:
        bad = np.flatnonzero(faults)
        np.maximum.at(worst, np.searchsorted(starts, bad, side="right") - 1, faults[bad])
    return worst
