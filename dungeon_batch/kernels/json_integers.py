"""Read lines that differ only in their integers."""

import numpy as np

from dungeon_batch.kernels.jit import Array, inlined, kernel
from dungeon_batch.kernels.tokens import MINUS, NINE, ZERO

_U = np.uint64
_MOST_DIGITS = 18  # any number of so many fits int64


@kernel
def read(lines: Array, frame: Array, ends: Array, values: Array) -> bool:
    """Fill `values[field, line]`, and say whether all the lines were the frame's texts with integers between.

    `ends` has the end of each text in `frame`. The last text includes the line feed.
    """
    fields, count = values.shape
    at = 0
    for line in range(count):
        place = 0
        for field in range(fields + 1):
            while place < ends[field]:
                if at == len(lines) or lines[_U(at)] != frame[_U(place)]:
                    return False
                at, place = at + 1, place + 1
            if field < fields:
                values[field, line], length = _integer(lines, at)
                if not length:
                    return False
                at += length
    return at == len(lines)


@inlined
def _integer(lines: Array, start: int) -> tuple[int, int]:
    """Its value and its bytes, which are 0 unless it is written as `str` writes it."""
    first = at = start + (start < len(lines) and lines[_U(start)] == MINUS)
    value = 0
    while at < len(lines) and ZERO <= lines[_U(at)] <= NINE:
        value, at = value * 10 + lines[_U(at)] - ZERO, at + 1
    if not 0 < at - first <= _MOST_DIGITS or (lines[_U(first)] == ZERO and at > start + 1):
        return 0, 0
    return -value if first > start else value, at - start
