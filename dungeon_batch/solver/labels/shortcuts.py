"""Labels for the shortcuts: the classic wrong solutions, and the health that each asks for.

`hard` keeps the dungeons on which that is not `min_hp`. The kernels skip a rejected dungeon, which has 0 rows. They
choose with masks, since the CPU would mispredict branches on random cells.
"""

import numpy as np
import pyarrow as pa

from dungeon_batch.engine.jit.compiling import Array, inlined, kernel
from dungeon_batch.solver.dp import WALL
from dungeon_batch.solver.labels.context import LabelContext


def greedy(context: LabelContext) -> list[pa.Array]:
    """Return the health needed by the route that always steps to the larger neighbour."""
    needed = context.blank()
    _greedy(*context.batch.grids, needed)
    return context.columns(needed)


@kernel
def _greedy(cells: Array, starts: Array, rows: Array, cols: Array, needed: Array) -> None:
    """Always step to the larger neighbour."""
    for d in range(len(starts)):
        grid, width = cells[starts[d] :], cols[d]
        i = j = total = least = 0
        for _ in range(rows[d] + width - 1):
            place = i * width + j
            total += grid[place]
            least = min(least, total)
            if j + 1 < width and (i + 1 == rows[d] or grid[place + 1] >= grid[place + width]):
                j += 1
            else:
                i += 1
        needed[d] = 1 - least


def forward(context: LabelContext) -> list[pa.Array]:
    """Return the answer of a DP that runs forwards, from the first cell."""
    needed = context.blank()
    sums, dips = np.empty((2, context.batch.cols.max(initial=0)), np.int64)
    _forward(*context.batch.grids, sums, dips, needed)
    return context.columns(needed)


@kernel
def _forward(
    cells: Array, starts: Array, rows: Array, cols: Array, sums: Array, dips: Array, needed: Array
) -> None:
    """Keep one arrival at each cell: the one whose sum has dipped least, and then the one with the greater sum.

    `sums` and `dips` are scratch, as long as the widest row.
    """
    for d in range(len(starts)):
        width = cols[d]
        for j in range(width):
            sums[j] = dips[j] = -WALL
        total = dip = 0
        for i in range(rows[d]):
            line = cells[starts[d] + i * width :]
            if i:
                total = dip = -WALL
            for j in range(width):
                at = np.uint64(j)
                left_total, above_total = total + line[at], sums[at] + line[at]
                left_dip, above_dip = _lesser(dip, left_total), _lesser(dips[at], above_total)
                from_left = left_dip + (left_total > above_total) > above_dip
                total = sums[at] = _either(from_left, left_total, above_total)
                dip = dips[at] = _either(from_left, left_dip, above_dip)
        needed[d] = 1 - dip


def richest(context: LabelContext) -> list[pa.Array]:
    """Return the health needed by the route with the greatest sum."""
    needed = context.blank()
    sums, dips = np.empty((2, context.batch.cols.max(initial=0)), np.int64)
    _richest(*context.batch.grids, sums, dips, needed)
    return context.columns(needed)


@kernel
def _richest(
    cells: Array, starts: Array, rows: Array, cols: Array, sums: Array, dips: Array, needed: Array
) -> None:
    """Follow the route with the greatest sum, right on a tie. It is found backwards, from the last cell.

    `sums` and `dips` are scratch, as long as the widest row.
    """
    for d in range(len(starts)):
        width = cols[d]
        for j in range(width):
            sums[j] = dips[j] = -WALL
        total = dip = 0
        for i in range(rows[d] - 1, -1, -1):
            line = cells[starts[d] + i * width :]
            for j in range(width - 1, -1, -1):
                at = np.uint64(j)
                steps_right = total >= sums[at]
                total = sums[at] = _either(steps_right, total, sums[at]) + line[at]
                dip = dips[at] = _lesser(0, _either(steps_right, dip, dips[at]) + line[at])
            total = -WALL
        needed[d] = 1 - dip


def total(context: LabelContext) -> list[pa.Array]:
    """Return the answer if health counted only at the end of the route."""
    needed = context.blank()
    sums = np.empty(context.batch.cols.max(initial=0), np.int64)
    _total(*context.batch.grids, sums, needed)
    return context.columns(needed)


@kernel
def _total(cells: Array, starts: Array, rows: Array, cols: Array, sums: Array, needed: Array) -> None:
    """Take the greatest sum of any route, as if health counted only at the end.

    `sums` is scratch, as long as the widest row.
    """
    for d in range(len(starts)):
        width = cols[d]
        for j in range(width):
            sums[j] = -WALL
        best = 0
        for i in range(rows[d]):
            line = cells[starts[d] + i * width :]
            if i:
                best = -WALL
            for j in range(width):
                at = np.uint64(j)
                best = sums[at] = line[at] - _lesser(-best, -sums[at])
        needed[d] = 1 - min(best, 0)


@inlined
def _either(first_wins: bool, first: int, second: int) -> int:
    return second ^ ((first ^ second) & -int(first_wins))


@inlined
def _lesser(first: int, second: int) -> int:
    gap = first - second
    return second + (gap & (gap >> 63))
