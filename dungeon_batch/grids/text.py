"""Grids that describe themselves in a string or binary column: text, or `.npy` files."""

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.grids import buffers, cells, npy
from dungeon_batch.grids.batch import Batch, flag
from dungeon_batch.kernels import grammar, json_text
from dungeon_batch.kernels.jit import Array


def decode(column: pa.Array) -> Batch:
    data, offsets = buffers.byte_runs(column)
    found = np.maximum(flag(buffers.nulls(column), codes.MISSING), codes.UNPARSABLE)
    files = npy.detect(data, offsets)
    files = files[found[files] != codes.MISSING]
    if len(files) == 0:
        return _parse(data, offsets, found)
    pieces = [(files, npy.decode(data, offsets[files], offsets[files + 1]))]
    if len(others := np.setdiff1d(np.arange(len(column)), files)):
        pieces.append((others, _parse(data, offsets, found).take(others)))
    return Batch.merged(found, pieces)


def _parse(data: Array, offsets: Array, found: Array) -> Batch:
    # A cell and what follows it take two bytes at least, which bounds where each text's cells can end.
    starts = (offsets + 1) // 2 + np.arange(len(offsets))
    roomy = np.empty(starts[-1], np.int32)
    rows, cols = np.zeros((2, len(found)), np.int64)
    parsed = roomy, starts[:-1], rows, cols, found
    json_text.parse(data, offsets, *parsed)
    if (found == codes.UNPARSABLE).any():
        grammar.parse(data, offsets, *parsed, np.empty(grammar.STATE_SIZE, np.int64))
    batch = Batch.of(*parsed).take(np.arange(len(found)))
    return Batch.of(cells.from_numpy(batch.cells)[0], batch.starts, batch.rows, batch.cols, batch.codes)


def encode(batch: Batch) -> pa.Array:
    longest = len(str(np.iinfo(batch.cells.dtype).min)) + 1
    data = np.empty(int((batch.counts * longest + 2 * batch.rows + 1).sum()), np.uint8)
    offsets = np.empty(len(batch) + 1, np.int64)
    json_text.write(batch.cells, batch.starts, batch.rows, batch.cols, data, offsets)
    return buffers.from_runs(pa.string(), data[: offsets[-1]].copy(), offsets)
