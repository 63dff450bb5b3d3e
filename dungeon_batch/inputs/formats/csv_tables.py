"""A CSV file with a row for each dungeon: where its header is, and which column holds the grids."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa

from dungeon_batch.errors import quoted
from dungeon_batch.inputs.formats import columns, streams
from dungeon_batch.inputs.formats.csv_sheets import Row
from dungeon_batch.inputs.formats.plain_numbers import NUMBER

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

    top = max((k for k in above if named(k)), key=width, default=None)
    if top is None and not grids:
        return None
    if top is None:
        top = _header([rows[k] for k in above], rows[grids[0][0]], places[0])
    if top is None:
        first = next(k for k, row in enumerate(rows) if k == grids[0][0] or not _is_title(row))
        return Table(first, ("",) * max(map(len, rows)), tuple(places), (len(grids), 0))
    chosen = named(top) or sorted({*places, *_rivals(rows[top], rows[top + 1 :])})
    if column is None and not grids and len(chosen) > 1:
        # Beside another, a "level" is a label such as "easy".
        chosen = [place for place in chosen if rows[top][place].lower() != "level"]
    return Table(top + 1, tuple(rows[top]), tuple(chosen), (len(grids), width(top)))


def _header(above: Sequence[Sequence[str]], record: Sequence[str], place: int) -> int | None:
    """Which of the rows above the first record that has a grid is the header. Those below it have bad grids."""
    least = min(sum(map(bool, record)), 2) if place == 0 else 1  # a title stands in the first column
    headers = [
        k for k, row in enumerate(above) if sum(map(bool, row)) >= least and _could_name(row, record, place)
    ]

    def fields_named(k: int) -> int:
        """Of the record's, but for the first: pandas' index has no name."""
        return sum(bool(name and value) for name, value in zip(above[k][1:], record[1:], strict=False))

    return max(headers, key=fields_named, default=None)  # the first of equals, so that no record is lost


def _rivals(header: Sequence[str], body: Sequence[Sequence[str]]) -> list[int]:
    """Columns with a usual name and numbers in it, which a list of doors must not push aside."""
    return [
        place
        for place, name in enumerate(header)
        if columns.is_usual(name)
        and any(columns.could_be_grid(row[place]) for row in body if place < len(row))
    ]


def _is_grid(cell: str) -> bool:
    return bool(_BRACKETED.fullmatch(cell) or _ROWS_OF_NUMBERS.fullmatch(cell))


def _is_text(cell: str) -> bool:
    return bool(cell) and not NUMBER.fullmatch(cell)


def _is_value(cell: str) -> bool:
    """Whether it is what stands below a name: numbers, or a grid that may be broken."""
    return cell.startswith(("[", "(", "{")) or bool(NUMBER.fullmatch(cell)) or columns.could_be_grid(cell)


def _is_title(row: Sequence[str]) -> bool:
    return len(row) <= 1 and not any(map(_is_value, row))


def _could_name(row: Sequence[str], record: Sequence[str], place: int) -> bool:
    if place >= len(row) or not row[place]:
        return False
    names = [cell for cell in row if cell]
    if names == list(map(str, range(len(names)))):  # pandas numbers the columns that have no name
        return True
    if len(names) == 1 and names[0].isdigit() and any(map(_BRACKETED.fullmatch, record)):
        return True  # a count or a year, and no grid of one cell
    others = [cell for at, cell in enumerate(row) if cell and at != place]
    return not _is_value(row[place]) and not (others and all(map(NUMBER.fullmatch, others)))
