"""Decode a table's dungeons into a batch, in any layout.

Lists of all kinds are decoded here, bytes in `grids/packed.py`, and text in `grids/text.py`.
"""

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from dungeon_batch import codes
from dungeon_batch.engine import buffers
from dungeon_batch.engine.buffers import offsets_of
from dungeon_batch.engine.jit.compiling import Array, kernel
from dungeon_batch.errors import DungeonBatchError, option, quoted
from dungeon_batch.grids import headers, packed, text
from dungeon_batch.grids.batch import UNKNOWN_SIDE, Batch, cells_from_arrow, flag, shape_faults, sides_of
from dungeon_batch.grids.layout import Layout, column_advice, has_coordinates, has_other_candidates

_PAIR_AS_TEXT = r"^\D*(?P<rows>\d+)\D+(?P<cols>\d+)\D*$"  # such as "(3, 4)" or "3x4"
_NOT_DENSE = "the matrix is not dense: convert it with toDense() in Spark"


def decode(table: pa.RecordBatch, layout: Layout) -> Batch:
    """Return the table's dungeons. Its column types may be wider than those that the layout was detected in."""
    column = buffers.bare(table[layout.column])
    if pa.types.is_null(column.type):
        return Batch.rejected(np.full(len(column), codes.MISSING, np.uint8))
    if layout.kind == "tensor":
        return _decode_tensor(table[layout.column])
    if layout.kind == "matrix":
        return _decode_matrix(column)
    if layout.fields:
        batch = decode(pa.RecordBatch.from_struct_array(column), layout.fields)
        return batch.rejecting(flag(buffers.nulls(column), codes.MISSING))
    if layout.kind == "nested":
        return _decode_nested(column)
    if layout.kind == "text" and not layout.shape:
        return text.decode(column, layout.header, layout.grammar)
    rows, cols = _stated_shape(table, layout)
    if layout.kind == "flat":
        return _decode_flat(column, rows, cols)
    if layout.kind == "bytes" and not layout.untyped:
        types = table[layout.type_column] if layout.type_column else None
        return packed.decode(column, rows, cols, types, layout.cell_type)
    batch = text.decode(column, layout.header, layout.grammar)
    if layout.untyped:  # raw cells among the texts could happen to read as a smaller grid
        wrong = (batch.rows != rows) | (batch.cols != cols)
    else:  # "1,2,3,4" with a shape of 2 x 2 is a flattened grid, not a corridor
        wrong = (batch.rows == 1) & (rows > 1) & (batch.cols == rows * cols)
    return batch.rejecting(flag(wrong & (batch.codes == codes.OK), codes.SHAPE_MISMATCH))


def _stated_shape(table: pa.RecordBatch, layout: Layout) -> tuple[Array, Array]:
    """Return each grid's height and width, as its type or the columns beside it state them."""
    if layout.fixed_shape:
        return np.full(len(table), layout.fixed_shape[0]), np.full(len(table), layout.fixed_shape[1])
    if len(layout.shape) == 2:
        return sides_of(table[layout.shape[0]]), sides_of(table[layout.shape[1]])
    pairs = buffers.plain(table[layout.shape[0]])
    if buffers.is_string(pairs.type):
        import pyarrow.compute as pc  # slow to load

        rows, cols = pc.extract_regex(pairs.cast(pa.large_string()), _PAIR_AS_TEXT).flatten()
        return sides_of(rows), sides_of(cols)
    where = np.flatnonzero(buffers.lengths(pairs, if_null=0) == 2)
    sides = np.full((2, len(pairs)), UNKNOWN_SIDE)
    sides[:, where] = sides_of(buffers.unwrapped(pairs.take(where).flatten())).reshape(-1, 2).T
    return sides[0], sides[1]


def _decode_nested(column: pa.Array) -> Batch:
    heights, lines = buffers.lengths(column, if_null=0), buffers.unwrapped(buffers.flattened(column))
    if pa.types.is_null(lines.type):
        lines = lines.cast(pa.list_(pa.null()))
    starts, cols = np.empty((2, len(column)), np.int64)
    errors = np.empty(len(column), np.uint8)
    _measure(heights, buffers.stored_lengths(lines, if_null=-1), starts, cols, errors)
    return _batch(column, buffers.flattened(lines), starts, heights, cols, errors)


def _decode_flat(column: pa.Array, rows: Array, cols: Array) -> Batch:
    counts = buffers.lengths(column, if_null=0)
    errors = shape_faults(rows, cols, counts)
    return _batch(column, column.flatten(), offsets_of(counts)[:-1], rows, cols, errors)


def _decode_tensor(column: pa.Array) -> Batch:
    transposed = column.type.permutation == [1, 0]
    rows, cols = column.type.shape[::-1] if transposed else column.type.shape
    batch = _decode_flat(column.storage, np.full(len(column), rows), np.full(len(column), cols))
    return batch.to_row_major(np.full(len(column), transposed))


def _decode_matrix(column: pa.Array) -> Batch:
    """Decode Spark's dense matrices, which are column-major unless they are marked as transposed."""
    import pyarrow.compute as pc  # slow to load

    fields = pa.RecordBatch.from_struct_array(column)
    dense = pc.and_(pc.equal(fields["type"], 1), fields["isTransposed"].is_valid())
    not_dense = ~dense.fill_null(False).to_numpy(zero_copy_only=False)
    column_major = ~fields["isTransposed"].fill_null(True).to_numpy(zero_copy_only=False)
    batch = _decode_flat(fields["values"], sides_of(fields["numRows"]), sides_of(fields["numCols"]))
    errors = np.maximum(flag(not_dense, codes.UNPARSABLE), flag(buffers.nulls(column), codes.MISSING))
    batch = batch.rejecting(errors).to_row_major(column_major)
    return batch.explained_by(lambda d, code: _NOT_DENSE if code == codes.UNPARSABLE else "")


def _batch(
    column: pa.Array, values: pa.Array, starts: Array, rows: Array, cols: Array, errors: Array
) -> Batch:
    """Return the batch of a column's flattened `values`. A null in the column is a missing dungeon."""
    errors = np.maximum(errors, flag(buffers.nulls(column), codes.MISSING))
    return Batch.checked(cells_from_arrow(buffers.unwrapped(values)), starts, rows, cols, errors)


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


def settle_text(
    layout: Layout, sample: pa.RecordBatch, schema: pa.Schema, header: str, is_named: bool
) -> Layout:
    """Return a text layout with the header that a sample of its rows shows, or refuse a column that holds no grids.

    `is_named` says that the user chose the column.
    """
    layout = headers.resolve_header(layout, sample, header)
    if layout.kind == "text" and len(layout.shape) == 1 and _holds_words(sample, layout):
        layout = replace(layout, shape=())
    _refuse_untyped_bytes(sample, layout)
    if not is_named:
        _refuse_single_cells(sample, layout, schema)
    return layout


def _holds_words(sample: pa.RecordBatch, layout: Layout) -> bool:
    """Return True if the layout's one shape column has values, such as "square", but none of them is a pair."""
    has_values = not buffers.nulls(buffers.plain(sample[layout.shape[0]])).all()
    return has_values and bool((_stated_shape(sample, layout)[0] == UNKNOWN_SIDE).all())


def _refuse_untyped_bytes(sample: pa.RecordBatch, layout: Layout) -> None:
    """Refuse bytes of unknown cell type, unless they are text or `.npy`. Their length alone fits many types."""
    if not layout.untyped:
        return
    batch = decode(sample, layout)
    data, offsets = buffers.byte_runs(layout.cells_in(sample))
    # A grid of one cell proves nothing unless it is in brackets or `.npy`: a raw byte may look like a digit.
    proven = any(batch.counts[d] > 1 or data[offsets[d]] in b"[\x93" for d in np.flatnonzero(batch.counts))
    if not proven and (batch.codes != codes.MISSING).any():
        raise DungeonBatchError(
            f"Column {quoted(layout.column)} holds raw bytes, and nothing gives the type of their cells. "
            f"Pass {option('cell_type')} (such as int8 or int64), or add a cell_type column."
        )


def _refuse_single_cells(sample: pa.RecordBatch, layout: Layout, schema: pa.Schema) -> None:
    """Refuse a guessed text column that may hold counts or ids, since "7" is also a valid grid."""
    is_digits = buffers.byte_runs(layout.cells_in(sample))[0].tobytes().isdigit()
    if has_coordinates(schema) or (is_digits and has_other_candidates(schema, layout.column)):
        refuse_ids(decode(sample, layout), layout, schema)


def refuse_ids(batch: Batch, layout: Layout, schema: pa.Schema) -> None:
    """Refuse a sample that has values, but no grid of more than one cell."""
    if batch.counts.max(initial=0) <= 1 and (batch.codes != codes.MISSING).any():
        raise DungeonBatchError(
            f"The first rows of column {quoted(layout.column)} hold no grid of several cells. {column_advice(schema)}"
        )
