"""Kernels that decode and encode the bodies of Parquet pages.

A decoder returns False, or BAD, for bytes that are not valid. An encoder returns how many bytes of `data` it filled.
"""

import numpy as np

from dungeon_batch.engine.jit.compiling import Array, helper, inlined, kernel
from dungeon_batch.engine.jit.intrinsics import load_word, store_word, trailing_zeros

BAD = -1
_U = np.uint64  # as an index, this spares Numba's check for a negative one
# Masks for a word that holds four numbers of 16 bits.
_EACH_QUARTER, _EVEN_QUARTERS, _LOW_HALF = _U(0x0001000100010001), _U(0x0000FFFF0000FFFF), _U(0xFFFFFFFF)


@inlined
def _read_run_header(data: Array, at: int, width: int) -> tuple[int, int, int, bool]:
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
        at, end, values, packed = _read_run_header(data, end, width)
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
        at, end, values, packed = _read_run_header(data, end, 2)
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
    One vectorised search for it afterwards costs a tenth of checking each index.
    """
    end = done = 0
    mask, padding = _U((1 << width) - 1), np.iinfo(values.dtype).min
    while done < len(values):
        at, end, count, packed = _read_run_header(data, end, width)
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
def find_byte_arrays(data: Array, starts: Array, sizes: Array) -> bool:
    """Find the start and size of each PLAIN string, which is stored as a length of four bytes and then its bytes."""
    at = 0
    for k in range(len(starts)):
        starts[k], sizes[k] = at + 4, _little_endian(data, at, at + 4)
        at += 4 + sizes[k]
        if at > len(data):
            return False
    return True


@inlined
def _read_varint(data: Array, at: int) -> tuple[int, int]:
    """Return a number of up to 35 bits and its end. The end is past the data if the number is invalid."""
    value = 0
    for k in range(min(5, len(data) - at)):
        value |= (data[_U(at + k)] & 127) << 7 * k
        if data[_U(at + k)] < 128:
            return value, at + k + 1
    return 0, len(data) + 1


@kernel
def read_deltas(data: Array, values: Array) -> bool:
    """Fill `values` with 32-bit integers that are encoded as DELTA_BINARY_PACKED."""
    block, at = _read_varint(data, 0)
    miniblocks, at = _read_varint(data, at)
    count, at = _read_varint(data, at)
    first, at = _read_varint(data, at)
    if at > len(data) or not 0 < miniblocks <= block or count != len(values) or count == 0:
        return False
    values[0], done, size = first >> 1 ^ -(first & 1), 1, block // miniblocks
    while done < count:
        least, widths = _read_varint(data, at)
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


@kernel
def assign_indices(values: Array, low: int, numbers: Array, known: int, indices: Array) -> int:
    """Give each value its index in a dictionary that grows in order of appearance, and return its new size.

    `numbers[value - low]` is a value's index, or negative until it has one.
    """
    for k in range(len(values)):
        slot = _U(values[k] - low)
        index = numbers[slot]
        if index < 0:
            index = numbers[slot] = known
            known += 1
        indices[k] = index
    return known


@kernel
def range_indices(values: Array, low: int, indices: Array) -> None:
    """Write each value's index in a dictionary that holds every integer from `low` on."""
    for k in range(len(values)):
        indices[k] = values[k] - low


@inlined
def _write_varint(data: Array, at: int, value: int) -> int:
    while value > 127:
        data[_U(at)] = value & 127 | 128
        at, value = at + 1, value >> 7
    data[_U(at)] = value
    return at + 1


@inlined
def _eight_alike(items: Array, at: int) -> bool:
    """Return True if the eight uint16 items from `at` are equal."""
    word = load_word(items, at)
    return bool((word == load_word(items, at + 4)) & (word == _U(items[_U(at)]) * _EACH_QUARTER))


@inlined
def _packed(word: np.uint64, width: np.uint64) -> np.uint64:
    """Return a word's four numbers of 16 bits, packed to `width` bits each."""
    pairs = word & _EVEN_QUARTERS | (word >> _U(16) & _EVEN_QUARTERS) << width
    return pairs & _LOW_HALF | pairs >> _U(32) << width + width


@kernel
def write_hybrid(items: Array, count: int, width: int, data: Array) -> int:
    """Encode `count` uint16 items in the RLE and bit-packing hybrid. Eight zeros must follow them, as padding."""
    at = done = 0
    bits = _U(width)
    while done < count:
        stop = done
        while stop < count and not _eight_alike(items, stop):
            stop += 8
        if stop > done:
            at = _write_varint(data, at, (stop - done) // 8 * 2 + 1)
            for first in range(done, stop, 8):
                low = _packed(load_word(items, first), bits)
                high = _packed(load_word(items, first + 4), bits)
                # Two shifts, since one of 64 bits would shift nothing.
                store_word(data, at, low | high << _U(2) * bits << _U(2) * bits)
                store_word(data, at + 8, high >> _U(64) - _U(4) * bits)
                at += width
        else:
            value = items[_U(done)]
            while stop < count and load_word(items, stop) == _U(value) * _EACH_QUARTER:
                stop += 4
            while stop < count and items[_U(stop)] == value:
                stop += 1
            at = _write_varint(data, at, (min(stop, count) - done) * 2)
            store_word(data, at, _U(value))
            at += (width + 7) // 8
        done = stop
    return at


@kernel
def write_repetitions_in_runs(outer_offsets: Array, inner_offsets: Array, data: Array) -> int:
    """Encode the repetition levels of lists of lists: for each inner list its first level, then a run of 2."""
    at = 0
    for outer in range(len(outer_offsets) - 1):
        for inner in range(outer_offsets[outer], outer_offsets[outer + 1]):
            data[_U(at)], data[_U(at + 1)] = 2, inner > outer_offsets[outer]
            at += 2
            rest = inner_offsets[_U(inner + 1)] - inner_offsets[_U(inner)] - 1
            if rest:
                at = _write_varint(data, at, rest * 2)
                data[_U(at)] = 2
                at += 1
    return at


@kernel
def write_repetitions_packed(outer_offsets: Array, inner_offsets: Array, data: Array) -> int:
    """Encode the same levels as one bit-packed run, which is shorter where the inner lists are short."""
    groups = (inner_offsets[-1] + 7) // 8
    at = _write_varint(data, 0, groups * 2 + 1)
    levels = data[at : at + 2 * groups]
    for k in range(len(levels)):
        levels[k] = 0b10101010
    for outer in range(len(outer_offsets) - 1):
        for inner in range(outer_offsets[outer], outer_offsets[outer + 1]):
            first, level = inner_offsets[_U(inner)], inner > outer_offsets[outer]
            levels[_U(first >> 2)] ^= (2 ^ level) << 2 * (first & 3)
    return int(at + 2 * groups)


@kernel
def write_byte_arrays(source: Array, offsets: Array, data: Array) -> int:
    """Encode strings as PLAIN: each one's length in four bytes, and then its bytes."""
    at = 0
    for d in range(len(offsets) - 1):
        run = source[offsets[d] : offsets[d + 1]]
        store_word(data, at, _U(len(run)))
        target = data[at + 4 : at + 4 + len(run)]
        for k in range(len(run)):
            target[k] = run[k]
        at += 4 + len(run)
    return at
