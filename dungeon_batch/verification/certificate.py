"""Prove answers without the backward DP, with which this module shares nothing.

For a fixed starting health, more health at a cell is never worse. So a forward pass that keeps the greatest
living health at each cell decides exactly whether any route survives. An answer is right if it survives, and
one less does not.
"""

import numpy as np

from dungeon_batch.codes import LARGEST_ANSWER
from dungeon_batch.engine.jit.compiling import Array, inlined, kernel

_DEAD = -1  # health is stored minus 1, so any negative value means dead
_LANES = 16  # dungeons that are walked side by side, which the compiler turns into vectors
_WIDEST = 2**12  # a wider grid is walked column by column, which bounds the memory


def proved(cells: Array, starts: Array, rows: Array, cols: Array, answers: Array) -> Array:
    """Return, for each int64 answer, whether it is its dungeon's `min_hp`. A dungeon with 0 rows gives False."""
    # Within these bounds no health passes 2^56: a route has at most 2^24 cells of less than 2^31.
    order = np.flatnonzero((rows > 0) & (answers >= 1) & (answers <= LARGEST_ANSWER))
    if len(order) and (np.ptp(rows) or np.ptp(cols)):  # group similar shapes, to waste the fewest lanes
        likeness = np.minimum(cols[order] // 4, 255) << 8 | np.minimum(rows[order], 255)
        order = order[np.argsort(likeness.astype(np.uint16), kind="stable")]
    verdicts = np.zeros(len(starts), bool)
    room = (min(cols.max(initial=0), _WIDEST) + 1) * _LANES
    line, (enough, short) = np.zeros(room, cells.dtype), np.empty((2, room), np.int64)
    answers = np.require(answers, np.int64, ["C", "A", "W"])
    _prove(cells, starts, rows, cols, answers, order, line, enough, short, verdicts)
    return verdicts


@kernel
def _prove(
    cells: Array,
    starts: Array,
    rows: Array,
    cols: Array,
    answers: Array,
    order: Array,
    line: Array,
    enough: Array,
    short: Array,
    verdicts: Array,
) -> None:
    grids, scratch = (cells, starts, rows, cols), (line, enough, short)
    for first in range(0, len(order), _LANES):
        group = order[first : first + _LANES]
        height = width = count = 0
        for d in group:
            height, width, count = max(height, rows[d]), max(width, cols[d]), count + rows[d] * cols[d]
        # A lane costs a third of a separate walk.
        if width <= _WIDEST and height * width * _LANES <= 3 * count:
            _walk(grids, answers, group, _LANES, height, width, False, scratch, verdicts)
            continue
        for k, d in enumerate(group):
            turned = cols[d] > _WIDEST
            height, width = (cols[d], rows[d]) if turned else (rows[d], cols[d])
            _walk(grids, answers, group[k : k + 1], 1, height, width, turned, scratch, verdicts)


@inlined
def _walk(
    grids: tuple[Array, Array, Array, Array],
    answers: Array,
    group: Array,
    lanes: int,
    height: int,
    width: int,
    turned: bool,
    scratch: tuple[Array, Array, Array],
    verdicts: Array,
) -> None:
    """Run two forward passes over a group of dungeons: from the answer (`enough`), and from one less (`short`).

    Each dungeon has a SIMD lane. Its column `j` is at `(j + 1) * lanes + lane`, after a column of walls. A lane
    computes garbage to the right of and below its dungeon, but no result depends on it.
    """
    (cells, starts, rows, cols), (line, enough, short) = grids, scratch
    for at in range((width + 1) * lanes):
        enough[at] = short[at] = _DEAD
    for lane, d in enumerate(group):
        enough[lanes + lane], short[lanes + lane] = answers[d] - 1, answers[d] - 2
    for i in range(height):
        for lane, d in enumerate(group):
            if turned:
                for j in range(width):
                    line[j + 1] = cells[starts[d] + j * cols[d] + i]
            elif i < rows[d]:
                first = starts[d] + i * cols[d]
                for j in range(cols[d]):  # unsigned, to spare the check for a negative index
                    line[np.uint64((j + 1) * lanes + lane)] = cells[np.uint64(first + j)]
        for at in range(width * lanes):
            left, here = np.uint64(at), np.uint64(at + lanes)
            enough[here] = _entered(enough[here], enough[left], line[here])
            short[here] = _entered(short[here], short[left], line[here])
        for lane, d in enumerate(group):
            if i + 1 == (height if turned else rows[d]):
                last = (width if turned else cols[d]) * lanes + lane
                verdicts[d] = enough[last] != _DEAD and short[last] == _DEAD


@inlined
def _entered(above: int, left: int, cell: int) -> int:
    """Return the better of two arrivals plus the cell, or _DEAD. It uses masks, since branches would mispredict."""
    gap = above - left
    arrival = above - (gap & (gap >> 63))
    spare = arrival + cell
    return spare | ((arrival | spare) >> 63)
