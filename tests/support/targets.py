"""The stream of `target_hp` in plain Python: one grid at a time, with no lanes and no search."""

import math
from itertools import accumulate, count

from dungeon_batch.verification.reference import plain_dp
from support import oracles

_STEP = 0x9E3779B97F4A7C15
_EIGHTHS = [1] * 16 + [1, 1, 2, 2, 4, 4] + [8] * 18  # of its pairs that a grid sorts, in each round


def mixed(state):
    x = state % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def seed_of(recipe, purpose, id, attempt=0):
    high, low = oracles.uniform(recipe.key, purpose, id, attempt, 2, 0, 2**30 - 1)
    return high << 30 | low


def words(seed):
    """Yield the high and the low half of each of SplitMix64's words."""
    return (divmod(mixed(seed + k * _STEP), 2**32) for k in count(1))


def target_of(recipe, id):
    low, high = recipe.target_hp
    answers = high - low + 1
    lap, number = divmod(id, answers)
    if not recipe.rearranges:
        stride = next(s for s in count(answers * _STEP // 2**64) if math.gcd(s, answers) == 1)
        (first,) = oracles.uniform(recipe.key, 8, lap, 0, 1, 0, min(answers, 2**31) - 1)
        return low + (first + id * stride) % answers
    seed, half = seed_of(recipe, 11, lap), 2 ** max(math.ceil((answers - 1).bit_length() / 2), 2)
    while True:
        left, right = divmod(number, half)
        for k in range(1, 13):
            left, right = right, (left + mixed((seed + k * _STEP) % 2**64 ^ right)) % half
        if (number := left * half + right) < answers:
            return low + number


class Grid:
    """Cells row by row, which each step changes in place."""

    def __init__(self, lists):
        self.rows, self.cols = len(lists), len(lists[0])
        self.cells = [cell for line in lists for cell in line]

    @property
    def lists(self):
        return [self.cells[i * self.cols : (i + 1) * self.cols] for i in range(self.rows)]

    @property
    def answer(self):
        return plain_dp.min_hp(self.lists)

    def swap(self, p, q):
        self.cells[p], self.cells[q] = self.cells[q], self.cells[p]

    def needs(self, places):
        """Return the health that each beginning of a route needs, from the empty one to the whole."""
        sums = accumulate((self.cells[place] for place in places), initial=0)
        return [1 - least for least in accumulate(sums, min)]


def _greatest_sums_before(cells, cols):
    sums = []
    for place in range(len(cells)):
        before = [place - 1] * (place % cols > 0) + [place - cols] * (place >= cols)
        sums.append(max((sums[each] + cells[each] for each in before), default=0))
    return sums


def _weights(grid, turn):
    if turn < 16:
        before, after = (_greatest_sums_before(cells, grid.cols) for cells in (grid.cells, grid.cells[::-1]))
        return [first + rest for first, rest in zip(before, reversed(after), strict=True)]
    steps = [sum(divmod(place, grid.cols)) for place in range(len(grid.cells))]
    return [-min(each, steps[-1] - each) if sum(grid.cells) < 0 else -each for each in steps]


def harden(grid, target, top, pair_seed, seed):
    pairs = words(pair_seed)
    for turn, eighths in enumerate(_EIGHTHS):
        if grid.answer >= (top if turn < 16 else target):
            return
        weights = _weights(grid, turn)
        for p in range(len(grid.cells)):
            high, low = next(pairs)
            q, is_drawn = (
                high * len(grid.cells) >> 32,
                (seed * (low >> 16 | 1) + low) % 2**15 < eighths * 2**12,
            )
            if is_drawn and (weights[p] - weights[q]) * (grid.cells[p] - grid.cells[q]) > 0:
                grid.swap(p, q)


def ease(grid, target, seed):
    route = [i * grid.cols + j for i, j in oracles.places(oracles.labels(grid.lists)["route"])]
    swaps_left, tries = 256 + 16 * len(grid.cells) // len(route), 0
    for high, low in words(seed):
        *before, need = grid.needs(route)
        if need <= target or not swaps_left or tries == 1024:
            return
        step = high * sum(each < need for each in before) >> 32
        others = [q for q in range(len(grid.cells)) if tries >= 64 or sum(divmod(q, grid.cols)) == step]
        p, q, tries = route[step], others[low * len(others) >> 32], tries + 1
        if 0 < (gain := grid.cells[q] - grid.cells[p]) <= need - max(target, before[step]):
            grid.swap(p, q)
            swaps_left -= 1
            if grid.needs(route)[-1] == need - gain:
                tries = 0
            else:
                grid.swap(p, q)


def shift(grid, target, recipe, id, attempt):
    keys, bits = (
        oracles.uniform(recipe.key, 9, id, attempt, 6, 0, 2**24 - 1),
        (len(grid.cells) - 1).bit_length(),
    )

    def turn(number):
        for factor, summand in zip(keys[::2], keys[1::2], strict=True):
            number = (number * (factor | 1) + summand) % 2**bits
            number ^= number >> bits // 2 + 1
        return number

    (low, high), step = recipe.cells, -1 if grid.answer < target else 1
    for place in sorted(range(len(grid.cells)), key=turn) * (high - low + 1):
        if grid.answer == target:
            return
        cell = grid.cells[place]
        changes_kind = (recipe.traps or recipe.potions) and cell * (cell + step) <= 0
        is_spared = recipe.hard and attempt % 2 and step < 0 < cell
        if low <= cell + step <= high and not changes_kind and not is_spared:
            grid.cells[place] += step


def brought_to_target(drawn, recipe, id, attempt):
    """Return what becomes of the grid that an id has drawn at an attempt."""
    grid, target = Grid(drawn), target_of(recipe, id)
    allowed = min(max(2**28 // len(grid.cells), 64), 200_000)
    if recipe.rearranges and attempt < allowed / 64:
        top, seed = (
            recipe.target_hp[1] if attempt < allowed / 1024 else target,
            seed_of(recipe, 13, id, attempt),
        )
        harden(grid, target, top, seed_of(recipe, 12, 0), seed)
        ease(grid, target, seed)
    shift(grid, target, recipe, id, attempt)
    return grid.lists
