"""Grids as text: decode a column of them, and write them as JSON.

A kernel parses the usual texts, which are integers in brackets or in lines. It leaves all other texts, and every
error, to `grids/grammar.py`. A binary column may also hold `.npy` files, which go to `grids/packed.py`.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.engine import buffers
from dungeon_batch.engine.jit.compiling import Array, helper, inlined, kernel
from dungeon_batch.engine.jit.intrinsics import BLOCK, load_word, matches, trailing_zeros
from dungeon_batch.grids import grammar, packed
from dungeon_batch.grids.batch import Batch, cells_from_numpy, flag

OPEN_SQUARE, CLOSE_SQUARE, COMMA, MINUS, DOT, ZERO, NINE = b"[],-.09"
SPACE, TAB, LF, CR = b" \t\n\r"
NO_LINES, BARE_LINES, SIZED_LINES = range(3)  # how to read a text without brackets
_PLAIN_LINES = {"none": BARE_LINES, "size": SIZED_LINES}
_FAIL = -1
_U = np.uint64
_ZEROS, _OVER_NINE, _TOP_BITS = _U(0x3030303030303030), _U(0x7676767676767676), _U(0x8080808080808080)
_BYTE = _U(0xFF)
PENDING = 512  # how many cells are recorded before they are converted
# The offsets in `pending` of each cell's first eight bytes, its start and its end.
_WORD, _START, _STOP = 0, PENDING, 2 * PENDING
_NOT_SHORT = codes.CELL_MIN  # marks a cell that `_short_cell` cannot read; its own text is over eight bytes


def decode(column: pa.Array, header: str, revision: int = grammar.REVISION) -> Batch:
    """Return the column's dungeons. `header` and `revision` come from its Layout."""
    data, offsets = buffers.byte_runs(column)
    errors = np.maximum(flag(buffers.nulls(column), codes.MISSING), codes.UNPARSABLE)
    npy = packed.find_npy(data, offsets)
    npy = npy[errors[npy] != codes.MISSING]
    if len(npy) == 0:
        return _parse(data, offsets, errors, header, revision)
    pieces = [(npy, packed.decode_npy(data, offsets[npy], offsets[npy + 1]))]
    if len(others := np.setdiff1d(np.arange(len(column)), npy)):
        errors[npy] = codes.MISSING  # so that they are not parsed as text
        pieces.append((others, _parse(data, offsets, errors, header, revision).take(others)))
    return Batch.merged(errors, pieces)


def _parse(data: Array, offsets: Array, errors: Array, header: str, revision: int) -> Batch:
    """Parse the common forms of text with the kernel, and the rest with the Python grammar."""
    cells = np.empty(len(data) // 2 + len(offsets), np.int32)  # a cell and its separator take two bytes
    starts, rows, cols = np.zeros((3, len(errors)), np.int64)
    lines = _PLAIN_LINES.get(header, NO_LINES)
    pending = np.empty(3 * PENDING, np.uint64)
    used = parse_plain(data, offsets, cells, starts, rows, cols, errors, lines, pending)
    for d in np.flatnonzero(errors == codes.UNPARSABLE):
        grid = grammar.parse(data[offsets[d] : offsets[d + 1]].tobytes(), header, revision)
        if isinstance(grid, str):
            errors[d] = codes.NAMES.index(grid)
            continue
        starts[d], rows[d], cols[d], errors[d] = used, len(grid), len(grid[0]), codes.OK
        used += len(grid) * len(grid[0])
        cells[starts[d] : used].reshape(len(grid), -1)[:] = grid
    batch = Batch.checked(cells_from_numpy(cells[:used]), starts, rows, cols, errors)
    return batch.explained_by(partial(_explanation, data, offsets, header, revision))


def _explanation(data: Array, offsets: Array, header: str, revision: int, d: int, code: int) -> str:
    if code == codes.MISSING:
        return ""
    return grammar.explain(data[offsets[d] : offsets[d + 1]].tobytes(), header, revision, codes.NAMES[code])


def encode(batch: Batch) -> pa.Array:
    """Return the grids as compact JSON."""
    longest = len(str(np.iinfo(batch.cells.dtype).min)) + 1
    data = np.empty(int((batch.counts * longest + 2 * batch.rows + 1).sum()), np.uint8)
    offsets = np.empty(len(batch) + 1, np.int64)
    _write(*batch.grids, data, offsets)
    return buffers.from_runs(pa.string(), data[: offsets[-1]].copy(), offsets)


@kernel
def parse_plain(
    data: Array,
    offsets: Array,
    cells: Array,
    starts: Array,
    rows: Array,
    cols: Array,
    errors: Array,
    lines: int,
    pending: Array,
) -> int:
    """Parse the UNPARSABLE texts that are plain valid grids, set their code to OK, and return the cells used."""
    used = 0
    for d in range(len(starts)):
        if errors[d] == codes.UNPARSABLE:
            height, width = _json_grid(data, offsets[d], offsets[d + 1], cells[used:], pending)
            if height == 0:
                height, width = _any_spacing(data[offsets[d] : offsets[d + 1]], cells[used:], lines)
            if 0 < height * width <= codes.MAX_CELLS:
                starts[d], rows[d], cols[d], errors[d] = used, height, width, codes.OK
                used += height * width
    return used


@helper
def _json_grid(data: Array, at: int, end: int, cells: Array, pending: Array) -> tuple[int, int]:
    """Parse a grid as `json.dumps` writes it, and return its shape, or 0, 0.

    It records the cells' positions a block of bytes at a time, and then converts many cells at once with SIMD.
    """
    if end - at < len("[[0]]") or data[at] != OPEN_SQUARE or data[end - 1] != CLOSE_SQUARE:
        return 0, 0
    count = waiting = height = width = 0
    at, end = at + 1, end - 1  # the last bracket stops every scan below
    while data[_U(at)] == OPEN_SQUARE:
        at = block = at + 1
        before, closing = count + waiting, _U(0)
        while not closing:
            if waiting > PENDING - BLOCK:
                if not _convert(data, pending, waiting, cells[count:]):
                    return 0, 0
                count, waiting = count + waiting, 0
            commas, brackets = _marks(data, block)
            closing = brackets & -brackets
            stops = commas & (closing - _U(1)) | closing
            while stops:
                stop, stops = block + trailing_zeros(stops), stops & (stops - _U(1))
                pending[_U(_WORD + waiting)] = load_word(data, at) if at <= len(data) - 8 else _U(0)
                pending[_U(_START + waiting)], pending[_U(_STOP + waiting)] = at, stop
                at, waiting = stop + 1, waiting + 1
            block += BLOCK
        if at > end or (height and count + waiting - before != width):
            return 0, 0
        height, width = height + 1, count + waiting - before
        if data[_U(at)] != COMMA:
            return (
                (height, width) if at == end and _convert(data, pending, waiting, cells[count:]) else (0, 0)
            )
        at += 1 + (data[_U(at + 1)] == SPACE)
    return 0, 0


@inlined
def _marks(data: Array, at: int) -> tuple[np.uint64, np.uint64]:
    """Return bit masks of the commas and of the closing brackets in the block that begins at `at`."""
    if at + BLOCK <= len(data):
        return matches(data, at, COMMA), matches(data, at, CLOSE_SQUARE)
    commas = brackets = _U(0)
    for k in range(len(data) - at):
        commas |= _U(data[at + k] == COMMA) << _U(k)
        brackets |= _U(data[at + k] == CLOSE_SQUARE) << _U(k)
    return commas, brackets


@helper
def _convert(data: Array, pending: Array, waiting: int, cells: Array) -> bool:
    """Convert the recorded cells to numbers. Return False unless all are integers within int32."""
    if waiting > len(cells):
        return False
    all_short = True
    for k in range(waiting):
        cells[k] = value = _short_cell(
            pending[_U(_WORD + k)], pending[_U(_STOP + k)] - pending[_U(_START + k)]
        )
        all_short &= value != _NOT_SHORT
    for k in range(0 if all_short else waiting):
        if cells[k] == _NOT_SHORT:
            at = np.int64(pending[_START + k])
            at += data[at] == SPACE
            cells[k], end = _integer(data, at)
            if end != np.int64(pending[_STOP + k]):
                return False
    return True


@inlined
def _short_cell(word: np.uint64, length: np.uint64) -> int:
    """Return the integer in the word's first `length` bytes, or _NOT_SHORT. It may follow a space."""
    spaced = _U(word & _BYTE == _U(SPACE))
    word >>= spaced << _U(3)
    negative = _U(word & _BYTE == _U(MINUS))
    word = (word >> (negative << _U(3))) ^ _ZEROS
    count = np.int64(length - spaced - negative)
    digits = word << (_U(-8 * count) & _U(63))
    valid = (np.int64(length) <= 8) & (count > 0) & (((digits + _OVER_NINE) | digits) & _TOP_BITS == _U(0))
    valid &= (word & _BYTE != _U(0)) | (count == 1)  # no leading 0
    sign = int(np.int64(negative))
    value = (_digits(digits) ^ -sign) + sign
    return value if valid else _NOT_SHORT


@inlined
def _peek(text: Array, at: int) -> int:
    return int(np.int64(text[at])) if 0 <= at < len(text) else _FAIL


@helper
def _integer(text: Array, start: int) -> tuple[int, int]:
    """Return a cell's value and its end, or _FAIL for the end if it is no int32. "7." and "7.0" are 7."""
    first = at = start + (_peek(text, start) == MINUS)
    value = 0
    while ZERO <= _peek(text, at) <= NINE and at < first + 11:
        value, at = value * 10 + text[at] - ZERO, at + 1
    value = -value if first > start else value
    if (
        at == first
        or (text[first] == ZERO and at > first + 1)
        or not codes.CELL_MIN <= value <= codes.CELL_MAX
    ):
        return 0, _FAIL
    if _peek(text, at) == DOT:
        at += 1 + (_peek(text, at + 1) == ZERO)
    return value, at


@helper
def _skip(text: Array, at: int, line_ends_too: bool) -> int:
    while _peek(text, at) == SPACE or (line_ends_too and _peek(text, at) in (LF, CR)):
        at += 1
    return at


@helper
def _row(text: Array, at: int, bracketed: bool, cells: Array, gap: int) -> tuple[int, int, int]:
    """Return a row's end (or _FAIL), its number of cells, and the separator, which must stay `gap` once set."""
    for count in range(len(cells)):
        cells[count], end = _integer(text, at)
        if end == _FAIL:
            break
        at = _skip(text, end, bracketed)
        mark = _peek(text, at)
        if mark == CLOSE_SQUARE if bracketed else mark in (LF, CR, _FAIL):
            return at, count + 1, gap
        if mark in (COMMA, TAB):
            at = _skip(text, at + 1, bracketed)
        else:
            mark = SPACE
        if at == end or gap not in (0, mark):
            break
        gap = mark
    return _FAIL, 0, 0


@helper
def _any_spacing(text: Array, cells: Array, lines: int) -> tuple[int, int]:
    """Parse a grid in brackets with any spacing, or in lines, and return its shape, or 0, 0."""
    at = _skip(text, 0, True)
    if _peek(text, at) == OPEN_SQUARE:
        return _in_brackets(text, _skip(text, at + 1, True), cells)
    if lines != SIZED_LINES:
        return _in_lines(text, at, cells) if lines == BARE_LINES else (0, 0)
    at, count, _ = _row(text, at, False, cells, 0)
    if count != 2:
        return 0, 0
    stated = int(np.int64(cells[0])), int(np.int64(cells[1]))
    return stated if _in_lines(text, _skip(text, at, True), cells) == stated else (0, 0)


@helper
def _in_brackets(text: Array, at: int, cells: Array) -> tuple[int, int]:
    height = width = gap = row_gap = 0
    while _peek(text, at) == OPEN_SQUARE:
        end, count, gap = _row(text, _skip(text, at + 1, True), True, cells[height * width :], gap)
        if end == _FAIL or (height and count != width):
            break
        height, width, at = height + 1, count, _skip(text, end + 1, True)
        if _peek(text, at) == CLOSE_SQUARE:
            return (height, width) if _skip(text, at + 1, True) == len(text) else (0, 0)
        mark = COMMA if _peek(text, at) == COMMA else SPACE
        at = _skip(text, at + (mark == COMMA), True)
        if at == end + 1 or row_gap not in (0, mark):
            break
        row_gap = mark
    return 0, 0


@helper
def _in_lines(text: Array, at: int, cells: Array) -> tuple[int, int]:
    height = width = gap = 0
    while True:
        at, count, gap = _row(text, _skip(text, at, False), False, cells[height * width :], gap)
        if at == _FAIL or (height and count != width):
            return 0, 0
        height, width = height + 1, count
        if _skip(text, at, True) == len(text):
            return height, width
        at += 1 + (text[at] == CR and _peek(text, at + 1) == LF)


@inlined
def _digits(word: np.uint64) -> int:
    """Return the number that eight decimal digits spell, one in each byte."""
    word = (word * _U(10) + (word >> _U(8))) & _U(0x00FF00FF00FF00FF)
    word = (word * _U(100) + (word >> _U(16))) & _U(0x0000FFFF0000FFFF)
    return int(np.int64((word & _U(0xFFFF)) * _U(10000) + (word >> _U(32))))


@kernel
def _write(cells: Array, starts: Array, rows: Array, cols: Array, data: Array, offsets: Array) -> None:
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
