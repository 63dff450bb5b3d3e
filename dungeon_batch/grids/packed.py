"""Grids as raw bytes, with their shape and cell type stated beside them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dungeon_batch import codes
from dungeon_batch.codes import CELL_TYPES
from dungeon_batch.grids import buffers, cells, shapes
from dungeon_batch.grids.batch import Batch, flag, offsets_of
from dungeon_batch.kernels import arrays
from dungeon_batch.kernels.jit import Array


def decode(column: pa.Array, rows: Array, cols: Array, types: pa.Array | None, default: str | None) -> Batch:
    """`types` names each row's cell type; `default` stands in where it is null or absent."""
    data, offsets = buffers.byte_runs(column)
    starts, sizes, missing = offsets[:-1], np.diff(offsets), buffers.nulls(column)
    pieces = []
    for name, has in _by_type(types, default):
        if name in CELL_TYPES:
            where = np.flatnonzero(has & ~missing)
            own = slice(None) if len(where) == len(column) else where
            dtype = np.dtype(name).newbyteorder("<")
            pieces.append((where, from_bytes(data, starts[own], sizes[own], rows[own], cols[own], dtype)))
    return Batch.merged(np.maximum(flag(missing, codes.MISSING), codes.UNPARSABLE), pieces)


def _by_type(types: pa.Array | None, default: str | None) -> list[tuple[str | None, Array]]:
    if types is None or types.null_count == len(types):
        return [(default, np.array(True))]
    if not types.null_count and not pa.types.is_dictionary(types.type):
        data, offsets = buffers.byte_runs(types)
        first = data[: offsets[1]].tobytes()
        if (np.diff(offsets) == len(first)).all() and data.tobytes() == first * len(types):
            return [(first.decode(errors="replace"), np.array(True))]  # ten times faster than hashing
    index = pc.index_in(
        buffers.plain(types).cast(pa.large_string()).fill_null(default or ""), pa.array(CELL_TYPES)
    )
    known = buffers.numbers(index.fill_null(-1))
    return [(CELL_TYPES[k], known == k) for k in np.unique(known) if k >= 0]


def from_bytes(data: Array, starts: Array, sizes: Array, rows: Array, cols: Array, dtype: np.dtype) -> Batch:
    """Grids of one cell type, each in `sizes[d]` bytes of `data` from `starts[d]`."""
    found = shapes.faults(rows, cols, sizes, dtype.itemsize)
    if found.any():
        sizes = np.where(found == codes.OK, sizes, 0)
    offsets = offsets_of(sizes)
    if offsets[-1] != len(data):  # there are other bytes between them
        scattered, data = data, np.empty(offsets[-1], np.uint8)
        arrays.gather(scattered, starts, sizes, data)
    own, faults = cells.from_numpy(data.view(dtype))
    starts = offsets[:-1] >> dtype.itemsize.bit_length() - 1
    return Batch.of(own, starts, rows, cols, np.maximum(found, cells.worst_faults(faults, starts)))


def encode(batch: Batch) -> pa.Array:
    """The batch's grids must lie one after another."""
    cells = batch.cells.astype(batch.cells.dtype.newbyteorder("<"), copy=False)
    return buffers.from_runs(pa.binary(), cells, offsets_of(batch.counts) * cells.itemsize)
