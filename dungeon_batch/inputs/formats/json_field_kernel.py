"""Read lines that differ only in their integers and in texts that have no escapes."""

import numpy as np

from dungeon_batch.engine.jit.compiling import Array, inlined, kernel
from dungeon_batch.grids.text.fast import MINUS, NINE, SPACE, ZERO

_U = np.uint64
_QUOTE, _BACKSLASH = b'"\\'
_MOST_DIGITS = 18  # any number of so many fits int64


@kernel
def read(lines: Array, template: Array, ends: Array, values: Array, lengths: Array) -> bool:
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
        at < len(lines) and lines[_U(at)] >= SPACE and lines[_U(at)] != _QUOTE and lines[_U(at)] != _BACKSLASH
    ):
        at += 1
    return at - start


@inlined
def _integer(lines: Array, start: int) -> tuple[int, int]:
    """Return an integer's value and length. The length is 0 unless it is written as `str` would write it."""
    first = at = start + (start < len(lines) and lines[_U(start)] == MINUS)
    value = 0
    while at < len(lines) and ZERO <= lines[_U(at)] <= NINE:
        value, at = value * 10 + lines[_U(at)] - ZERO, at + 1
    if not 0 < at - first <= _MOST_DIGITS or (lines[_U(first)] == ZERO and at > start + 1):
        return 0, 0
    return -value if first > start else value, at - start
