"""Every label in plain Python, which `verify` checks the kernels against. The two must share no code.

Each label has a function of its name here, which returns a value for each of its columns. All take time linear in
the cells.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from dungeon_batch.verification.reference import plain_dp

Place = tuple[int, int]
Values = tuple[object, ...]
_AS_STEPS = str.maketrans("rd", "RD", " ,")


@dataclass(frozen=True)
class Dungeon:
    """One grid, where it came from, and the results that several labels share."""

    grid: list[list[int]]
    file: str = ""
    row: int = 0

    @property
    def rows(self) -> int:
        return len(self.grid)

    @property
    def cols(self) -> int:
        return len(self.grid[0])

    @cached_property
    def need(self) -> list[list[int]]:
        return plain_dp.need_table(self.grid)

    @cached_property
    def optimal_route(self) -> str:
        return self.walk(lambda i, j: self.need[i][j + 1] <= self.need[i + 1][j])

    @cached_property
    def greatest_sums(self) -> list[list[int]]:
        """For each cell, the greatest sum of a route from it to the end."""
        sums = [list(line) for line in self.grid]
        for i in reversed(range(self.rows)):
            for j in reversed(range(self.cols)):
                below = [sums[i + 1][j]] if i + 1 < self.rows else []
                sums[i][j] += max(below + sums[i][j + 1 : j + 2], default=0)
        return sums

    @cached_property
    def hash(self) -> int:
        transposed = [list(column) for column in zip(*self.grid, strict=True)]
        unsigned = _scramble(_scramble(_one_way_hash(self.grid)) + _scramble(_one_way_hash(transposed)))
        return unsigned - 2**64 if unsigned >= 2**63 else unsigned

    def walk(self, prefers_right: Callable[[int, int], bool]) -> str:
        """Return the route that follows a preference wherever both steps are open."""
        steps, i, j = [], 0, 0
        for _ in range(self.rows + self.cols - 2):
            if i == self.rows - 1 or (j < self.cols - 1 and prefers_right(i, j)):
                steps.append("R")
                j += 1
            else:
                steps.append("D")
                i += 1
        return "".join(steps)

    def health_needed(self, route: str) -> int | None:
        """Return the health that a typed route needs, or None unless it leads from corner to corner."""
        route = route.removesuffix("\n").removesuffix("\r").translate(_AS_STEPS)
        rights, downs = self.cols - 1, self.rows - 1
        if (route.count("R"), route.count("D"), len(route)) != (rights, downs, rights + downs):
            return None
        return 1 - min(0, *accumulate(self.grid[i][j] for i, j in _places(route)))


def _places(route: str) -> Iterator[Place]:
    i = j = 0
    yield i, j
    for step in route:
        i, j = i + (step == "D"), j + (step == "R")
        yield i, j


def _scramble(x: int) -> int:
    """Return SplitMix64's output for the state `x`."""
    x = (x + 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def _one_way_hash(grid: list[list[int]]) -> int:
    """Return a hash that a transpose changes: the sum of the scrambled shape and each scrambled (index, cell)."""
    shape = _scramble(~len(grid) * 2**32 + len(grid[0]))
    cells = (cell for line in grid for cell in line)
    return shape + sum(_scramble(number * 2**32 + cell % 2**32) for number, cell in enumerate(cells))


def route(dungeon: Dungeon) -> Values:
    return (dungeon.optimal_route,)


def bottleneck(dungeon: Dungeon) -> Values:
    places = list(_places(dungeon.optimal_route))
    cells = [dungeon.grid[i][j] for i, j in places]
    sums = list(accumulate(cells))
    lowest = sums.index(min(sums))
    worst = min(cells[: lowest + 1])
    trap = places[cells.index(worst)] if worst < 0 else (None, None)
    return (*places[lowest], *trap)


def table(dungeon: Dungeon) -> Values:
    return (dungeon.need,)


def greedy(dungeon: Dungeon) -> Values:
    grid = dungeon.grid
    return (dungeon.health_needed(dungeon.walk(lambda i, j: grid[i][j + 1] >= grid[i + 1][j])),)


def stats(dungeon: Dungeon) -> Values:
    cells = [cell for line in dungeon.grid for cell in line]
    return len(cells), min(cells), max(cells), sum(cells), sum(cell < 0 for cell in cells)


def hash(dungeon: Dungeon) -> Values:
    return (dungeon.hash,)


def source(dungeon: Dungeon) -> Values:
    return dungeon.file, dungeon.row


def forward(dungeon: Dungeon) -> Values:
    # The arrival that each cell keeps: the health needed so far, and the sum.
    above: list[tuple[int, int]] = []
    for line in dungeon.grid:
        kept: list[tuple[int, int]] = []
        for j, cell in enumerate(line):
            neighbours = above[j : j + 1] + kept[-1:] or [(1, 0)]
            arrivals = [(max(needed, 1 - total - cell), total + cell) for needed, total in neighbours]
            kept.append(min(arrivals, key=lambda arrival: (arrival[0], -arrival[1])))
        above = kept
    return (above[-1][0],)


def richest(dungeon: Dungeon) -> Values:
    sums = dungeon.greatest_sums
    return (dungeon.health_needed(dungeon.walk(lambda i, j: sums[i][j + 1] >= sums[i + 1][j])),)


def total(dungeon: Dungeon) -> Values:
    return (max(1, 1 - dungeon.greatest_sums[0][0]),)


def viable(dungeon: Dungeon) -> Values:
    """Count the cells on any optimal route: those that the knight can enter with the health that they need."""
    need, count = dungeon.need, 0
    leaving = [need[0][0]] + [0] * (dungeon.cols - 1)  # his greatest health after each cell; 0 if he is dead
    for i, line in enumerate(dungeon.grid):
        for j, cell in enumerate(line):
            entering = max(leaving[j], leaving[j - 1] if j else 0)
            count += entering >= need[i][j]
            leaving[j] = max(entering + cell, 0) if entering else 0
    return (count,)


def side_of(dungeon: Dungeon, borders: Sequence[float]) -> int:
    """Return the index of the dungeon's split."""
    return bisect_right(borders, dungeon.hash % 2**64 // 2**11 / 2**53)
