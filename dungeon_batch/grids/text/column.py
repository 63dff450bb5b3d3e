"""Decode a string or binary column whose values carry their own shape: text, or `.npy` files."""

from functools import partial

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.engine import buffers
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.grids import cells, packed
from dungeon_batch.grids.batch import Batch, flag
from dungeon_batch.grids.text import fast, grammar

_PLAIN_LINES = {"none": fast.BARE_LINES, "size": fast.SIZED_LINES}


def decode(column: pa.Array, header: str, revision: int = grammar.REVISION) -> Batch:
    """Return the column's dungeons. `header` and `revision` come from its Layout."""
    data, offsets = buffers.byte_runs(column)
    found = np.maximum(flag(buffers.nulls(column), codes.MISSING), codes.UNPARSABLE)
    files = packed.find_npy(data, offsets)
    files = files[found[files] != codes.MISSING]
    if len(files) == 0:
        return _parse(data, offsets, found, header, revision)
    pieces = [(files, packed.decode_npy(data, offsets[files], offsets[files + 1]))]
    if len(others := np.setdiff1d(np.arange(len(column)), files)):
        found[files] = codes.MISSING  # so that they are not parsed as text
        pieces.append((others, _parse(data, offsets, found, header, revision).take(others)))
    return Batch.merged(found, pieces)


def _parse(data: Array, offsets: Array, found: Array, header: str, revision: int) -> Batch:
    """Parse the common forms of text with the kernel, and the rest with the Python grammar."""
    room = np.empty(len(data) // 2 + len(offsets), np.int32)  # a cell and its separator take two bytes
    starts, rows, cols = np.zeros((3, len(found)), np.int64)
    lines = _PLAIN_LINES.get(header, fast.NO_LINES)
    used = fast.parse(data, offsets, room, starts, rows, cols, found, lines)
    for d in np.flatnonzero(found == codes.UNPARSABLE):
        grid = grammar.parse(data[offsets[d] : offsets[d + 1]].tobytes(), header, revision)
        if isinstance(grid, str):
            found[d] = codes.NAMES.index(grid)
            continue
        starts[d], rows[d], cols[d], found[d] = used, len(grid), len(grid[0]), codes.OK
        used += len(grid) * len(grid[0])
        room[starts[d] : used].reshape(len(grid), -1)[:] = grid
    batch = Batch.of(cells.from_numpy(room[:used])[0], starts, rows, cols, found)
    return batch.explained_by(partial(_explanation, data, offsets, header, revision))


def _explanation(data: Array, offsets: Array, header: str, revision: int, d: int, code: int) -> str:
    if code == codes.MISSING:
        return ""
    return grammar.explain(data[offsets[d] : offsets[d + 1]].tobytes(), header, revision, codes.NAMES[code])


def encode(batch: Batch) -> pa.Array:
    """Return the grids as compact JSON."""
    longest = len(str(np.iinfo(batch.cells.dtype).min)) + 1
    data = np.empty(int((batch.counts * longest + 2 * batch.rows + 1).sum()), np.uint8)
    offsets = np.empty(len(batch) + 1, np.int64)
    fast.write(batch.cells, batch.starts, batch.rows, batch.cols, data, offsets)
    return buffers.from_runs(pa.string(), data[: offsets[-1]].copy(), offsets)
