"""Routes: the optimal one, the greedy one, and what a given one needs. A dungeon of 0 rows is skipped."""

import numpy as np

from dungeon_batch.kernels.dp import WALL, entering
from dungeon_batch.kernels.jit import Array, inlined, kernel

RIGHT, DOWN = b"RD"


@inlined
def _wall_off(need: Array, cols: int) -> None:
    for j in range(cols):
        need[j] = WALL


@kernel
def optimal(
    cells: Array,
    starts: Array,
    rows: Array,
    cols: Array,
    need: Array,
    turns: Array,
    offsets: Array,
    steps: Array,
) -> None:
    """Write each optimal route at its offset. `turns` is scratch: a byte for each cell of the largest grid."""
    for d in range(len(starts)):
        width = cols[d]
        _wall_off(need, width)
        right = 1
        for i in range(rows[d] - 1, -1, -1):
            line, turn = cells[starts[d] + i * width :], turns[i * width :]
            for j in range(width - 1, -1, -1):
                at = np.uint64(j)
                turn[at] = need[at] < right
                right = need[at] = entering(need[at], right, line[at])
            right = WALL
        place = 0
        for k in range(offsets[d], offsets[d + 1]):
            down = turns[place]
            steps[k] = RIGHT + down * (DOWN - RIGHT)
            place += 1 + down * (width - 1)


@kernel
def tables(cells: Array, starts: Array, rows: Array, cols: Array, need: Array) -> None:
    """Write the whole tables, one after another."""
    at = 0
    for d in range(len(starts)):
        width, count = cols[d], rows[d] * cols[d]
        grid, table = cells[starts[d] :], need[at:]
        right = 1
        for i in range(rows[d] - 1, -1, -1):
            for k in range((i + 1) * width - 1, i * width - 1, -1):
                right = table[k] = entering(table[k + width] if k + width < count else WALL, right, grid[k])
            right = WALL
        at += count


@kernel
def bottlenecks(
    cells: Array, starts: Array, cols: Array, offsets: Array, steps: Array, lowest: Array, trap: Array
) -> None:
    """Where along each route health is first lowest, and the worst trap up to there (or -1), as cell numbers."""
    for d in range(len(starts)):
        lowest[d] = trap[d] = -1
        if cols[d] == 0:
            continue
        place = total = worst = 0
        least, worst_place = WALL, -1
        for k in range(offsets[d], offsets[d + 1] + 1):
            cell = cells[starts[d] + place]
            total += cell
            if cell < worst:
                worst, worst_place = cell, place
            if total < least:
                least, lowest[d], trap[d] = total, place, worst_place
            if k < offsets[d + 1]:
                place += cols[d] if steps[k] == DOWN else 1


@kernel
def greedy(cells: Array, starts: Array, rows: Array, cols: Array, needed: Array) -> None:
    """The health needed by always stepping to the larger neighbour."""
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


@kernel
def replay(
    cells: Array, starts: Array, rows: Array, cols: Array, offsets: Array, steps: Array, needed: Array
) -> None:
    """The health that each given route needs, or 0 if it does not lead from corner to corner."""
    for d in range(len(starts)):
        route = steps[offsets[d] : offsets[d + 1]]
        rights = downs = needed[d] = 0
        for step in route:
            rights += step == RIGHT
            downs += step == DOWN
        if (downs + 1, rights + 1) != (rows[d], cols[d]) or rights + downs != len(route):
            continue
        place, total = starts[d], np.int64(cells[starts[d]])
        least = min(0, int(total))
        for step in route:
            place += cols[d] if step == DOWN else 1
            total += cells[place]
            least = min(least, int(total))
        needed[d] = 1 - least
