"""Grids as Arrow lists: nested, flat with a shape, or fixed-shape tensors."""

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.engine import buffers
from dungeon_batch.engine.buffers import offsets_of
from dungeon_batch.engine.jit.compiling import Array, kernel
from dungeon_batch.grids.batch import Batch, cells_from_arrow, flag, shape_faults, sides_of, worst_faults

NESTED_TYPE = pa.list_(pa.list_(pa.int32()))
_NOT_DENSE = "the matrix is not dense: convert it with toDense() in Spark"


def decode_nested(column: pa.Array) -> Batch:
    heights, lines = buffers.lengths(column, if_null=0), buffers.unwrapped(buffers.flattened(column))
    if pa.types.is_null(lines.type):
        lines = lines.cast(pa.list_(pa.null()))
    starts, cols = np.empty((2, len(column)), np.int64)
    found = np.empty(len(column), np.uint8)
    _measure(heights, buffers.stored_lengths(lines, if_null=-1), starts, cols, found)
    return _checked(column, buffers.flattened(lines), starts, heights, cols, found)


def decode_flat(column: pa.Array, rows: Array, cols: Array) -> Batch:
    counts = buffers.lengths(column, if_null=0)
    return _checked(
        column, column.flatten(), offsets_of(counts)[:-1], rows, cols, shape_faults(rows, cols, counts)
    )


def decode_tensor(column: pa.Array) -> Batch:
    turned = column.type.permutation == [1, 0]
    rows, cols = column.type.shape[::-1] if turned else column.type.shape
    batch = decode_flat(column.storage, np.full(len(column), rows), np.full(len(column), cols))
    return batch.stored_by_column(np.full(len(column), turned))


def decode_matrix(column: pa.Array) -> Batch:
    """Decode Spark's dense matrices, which are column-major unless they are marked as transposed."""
    import pyarrow.compute as pc  # slow to load

    fields = pa.RecordBatch.from_struct_array(column)
    dense = pc.and_(pc.equal(fields["type"], 1), fields["isTransposed"].is_valid())
    unread = ~dense.fill_null(False).to_numpy(zero_copy_only=False)
    by_column = ~fields["isTransposed"].fill_null(True).to_numpy(zero_copy_only=False)
    batch = decode_flat(fields["values"], sides_of(fields["numRows"]), sides_of(fields["numCols"]))
    found = np.maximum(flag(unread, codes.UNPARSABLE), flag(buffers.nulls(column), codes.MISSING))
    batch = batch.rejecting(found).stored_by_column(by_column)
    return batch.explained_by(lambda d, code: _NOT_DENSE if code == codes.UNPARSABLE else "")


def _checked(
    column: pa.Array, values: pa.Array, starts: Array, rows: Array, cols: Array, found: Array
) -> Batch:
    own, faults = cells_from_arrow(buffers.unwrapped(values))
    found = np.maximum(found, worst_faults(faults, starts))
    return Batch.of(own, starts, rows, cols, np.maximum(found, flag(buffers.nulls(column), codes.MISSING)))


def encode(values: Array, rows: Array, cols: Array, valid: Array | None = None) -> pa.Array:
    """Return grids that are stored back to back in `values` as a column of nested lists."""
    grids = offsets_of(rows)
    lines = np.empty(grids[-1] + 1, np.int32)
    _line_offsets(rows, cols, lines)
    return buffers.from_lists(buffers.from_lists(buffers.from_numbers(values), lines), grids, valid)


@kernel
def _measure(heights: Array, widths: Array, starts: Array, cols: Array, found: Array) -> None:
    """Find each nested list's first cell, its width and its faults. A null row has width -1."""
    row = start = 0
    for d in range(len(heights)):
        starts[d], width, code = start, -1, codes.OK
        lines, uneven = widths[row : row + heights[d]], 0
        for k in range(len(lines)):  # this vectorises, and lets most grids skip the next loop
            uneven |= lines[k] ^ lines[0]
        if len(lines) and lines[0] >= 0 and not uneven:
            width, start, lines = lines[0], start + len(lines) * lines[0], lines[:0]
        for own in lines:
            if own < 0:
                code = max(code, codes.NULL_CELL)
                continue
            if width >= 0 and own != width:
                code = codes.RAGGED
            width = own
            start += own
        if start - starts[d] > codes.MAX_CELLS:
            code = codes.TOO_LARGE
        elif width == 0 or heights[d] == 0:
            code = max(code, codes.EMPTY)
        cols[d], found[d] = width, code
        row += heights[d]


@kernel
def _line_offsets(rows: Array, cols: Array, offsets: Array) -> None:
    """Fill `offsets` with the start of each row of these grids, and the end of the last."""
    line = start = 0
    for d in range(len(rows)):
        own, width = offsets[line : line + rows[d]], cols[d]
        for i in range(len(own)):
            own[i] = start + i * width
        line, start = line + rows[d], start + rows[d] * width
    offsets[line] = start
