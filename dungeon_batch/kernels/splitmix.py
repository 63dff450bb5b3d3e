"""SplitMix64 (Steele, Lea and Flood, 2014), for kernels that cannot know how many random numbers they will need.

Stored datasets depend on every number in this file.
"""

import numpy as np

from dungeon_batch.kernels.jit import Array, inlined, kernel

_U = np.uint64
STEP = _U(0x9E3779B97F4A7C15)  # added to the state before each word
_FEISTEL_ROUNDS = 12


@inlined
def mixed(state: _U) -> _U:
    """Return the random word of a state."""
    state = (state ^ state >> _U(30)) * _U(0xBF58476D1CE4E5B9)
    state = (state ^ state >> _U(27)) * _U(0x94D049BB133111EB)
    return state ^ state >> _U(31)


@inlined
def high_below(word: _U, count: int) -> _U:
    """Return a number below `count` from the high half of a word."""
    return (word >> _U(32)) * _U(count) >> _U(32)


@inlined
def low_below(word: _U, count: int) -> _U:
    """Return a number below `count` from the low half of a word."""
    return high_below(word << _U(32), count)


@kernel
def shuffle(places: Array, count: int, half_bits: int, keys: Array, shuffled: Array) -> None:
    """Map each place below `count` through the permutation that its key chooses.

    A Feistel network permutes the numbers of twice `half_bits` bits, and is repeated until it gives one in range.
    """
    bits = _U(half_bits)
    mask = (_U(1) << bits) - _U(1)
    for d in range(len(places)):
        number = _U(places[d])
        while True:
            left, right, state = number >> bits, number & mask, keys[d]
            for _ in range(_FEISTEL_ROUNDS):
                state += STEP
                left, right = right, (left + mixed(state ^ right)) & mask
            number = left << bits | right
            if number < _U(count):
                break
        shuffled[d] = number
