"""Grids as Arrow lists: nested, flat with a shape, fixed-shape tensors, or Spark's matrices."""

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.engine import buffers
from dungeon_batch.engine.buffers import offsets_of
from dungeon_batch.engine.jit.compiling import Array, kernel
from dungeon_batch.grids.batch import Batch, cells_from_arrow, flag, shape_faults, sides_of

NESTED_TYPE = pa.list_(pa.list_(pa.int32()))
_NOT_DENSE = "the matrix is not dense: convert it with toDense() in Spark"


def decode_nested(column: pa.Array) -> Batch:
    heights, lines = buffers.lengths(column, if_null=0), buffers.unwrapped(buffers.flattened(column))
    if pa.types.is_null(lines.type):
        lines = lines.cast(pa.list_(pa.null()))
    starts, cols = np.empty((2, len(column)), np.int64)
    errors = np.empty(len(column), np.uint8)
    _measure(heights, buffers.stored_lengths(lines, if_null=-1), starts, cols, errors)
    return _batch(column, buffers.flattened(lines), starts, heights, cols, errors)


def decode_flat(column: pa.Array, rows: Array, cols: Array) -> Batch:
    counts = buffers.lengths(column, if_null=0)
    errors = shape_faults(rows, cols, counts)
    return _batch(column, column.flatten(), offsets_of(counts)[:-1], rows, cols, errors)


def decode_tensor(column: pa.Array) -> Batch:
    transposed = column.type.permutation == [1, 0]
    rows, cols = column.type.shape[::-1] if transposed else column.type.shape
    batch = decode_flat(column.storage, np.full(len(column), rows), np.full(len(column), cols))
    return batch.to_row_major(np.full(len(column), transposed))


def decode_matrix(column: pa.Array) -> Batch:
    """Decode Spark's dense matrices, which are column-major unless they are marked as transposed."""
    import pyarrow.compute as pc  # slow to load

    fields = pa.RecordBatch.from_struct_array(column)
    dense = pc.and_(pc.equal(fields["type"], 1), fields["isTransposed"].is_valid())
    not_dense = ~dense.fill_null(False).to_numpy(zero_copy_only=False)
    column_major = ~fields["isTransposed"].fill_null(True).to_numpy(zero_copy_only=False)
    batch = decode_flat(fields["values"], sides_of(fields["numRows"]), sides_of(fields["numCols"]))
    errors = np.maximum(flag(not_dense, codes.UNPARSABLE), flag(buffers.nulls(column), codes.MISSING))
    batch = batch.rejecting(errors).to_row_major(column_major)
    return batch.explained_by(lambda d, code: _NOT_DENSE if code == codes.UNPARSABLE else "")


def _batch(
    column: pa.Array, values: pa.Array, starts: Array, rows: Array, cols: Array, errors: Array
) -> Batch:
    """Return the batch of a column's flattened `values`. A null in the column is a missing dungeon."""
    errors = np.maximum(errors, flag(buffers.nulls(column), codes.MISSING))
    return Batch.checked(cells_from_arrow(buffers.unwrapped(values)), starts, rows, cols, errors)


def encode(values: Array, rows: Array, cols: Array, valid: Array | None = None) -> pa.Array:
    """Return grids that are stored back to back in `values` as a column of nested lists."""
    grids = offsets_of(rows)
    lines = np.empty(grids[-1] + 1, np.int32)
    _line_offsets(rows, cols, lines)
    return buffers.from_lists(buffers.from_lists(buffers.from_numbers(values), lines), grids, valid)


@kernel
def _measure(heights: Array, widths: Array, starts: Array, cols: Array, errors: Array) -> None:
    """Find each nested list's first cell, its width and its error code. A null row has width -1."""
    row = start = 0
    for d in range(len(heights)):
        starts[d], width, code = start, -1, codes.OK
        lines, uneven = widths[row : row + heights[d]], 0
        for k in range(len(lines)):  # this vectorises, and lets most grids skip the next loop
            uneven |= lines[k] ^ lines[0]
        if len(lines) and lines[0] >= 0 and not uneven:
            width, start, lines = lines[0], start + len(lines) * lines[0], lines[:0]
        for length in lines:
            if length < 0:
                code = max(code, codes.NULL_CELL)
                continue
            if width >= 0 and length != width:
                code = codes.RAGGED
            width = length
            start += length
        if start - starts[d] > codes.MAX_CELLS:
            code = codes.TOO_LARGE
        elif width == 0 or heights[d] == 0:
            code = max(code, codes.EMPTY)
        cols[d], errors[d] = width, code
        row += heights[d]


@kernel
def _line_offsets(rows: Array, cols: Array, offsets: Array) -> None:
    """Fill `offsets` with the start of each row of these grids, and the end of the last."""
    line = start = 0
    for d in range(len(rows)):
        line_starts, width = offsets[line : line + rows[d]], cols[d]
        for i in range(len(line_starts)):
            line_starts[i] = start + i * width
        line, start = line + rows[d], start + rows[d] * width
    offsets[line] = start
