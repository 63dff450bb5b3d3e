"""A CSV file with a row for each dungeon: where its header is, and which column holds the grids."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from dungeon_batch.errors import quoted
from dungeon_batch.inputs.formats import columns, streams
from dungeon_batch.inputs.formats.csv_sheets import NUMBER, Row

_BRACKETED = re.compile(r"[\w. ]*[\[({]\s*(?:[\w.]*array\()?[\[({].*[\])}]\s*[\])}][\w.=, ]*\)?;?", re.S)
_ROWS_OF_NUMBERS = re.compile(r"\[?[-\d \t,]+(?:[\r\n][-\d\s,]+|; ?-?\d+,? [-\d ,;]+)\]?")
_TITLE_ROWS = 50  # the header is looked for among these


@dataclass(frozen=True, slots=True)
class Table:
    first: int  # the rows before its body
    header: tuple[str, ...]  # blank where a column has no name
    grids: tuple[int, ...]  # the columns that may hold the dungeons
    evidence: tuple[int, int]  # the whole grids in the sample, and the names in the header

    @property
    def names(self) -> list[str]:
        return [
            name or (columns.DUNGEON if (place,) == self.grids else f"column_{place + 1}")
            for place, name in enumerate(self.header)
        ]

    def schema(self, filled: Collection[int]) -> pa.Schema:
        """A column with neither a name nor a value is left out."""
        return pa.schema(
            columns.grid_field(name) if place in self.grids else pa.field(name, pa.string())
            for place, name in enumerate(self.names)
            if self.header[place] or place in filled
        )

    def body(self, path: str, rows: Iterable[Row]) -> Iterator[list[str]]:
        """The rows that are not empty, each as wide as the header."""
        width = len(self.header)
        for number, cells in islice(rows, self.first, None):
            if len(cells) > width and (extra := next(filter(str.strip, cells[width:]), None)):
                raise streams.damaged(
                    path,
                    f"line {number} has more than the header's {width} fields, such as {quoted(extra[:20])}. "
                    "Put quotes around a value that holds the delimiter",
                )
            if any(map(str.strip, cells)) or (cells == [""] and width == 1):  # so pandas writes a lone null
                yield cells[:width] + [""] * (width - len(cells))


def find(rows: Sequence[Sequence[str]], column: str | None) -> Table | None:
    """The table that a file's first rows begin, if they do."""
    rows = [[cell.strip() for cell in row] for row in rows]
    grids = [(k, place) for k, row in enumerate(rows) for place, cell in enumerate(row) if _is_grid(cell)]
    above = range(min(grids[0][0] if grids else len(rows), _TITLE_ROWS))
    places = sorted({place for _, place in grids})

    def width(k: int) -> int:
        return sum(map(bool, rows[k]))

    def named(k: int) -> list[int]:
        """The columns whose names say that they hold the grids. "Level,3" above a sheet is only a title."""
        if column is not None:
            return [place for place, name in enumerate(rows[k]) if name.lower() == column.lower()]
        usual = [place for place, name in enumerate(rows[k]) if columns.is_usual(name)]
        if grids:
            return [place for place in usual if place in places]
        below = [row for row in rows[k + 1 :] if any(row)]
        return [
            place
            for place in usual
            if not below or (width(k) > 1 and any(_is_text(row[place]) for row in below if place < len(row)))
        ]

    headers = [k for k in above if named(k)]
    if not headers and not grids:
        return None
    if not headers:
        least = min(width(grids[0][0]), 2) if places[0] == 0 else 1  # a title stands in the first column
        headers = [k for k in above if width(k) >= least and _could_name(rows[k], places[0])]
    if not headers:
        first = next(
            k for k in range(len(rows)) if len(rows[k]) > 1 or k == grids[0][0] or _has_bracket(rows[k])
        )
        return Table(first, ("",) * max(map(len, rows)), tuple(places), (len(grids), 0))
    top = max(headers, key=width)
    if (
        column is None and not grids and len(named(top)) > 1
    ):  # beside another, a "level" is a label such as "easy"
        chosen = [place for place in named(top) if rows[top][place].lower() != "level"]
    else:
        chosen = named(top) or places
    return Table(top + 1, tuple(rows[top]), tuple(chosen), (len(grids), width(top)))


def _is_grid(cell: str) -> bool:
    return bool(_BRACKETED.fullmatch(cell) or _ROWS_OF_NUMBERS.fullmatch(cell))


def _is_text(cell: str) -> bool:
    return bool(cell) and not NUMBER.fullmatch(cell)


def _has_bracket(cells: Sequence[str]) -> bool:
    return any(cell.startswith(("[", "(", "{")) for cell in cells)


def _could_name(row: Sequence[str], place: int) -> bool:
    return place < len(row) and bool(row[place]) and not _has_bracket([row[place]])
