"""One dungeon with its optimal route, for people to look at."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dungeon_batch.grids.batch import Batch
from dungeon_batch.kernels.jit import Array
from dungeon_batch.kernels.routes import DOWN
from dungeon_batch.labels.labeller import Labeller
from dungeon_batch.labels.routes import bottleneck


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
    def of(cls, title: str, one: Batch) -> Self:
        one = one.take(np.arange(1))
        cells = one.cells.reshape(one.rows[0], one.cols[0])
        labeller, start = Labeller(one), int(one.min_hps()[0])
        _, steps = labeller.optimal_routes
        downs = np.concatenate([[0], np.cumsum(steps == DOWN)])
        places = np.column_stack([downs, np.arange(len(downs)) - downs])
        health = start + np.cumsum(cells[places[:, 0], places[:, 1]], dtype=np.int64)
        row, col, trap_row, trap_col = (column[0].as_py() for column in bottleneck(labeller))
        trap = None if trap_row is None else (trap_row, trap_col)
        return cls(title, cells, start, steps.tobytes().decode(), places, health, (row, col), trap)
