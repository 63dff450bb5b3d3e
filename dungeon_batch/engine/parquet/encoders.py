"""Kernels that encode the bodies of Parquet pages. Those that fill `data` return how many bytes they used."""

import numpy as np

from dungeon_batch.engine.jit.compiling import Array, inlined, kernel
from dungeon_batch.engine.jit.intrinsics import load_word, store_word

_U = np.uint64
_EACH_QUARTER, _EVEN_QUARTERS, _LOW_HALF = _U(0x0001000100010001), _U(0x0000FFFF0000FFFF), _U(0xFFFFFFFF)


@kernel
def number(values: Array, low: int, numbers: Array, known: int, indices: Array) -> int:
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
def distances(values: Array, low: int, indices: Array) -> None:
    """Write each value's index in a dictionary that holds every integer from `low` on."""
    for k in range(len(values)):
        indices[k] = values[k] - low


@inlined
def _varint(data: Array, at: int, value: int) -> int:
    while value > 127:
        data[_U(at)] = value & 127 | 128
        at, value = at + 1, value >> 7
    data[_U(at)] = value
    return at + 1


@inlined
def _eight_alike(items: Array, at: int) -> bool:
    word = load_word(items, at)
    return bool((word == load_word(items, at + 4)) & (word == _U(items[_U(at)]) * _EACH_QUARTER))


@inlined
def _squeezed(word: np.uint64, width: np.uint64) -> np.uint64:
    """Return a word's four numbers of 16 bits, packed to `width` bits each."""
    pairs = word & _EVEN_QUARTERS | (word >> _U(16) & _EVEN_QUARTERS) << width
    return pairs & _LOW_HALF | pairs >> _U(32) << width + width


@kernel
def hybrid(items: Array, count: int, width: int, data: Array) -> int:
    """Encode `count` uint16 items in the RLE and bit-packing hybrid. Eight zeros must follow them, as padding."""
    at = done = 0
    bits = _U(width)
    while done < count:
        stop = done
        while stop < count and not _eight_alike(items, stop):
            stop += 8
        if stop > done:
            at = _varint(data, at, (stop - done) // 8 * 2 + 1)
            for first in range(done, stop, 8):
                low = _squeezed(load_word(items, first), bits)
                high = _squeezed(load_word(items, first + 4), bits)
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
            at = _varint(data, at, (min(stop, count) - done) * 2)
            store_word(data, at, _U(value))
            at += (width + 7) // 8
        done = stop
    return at


@kernel
def repetitions_in_runs(outer_offsets: Array, inner_offsets: Array, data: Array) -> int:
    """Encode the repetition levels of lists of lists: for each inner list its first level, then a run of 2."""
    at = 0
    for outer in range(len(outer_offsets) - 1):
        for inner in range(outer_offsets[outer], outer_offsets[outer + 1]):
            data[_U(at)], data[_U(at + 1)] = 2, inner > outer_offsets[outer]
            at += 2
            rest = inner_offsets[_U(inner + 1)] - inner_offsets[_U(inner)] - 1
            if rest:
                at = _varint(data, at, rest * 2)
                data[_U(at)] = 2
                at += 1
    return at


@kernel
def repetitions_packed(outer_offsets: Array, inner_offsets: Array, data: Array) -> int:
    """Encode the same levels as one bit-packed run, which is shorter where the inner lists are short."""
    groups = (inner_offsets[-1] + 7) // 8
    at = _varint(data, 0, groups * 2 + 1)
    levels = data[at : at + 2 * groups]
    for k in range(len(levels)):
        levels[k] = 0b10101010
    for outer in range(len(outer_offsets) - 1):
        for inner in range(outer_offsets[outer], outer_offsets[outer + 1]):
            first, level = inner_offsets[_U(inner)], inner > outer_offsets[outer]
            levels[_U(first >> 2)] ^= (2 ^ level) << 2 * (first & 3)
    return int(at + 2 * groups)


@kernel
def byte_arrays(source: Array, offsets: Array, data: Array) -> int:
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
