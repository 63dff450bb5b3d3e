"""Change a grid's answer by swapping its cells: `harden` raises it roughly, and `ease` lowers it exactly.

docs/reference/random-stream.md describes the swaps, and stored datasets depend on every number in this file.
"""

from typing import Any

import numpy as np

from dungeon_batch.engine.jit.compiling import Array, helper, inlined, kernel
from dungeon_batch.engine.jit.intrinsics import (
    LANES_BY_BITS,
    bit_and,
    bit_xor,
    exceeds,
    greater,
    lesser,
    load,
    minus,
    plus,
    splat,
    store,
    times,
)
from dungeon_batch.generation.random_streams import STEP, high_below, low_below, mixed
from dungeon_batch.solver.labels.routes import DOWN

_U = np.uint64
# For each round of `harden`, the eighths of its pairs that a grid sorts. The first rounds weigh cells by routes.
_EIGHTHS = (*[1] * 16, 1, 1, 2, 2, 4, 4, *[8] * 18)
_ROUTE_ROUNDS = 16
_COIN = 2**15  # the values of the number that decides whether a grid sorts a pair; it fits every lane
# Larger grids are too few in a batch to fill the lanes, and their tables would be huge.
_MOST_CELLS_IN_LANES = 2**18
_DIAGONAL_TRIES, _TRIES = 64, 1024  # to find a swap in `ease`: on the cell's own anti-diagonal, and in all
_ANSWERS, _SALTS, _LIMITS, _LEANS_DOWN = range(4)  # the rows of `figures`, which has a column for each lane


def harden(
    cells: Array, starts: Array, rows: Array, cols: Array, targets: Array, tops: Array, seed: _U, salts: Array
) -> None:
    """Raise each grid's answer towards its entry in `tops`, and then towards its target if it is still below that.

    Each round pairs every cell with another, and puts the lower value of some pairs where it harms more. All
    grids of one shape have the same pairs, so that they can lie in the lanes of a register. `seed` chooses the
    pairs, and a grid's salt chooses among them.
    """
    most_cells = int((rows * cols).max())
    largest_sum = int((rows + cols).max()) * max(-int(cells.min()), int(cells.max()), 1)
    bits = 16 if largest_sum < 2**15 - 1 else 32 if largest_sum < 2**31 - 1 else 64
    if most_cells > _MOST_CELLS_IN_LANES:
        bits = 64
    sizes = most_cells, most_cells, cols.max(), 4
    tables = (np.zeros((size, LANES_BY_BITS[bits]), f"int{bits}") for size in sizes)
    order = np.lexsort((targets, rows, cols))  # neighbours with like targets finish in the same round
    _harden(cells, starts, rows, cols, order, targets, tops, seed, salts, *tables)


@kernel
def _harden(
    cells: Array,
    starts: Array,
    rows: Array,
    cols: Array,
    order: Array,
    targets: Array,
    tops: Array,
    seed: _U,
    salts: Array,
    grids: Array,
    weights: Array,
    line: Array,
    figures: Array,
) -> None:
    """Harden the grids a vector at a time. `order` lists them by shape, and the last four arguments are scratch."""
    stop = 0
    while stop < len(order):
        first, height, width = stop, rows[order[stop]], cols[order[stop]]
        while stop < min(first + grids.shape[1], len(order)):
            if rows[order[stop]] != height or cols[order[stop]] != width:
                break
            stop += 1
        group, count, state = order[first:stop], height * width, seed
        for lane, d in enumerate(group):
            grid, total = cells[starts[d] :], 0
            for place in range(count):
                grids[place, lane] = grid[place]
                total += grid[place]
            figures[_SALTS, lane], figures[_LEANS_DOWN, lane] = salts[d] % _U(_COIN), -int(total < 0)

        for turn in range(len(_EIGHTHS)):
            store(figures, _ANSWERS, _solve(grids, height, width, line))
            store(figures, _LIMITS, splat(figures, -1))
            waiting = 0
            for lane, d in enumerate(group):
                if figures[_ANSWERS, lane] < (tops[d] if turn < _ROUTE_ROUNDS else targets[d]):
                    figures[_LIMITS, lane] = _EIGHTHS[turn] * (_COIN // 8) - 1
                    waiting += 1
            if not waiting:
                break
            if turn < _ROUTE_ROUNDS:
                _weigh_by_routes(grids, height, width, line, weights)
            elif turn == _ROUTE_ROUNDS:
                _weigh_by_corners(height, width, figures, weights)
            state = _sort_pairs(grids, weights, count, figures, state)

        for lane, d in enumerate(group):
            grid = cells[starts[d] :]
            for place in range(count):
                grid[place] = grids[place, lane]


@inlined
def _solve(grids: Array, rows: int, cols: int, need: Array) -> Any:
    """Return each lane's answer, by the backward DP."""
    wall = splat(need, np.iinfo(need.dtype).max)
    one = right = splat(need, 1)
    for j in range(cols):
        store(need, j, wall)
    for i in range(rows - 1, -1, -1):
        for j in range(cols - 1, -1, -1):
            right = greater(minus(lesser(load(need, j), right), load(grids, i * cols + j)), one)
            store(need, j, right)
        right = wall
    return load(need, 0)


@helper
def _weigh_by_routes(grids: Array, rows: int, cols: int, sums: Array, weights: Array) -> None:
    """Give each cell the greatest sum of a route through it, without the cell itself."""
    wall, zero = splat(sums, np.iinfo(sums.dtype).min), splat(sums, 0)
    for backwards in range(2):
        for j in range(cols):
            store(sums, j, wall)
        beside = zero
        for i in range(rows):
            for j in range(cols):
                place = (rows - i) * cols - 1 - j if backwards else i * cols + j
                best = greater(beside, load(sums, j))
                store(weights, place, plus(best, load(weights, place)) if backwards else best)
                beside = plus(best, load(grids, place))
                store(sums, j, beside)
            beside = wall


@helper
def _weigh_by_corners(rows: int, cols: int, figures: Array, weights: Array) -> None:
    """Give each cell minus its steps from the nearer end of a route.

    Where the cells add up to 0 or more, the knight has gathered health by the end, so only the start counts.
    """
    leans_down = load(figures, _LEANS_DOWN)
    for i in range(rows):
        for j in range(cols):
            nearer_by = splat(weights, max(2 * (i + j) - (rows + cols - 2), 0))
            store(weights, i * cols + j, plus(splat(weights, -i - j), bit_and(nearer_by, leans_down)))


@helper
def _sort_pairs(grids: Array, weights: Array, count: int, figures: Array, state: _U) -> _U:
    """Pair each cell with a random one, and give the lower value to the greater weight. Return the new state.

    A lane does so only if a random number, made from its salt, is at most its limit.
    """
    salts, limits, coin_bits = load(figures, _SALTS), load(figures, _LIMITS), splat(figures, _COIN - 1)
    for p in range(count):
        state += STEP
        word = mixed(state)
        q = np.int64(high_below(word, count))
        factor, summand = splat(figures, word >> _U(16) | _U(1)), splat(figures, word)
        is_skipped = exceeds(bit_and(plus(times(salts, factor), summand), coin_bits), limits)
        first, second, own, other = load(grids, p), load(grids, q), load(weights, p), load(weights, q)
        is_misplaced = bit_xor(
            bit_and(exceeds(own, other), exceeds(first, second)),
            bit_and(exceeds(other, own), exceeds(second, first)),
        )
        change = bit_and(bit_xor(first, second), bit_xor(is_misplaced, bit_and(is_misplaced, is_skipped)))
        store(grids, p, bit_xor(first, change))
        store(grids, q, bit_xor(second, change))
    return state


@inlined
def _route_need(grid: Array, places: Array, before: Array) -> int:
    """Return the health that a route needs. `before[k]` becomes what its first `k` cells need."""
    total = least = 0
    for k in range(len(places)):
        before[k] = 1 - least
        total += grid[_U(places[k])]
        least = min(least, total)
    return 1 - least


@kernel
def ease(
    cells: Array,
    starts: Array,
    rows: Array,
    cols: Array,
    offsets: Array,
    steps: Array,
    targets: Array,
    states: Array,
    scratch: Array,
) -> None:
    """Swap better cells onto each grid's optimal route, until that needs the target or no swap is found.

    A swap is kept only if the route gains all that the cell gains. No other route can gain more, so the route
    stays optimal, and the grid need not be solved again. `scratch` has four rows as long as the longest route.
    """
    for d in range(len(starts)):
        height, width, target, state = rows[d], cols[d], targets[d], states[d]
        count, length = height * width, height + width - 1
        grid, route = cells[starts[d] : starts[d] + count], steps[offsets[d] : offsets[d + 1]]
        places, before, tops, sizes = scratch[0, :length], scratch[1], scratch[2], scratch[3]
        places[0] = 0
        for k in range(length - 1):
            places[k + 1] = places[k] + 1 + (route[k] == DOWN) * (width - 1)
        for k in range(length):  # the first cell and the size of each anti-diagonal
            top_row = max(k - width + 1, 0)
            tops[k], sizes[k] = top_row * width + k - top_row, min(k, height - 1) - top_row + 1

        need, useful = _route_need(grid, places, before), length
        # Each swap walks the route again, so a corridor would take quadratic time without this bound.
        swaps_left, tries = 256 + 16 * count // length, 0
        while need > target and swaps_left and tries < _TRIES:
            while before[useful - 1] >= need:  # cells after the lowest health cannot help
                useful -= 1
            state += STEP
            word = mixed(state)
            step = high_below(word, useful)
            if tries < _DIAGONAL_TRIES:
                q = _U(tops[step]) + low_below(word, sizes[step]) * _U(width - 1)
            else:
                q = low_below(word, count)
            p, tries = _U(places[step]), tries + 1
            gain = np.int64(grid[q]) - grid[p]
            if _U(gain - 1) >= _U(need - max(target, before[step])):  # one branch for both bounds
                continue
            grid[p], grid[q] = grid[q], grid[p]
            swaps_left -= 1
            if _route_need(grid, places, before) == need - gain:
                need, tries = need - gain, 0
            else:  # the other cell was on the route too
                grid[p], grid[q] = grid[q], grid[p]
                _route_need(grid, places, before)
