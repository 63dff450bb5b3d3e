"""One dungeon with its optimal route, for people to look at."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dungeon_batch.grids.batch import Batch
from dungeon_batch.kernels.jit import Array
from dungeon_batch.labels import definitions
from dungeon_batch.labels.labeller import Labeller
from dungeon_batch.labels.routes import bottleneck

PLAIN_CELLS = 10_000  # plain Python solves so many in a moment, and compiling the kernels takes seconds


@dataclass(frozen=True, eq=False)
class Walk:
    title: str
    cells: Array  # two-dimensional
    min_hp: int
    route: str
    places: Array  # the row and column of each cell of the route
    health: Array  # after each of them
    lowest: tuple[int, int]
    trap: tuple[int, int] | None

    @classmethod
    def of(cls, title: str, cells: Array) -> Self:
        route, (row, col, trap_row, trap_col) = _route_and_bottleneck(cells)
        downs = np.cumsum([0, *(step == "D" for step in route)])
        places = np.column_stack([downs, np.arange(len(downs)) - downs])
        sums = np.cumsum(cells[places[:, 0], places[:, 1]], dtype=np.int64)
        start = 1 - min(int(sums.min()), 0)
        trap = None if trap_row is None else (trap_row, trap_col)
        return cls(title, cells, start, route, places, start + sums, (row, col), trap)


def _route_and_bottleneck(cells: Array) -> tuple[str, tuple[Any, ...]]:
    if cells.size <= PLAIN_CELLS:
        dungeon = definitions.Dungeon(cells.tolist())
        return dungeon.optimal_route, definitions.bottleneck(dungeon)
    labeller = Labeller(Batch.of(cells.ravel(), *np.array([[0], [len(cells)], [cells.shape[1]]])))
    _, steps = labeller.optimal_routes
    return steps.tobytes().decode(), tuple(column[0].as_py() for column in bottleneck(labeller))
