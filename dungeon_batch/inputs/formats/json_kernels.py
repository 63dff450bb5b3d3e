"""Kernels that do most of the parsing of JSON Lines, so that msgspec, which holds the GIL, has little to do.

`split` cuts the plain grids out of the lines. `read_fields` reads what is left, if all the lines have one form.
"""

import numpy as np

from dungeon_batch.engine.jit.compiling import Array, helper, inlined, kernel
from dungeon_batch.engine.jit.intrinsics import BLOCK, matches, matches_range, trailing_zeros

_LF, _CR, _TAB, _SPACE, _QUOTE, _BACKSLASH, _COMMA, _MINUS, _ZERO, _NINE = map(np.uint8, b'\n\r\t "\\,-09')
_OPEN, _CLOSE, _OPEN_CURLY, _CLOSE_CURLY = map(np.uint8, b"[]{}")
_U = np.uint64
_CONTEXT = 3  # how many earlier bytes decide whether a byte can continue a grid

PLACEHOLDER = b"0"  # the value that takes a grid's place
START, NUMBER, GRID_START, GRID_LENGTH = range(4)  # what `split` records for each line
_MOST_DIGITS = 18  # any number of so many fits int64


@kernel
def split(data: Array, key: Array, rest: Array, positions: Array) -> tuple[int, int, int, int]:
    """Copy the non-blank lines to `rest`, with a placeholder for each plain grid that follows `key` or stands alone.

    `key` is a field's quoted name and its colon; if it is empty, no grid is cut out. A line that is only a grid
    becomes a record. The copy stops when `positions` is full. Return the lines recorded, the lines and bytes of
    `data` consumed, and the bytes of `rest` filled.
    """
    count = number = at = used = 0
    while at < len(data) and count < positions.shape[1]:
        start = at
        while at < len(data) and (data[at] == _SPACE or data[at] == _TAB or data[at] == _CR):
            at += 1
        if at < len(data) and data[at] != _LF:
            at, used, grid_start, grid_length = _line(data, at, key, rest, used)
            positions[START, count], positions[NUMBER, count] = start, number
            positions[GRID_START, count], positions[GRID_LENGTH, count] = grid_start, grid_length
            count += 1
        at, number = at + 1, number + 1
    return count, number, min(at, len(data)), used


@helper
def _line(data: Array, at: int, key: Array, rest: Array, used: int) -> tuple[int, int, int, int]:
    """Copy one line. Return where it ends in `data` and in `rest`, and its grid's start and length."""
    grid_start, grid_length = at, _plain_grid(data, at) if len(key) else 0
    if grid_length:
        rest[used] = _OPEN_CURLY
        used = _write_placeholder(key, rest, used + 1)
        rest[used] = _CLOSE_CURLY
        at, used = at + grid_length, used + 1
    depth, in_string, escaped = 0, False, False
    while at < len(data) and data[_U(at)] != _LF:
        byte = data[_U(at)]
        if in_string:
            in_string, escaped = escaped or byte != _QUOTE, byte == _BACKSLASH and not escaped
        elif byte == _QUOTE:
            if depth == 1 and _is_key_at(data, at, key):  # of two fields with one name, the last counts
                grid_start = at + len(key) + (data[at + len(key)] == _SPACE)
                grid_length = _plain_grid(data, grid_start)
                if grid_length:
                    at, used = grid_start + grid_length, _write_placeholder(key, rest, used)
                    continue
            in_string = True
        else:
            depth += int((byte == _OPEN) | (byte == _OPEN_CURLY)) - int(
                (byte == _CLOSE) | (byte == _CLOSE_CURLY)
            )
        rest[_U(used)] = byte
        at, used = at + 1, used + 1
    rest[used] = _LF
    return at, used + 1, grid_start, grid_length


@inlined
def _is_key_at(data: Array, at: int, key: Array) -> bool:
    if at + len(key) >= len(data):
        return False
    same = 0
    while same < len(key) and data[at + same] == key[same]:
        same += 1
    return same == len(key) and same > 0


@inlined
def _write_placeholder(key: Array, rest: Array, used: int) -> int:
    for k in range(len(key)):
        rest[used + k] = key[k]
    rest[used + len(key)] = _ZERO
    rest[used + len(key) + 1] = _SPACE  # or a stray `.5` after the grid would make a number of it
    return used + len(key) + 2


@helper
def _plain_grid(data: Array, start: int) -> int:
    """Return the length of the grid of integers at `start`, or 0 unless it is as `json.dumps` writes one."""
    if len(data) < max(BLOCK, start + len("[[0]]")) or data[start] != _OPEN or data[start + 1] != _OPEN:
        return 0
    if not (_ZERO <= data[start + 2] <= _NINE or data[start + 2] == _MINUS):
        return 0
    at = start
    while True:
        block = min(at, len(data) - BLOCK)  # the last one overlaps, and the bytes beyond it are never allowed
        refused = ~(_allowed(data, block) >> _U(at - block)) >> _U(_CONTEXT)
        if refused:
            end = at + _CONTEXT + trailing_zeros(refused)
            closes = end < len(data) and data[end] == _CLOSE and data[end - 1] == _CLOSE
            return end + 1 - start if closes else 0
        at += BLOCK - _CONTEXT


@inlined
def _allowed(data: Array, at: int) -> np.uint64:
    """Return a bit for each byte of the block that can continue a grid. The grid's final bracket gets none."""
    opens, closes = matches(data, at, _OPEN), matches(data, at, _CLOSE)
    commas, spaces = matches(data, at, _COMMA), matches(data, at, _SPACE)
    minuses, zeros = matches(data, at, _MINUS), matches(data, at, _ZERO)
    digits = matches_range(data, at, _ZERO, _NINE)
    row_begins = _after(commas & _after(closes)) | _after(spaces & _after(_after(closes)))
    cell_begins = _after(opens) | (_after(commas | spaces) ^ row_begins)
    cell_goes_on = _after(minuses | (digits & (~zeros | _after(digits))))
    return _U(
        (digits & (cell_begins | cell_goes_on))
        | (minuses & cell_begins)
        | (commas & _after(digits | closes))
        | (spaces & _after(commas))
        | (closes & _after(digits))
        | (opens & row_begins)
    )


@inlined
def _after(places: np.uint64) -> np.uint64:
    return places << _U(1)


@kernel
def read_fields(lines: Array, template: Array, ends: Array, values: Array, lengths: Array) -> bool:
    """Read lines that match a template. Fill `values[field, line]`, and return False if any line does not match.

    `template` is the text around the values, and `ends` has the end of each of its pieces. The last piece includes
    the line feed. A piece that ends in a quote opens a string, whose entry in `values` is its offset in `lines`.
    """
    fields, count = values.shape
    at = 0
    for line in range(count):
        place = 0
        for field in range(fields + 1):
            while place < ends[field]:
                if at == len(lines) or lines[_U(at)] != template[_U(place)]:
                    return False
                at, place = at + 1, place + 1
            if field == fields:
                break
            if template[place - 1] == _QUOTE:
                value, length = at, _plain_length(lines, at)
            else:
                value, length = _integer(lines, at)
                if not length:
                    return False
            values[field, line], lengths[field, line] = value, length
            at += length
    return at == len(lines)


@inlined
def _plain_length(lines: Array, start: int) -> int:
    """Return the length of a string up to its first quote, escape or control character."""
    at = start
    while (
        at < len(lines)
        and lines[_U(at)] >= _SPACE
        and lines[_U(at)] != _QUOTE
        and lines[_U(at)] != _BACKSLASH
    ):
        at += 1
    return at - start


@inlined
def _integer(lines: Array, start: int) -> tuple[int, int]:
    """Return an integer's value and length. The length is 0 unless it is written as `str` would write it."""
    first = at = start + (start < len(lines) and lines[_U(start)] == _MINUS)
    value = 0
    while at < len(lines) and _ZERO <= lines[_U(at)] <= _NINE:
        value, at = value * 10 + lines[_U(at)] - _ZERO, at + 1
    if not 0 < at - first <= _MOST_DIGITS or (lines[_U(first)] == _ZERO and at > start + 1):
        return 0, 0
    return -value if first > start else value, at - start
