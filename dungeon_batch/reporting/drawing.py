"""A dungeon and its route in the terminal or a notebook. It reads the same without colour."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.console import Console
from rich.text import Text

from dungeon_batch.errors import printable
from dungeon_batch.reporting.heat_map import heat_map
from dungeon_batch.reporting.walk import Walk
from dungeon_batch.spelling import in_command, option
from dungeon_batch.views.templates import render

_MOST_ROWS, _MOST_STEPS = 32, 80
_REPR_WIDTH = 100


class Drawing(Walk):
    """What `show` returns: a walk that displays itself."""

    def __repr__(self) -> str:
        return "\n".join(line.plain.rstrip() for line in _lines(self, _REPR_WIDTH))

    def _repr_html_(self) -> str:
        return render("drawing", map=heat_map(self), story=[line.plain for line in _story(self)])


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
    yield from _story(walk)


def _story(walk: Walk) -> Iterator[Text]:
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
