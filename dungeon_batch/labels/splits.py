"""The column `split`. The range of unsigned grid hashes is cut into an interval for each name.

Users' stored splits depend on this rule, so it must never change.
"""

import math
from bisect import bisect_right
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from dungeon_batch.grids import buffers
from dungeon_batch.labels.labeller import Labeller

Sides: TypeAlias = tuple[tuple[str, float], ...]  # each name with its share, in the order of the names


def column(shares: Sides, labeller: Labeller) -> pa.Array:
    fractions = (labeller.hashes.view(np.uint64) >> np.uint64(11)) / 2**53
    sides = np.searchsorted(_borders(shares), fractions, side="right")
    return pa.array([name for name, _ in shares]).take(buffers.from_numbers(sides, labeller.valid))


def definition(shares: Sides, grid_hash: int) -> str:
    fraction = grid_hash % 2**64 // 2**11 / 2**53
    return shares[bisect_right(_borders(shares), fraction)][0]


def _borders(shares: Sides) -> list[float]:
    sizes = [share for _, share in shares]
    return [math.fsum(sizes[:count]) / math.fsum(sizes) for count in range(1, len(sizes))]
