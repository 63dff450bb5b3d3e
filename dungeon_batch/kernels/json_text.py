"""Plain JSON grids: the parser's fast path, and the writer."""

import numpy as np

from dungeon_batch import codes
from dungeon_batch.kernels.intrinsics import load_word, trailing_zeros
from dungeon_batch.kernels.jit import Array, helper, inlined, kernel
from dungeon_batch.kernels.tokens import CLOSE_SQUARE, COMMA, MINUS, NINE, OPEN_SQUARE, SPACE, ZERO

_U = np.uint64
_ZEROS, _OVER_NINE, _TOP_BITS_BUT_FIRST = (
    _U(0x3030303030303030),
    _U(0x7676767676767676),
    _U(0x8080808080808000),
)


@kernel
def parse(
    data: Array, offsets: Array, cells: Array, starts: Array, rows: Array, cols: Array, found: Array
) -> int:
    """Parse the texts that are valid grids as `json.dumps` writes them, and return the number of cells.

    Their code becomes OK. The others are left for the full grammar, which also says what is wrong.
    """
    used = 0
    for d in range(len(starts)):
        if found[d] == codes.UNPARSABLE:
            height, width = _grid(data, offsets[d], offsets[d + 1], cells[used:])
            if 0 < height * width <= codes.MAX_CELLS:
                starts[d], rows[d], cols[d], found[d] = used, height, width, codes.OK
                used += height * width
    return used


@helper
def _grid(data: Array, at: int, end: int, cells: Array) -> tuple[int, int]:
    if end - at < len("[[0]]") or data[at] != OPEN_SQUARE or data[end - 1] != CLOSE_SQUARE:
        return 0, 0
    count = height = width = 0
    at, end = at + 1, end - 1  # the last bracket stops every scan below
    quick_end = min(end, len(data) - 8)
    while data[_U(at)] == OPEN_SQUARE:
        at, before, after = at + 1, count, COMMA
        while after == COMMA:
            while data[_U(at)] == SPACE:  # a loop stays a branch, which is predicted and so costs no time
                at += 1
            value, length = _short_cell(load_word(data, at)) if at < quick_end else (0, 0)
            if length == 0:
                value, length = _long_cell(data, at)
            at += length + 1
            if length == 0 or at > end:
                return 0, 0
            cells[_U(count)], count, after = value, count + 1, data[_U(at - 1)]
        if after != CLOSE_SQUARE or (height and count - before != width):
            return 0, 0
        height, width = height + 1, count - before
        if data[_U(at)] != COMMA:
            return (height, width) if at == end else (0, 0)
        at += 1 + (data[_U(at + 1)] == SPACE)
    return 0, 0


@inlined
def _short_cell(word: np.uint64) -> tuple[int, int]:
    """The value and length of an integer of up to seven bytes, or length 0.

    No branch depends on its sign or length, which would be mispredicted.
    """
    word ^= _ZEROS
    length = trailing_zeros(((word + _OVER_NINE) | word) & _TOP_BITS_BUT_FIRST) >> 3
    negative = int(word & _U(0xFF) == _U(MINUS ^ ZERO))
    digits, count = word >> _U(8 * negative), length - negative
    lead = digits & _U(0xFF)
    if length == 8 or lead - _U(count > 1) > _U(9) - _U(count > 1):  # no digit, or a leading 0
        return 0, 0
    return (_digits(digits << _U(64 - 8 * count)) ^ -negative) + negative, length


@helper
def _long_cell(data: Array, start: int) -> tuple[int, int]:
    first = at = start + (data[start] == MINUS)
    value = 0
    while ZERO <= data[at] <= NINE and at < first + 11:
        value, at = value * 10 + data[at] - ZERO, at + 1
    value = -value if first > start else value
    if (
        at == first
        or (data[first] == ZERO and at > first + 1)
        or not codes.CELL_MIN <= value <= codes.CELL_MAX
    ):
        return 0, 0
    return value, at - start


@inlined
def _digits(word: np.uint64) -> int:
    """Eight decimal digits, one a byte, joined in pairs, then fours, then all."""
    word = (word * _U(10 << 8 | 1) >> _U(8)) & _U(0x00FF00FF00FF00FF)
    word = (word * _U(100 << 16 | 1) >> _U(16)) & _U(0x0000FFFF0000FFFF)
    return int(np.int64(word * _U(10000 << 32 | 1) >> _U(32)))


@kernel
def write(cells: Array, starts: Array, rows: Array, cols: Array, data: Array, offsets: Array) -> None:
    """Write each grid as compact JSON."""
    at = offsets[0] = 0
    for d in range(len(starts)):
        for i in range(rows[d]):
            data[at] = COMMA if i else OPEN_SQUARE
            at += 1
            for j in range(cols[d]):
                data[at] = COMMA if j else OPEN_SQUARE
                at = _write_number(data, at + 1, int(np.int64(cells[starts[d] + i * cols[d] + j])))
            data[at] = CLOSE_SQUARE
            at += 1
        data[at] = CLOSE_SQUARE
        at = offsets[d + 1] = at + 1


@helper
def _write_number(data: Array, at: int, value: int) -> int:
    data[at] = MINUS
    at += value < 0
    value, end, bound = abs(value), at + 1, 10
    while value >= bound:
        end, bound = end + 1, bound * 10
    for place in range(end - 1, at - 1, -1):
        data[place], value = ZERO + value % 10, value // 10
    return end
