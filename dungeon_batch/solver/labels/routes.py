"""Labels about routes: the optimal one, all that survive, and the health that a given one needs.

The kernels skip a rejected dungeon, which has 0 rows.
"""

import numpy as np
import pyarrow as pa

from dungeon_batch.engine import buffers
from dungeon_batch.engine.jit.compiling import Array, inlined, kernel
from dungeon_batch.grids.batch import Batch, nested_lists
from dungeon_batch.solver.dp import WALL, entering
from dungeon_batch.solver.labels.context import LabelContext

RIGHT, DOWN = b"RD"
_SPACE, _COMMA, _RETURN, _LINE_FEED = b" ,\r\n"
_TO_UPPER = 0xDF  # clears the bit by which ASCII's two cases differ


def route(context: LabelContext) -> list[pa.Array]:
    """Return an optimal route, as a text of R and D."""
    offsets, steps = context.shared(optimal_routes)
    return [buffers.from_runs(pa.string(), steps, offsets, context.valid)]


def optimal_routes(batch: Batch) -> tuple[Array, Array]:
    """Return the offset of each dungeon's route, and the steps of all routes as one array of bytes."""
    offsets = buffers.offsets_of(np.maximum(batch.rows + batch.cols - 2, 0))
    steps = np.empty(offsets[-1], np.uint8)
    need = np.empty(batch.cols.max(initial=0), np.int64)
    turns = np.empty(batch.counts.max(initial=0), np.uint8)
    _write_routes(*batch.grids, need, turns, offsets, steps)
    return offsets, steps


@kernel
def _write_routes(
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


@inlined
def _wall_off(need: Array, cols: int) -> None:
    for j in range(cols):
        need[j] = WALL


def bottleneck(context: LabelContext) -> list[pa.Array]:
    """Return where on the optimal route health is lowest, and the worst trap up to there."""
    batch, lowest, trap = context.batch, context.blank(), context.blank()
    _find_bottlenecks(batch.cells, batch.starts, batch.cols, *context.shared(optimal_routes), lowest, trap)
    width = np.maximum(batch.cols, 1)
    return [
        buffers.from_numbers(axis, place >= 0) for place in (lowest, trap) for axis in np.divmod(place, width)
    ]


@kernel
def _find_bottlenecks(
    cells: Array, starts: Array, cols: Array, offsets: Array, steps: Array, lowest: Array, trap: Array
) -> None:
    """Write the cell at which each route's health is first lowest, and the worst trap up to there, or -1."""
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


def table(context: LabelContext) -> list[pa.Array]:
    """Return the DP's table: the health needed on entering each cell."""
    batch = context.batch
    need = np.empty(int(batch.counts.sum()), np.int64)
    _write_tables(*batch.grids, need)
    return [nested_lists(need, batch.rows, batch.cols, context.valid)]


@kernel
def _write_tables(cells: Array, starts: Array, rows: Array, cols: Array, need: Array) -> None:
    """Write the whole tables, one after another."""
    at = 0
    for d in range(len(starts)):
        _fill_table(cells[starts[d] :], rows[d], cols[d], need[at:])
        at += rows[d] * cols[d]


@inlined
def _fill_table(grid: Array, rows: int, width: int, table: Array) -> None:
    count, right = rows * width, 1
    for i in range(rows - 1, -1, -1):
        for k in range((i + 1) * width - 1, i * width - 1, -1):
            right = table[k] = entering(table[k + width] if k + width < count else WALL, right, grid[k])
        right = WALL


def viable(context: LabelContext) -> list[pa.Array]:
    """Return how many cells lie on a route that survives with `min_hp`."""
    batch, counts = context.batch, context.blank()
    need = np.empty(batch.counts.max(initial=0), np.int64)
    leaving = np.empty(batch.cols.max(initial=0), np.int64)
    _count_viable(*batch.grids, need, leaving, counts)
    return context.columns(counts)


@kernel
def _count_viable(
    cells: Array, starts: Array, rows: Array, cols: Array, table: Array, leaving: Array, counts: Array
) -> None:
    """Count the cells of the routes that survive with `min_hp`.

    `table` and `leaving` are scratch, as long as the largest grid and the widest row.
    """
    for d in range(len(starts)):
        grid, width = cells[starts[d] :], cols[d]
        _fill_table(grid, rows[d], width, table)
        for j in range(width):
            leaving[j] = 0  # the greatest health after each cell, or 0 if it is not viable
        count = 0
        for i in range(rows[d]):
            line, need = grid[i * width :], table[i * width :]
            left = 0 if i else table[0]
            for j in range(width):
                at = np.uint64(j)
                health = max(left, leaving[at])
                enough = health >= need[at]
                left = leaving[at] = (health + line[at]) * enough
                count += enough
        counts[d] = count


def replayed(context: LabelContext, proposed: pa.Array) -> pa.Array:
    """Return the health that each proposed route needs; null where it is no route."""
    steps, offsets = buffers.byte_runs(proposed)
    needed = context.blank()
    _replay(*context.batch.grids, offsets, steps, needed)
    return buffers.from_numbers(needed, (needed > 0) & ~buffers.nulls(buffers.plain(proposed)))


@kernel
def _replay(
    cells: Array, starts: Array, rows: Array, cols: Array, offsets: Array, steps: Array, needed: Array
) -> None:
    """Write the health that each given route needs, or 0 if it does not lead from corner to corner.

    Steps may be of either letter case, among spaces and commas, and before one line end.
    """
    for d in range(len(starts)):
        first, stop = offsets[d], offsets[d + 1]
        stop -= stop > first and steps[stop - 1] == _LINE_FEED
        stop -= stop > first and steps[stop - 1] == _RETURN
        route = steps[first:stop]
        rights = downs = separators = needed[d] = 0
        for step in route:
            rights += step & _TO_UPPER == RIGHT
            downs += step & _TO_UPPER == DOWN
            separators += (step == _SPACE) | (step == _COMMA)
        if (downs + 1, rights + 1) != (rows[d], cols[d]) or rights + downs + separators != len(route):
            continue
        place, total = starts[d], np.int64(cells[starts[d]])
        least = min(0, int(total))
        for step in route:
            if (step != _SPACE) & (step != _COMMA):
                place += cols[d] if step & _TO_UPPER == DOWN else 1
                total += cells[place]
                least = min(least, int(total))
        needed[d] = 1 - least
