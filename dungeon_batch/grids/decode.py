"""Decode a table's dungeons into a batch, in any layout."""

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.engine import buffers
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.errors import DungeonBatchError, option, quoted
from dungeon_batch.grids import lists, packed, text
from dungeon_batch.grids.batch import UNKNOWN_SIDE, Batch, flag, sides_of
from dungeon_batch.grids.layout import Layout, column_advice, has_coordinates, has_other_candidates


def decode(table: pa.RecordBatch, layout: Layout) -> Batch:
    """Return the table's dungeons. Its column types may be wider than those that the layout was detected in."""
    column = buffers.bare(table[layout.column])
    if pa.types.is_null(column.type):
        return Batch.rejected(np.full(len(column), codes.MISSING, np.uint8))
    if layout.kind == "tensor":
        return lists.decode_tensor(table[layout.column])
    if layout.kind == "matrix":
        return lists.decode_matrix(column)
    if layout.fields:
        batch = decode(pa.RecordBatch.from_struct_array(column), layout.fields)
        return batch.rejecting(flag(buffers.nulls(column), codes.MISSING))
    if layout.kind == "nested":
        return lists.decode_nested(column)
    if layout.kind == "text" and not layout.shape:
        return text.decode(column, layout.header, layout.grammar)
    rows, cols = _stated_shape(table, layout)
    if layout.kind == "flat":
        return lists.decode_flat(column, rows, cols)
    if layout.kind == "bytes" and not layout.untyped:
        types = table[layout.type_column] if layout.type_column else None
        return packed.decode(column, rows, cols, types, layout.cell_type)
    batch = text.decode(column, layout.header, layout.grammar)
    if layout.untyped:  # raw cells among the texts could happen to read as a smaller grid
        wrong = (batch.rows != rows) | (batch.cols != cols)
    else:  # "1,2,3,4" with a shape of 2 x 2 is a flattened grid, not a corridor
        wrong = (batch.rows == 1) & (rows > 1) & (batch.cols == rows * cols)
    return batch.rejecting(flag(wrong & (batch.codes == codes.OK), codes.SHAPE_MISMATCH))


def refuse_untyped_bytes(sample: pa.RecordBatch, layout: Layout) -> None:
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


def refuse_single_cells(sample: pa.RecordBatch, layout: Layout, schema: pa.Schema) -> None:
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


def _stated_shape(table: pa.RecordBatch, layout: Layout) -> tuple[Array, Array]:
    """Return each grid's height and width, as its type or the columns beside it state them."""
    if layout.fixed_shape:
        return np.full(len(table), layout.fixed_shape[0]), np.full(len(table), layout.fixed_shape[1])
    if len(layout.shape) == 2:
        return sides_of(table[layout.shape[0]]), sides_of(table[layout.shape[1]])
    pairs = buffers.plain(table[layout.shape[0]])
    where = np.flatnonzero(buffers.lengths(pairs, if_null=0) == 2)
    sides = np.full((2, len(pairs)), UNKNOWN_SIDE)
    sides[:, where] = sides_of(buffers.unwrapped(pairs.take(where).flatten())).reshape(-1, 2).T
    return sides[0], sides[1]
