"""Prove answers without the backward DP, with which this module shares nothing.

For a fixed starting health, more health at a cell is never worse. So a forward pass that keeps the greatest
living health at each cell decides exactly whether any route survives. An answer is right if it survives, and
one less does not.
"""

import numpy as np

from dungeon_batch.codes import LARGEST_ANSWER
from dungeon_batch.kernels.jit import Array, inlined, kernel

_DEAD = -1  # a living knight is kept as his health less 1, so the sign tells them apart
_WIDEST = 2**12  # a wider grid is walked column by column, which bounds the memory


def proved(cells: Array, starts: Array, rows: Array, cols: Array, answers: Array) -> Array:
    """Whether each int64 answer is its dungeon's `min_hp`. It never is where `rows` is 0."""
    verdicts = np.zeros(len(starts), bool)
    longest = np.where(cols > _WIDEST, rows, cols).max(initial=0)
    enough, short = np.empty((2, longest), np.int64)
    _prove(cells, starts, rows, cols, np.require(answers, np.int64, ["C", "A", "W"]), enough, short, verdicts)
    return verdicts


@inlined
def _entered(above: int, left: int, cell: int) -> int:
    """The better arrival plus the cell, or _DEAD. Masks spare the branches, which random cells mispredict."""
    gap = above - left
    arrival = above - (gap & (gap >> 63))
    spare = arrival + cell
    return spare | ((arrival | spare) >> 63)


@kernel
def _prove(
    cells: Array,
    starts: Array,
    rows: Array,
    cols: Array,
    answers: Array,
    enough: Array,
    short: Array,
    verdicts: Array,
) -> None:
    """`enough` and `short` hold a line of the passes that start with the answer, and with one less."""
    for d in range(len(starts)):
        # Within these bounds no health passes 2^56: a route has at most 2^24 cells of less than 2^31.
        if rows[d] == 0 or not 1 <= answers[d] <= LARGEST_ANSWER:
            continue
        lines, length, line_step, cell_step = rows[d], cols[d], cols[d], 1
        if cols[d] > _WIDEST:
            lines, length, line_step, cell_step = cols[d], rows[d], 1, cols[d]
        for j in range(length):
            enough[j] = short[j] = _DEAD
        enough[0], short[0] = answers[d] - 1, answers[d] - 2
        for i in range(lines):
            left_enough = left_short = _DEAD
            first = starts[d] + i * line_step
            for j in range(length):
                at = np.uint64(j)  # unsigned, to spare the check for a negative index
                cell = cells[np.uint64(first + j * cell_step)]
                left_enough = enough[at] = _entered(enough[at], left_enough, cell)
                left_short = short[at] = _entered(short[at], left_short, cell)
        verdicts[d] = enough[length - 1] != _DEAD and short[length - 1] == _DEAD
