"""Snappy's elements for the JSON text of grids whose cells vary so much that only single cells repeat.

A general compressor searches for where each repeat begins, and each step waits for the one before. Here the text
says where: it is cut into pieces such as `-12, ` and `], [`, and each becomes a copy of the last one like it, or a
literal. So every stage is a loop over many pieces with no branch.
"""

import numpy as np

from dungeon_batch.kernels.intrinsics import BLOCK, count_ones, load_word, matches, store_word, trailing_zeros
from dungeon_batch.kernels.jit import Array, helper, inlined, kernel
from dungeon_batch.kernels.json_text import CLOSE_SQUARE, COMMA, OPEN_SQUARE, SPACE

_U = np.uint64
_LONGEST = 7  # the bytes of a piece, so that its element fills one word at most
_HELD = 319  # the pieces that go through the stages together. Parts 4 KiB apart would stall the CPU's loads
# Where the notes keep each piece's place, its first eight bytes, the slots of `last_seen` that it reads and writes,
# the distance to the earlier piece and that one's bytes, and the element and its size.
_START, _WORD, _READS, _WRITES, _BACK, _EARLIER, _ELEMENT, _SIZE, _END = (k * (_HELD + 1) for k in range(9))
_AT_ONCE = 16  # the cuts noted whether or not a block has so many, since a count that varies is mispredicted
_SLOT_BITS = 16
_UNREAD_SLOT = 2**_SLOT_BITS
_SCATTER = _U(0x9E3779B97F4A7C15)
_DIGIT_BITS, _LOW_BITS = _U(0x1010101010101010), _U(0x0101010101010101)
_DIGIT_HIGH_HALF = _U(ord("0") >> 4)
# An element's kind is in the low two bits of its first byte, and a literal's is 0.
_NEAR_COPY, _FAR_COPY = _U(1), _U(2)
_NEAR, _FAR = _U(2**11), _U(2**16)  # how far back each reaches
_SHORTEST_NEAR = _U(4)
_LONGEST_LITERAL = 60  # whose length fits in its first byte


def most_bytes(size: int) -> int:
    """At worst each byte is a literal of its own, and the last store is a whole word."""
    return 2 * size + 8


def compress(text: Array, elements: Array) -> int:
    """Any bytes will do, though only grids shrink. Returns the bytes filled of `elements`, which has `most_bytes`."""
    return _compress(text, np.zeros(_UNREAD_SLOT + 1, np.uint16), np.zeros(_END, np.uint64), elements)


@kernel
def _compress(text: Array, last_seen: Array, notes: Array, elements: Array) -> int:
    """A piece begins after each run of gaps, and at each closing bracket."""
    held = used = 0
    gap_before = _U(0)
    for block in range(0, len(text) - BLOCK - 8, BLOCK):
        gaps = matches(text, block, COMMA) | matches(text, block, SPACE) | matches(text, block, OPEN_SQUARE)
        cuts = ~gaps & (gaps << _U(1) | gap_before) | matches(text, block, CLOSE_SQUARE)
        gap_before = gaps >> _U(BLOCK - 1)
        if block == 0:
            cuts &= ~_U(1)  # the first piece begins there in any case
        noted, held = held, held + count_ones(cuts)
        while noted < held:
            for k in range(_AT_ONCE):
                notes[_U(_START + noted + 1 + k)] = block + trailing_zeros(cuts)
                cuts &= cuts - _U(1)
            noted += _AT_ONCE
        if held > _HELD - BLOCK:  # the next block may have a cut at each byte
            used = _pieces(text, last_seen, notes, held, elements, used)
            notes[_START], held = notes[_U(_START + held)], 0
    used = _pieces(text, last_seen, notes, held, elements, used)
    return _literals(text, _noted(notes, _START + held), len(text), elements, used)


@helper
def _pieces(text: Array, last_seen: Array, notes: Array, held: int, elements: Array, used: int) -> int:
    for k in range(held):
        notes[_U(_WORD + k)] = load_word(text, _noted(notes, _START + k))
    for k in range(held):
        notes[_U(_READS + k)], notes[_U(_WRITES + k)] = _slots(notes[_U(_WORD + k)], _length(notes, k))
    # Places are kept modulo the reach of a copy. A stale one is only a wrong guess, since the bytes are compared.
    for k in range(held):
        start = notes[_U(_START + k)]
        notes[_U(_BACK + k)] = (start - _U(last_seen[notes[_U(_READS + k)]])) % _FAR
        last_seen[notes[_U(_WRITES + k)]] = start
    for k in range(held):
        notes[_U(_EARLIER + k)] = load_word(text, _noted(notes, _START + k) - _noted(notes, _BACK + k))
    for k in range(held):
        notes[_U(_ELEMENT + k)], notes[_U(_SIZE + k)] = _element(
            notes[_U(_WORD + k)], _length(notes, k), notes[_U(_EARLIER + k)], notes[_U(_BACK + k)]
        )
    k = 0
    while k < held:
        while k < held and notes[_U(_SIZE + k)]:
            store_word(elements, used, notes[_U(_ELEMENT + k)])
            used, k = used + _noted(notes, _SIZE + k), k + 1
        if k < held:
            used = _literals(text, _noted(notes, _START + k), _noted(notes, _START + k + 1), elements, used)
            k += 1
    return used


@inlined
def _noted(notes: Array, at: int) -> int:
    return int(np.int64(notes[_U(at)]))


@inlined
def _length(notes: Array, k: int) -> np.uint64:
    return _U(notes[_U(_START + k + 1)] - notes[_U(_START + k)])


@inlined
def _own_bytes(word: np.uint64, length: np.uint64) -> np.uint64:
    return word & ((_U(1) << (_U(8) * min(length, _U(_LONGEST)))) - _U(1))


@inlined
def _slots(word: np.uint64, length: np.uint64) -> tuple[np.uint64, np.uint64]:
    """A cell has one slot whatever gap follows it. A row's last has no gap, so it is no use to later ones."""
    word = _own_bytes(word, length)
    digits = word & _DIGIT_BITS
    of_digits = (digits << _U(1)) - (digits >> _U(4))
    number = word & (of_digits | _LOW_BITS)  # the low bit tells a minus from a gap
    slot = number * _SCATTER >> _U(64 - _SLOT_BITS)
    ends_in_digit = word >> (_U(8) * min(length, _U(_LONGEST)) - _U(4)) == _DIGIT_HIGH_HALF
    return slot, _U(_UNREAD_SLOT) if ends_in_digit else slot


@inlined
def _element(
    word: np.uint64, length: np.uint64, earlier: np.uint64, back: np.uint64
) -> tuple[np.uint64, np.uint64]:
    """The piece's element and its size, which is 0 if the piece is too long."""
    tag = (length - _U(1)) << _U(2)
    repeats = (_own_bytes(word ^ earlier, length) == _U(0)) & (back != _U(0)) & (length > _U(2))
    is_near = (back < _NEAR) & (length >= _SHORTEST_NEAR)
    near = (length - _SHORTEST_NEAR) << _U(2) | _NEAR_COPY | back >> _U(8) << _U(5)
    copy = (near if is_near else tag | _FAR_COPY) | back << _U(8)
    size = _U(3) - _U(is_near) if repeats else length + _U(1)
    return copy if repeats else tag | word << _U(8), size if length <= _U(_LONGEST) else _U(0)


@helper
def _literals(text: Array, start: int, stop: int, elements: Array, used: int) -> int:
    for first in range(start, stop, _LONGEST_LITERAL):
        length = min(stop - first, _LONGEST_LITERAL)
        elements[used] = (length - 1) << 2
        for k in range(length):
            elements[used + 1 + k] = text[first + k]
        used += 1 + length
    return used
