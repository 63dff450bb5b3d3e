"""A CSV file whose cells are the cells of one grid."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.grids.layout import CELLS_RECIPE
from dungeon_batch.inputs.formats import plain_numbers
from dungeon_batch.inputs.formats.plain_numbers import NUMBER, Line
from dungeon_batch.spelling import option

_MOST_ROWS = 1_000_000


class Row(NamedTuple):
    number: int  # of the line on which it begins
    cells: list[str]


def evidence(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """How well a delimiter splits a sheet: the rows that are all numbers, then the rows that it splits at all."""
    split = [row for row in rows if len(row) > 1]
    filled = [[cell.strip() for cell in row if cell.strip()] for row in split]
    return sum(bool(cells) and all(map(NUMBER.fullmatch, cells)) for cells in filled), len(split)


def grids(path: str, rows: Iterable[Row], header: str) -> list[str]:
    lines = _cropped(_without_titles(path, _lines(path, rows), header))
    if gap := next((line for line in lines if not line.width), None):
        raise DungeonBatchError(
            f"{path} can be read in two ways: the empty line {gap.number} may stand between grids, or inside one. "
            f"Pass {option('format', 'text')} for several grids, or remove the line."
        )
    found = plain_numbers.grids(path, [lines] if lines else [], header)
    if header == "auto" and _begins_with_an_index(lines):
        raise DungeonBatchError(
            f"{path} can be read in two ways: its first column counts from 0, as pandas' index does. Pass "
            f"{option('header', 'none')} if every number is a cell, or save the sheet without its index."
        )
    return found


def _begins_with_an_index(lines: Sequence[Line]) -> bool:
    """As with `to_csv(header=False)`. Two rows are too few to tell."""
    return len(lines) > 2 and all(line.cells.startswith(f"{k},") for k, line in enumerate(lines))


def _lines(path: str, rows: Iterable[Row]) -> list[Line]:
    lines = []
    for number, cells in rows:
        if number > _MOST_ROWS:
            raise DungeonBatchError(
                f"{path}: a sheet may have at most {_MOST_ROWS:,} lines. Save the grid as .npy."
            )
        if cells and cells[0].startswith("# "):  # NumPy's header and footer
            cells = []
        elif len(cells) == 1 and all(map(NUMBER.fullmatch, cells[0].split())):  # NumPy's delimiter is a space
            cells = cells[0].split()
        lines.append(Line.of(number, [cell.strip() for cell in cells]))
    return lines


def _filled(line: Line) -> list[int]:
    """The places of the cells that are not blank."""
    return [place for place, cell in enumerate(line.cells.split(",")) if cell not in ("", "null")]


def _without_titles(path: str, lines: list[Line], header: str) -> list[Line]:
    """From the first line that holds a number, or the labels just above it."""
    numeric = (k for k, line in enumerate(lines) if any(map(NUMBER.fullmatch, line.cells.split(","))))
    first = next(numeric, None)
    if first is None:
        if any(map(_filled, lines)):
            raise DungeonBatchError(
                f"{path} holds neither a column of grids nor the numbers of one grid. "
                f"If it is a table, name its column of grids with {option('column')}."
            )
        return []
    above = next((k for k in reversed(range(first)) if _filled(lines[k])), None)
    if above is None:
        return lines[first:]
    words, cells = _filled(lines[above]), _filled(lines[first])
    if len(words) < len(cells) and (len(words) == 1 or above < first - 1):  # a title, not labels
        return lines[first:]
    if header == "auto" and words != cells[1:]:  # with a blank corner, they are certain to be labels
        raise DungeonBatchError(
            f"{path} has names in line {lines[above].number} and numbers below, but no column of grids. If the "
            f"numbers are one grid, pass {option('header', 'labels')}. If a column holds the grids, name it with "
            f"{option('column')}. If there is a row for each cell, gather the grids in DuckDB, with your own "
            f"names in: {CELLS_RECIPE}"
        )
    return [lines[above], *lines[first:]]


def _cropped(lines: list[Line]) -> list[Line]:
    """Without the empty rows and columns around the grid."""
    edges = {k: (places[0], places[-1]) for k, line in enumerate(lines) if (places := _filled(line))}
    if not edges:
        return []
    left, right = min(first for first, _ in edges.values()), max(last for _, last in edges.values())
    cropped = []
    for line in lines[: max(edges) + 1]:
        cells = line.cells.split(",")[left : right + 1] if line.width else []
        cropped.append(Line(line.number, len(cells), ",".join(cells)))
    return cropped
