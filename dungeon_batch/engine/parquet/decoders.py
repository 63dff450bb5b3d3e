"""Kernels that decode the bodies of Parquet pages. Each returns False, or BAD, for bytes that are not valid."""

import numpy as np

from dungeon_batch.engine.jit.compiling import Array, helper, inlined, kernel
from dungeon_batch.engine.jit.intrinsics import load_word, trailing_zeros

BAD = -1
_U = np.uint64


@inlined
def _run(data: Array, at: int, width: int) -> tuple[int, int, int, bool]:
    """Parse the header of a run in the RLE and bit-packing hybrid.

    Return the run's first byte, its end, its number of values (0 if it is invalid), and whether it is bit-packed.
    """
    header = shift = 0
    while at < len(data) and shift < 35:
        header |= (data[_U(at)] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[_U(at - 1)] < 128:
            packed, count = header & 1 == 1, header >> 1
            end = at + (count * width if packed else (width + 7) >> 3)
            values = count * 8 if packed else count
            return at, end, values if end <= len(data) and values < 2**31 else 0, packed
    return at, at, 0, False


@helper
def _little_endian(data: Array, at: int, end: int) -> int:
    value = 0
    for k in range(at, min(end, len(data))):
        value |= data[k] << 8 * (k - at)
    return value


@kernel
def all_levels_are(data: Array, width: int, count: int, level: int) -> bool:
    """Return True if the first `count` definition levels all equal `level`."""
    end = 0
    while count > 0:
        at, end, values, packed = _run(data, end, width)
        if values == 0 or (not packed and _little_endian(data, at, end) != level):
            return False
        for k in range(min(values, count) if packed else 0):
            bit = 8 * at + k * width
            if (
                _little_endian(data, bit >> 3, min(end, (bit >> 3) + 2)) >> (bit & 7) & (1 << width) - 1
                != level
            ):
                return False
        count -= values
    return True


@kernel
def list_starts(data: Array, count: int, inner_starts: Array, outer_starts: Array) -> tuple[int, int]:
    """Decode the repetition levels of lists of lists, and return the numbers of inner and outer lists.

    `inner_starts` gets the value at which each inner list begins, and `outer_starts` the inner list at which each
    outer one begins.
    """
    end = done = inner = outer = 0
    while done < count:
        at, end, values, packed = _run(data, end, 2)
        values = min(values, count - done)
        if values == 0 or (not packed and data[_U(at)] > 2):
            return BAD, BAD
        for first in range(0, values if packed or data[_U(at)] < 2 else 0, 8):
            byte = _U(at + (first >> 2))
            levels = data[byte] + 256 * data[byte + _U(1)] if packed else data[_U(at)] * 0x5555
            openings = (levels ^ 0xAAAA) & (1 << 2 * min(values - first, 8)) - 1  # level 2 opens no list
            while openings:
                place = trailing_zeros(_U(openings)) & ~1
                level = levels >> place & 3
                if level == 3:
                    return BAD, BAD
                outer_starts[_U(outer)], inner_starts[_U(inner)] = inner, done + first + (place >> 1)
                outer, inner, openings = outer + (level == 0), inner + 1, openings & ~(3 << place)
        done += values
    return inner, outer


@kernel
def look_up(data: Array, width: int, dictionary: Array, values: Array) -> bool:
    """Decode dictionary indices.

    `dictionary` is padded to 2^width entries with its type's least value, and False is returned if that comes out.
    Looking for it afterwards, in vectors, costs a tenth of checking each index.
    """
    end = done = 0
    mask, padding = _U((1 << width) - 1), np.iinfo(values.dtype).min
    while done < len(values):
        at, end, count, packed = _run(data, end, width)
        run = values[done : done + count]
        if count == 0 or (not packed and _U(_little_endian(data, at, end)) > mask):
            return False
        if packed:
            _unpack(data, at, end, width, dictionary, run)
        else:
            value = dictionary[_little_endian(data, at, end)]
            for k in range(len(run)):
                run[k] = value
        done += count
    is_padding = False
    for k in range(len(values)):
        is_padding |= values[k] == padding
    return not is_padding


@inlined
def _unpack(data: Array, at: int, end: int, width: int, dictionary: Array, values: Array) -> None:
    """Look up a run of bit-packed indices."""
    mask = _U((1 << width) - 1)
    # Four indices of up to 14 bits come from one load. Near the end, a load would pass the buffer.
    eights = len(values) >> 3 if width <= 14 and end + 8 <= len(data) else 0
    for eight in range(eights):
        for half in range(2):
            word = load_word(data, at + eight * width + (half * width >> 1)) >> _U(4 * half * width & 7)
            for k in range(4):
                values[_U(8 * eight + 4 * half + k)], word = dictionary[word & mask], word >> _U(width)
    for k in range(8 * eights, len(values)):
        byte = at + (k * width >> 3)
        word = load_word(data, byte) if byte + 8 <= len(data) else _U(_little_endian(data, byte, byte + 4))
        values[_U(k)] = dictionary[word >> _U(k * width & 7) & mask]


@kernel
def byte_arrays(data: Array, starts: Array, sizes: Array) -> bool:
    """Find values that are each stored as a length of four bytes and the bytes."""
    at = 0
    for k in range(len(starts)):
        starts[k], sizes[k] = at + 4, _little_endian(data, at, at + 4)
        at += 4 + sizes[k]
        if at > len(data):
            return False
    return True


@inlined
def _varint(data: Array, at: int) -> tuple[int, int]:
    """Return a number of up to 35 bits and its end. The end is past the data if the number is invalid."""
    value = 0
    for k in range(min(5, len(data) - at)):
        value |= (data[_U(at + k)] & 127) << 7 * k
        if data[_U(at + k)] < 128:
            return value, at + k + 1
    return 0, len(data) + 1


@kernel
def deltas(data: Array, values: Array) -> bool:
    """Decode as many 32-bit integers as there are `values`, from DELTA_BINARY_PACKED."""
    block, at = _varint(data, 0)
    miniblocks, at = _varint(data, at)
    count, at = _varint(data, at)
    first, at = _varint(data, at)
    if at > len(data) or not 0 < miniblocks <= block or count != len(values) or count == 0:
        return False
    values[0], done, size = first >> 1 ^ -(first & 1), 1, block // miniblocks
    while done < count:
        least, widths = _varint(data, at)
        at = widths + miniblocks
        if at > len(data):
            return False
        for miniblock in range(miniblocks):
            width, taken = data[_U(widths + miniblock)], min(size, count - done)
            if taken and (width > 32 or at + (taken * width + 7 >> 3) > len(data)):
                return False
            for k in range(taken):
                byte = at + (k * width >> 3)
                delta = _little_endian(data, byte, byte + 5) >> (k * width & 7) & (1 << width) - 1
                values[_U(done + k)] = values[_U(done + k - 1)] + (least >> 1 ^ -(least & 1)) + delta
            at, done = at + (size * width >> 3), done + taken
    return True
