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
    room = np.empty(
        len(data) // 2 + len(offsets), np.int32
    )  # a cell and its separator take two bytes at least
    starts, rows, cols = np.zeros((3, len(found)), np.int64)
    used = json_text.parse(data, offsets, room, starts, rows, cols, found)
    if (found == codes.UNPARSABLE).any():
        state = np.empty(grammar.STATE_SIZE, np.int64)
        used = grammar.parse(data, offsets, room, starts, rows, cols, found, state, used)
    return Batch.of(cells.from_numpy(room[:used])[0], starts, rows, cols, found)


def encode(batch: Batch) -> pa.Array:
    longest = len(str(np.iinfo(batch.cells.dtype).min)) + 1
    data = np.empty(int((batch.counts * longest + 2 * batch.rows + 1).sum()), np.uint8)
    offsets = np.empty(len(batch) + 1, np.int64)
    json_text.write(batch.cells, batch.starts, batch.rows, batch.cols, data, offsets)
    return buffers.from_runs(pa.string(), data[: offsets[-1]].copy(), offsets)
