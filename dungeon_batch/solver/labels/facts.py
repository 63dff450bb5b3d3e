"""Labels that need no solving: statistics of the cells, a hash, and where the dungeon came from."""

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.engine import buffers
from dungeon_batch.engine.jit.compiling import Array, inlined, kernel
from dungeon_batch.grids.batch import Batch
from dungeon_batch.solver.labels.context import LabelContext

_U = np.uint64


def stats(context: LabelContext) -> list[pa.Array]:
    """Return the count, least, greatest and sum of the cells, and the number of traps."""
    batch = context.batch
    figures = np.empty((4, len(batch)), np.int64)
    _fill_stats(batch.cells, batch.starts, batch.counts, figures)
    return context.columns(batch.counts, *figures)


@kernel
def _fill_stats(cells: Array, starts: Array, counts: Array, found: Array) -> None:
    """Fill the four rows of `found`: least cell, greatest cell, sum and number of traps."""
    for d in range(len(starts)):
        grid = cells[starts[d] : starts[d] + counts[d]]
        least, greatest, total, traps = codes.CELL_MAX, codes.CELL_MIN, 0, 0
        for k in range(len(grid)):
            least, greatest = min(least, grid[k]), max(greatest, grid[k])
            total += grid[k]
            traps += grid[k] < 0
        found[0, d], found[1, d], found[2, d], found[3, d] = least, greatest, total, traps


def hash(context: LabelContext) -> list[pa.Array]:
    """Return a hash that a grid shares with its transpose."""
    return context.columns(context.shared(grid_hashes))


def grid_hashes(batch: Batch) -> Array:
    """Return each grid's hash as int64."""
    hashes = np.empty(len(batch), np.int64)
    _fill_hashes(*batch.grids, hashes)
    return hashes


@kernel
def _fill_hashes(cells: Array, starts: Array, rows: Array, cols: Array, found: Array) -> None:
    """Hash each grid and its transpose, and join the two symmetrically. Users store these: never change them."""
    for d in range(len(starts)):
        height, width = rows[d], cols[d]
        upright, turned = _mix(~height, width), _mix(~width, height)
        for i in range(height):
            line = cells[starts[d] + i * width :]
            for j in range(width):
                upright += _mix(i * width + j, line[j])
                turned += _mix(j * height + i, line[j])
        found[d] = _scramble(_scramble(upright) + _scramble(turned))


@inlined
def _mix(high: int, low: int) -> _U:
    return _scramble(_U(high) << _U(32) | _U(low) & _U(0xFFFFFFFF))


@inlined
def _scramble(x: _U) -> _U:
    """Return SplitMix64's output for the state `x`."""
    x += _U(0x9E3779B97F4A7C15)
    x = (x ^ x >> _U(30)) * _U(0xBF58476D1CE4E5B9)
    x = (x ^ x >> _U(27)) * _U(0x94D049BB133111EB)
    return x ^ x >> _U(31)


def source(context: LabelContext) -> list[pa.Array]:
    """Return the file and the row that each dungeon came from."""
    files = [buffers.repeated(path, len(rows)) for path, rows in context.origins]
    numbers = [np.arange(rows.start, rows.stop) for _, rows in context.origins]
    return [pa.concat_arrays(files), buffers.from_numbers(np.concatenate(numbers))]
