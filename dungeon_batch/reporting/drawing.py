"""A dungeon with its optimal route, drawn for the terminal, a notebook or the page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from rich.console import Console
from rich.text import Text

from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.errors import in_command, option, printable
from dungeon_batch.grids.batch import Batch
from dungeon_batch.reporting.rendering import render
from dungeon_batch.solver.labels.context import LabelContext
from dungeon_batch.solver.labels.routes import bottleneck, optimal_routes
from dungeon_batch.verification.reference import plain_labels

PLAIN_CELLS = 10_000  # up to this size, plain Python is quicker than compiling the kernels
_MOST_SIDE = 48  # the squares along a heat map's side
_MOST_ROWS, _MOST_STEPS = 32, 80  # text is cropped to these
_REPR_WIDTH = 100


@dataclass(frozen=True, eq=False)
class Walk:
    """A dungeon with its optimal route, and the health along it."""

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
        dungeon = plain_labels.Dungeon(cells.tolist())
        return dungeon.optimal_route, plain_labels.bottleneck(dungeon)
    context = LabelContext(Batch.of(cells.ravel(), *np.array([[0], [len(cells)], [cells.shape[1]]])))
    _, steps = context.shared(optimal_routes)
    return steps.tobytes().decode(), tuple(column[0].as_py() for column in bottleneck(context))


def heat_map(walk: Walk) -> dict[str, Any]:
    """Return the values for the template's `heat_map`. A large grid is drawn as the means of blocks of cells."""
    height, width = walk.cells.shape
    block = -(-max(height, width) // _MOST_SIDE)
    tops, lefts = np.arange(0, height, block), np.arange(0, width, block)
    talls, wides = np.diff([*tops, height]), np.diff([*lefts, width])
    sums = np.add.reduceat(np.add.reduceat(walk.cells, tops, 0, dtype=np.int64), lefts, 1)
    means = sums / np.outer(talls, wides)
    strengths = np.abs(means) / max(np.abs(means).max(), 1e-9)
    places = np.concatenate([walk.places[:: -(-len(walk.places) // 1000)], walk.places[-1:]])

    def point(place: Sequence[int]) -> tuple[float, float]:
        return round((place[1] + 0.5) / wides[0], 2), round((place[0] + 0.5) / talls[0], 2)

    return {
        "walk": walk,
        "height": len(tops),
        "width": len(lefts),
        "averaged": means.shape != walk.cells.shape,
        "labelled": max(height, width) <= 20 and np.abs(means).max() < 10_000,
        "digits": max(len(str(int(extreme))) for extreme in (means.min(), means.max())),
        "cells": [
            (j, i, int(means[i, j]), means[i, j] < 0, round(0.8 * strengths[i, j], 2))
            for i, j in np.ndindex(means.shape)
        ],
        "route": " ".join("{},{}".format(*point(place)) for place in places),
        "lowest": point(walk.lowest),
    }


class Drawing(Walk):
    """What `show` returns: a walk that displays itself."""

    def __repr__(self) -> str:
        return "\n".join(line.plain.rstrip() for line in _lines(self, _REPR_WIDTH))

    def _repr_html_(self) -> str:
        return render("drawing", map=heat_map(self), story=[line.plain for line in _route_lines(self)])


def as_json(walk: Walk) -> dict[str, Any]:
    places = (*walk.lowest, *(walk.trap or (None, None)))
    return {
        "dungeon": walk.cells.tolist(),
        "min_hp": walk.min_hp,
        "route": walk.route,
        "health": walk.health.tolist(),
        **dict(zip(("lowest_row", "lowest_col", "trap_row", "trap_col"), places, strict=True)),
    }


def draw(walk: Walk) -> None:
    console = Console(highlight=False)
    for line in _lines(walk, console.width):
        console.print(line)


def _around(centre: int, size: int, most: int) -> range:
    """Return up to `most` indices below `size`, centred on `centre` as far as the ends allow."""
    first = max(min(centre - most // 2, size - most), 0)
    return range(first, min(first + most, size))


def _lines(walk: Walk, width: int) -> Iterator[Text]:
    height, length = walk.cells.shape
    digits = max(len(str(value)) for value in (walk.cells.min(), walk.cells.max(), length - 1))
    margin = len(str(height - 1))
    rows = _around(walk.lowest[0], height, _MOST_ROWS)
    cols = _around(walk.lowest[1], length, max((width - margin - 1) // (digits + 1), 1))
    within = (rows.start <= walk.places[:, 0]) & (walk.places[:, 0] < rows.stop)
    within &= (cols.start <= walk.places[:, 1]) & (walk.places[:, 1] < cols.stop)
    arrows = {"R": ">", "D": "v", "": "."}
    marks = {tuple(walk.places[k].tolist()): arrows[walk.route[k : k + 1]] for k in np.flatnonzero(within)}
    marks[walk.lowest] = "!"
    yield Text(f"{printable(walk.title)}: {height} x {length}, min_hp {walk.min_hp:,}\n", "bold")
    yield Text(" " * (margin + 1) + "".join(f"{j:>{digits}} " for j in cols), "dim")
    for i in rows:
        line = Text.assemble((f"{i:>{margin}} ", "dim"))
        for j in cols:
            value = int(walk.cells[i, j])
            colour = "red" if value < 0 else "green" if value > 0 else "default"
            line.append(f"{value:>{digits}}{marks.get((i, j), ' ')}", colour + " reverse" * ((i, j) in marks))
        yield line
    yield Text("\nThe route goes > and v, and ends at the last cell. Health is lowest at !.", "dim")
    if (len(rows), len(cols)) != (height, length):
        yield Text(
            f"Cropped to rows {rows[0]} to {rows[-1]} and columns {cols[0]} to {cols[-1]}; "
            f"{option('json') if in_command.get() else '`cells`'} has it all."
        )
    yield from _route_lines(walk)


def _route_lines(walk: Walk) -> Iterator[Text]:
    """Yield the lines below the grid: the route, the health along it, and the bottleneck."""
    lowest = sum(walk.lowest)
    steps = _around(lowest, len(walk.health), _MOST_STEPS)
    before, after = "... " * (steps.start > 0), " ..." * (steps.stop < len(walk.health))
    health = (f"{walk.health[k]}!" if k == lowest else str(walk.health[k]) for k in steps)
    yield Text(f"Route:  {before}{walk.route[steps.start : steps.stop] or 'no steps'}{after}")
    yield Text(f"Health: {walk.min_hp} at the start, then {before}{' '.join(health)}{after}")
    trap = "no trap comes before it"
    if walk.trap:
        trap = f"the worst trap on the way is {walk.cells[walk.trap]} at row {walk.trap[0]}, column {walk.trap[1]}"
    yield Text(
        f"Bottleneck: health is {walk.health[lowest]} at row {walk.lowest[0]}, column {walk.lowest[1]}; {trap}."
    )
