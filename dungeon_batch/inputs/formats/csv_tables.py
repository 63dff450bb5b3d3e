"""A CSV file with a row for each dungeon: find its header, and yield its data rows."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from dungeon_batch.errors import DungeonBatchError, quoted
from dungeon_batch.grids.grammar import CELL
from dungeon_batch.grids.layout import NAMES
from dungeon_batch.inputs.formats import streams

# These are rough: they only tell a table's body from its header, and from the lines of a sheet.
_BRACKETED = re.compile(r"[\w. =]*[\[({]\s*(?:[\w.]*array\()?[\[({].*[\])}]\s*[\])}][\w.=, ]*\)?;?", re.S)
_ROWS_OF_NUMBERS = re.compile(r"\[?[-\d \t,]+(?:[\r\n][-\d\s,]+|; ?-?\d+,? [-\d ,;]+)\]?")
_VALUE = re.compile(r"[\[({].*|[-+\d][-+\d\s,;.eE]*|null|none|nan|na|#?n/a|\\n", re.I | re.S)
_TITLE_ROWS = 50  # the header must be within this many rows

Row = Sequence[str]


class CsvRecord(NamedTuple):
    number: int  # of the line on which it begins
    cells: list[str | None]


@dataclass(frozen=True, slots=True)
class CsvTable:
    """The header of a CSV table, and where its data begins."""

    first: int  # the number of records before the data
    header: tuple[str, ...]  # blank where a column has no name
    grid_columns: tuple[int, ...]  # the columns that seem to hold grids
    evidence: tuple[int, int]  # the counts of grids and of names; the dialect with the most is chosen

    @property
    def names(self) -> list[str]:
        return [
            name or (streams.DUNGEON if (place,) == self.grid_columns else f"column_{place + 1}")
            for place, name in enumerate(self.header)
        ]

    def schema(self, filled: Collection[int]) -> pa.Schema:
        """Return the schema, without unnamed columns that are not among the `filled` ones."""
        names = (name for place, name in enumerate(self.names) if self.header[place] or place in filled)
        return pa.schema((name, pa.string()) for name in names)

    def body(self, path: str, records: Iterable[CsvRecord]) -> Iterator[list[str | None]]:
        """Yield the rows that are neither empty nor comments, each as wide as the header."""
        width = len(self.header)
        for number, cells in islice(records, self.first, None):
            filled = [cell for cell in cells if cell and not cell.isspace()]
            if not filled and not (cells == [""] and width == 1):  # "" is how pandas writes a lone null
                continue
            could_be_data = len(cells) == width > 1
            if (cells[0] or "").startswith("#") and not could_be_data and not any(map(_is_grid, filled)):
                continue
            if extra := next((cell for cell in cells[width:] if cell in filled), None):
                raise DungeonBatchError(
                    f"{path}: line {number} has more than the header's {width} fields, such as {quoted(extra[:20])}. "
                    "Put quotes around a value that holds the delimiter."
                )
            cells = cells[:width] + [None] * (width - len(cells))
            for place in self.grid_columns:
                cells[place] = cells[place] or None
            yield cells


def find(rows: Sequence[Row], column: str | None) -> CsvTable | None:
    """Return the table that these first rows of a file belong to, or None if the file is a sheet."""
    grids = [(k, place) for k, row in enumerate(rows) for place, cell in enumerate(row) if _is_grid(cell)]
    places = tuple(sorted({place for _, place in grids}))
    start = grids[0][0] if grids else len(rows)  # the first row that has a grid
    wanted = NAMES if column is None else (column.lower(),)
    above = [
        _with_row_name_column(row, rows[start:], places, wanted) for row in rows[: min(start, _TITLE_ROWS)]
    ]

    def named(k: int) -> list[int]:
        """Return the columns of grids that row k would name, if it were the header."""
        matching = [place for place, name in enumerate(above[k]) if name.lower() in wanted]
        if column is not None or not matching:
            return matching
        if grids:
            return matching if len(above[k]) == len(rows[start]) else [p for p in matching if p in places]
        if not (below := [row for row in rows[k + 1 :] if any(row)]):
            return matching
        # "Level,3" above a sheet is only a title, so there must be more than numbers below the name.
        return [place for place in matching if _width(above[k]) > 1 and _has_text(below, place)]

    headers = list(filter(named, range(len(above))))
    top = max(headers, key=lambda k: (not _is_comment(above[k]), _width(above[k])), default=None)
    if top is None and grids:
        top = _header(above, rows[start], places[0])
    if top is not None:
        columns = tuple(place for place in sorted({*places, *named(top)}) if place < len(above[top]))
        return CsvTable(top + 1, tuple(above[top]), columns, (len(grids), _width(above[top])))
    if not grids:
        return None
    # The table has no header.
    first = next(k for k, row in enumerate(rows) if k == start or not _is_title(row))
    width = max(len(row) for k, row in enumerate(rows) if k == start or not _is_comment(row))
    return CsvTable(first, ("",) * width, tuple(p for p in places if p < width), (len(grids), 0))


def _has_text(rows: Sequence[Row], place: int) -> bool:
    """Return True if this column has a value that is not a number."""
    return any(row[place] and not CELL.fullmatch(row[place]) for row in rows if place < len(row))


def _with_row_name_column(
    row: Row, body: Sequence[Row], places: Sequence[int], wanted: Collection[str]
) -> Row:
    """Return the row, with a blank name in front if it is R's header, which omits the column of row names."""
    records = [record for record in body[:100] if any(record)]
    is_short = {len(record) for record in records} == {len(row) + 1} and all(row) and 0 not in places
    if not is_short or not any(record[-1] for record in records) or _is_comment(row):
        return row
    fits_as_it_is = any(name.lower() in wanted and place in places for place, name in enumerate(row))
    return row if fits_as_it_is or len({record[0] for record in records}) < len(records) else ["", *row]


def _header(above: Sequence[Row], record: Row, place: int) -> int | None:
    """Return the index of the header among the rows above the first record that has a grid, or None."""
    least = min(_width(record), 2) if place == 0 else 1  # a title stands in the first column
    headers = []
    for k, row in enumerate(above):
        if _width(row) >= least and _could_be_header(row, record, place):
            headers.append(k)
        elif len(row) == len(record) and _VALUE.fullmatch(row[place]) and not _is_comment(row):
            break  # the body has begun

    def rank(k: int) -> tuple[bool, int]:
        named = sum(bool(name and value) for name, value in zip(above[k][1:], record[1:], strict=False))
        return not _is_comment(above[k]), named  # the first column is left out: pandas' index has no name

    return max(headers, key=rank, default=None)  # the first of equals, so that no record is lost


def _could_be_header(row: Row, record: Row, place: int) -> bool:
    """Return True if `row` could be the header of `record`, whose grid is in column `place`."""
    if place >= len(row) or not row[place] or (_is_comment(row) and len(row) != len(record)):
        return False
    names = [cell for cell in row if cell]
    if names == list(map(str, range(len(names)))):  # pandas numbers the columns that have no name
        return True
    if len(names) == 1 and names[0].isdigit() and any(map(_BRACKETED.fullmatch, record)):
        return True  # a name such as 2024, and not a grid of one cell
    has_number = any(
        CELL.fullmatch(name) and CELL.fullmatch(value) for name, value in zip(row, record, strict=False)
    )
    return not _VALUE.fullmatch(row[place]) and not has_number


def _width(row: Row) -> int:
    """Return how many cells are not empty."""
    return sum(map(bool, row))


def _is_grid(cell: str) -> bool:
    """Return True if the cell looks like a grid. Of a long one, only the ends are looked at."""
    ends = cell if len(cell) < 4000 else cell[:2000] + cell[-2000:]
    return bool(_BRACKETED.fullmatch(ends) or _ROWS_OF_NUMBERS.fullmatch(ends))


def _is_comment(row: Row) -> bool:
    return row[0].startswith(("#", "sep="))


def _is_title(row: Row) -> bool:
    return row[0].startswith("sep=") or (len(row) == 1 and not _VALUE.fullmatch(row[0]))
