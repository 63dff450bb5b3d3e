"""The backward DP: need = max(1, min(need below, need to the right) - cell), from the last cell to the first.

It runs in three ways: a dungeon in each lane of a vector, one dungeon in eight strips, or scalar int64. All keep
one row of the table. Dungeons of one shape try lanes of int16 first, and start again if one saturates. Lanes of
int32 are used only where the longest route times the worst trap fits.
"""

import numpy as np

from dungeon_batch.engine.jit.compiling import Array, helper, inlined, kernel
from dungeon_batch.engine.jit.intrinsics import LANES, NARROW_LANES, splat
from dungeon_batch.grids.batch import Batch
from dungeon_batch.solver.dp_step import advance, shift_in

WALL = 2**62  # the need outside the grid, which no route chooses
_STRIPS_FROM = LANES * LANES  # the columns that give every lane one tile


def min_hps(batch: Batch) -> Array:
    """Return each dungeon's answer; 0 for a rejected one."""
    return solve(*batch.grids)


def solve(cells: Array, starts: Array, rows: Array, cols: Array) -> Array:
    """Return `min_hp` of each dungeon, whose cells lie row by row from its start; 0 where `rows` is 0."""
    answers = np.zeros(len(starts), np.int64)
    if len(starts) == 0:
        return answers
    worst = 1 << 8 * cells.itemsize - 1  # the type's worst trap; the real one is sought only if needed
    ends = np.empty(NARROW_LANES, np.int64)
    left = len(starts)
    for lane in (np.int16, np.int32) if cells.itemsize <= 2 else (np.int32,):
        if left == len(starts):
            left = _same_shape(cells, starts, rows, cols, worst, _lane_row(cols[0], lane), ends, answers)
    rest = np.flatnonzero(rows[:left])
    if len(rest):
        # Neighbours of like shape waste the fewest lanes.
        shape_keys = np.minimum((cols[rest] + LANES - 1) // LANES, 63) << 10 | np.minimum(rows[rest], 1023)
        order = rest[np.argsort(shape_keys.astype(np.uint16), kind="stable")].view(np.uint64)
        widest = cols[rest].max()
        scalars = np.empty(widest, np.int64)
        _any_shape(
            cells, starts, rows, cols, order, worst, _lane_row(widest, np.int32), scalars, ends, answers
        )
    return answers


def _lane_row(cols: int, lane: type) -> Array:
    """Return scratch for one row of the table, with a vector for each column."""
    return np.zeros((cols + LANES) * (NARROW_LANES if lane is np.int16 else LANES), lane)


@inlined
def _wall(need: Array) -> int:
    """Return the largest value of a lane. With `np.iinfo`, loading the kernel would import much of Numba, and SciPy."""
    is_int16 = need.dtype.type(2**15) < 0
    return 2**15 - 1 if is_int16 else 2**31 - 1


@inlined
def _lanes(need: Array) -> int:
    return NARROW_LANES if _wall(need) < 2**15 else LANES


@inlined
def entering(below: int, right: int, cell: int) -> int:
    """Return the health needed on entering a cell: max(1, min(below, right) - cell).

    It uses masks, since LLVM turns min and max into branches, which the CPU mispredicts on random cells.
    """
    gap = below - right
    spare = right + (gap & (gap >> 63)) - cell - 1
    return (spare & ~(spare >> 63)) + 1


@inlined
def _fits_lane(need: Array, cells: Array, steps: int, worst: int) -> bool:
    """Return True if no route of so many steps can need more health than a lane holds."""
    return steps * worst < _wall(need) or steps * _worst_trap(cells) < _wall(need)


@helper
def _worst_trap(cells: Array) -> int:
    lowest = cells[0]
    for k in range(len(cells)):
        lowest = min(lowest, cells[k])
    return -int(np.int64(lowest))


@inlined
def _wall_off(need: Array, width: int) -> None:
    for k in range(width * _lanes(need)):
        need[k] = _wall(need)


@kernel
def _same_shape(
    cells: Array,
    starts: Array,
    rows: Array,
    cols: Array,
    worst: int,
    need: Array,
    ends: Array,
    answers: Array,
) -> int:
    """If all dungeons have one shape and fit the lanes, solve all but the first few. Return how many are left."""
    count, height, stride, lanes = len(starts), rows[0], cols[0], _lanes(need)
    width = (stride + LANES - 1) & -LANES
    # A lane reads `width` cells of every row, which for the first dungeons would begin before the buffer.
    left = min(count, width - stride)
    left += (count - left) % lanes
    unfit = int(height == 0)
    for d in range(count):
        unfit |= (rows[d] ^ height) | (cols[d] ^ stride) | ((d >= left) & (starts[d] < width - stride))
    saturates = _wall(need) < 2**15
    if unfit or left == count or not (saturates or _fits_lane(need, cells, height + stride - 1, worst)):
        return count
    for first in range(count - lanes, left - 1, -lanes):
        for lane in range(lanes):
            ends[lane] = starts[np.uint64(first + lane)] + height * stride
        _wall_off(need, width)
        right = splat(need, 1)
        for done in range(height):
            for tile in range(width // LANES):
                right = advance(cells, ends, done * stride + tile * LANES, need, tile * LANES, right)
            right = splat(need, _wall(need))
        for lane in range(lanes):
            if saturates and need[len(need) - 1 - lane] == _wall(need):
                return count
            answers[np.uint64(first + lane)] = need[np.uint64((stride - 1) * lanes + lane)]
    return left


@kernel
def _any_shape(
    cells: Array,
    starts: Array,
    rows: Array,
    cols: Array,
    order: Array,
    worst: int,
    need: Array,
    scalars: Array,
    ends: Array,
    answers: Array,
) -> None:
    """Solve the dungeons in `order`, eight at a time: side by side if that is faster, or else one by one."""
    for first in range(0, len(order), LANES):
        group = order[first : first + LANES]
        height = width = cost_alone = 0
        lowest_end, fit = len(cells), True
        for d in group:
            height, width = max(height, rows[d]), max(width, (cols[d] + LANES - 1) & -LANES)
            lowest_end = min(lowest_end, starts[d] + cols[d])
            fit &= _fits_lane(
                need, cells[starts[d] : starts[d] + rows[d] * cols[d]], rows[d] + cols[d] - 1, worst
            )
            # A vector step costs about as much as a scalar one.
            cost_alone += rows[d] * (cols[d] // _STRIPS_FROM * LANES + cols[d] % _STRIPS_FROM)
        if fit and lowest_end >= width and height * width <= cost_alone:
            _side_by_side(cells, starts, rows, cols, group, height, width, need, ends, answers)
            continue
        for d in group:
            in_lanes = fit or _fits_lane(
                need, cells[starts[d] : starts[d] + rows[d] * cols[d]], rows[d] + cols[d] - 1, worst
            )
            strip = cols[d] // _STRIPS_FROM * LANES if in_lanes else 0
            answers[d] = _alone(cells, starts[d], rows[d], cols[d], strip, need, scalars, ends)


@inlined
def _side_by_side(
    cells: Array,
    starts: Array,
    rows: Array,
    cols: Array,
    group: Array,
    height: int,
    width: int,
    need: Array,
    ends: Array,
    answers: Array,
) -> None:
    """Solve a group with a dungeon in each lane, aligned at the last cell.

    A lane that is narrower or shorter than the others computes nonsense to the left of and above its dungeon.
    Nothing depends on those places, and its answer is taken when its top row is done.
    """
    _wall_off(need, width)
    for lane in range(LANES):
        d = group[min(lane, len(group) - 1)]
        ends[lane] = starts[d] + rows[d] * cols[d]
    right = splat(need, 1)
    for done in range(1, height + 1):
        for column in range(0, width, LANES):
            right = advance(cells, ends, column, need, column, right)
        right = splat(need, _wall(need))
        for lane in range(len(group)):
            d = group[lane]
            if done < rows[d]:
                ends[lane] -= cols[d]
            elif done == rows[d]:
                answers[d] = need[(cols[d] - 1) * LANES + lane]


@helper
def _alone(
    cells: Array, start: int, rows: int, cols: int, strip: int, need: Array, scalars: Array, ends: Array
) -> int:
    """Return one dungeon's answer. Each lane takes `strip` columns, and runs one row behind the lane to its right.

    The columns left over on the left (all of them, if `strip` is 0) follow in scalar int64.
    """
    rest = cols - strip * LANES
    for j in range(rest):
        scalars[j] = WALL
    lag = LANES - 1 if strip else 0
    carried, right = splat(need, _wall(need)), WALL
    for step in range(rows + lag):
        if strip:
            for lane in range(LANES):
                row = min(max(rows - 1 - step + lane, 0), rows - 1)
                ends[lane] = start + (row + 1) * cols - lane * strip
            if step < LANES:  # this lane starts now: forget what it computed while it waited
                for column in range(strip):
                    need[column * LANES + step] = _wall(need)
            carried = shift_in(carried, 1 if step == 0 else _wall(need))
            for column in range(0, strip, LANES):
                carried = advance(cells, ends, column, need, column, carried)
            right = need[strip * LANES - 1]
        else:
            right = 1 if step == 0 else WALL
        if step >= lag:
            line = cells[start + (rows - 1 - step + lag) * cols :]
            for j in range(rest - 1, -1, -1):
                at = np.uint64(j)  # unsigned, to spare the check for a negative index
                right = scalars[at] = entering(scalars[at], right, line[at])
    return right
