"""Plain JSON grids: the parser's fast path, and the writer."""

import numpy as np

from dungeon_batch import codes
from dungeon_batch.kernels.intrinsics import load_word, trailing_zeros
from dungeon_batch.kernels.jit import Array, helper, inlined, kernel
from dungeon_batch.kernels.tokens import CLOSE_SQUARE, COMMA, MINUS, OPEN_SQUARE, SPACE, ZERO

LOOKAHEAD = 16  # the fast path reads up to this many bytes past a text, so the buffer's last is left out
_U = np.uint64
_ZEROS, _OVER_NINE, _TOP_BITS = _U(0x3030303030303030), _U(0x7676767676767676), _U(0x8080808080808080)


@kernel
def parse(
    data: Array, offsets: Array, cells: Array, starts: Array, rows: Array, cols: Array, found: Array
) -> None:
    """Parse the texts that are valid grids as `json.dumps` writes them, with cells of up to seven digits.

    Their code becomes OK. The others are left for the full grammar, which also says what is wrong.
    """
    for d in range(len(starts)):
        if found[d] == codes.UNPARSABLE and offsets[d + 1] + LOOKAHEAD <= len(data):
            height, width = _grid(data, offsets[d], offsets[d + 1], cells[starts[d] :])
            if 0 < height * width <= codes.MAX_CELLS:
                rows[d], cols[d], found[d] = height, width, codes.OK


@inlined
def _grid(data: Array, at: int, end: int, cells: Array) -> tuple[int, int]:
    if data[at] != OPEN_SQUARE:
        return 0, 0
    count = height = width = 0
    at += 1
    while at < end and data[_U(at)] == OPEN_SQUARE:
        at, before, after = at + 1, count, COMMA
        while after == COMMA and at < end:
            # No branch depends on a cell's sign or length, which would be mispredicted.
            negative = int(data[_U(at)] == MINUS)
            word = load_word(data, at + negative) ^ _ZEROS
            length = trailing_zeros(((word + _OVER_NINE) | word) & _TOP_BITS) >> 3
            if length == 0 or length == 8 or (length > 1) & (word & _U(0xFF) == 0):
                return 0, 0
            cells[_U(count)] = (_digits(word << _U(64 - 8 * length)) ^ -negative) + negative
            count += 1
            at += negative + length + 1
            after = data[_U(at - 1)]
            if data[_U(at)] == SPACE and after == COMMA:
                at += 1
        if after != CLOSE_SQUARE or (height and count - before != width):
            return 0, 0
        height, width = height + 1, count - before
        if data[_U(at)] != COMMA:
            return (height, width) if data[_U(at)] == CLOSE_SQUARE and at + 1 == end else (0, 0)
        at += 1 + (data[_U(at + 1)] == SPACE)
    return 0, 0


@inlined
def _digits(word: np.uint64) -> int:
    """Eight decimal digits, one a byte, joined in pairs, then fours, then all."""
    word = (word * _U(10) + (word >> _U(8))) & _U(0x00FF00FF00FF00FF)
    word = (word * _U(100) + (word >> _U(16))) & _U(0x0000FFFF0000FFFF)
    return int(np.int64((word * _U(10000) + (word >> _U(32))) & _U(0xFFFFFFFF)))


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
