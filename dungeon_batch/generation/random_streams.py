"""The random number generators: Philox for cells, and SplitMix64 for rearranging them.

Stored datasets depend on every number in this file.
"""

import numpy as np

from dungeon_batch.engine.jit.compiling import Array, helper, inlined, kernel

# Each purpose has a stream of its own, so that no draw shifts another. A purpose must be below 16.
CELLS, ROWS, COLS, TRAP_SHARE, POTION_SHARE, KINDS, TRAPS, POTIONS, FIRST_TARGET, ORDER = range(10)
CELL_RANGE, SHUFFLE, PAIRS, SWAPS = range(10, 14)

_U = np.uint64
_LOW, _HALF = _U(0xFFFFFFFF), _U(32)
_CHUNK = 2048  # blocks made at a time: enough for vector loops, few enough for the first-level cache
_SCANNED_WORDS = 64  # checked at once by a vector loop, since very few are drawn again
STEP = _U(0x9E3779B97F4A7C15)  # SplitMix64 adds it to its state before each word
_FEISTEL_ROUNDS = 12


def uniform(
    seed: int, purpose: int, ids: Array, attempts: Array, counts: Array, low: int, high: int, dtype: np.dtype
) -> Array:
    """Return `counts[d]` integers from `low` to `high` for each id in turn. They are exactly uniform."""
    span = high - low + 1
    per_word = 4 if span <= 64 else 2 if span <= 4096 else 1
    values = np.empty(int(counts.sum()), dtype)
    scratch = np.empty((4, _CHUNK), np.uint32), np.empty(4 * _CHUNK, np.uint32), np.empty(16 * _CHUNK, dtype)
    _uniform(_U(seed), purpose, ids, attempts, counts, low, span, per_word, *scratch, values)
    return values


def seeds(seed: int, purpose: int, ids: Array, attempts: Array) -> Array:
    """Return 60 random bits for each id, as the first state of a SplitMix64 generator."""
    counts = np.full(len(ids), 2)
    halves = uniform(seed, purpose, ids, attempts, counts, 0, 2**30 - 1, np.dtype(np.int32)).astype(_U)
    return halves[::2] << _U(30) | halves[1::2]


@inlined
def _philox(seed: _U, c0: _U, c1: _U, c2: _U, c3: _U) -> tuple[_U, _U, _U, _U]:
    """Return the four random words of one counter, by Philox4x32-10."""
    k0, k1 = seed & _LOW, seed >> _HALF
    for _ in range(10):
        p0, p1 = (c0 & _LOW) * _U(0xD2511F53), (c2 & _LOW) * _U(0xCD9E8D57)
        c0, c1, c2, c3 = (p1 >> _HALF) ^ c1 ^ k0, p1, (p0 >> _HALF) ^ c3 ^ k1, p0
        k0, k1 = k0 + _U(0x9E3779B9), k1 + _U(0xBB67AE85)
    return c0 & _LOW, c1 & _LOW, c2 & _LOW, c3 & _LOW


@kernel
def _uniform(
    seed: _U,
    purpose: int,
    ids: Array,
    attempts: Array,
    counts: Array,
    low: int,
    span: int,
    per_word: int,
    counters: Array,
    words: Array,
    drawn: Array,
    values: Array,
) -> None:
    """Fill `values`, in chunks that span many small dungeons or a piece of a large one, so that every loop is long."""
    per_block = 4 * per_word
    shift = 2 + per_word // 2  # of per_block
    d = done = at = 0  # `done` counts the values that dungeon `d` already has
    while d < len(ids):
        e, first, blocks = d, done >> shift, 0
        while e < len(ids) and blocks < _CHUNK:
            own = min(((counts[e] + per_block - 1) >> shift) - first, _CHUNK - blocks)
            for b in range(own):
                slot = _U(blocks + b)
                counters[0, slot], counters[1, slot] = purpose << 28 | first + b, attempts[e]
                counters[2, slot], counters[3, slot] = ids[e], ids[e] >> 32
            e, first, blocks = e + 1, 0, blocks + own
        _fill_words(seed, counters, blocks, words)
        _redraw_uneven(seed, counters, _U(span**per_word), words[: 4 * blocks])
        _split_words(words[: 4 * blocks], low, span, per_word, drawn)
        used = 0
        while used < blocks * per_block:
            own = min(counts[d] - done, blocks * per_block - used)
            source, target = drawn[used : used + own], values[at : at + own]
            for k in range(own):
                target[k] = source[k]
            at, done, used = at + own, done + own, used + ((own + per_block - 1) & -per_block)
            if done == counts[d]:
                d, done = d + 1, 0


@helper
def _fill_words(seed: _U, counters: Array, blocks: int, words: Array) -> None:
    c0, c1, c2, c3 = counters[0], counters[1], counters[2], counters[3]
    for b in range(blocks):
        at = _U(4 * b)
        words[at], words[at + _U(1)], words[at + _U(2)], words[at + _U(3)] = _philox(
            seed, _U(c0[b]), _U(c1[b]), _U(c2[b]), _U(c3[b])
        )


@helper
def _redraw_uneven(seed: _U, counters: Array, outcomes: _U, words: Array) -> None:
    """Draw again the words that would bias the result, by Lemire's method.

    The 2^32 words do not divide evenly among the outcomes, so the surplus is rejected.
    """
    surplus, factor = np.uint32(_U(2**32) % outcomes), np.uint32(outcomes)
    for first in range(0, len(words), _SCANNED_WORDS):
        if _least_product(words[first : first + _SCANNED_WORDS], factor) >= surplus:
            continue
        for k in range(first, min(first + _SCANNED_WORDS, len(words))):
            retry = 0
            while np.uint32(words[k] * factor) < surplus:
                retry += 1
                c = counters[:, k >> 2]
                words[k] = _philox(seed, _U(c[0]), _U(c[1] + (retry << 24)), _U(c[2]), _U(c[3]))[k & 3]


@inlined
def _least_product(words: Array, factor: np.uint32) -> np.uint32:
    least = np.uint32(0xFFFFFFFF)
    for k in range(len(words)):
        least = min(least, np.uint32(words[k] * factor))
    return least


@helper
def _split_words(words: Array, low: int, span: int, per_word: int, drawn: Array) -> None:
    # A constant count in each call lets the compiler unroll and vectorise the loop.
    if per_word == 4:
        _split(words, low, _U(span & 0xFFFF), 4, drawn)
    elif per_word == 2:
        _split(words, low, _U(span & 0xFFFF), 2, drawn)
    else:
        _split(words, low, _U(span), 1, drawn)


@inlined
def _split(words: Array, low: int, span: _U, per_word: int, drawn: Array) -> None:
    for k in range(len(words)):
        rest = _U(words[k])
        for place in range(per_word):
            rest = (rest & _LOW) * span
            drawn[_U(k * per_word + place)] = low + np.int64(rest >> _HALF)


@inlined
def mixed(state: _U) -> _U:
    """Return SplitMix64's random word for a state."""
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
