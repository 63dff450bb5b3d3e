"""Statistics that can be added together, so that workers send only these to the client, and no rows."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.results import Bar

BINS = 1024


@dataclass(frozen=True, slots=True)
class Histogram:
    """Counts of `value >> shift`, from `least >> shift` on. It is exact if the values span at most BINS."""

    least: int
    greatest: int
    counts: Array

    @staticmethod
    def of(values: Array) -> "Histogram":
        if len(values) == 0:
            return Histogram(0, -1, np.zeros(0, np.int64))
        least, greatest = int(values.min()), int(values.max())
        shift = _shift(least, greatest)
        return Histogram(least, greatest, np.bincount((values >> shift) - (least >> shift)))

    @property
    def shift(self) -> int:
        return _shift(self.least, self.greatest)

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    def __add__(self, other: "Histogram") -> "Histogram":
        if not (len(self.counts) and len(other.counts)):
            return self if len(self.counts) else other
        least, greatest = min(self.least, other.least), max(self.greatest, other.greatest)
        shift = _shift(least, greatest)
        counts = np.zeros((greatest >> shift) - (least >> shift) + 1, np.int64)
        for each in (self, other):
            bins = (each.least >> each.shift) + np.arange(len(each.counts))
            np.add.at(counts, (bins >> shift - each.shift) - (least >> shift), each.counts)
        return Histogram(least, greatest, counts)

    def bounds(self, first: int, last: int) -> tuple[int, int]:
        """Return the least and the greatest value that the bins from `first` to `last` can hold."""
        base = self.least >> self.shift
        low, past_high = (base + first) << self.shift, (base + last + 1) << self.shift
        return max(low, self.least), min(past_high - 1, self.greatest)

    def locate(self, rank: int) -> tuple[int, int, int]:
        """Return the bounds of the bin that holds the value of this rank (from 0), and its rank within that bin."""
        ends = np.cumsum(self.counts)
        k = int(np.searchsorted(ends, rank, side="right"))
        return *self.bounds(k, k), rank - int(ends[k] - self.counts[k])

    def bars(self, most: int) -> list[Bar]:
        step = -(-len(self.counts) // most) or 1
        bars: list[Bar] = []
        for first in range(0, len(self.counts), step):
            low, high = self.bounds(first, first + step - 1)
            bars.append({"low": low, "high": high, "count": int(self.counts[first : first + step].sum())})
        return bars


def _shift(least: int, greatest: int) -> int:
    shift = 0
    while (greatest >> shift) - (least >> shift) >= BINS:
        shift += 1
    return shift


def _exact_sum(values: Array) -> int:
    high_bits, low_bits = values >> 28, values & (2**28 - 1)  # a direct sum could overflow int64
    return int(high_bits.sum()) * 2**28 + int(low_bits.sum())


@dataclass(frozen=True, slots=True)
class RouteTally:
    """How a column such as `route_hp` compares with `min_hp`: counts of rows, and the sum of the differences."""

    legal: int = 0
    optimal: int = 0
    excess: int = 0

    @staticmethod
    def of(answers: Array, needed: Array) -> "RouteTally":
        """Tally the health that routes need against the answers. In both arrays, 0 stands for null."""
        legal = (answers > 0) & (needed > 0)
        excess = needed[legal] - answers[legal]
        return RouteTally(len(excess), int(np.count_nonzero(excess == 0)), _exact_sum(excess))

    def __add__(self, other: "RouteTally") -> "RouteTally":
        return RouteTally(self.legal + other.legal, self.optimal + other.optimal, self.excess + other.excess)


@dataclass(frozen=True, slots=True)
class Tally:
    """The statistics of one group's rows."""

    histogram: Histogram
    ones: int
    sum: int
    errors: Counter[str]
    routes: dict[str, RouteTally]  # all the tallies of a report have the same columns

    @staticmethod
    def of(answers: Array, errors: Counter[str], routes: dict[str, RouteTally]) -> "Tally":
        ones = int(np.count_nonzero(answers == 1))
        return Tally(Histogram.of(answers), ones, _exact_sum(answers), errors, routes)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.histogram + other.histogram,
            self.ones + other.ones,
            self.sum + other.sum,
            self.errors + other.errors,
            {column: tally + other.routes[column] for column, tally in self.routes.items()},
        )
