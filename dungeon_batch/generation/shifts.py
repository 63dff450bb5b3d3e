"""Shift a grid's values by one at a time, round after round, and search for the move that gives an answer.

docs/reference/random-stream.md defines the moves, and stored datasets depend on them. The search is free to change.
The casts keep each loop in the narrow type of its arrays, so that it runs in wide vectors.
"""

import numpy as np

from dungeon_batch.engine.jit.compiling import Array, inlined, kernel

ORDER_KEYS = 6  # a factor and a summand for each of three rounds of mixing
_U = np.uint32


@inlined
def _mixed(number: _U, factor: int, summand: int, mask: _U, shift: _U) -> _U:
    number = _U(_U(number * _U(factor | 1) + _U(summand)) & mask)
    return _U(number ^ _U(number >> (shift & _U(31))))


@kernel
def rank(starts: Array, counts: Array, bits: Array, keys: Array, ranks: Array) -> None:
    """Give each cell its turn in a round, by a keyed one-to-one map of the numbers below 2^bits."""
    for d in range(len(starts)):
        turns = ranks[starts[d] : starts[d] + counts[d]]
        mask, shift = _U((1 << bits[d]) - 1), _U(bits[d] // 2 + 1)
        k0, k1, k2, k3, k4, k5 = keys[d]
        for k in range(len(turns)):
            once = _mixed(_U(k), k0, k1, mask, shift)
            turns[k] = _mixed(_mixed(once, k2, k3, mask, shift), k4, k5, mask, shift)


@kernel
def measure_room(
    cells: Array,
    starts: Array,
    counts: Array,
    signs: Array,
    lows: Array,
    highs: Array,
    keep_kind: bool,
    room: Array,
) -> None:
    """Write how far each cell can move in its dungeon's direction."""
    narrow = cells.dtype.type
    for d in range(len(starts)):
        first, stop = np.uint64(starts[d]), np.uint64(starts[d] + counts[d])
        lowers = signs[d] < 0
        trap_end = potion_end = zero_end = narrow(lows[d] if lowers else highs[d])
        if keep_kind:
            trap_end, potion_end, zero_end = narrow(min(trap_end, -1)), narrow(max(potion_end, 1)), narrow(0)
        for k in range(first, stop):
            cell = cells[k]
            end = trap_end if cell < 0 else potion_end if cell > 0 else zero_end
            room[k] = narrow(cell - end) if lowers else narrow(end - cell)


@kernel
def move(
    cells: Array,
    room: Array,
    ranks: Array,
    starts: Array,
    counts: Array,
    bits: Array,
    signs: Array,
    turns: Array,
    chosen: Array,
    moved: Array,
) -> None:
    """Write each chosen grid as it is after its number of turns."""
    distance = room.dtype.type
    for d in chosen:
        first, stop = np.uint64(starts[d]), np.uint64(starts[d] + counts[d])
        rounds, rest = turns[d] >> bits[d], ranks.dtype.type(turns[d] & ((1 << bits[d]) - 1))
        less, more, lowers = distance(rounds), distance(rounds + 1), signs[d] < 0
        for k in range(first, stop):
            amount = min(room[k], more if ranks[k] < rest else less)
            moved[k] = cells[k] + (distance(-amount) if lowers else amount)


@kernel
def close_in(
    chosen: Array,
    overshoots: Array,
    bounds: Array,
    errors: Array,
    last_side: Array,
    halve: bool,
    turns: Array,
) -> int:
    """Narrow each bracket with the answer at `turns`, and choose the next turn to try, by the Illinois method.

    `bounds[d]` are a turn that falls short and one that does not, and `errors[d]` how far off each is.
    The dungeons that are still open move to the front of `chosen`; their number is returned.
    """
    still_open = 0
    for k in range(len(chosen)):
        d, side = chosen[k], int(overshoots[k] >= 0)
        bounds[d, side], errors[d, side] = turns[d], abs(overshoots[k] + 0.5)
        again = last_side[d] == side
        errors[d, 1 - side] *= 1 - 0.5 * again
        last_side[d] = side
        width = bounds[d, 1] - bounds[d, 0]
        on_plateau = again & (overshoots[k] == 0)  # many turns may share the answer, above all if it is 1
        share = 0.5 if halve or on_plateau else errors[d, 0] / (errors[d, 0] + errors[d, 1])
        turns[d] = bounds[d, 0] + max(min(int(width * share + 0.5), width - 1), 1)
        chosen[still_open] = d
        still_open += width > 1
    return still_open
