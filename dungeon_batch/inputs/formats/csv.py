"""CSV and TSV: a table with a column of grids, which is streamed, or a sheet that is one grid.

The records are split here because Python's `csv` cannot tell `""` from nothing, and pyarrow's lets a stray
quote swallow rows.
"""

import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
from msgspec import structs

from dungeon_batch.engine.storage.failures import damaged
from dungeon_batch.errors import DungeonBatchError, quoted
from dungeon_batch.grids.grammar import CELL
from dungeon_batch.grids.layout import NAMES
from dungeon_batch.inputs.formats import streams
from dungeon_batch.inputs.formats.format import (
    Format,
    Hints,
    Piece,
    RawFile,
    Request,
    schema_of,
    sequential_pass,
)
from dungeon_batch.inputs.formats.text import scan_of_texts, sheet_grids, text_batches
from dungeon_batch.outputs.receipts import Scan

_LONGEST_LINE, _MOST_FIELDS = 2**26, 10_000
_DELIMITERS = "\t;|,"  # in order of preference; the comma is last, since grids contain commas
_CHUNK, _SAMPLE_RECORDS = 2**20, 2000
_LINE = re.compile(r"([^\r\n]*+)(?:\r{0,2}\n|\r|\Z)")  # on Windows, Python often ends a row in CR CR LF
# These are rough: they only tell a table's body from its header, and from the lines of a sheet.
_BRACKETED = re.compile(r"[\w. =]*[\[({]\s*(?:[\w.]*array\()?[\[({].*[\])}]\s*[\])}][\w.=, ]*\)?;?", re.S)
_ROWS_OF_NUMBERS = re.compile(r"\[?[-\d \t,]+(?:[\r\n][-\d\s,]+|; ?-?\d+,? [-\d ,;]+)\]?")
_VALUE = re.compile(r"[\[({].*|[-+\d][-+\d\s,;.eE]*|null|none|nan|na|#?n/a|\\n", re.I | re.S)
_TITLE_ROWS = 50  # the header must be within this many rows

_Row = Sequence[str]


class _CsvRecord(NamedTuple):
    number: int  # of the line on which it begins
    cells: list[str | None]


class _Dialect:
    """A delimiter and a way to escape quotes: doubled, or after a backslash as Spark and R write them."""

    def __init__(self, delimiter: str, backslashes: bool) -> None:
        self.delimiter, self.backslashes = delimiter, backslashes
        mark = re.escape(delimiter)
        inside = r'(?:[^"\\]++|\\.)*+' if backslashes else r'(?:[^"]++|"")*+'
        field = rf'(?: *+"{inside}" *+|(?! *")[^{mark}\r\n]*+)'
        fields = rf"(?:{field}{mark}){{0,{_MOST_FIELDS}}}+"
        self.record = re.compile(rf"({fields}{field})(?:\r{{0,2}}\n|\r|\Z)", re.S)
        self.open_quote = re.compile(rf'{fields} *"{inside}\\?\Z', re.S)
        self._field = re.compile(rf'(?: *(")({inside})" *|([^{mark}]*)){mark}', re.S)

    def split(self, record: str) -> list[str | None]:
        """Return a valid record's values. An empty field is null, and `""` is an empty string."""
        if '"' not in record:
            return [cell or None for cell in record.split(self.delimiter)]
        fields = self._field.findall(record + self.delimiter)
        return [self._unescaped(inside) if quote else bare or None for quote, inside, bare in fields]

    def _unescaped(self, text: str) -> str:
        return re.sub(r'\\(["\\])', r"\1", text) if self.backslashes else text.replace('""', '"')


class _BadQuotes(DungeonBatchError):
    """The file does not fit the dialect."""


def scan(file: RawFile, hints: Hints) -> Scan:
    """Scan the file with doubled quotes, as the standard says. If that fails, try backslash escapes."""
    try:
        return _scan(file, hints, backslashes=False)
    except _BadQuotes as error:
        with suppress(_BadQuotes):
            return _scan(file, hints, backslashes=True)
        cause = str(error)
    if "never closed" in cause:
        raise damaged(file.path, cause)
    raise DungeonBatchError(
        f"{file.path}: {cause}. Put quotes around such a value, and double each quote in it."
    )


def _scan(file: RawFile, hints: Hints, backslashes: bool) -> Scan:
    """Scan the file as a table, or else as a sheet."""
    with _text(file) as text:
        table, records = _table_and_records(file.path, text, hints, backslashes)
        if table:
            count = size = 0
            filled: set[int] = set()  # the columns that have a value
            for cells in table.body(file.path, records):
                count, size = count + 1, size + _size(cells)
                if len(filled) < len(cells):
                    filled.update(place for place, cell in enumerate(cells) if cell and cell.strip())
            scan = hints.scan(table.schema(filled), [count], size)
            return structs.replace(scan, backslashes=backslashes)
    return scan_of_texts(sheet_grids(file, hints.header), hints)


def batches(file: RawFile, piece: Piece, request: Request) -> Iterator[pa.RecordBatch]:
    scan = piece.scan
    if scan.bracketed:  # a sheet
        yield from text_batches(sheet_grids(file, scan.header), request.names)
        return
    with _text(file) as text:
        table, records = _table_and_records(file.path, text, Hints.of(scan), scan.backslashes)
        wanted = [name for name in schema_of(scan).names if name in request.names]
        if table is None or not set(wanted) <= set(table.names):
            raise DungeonBatchError(
                f"{file.path} no longer has the columns that were recorded. Solve it again."
            )
        places = {name: table.names.index(name) for name in wanted}
        for rows in streams.in_batches((cells, _size(cells)) for cells in table.body(file.path, records)):
            arrays = {name: pa.array([row[at] for row in rows], pa.string()) for name, at in places.items()}
            yield streams.batch_of(arrays, len(rows))


def _size(cells: list[str | None]) -> int:
    return sum(map(len, filter(None, cells)))


@contextmanager
def _text(file: RawFile) -> Iterator[io.TextIOWrapper]:
    with streams.opened(file) as stream:
        yield io.TextIOWrapper(stream, "utf-8-sig", newline="")


def _table_and_records(
    path: str, text: io.TextIOWrapper, hints: Hints, backslashes: bool
) -> tuple["_CsvHeader | None", Iterator[_CsvRecord]]:
    """Return the table (None for a sheet) and all the records, in the dialect that best fits the first lines."""
    head = text.read(_CHUNK) + text.readline(_LONGEST_LINE)
    if "\0" in head[:4]:  # UTF-16 without a byte order mark
        raise streams.not_utf8(path)
    tables = {}
    for dialect in (_Dialect(mark, backslashes) for mark in _DELIMITERS):
        tables[dialect] = _find_table(list(islice(_sample(head, dialect), _SAMPLE_RECORDS)), hints.column)
    dialect, table = max(tables.items(), key=lambda pair: pair[1].evidence if pair[1] else ())
    return table, _records(path, head, text.read, dialect)


def _sample(head: str, dialect: _Dialect) -> Iterator[list[str]]:
    """Yield the first records. One with bad quotes is split as if it had none, and refused when it is read."""
    at = 0
    while at < len(head):
        record = dialect.record.match(head, at)
        line = record or _LINE.match(head, at)
        assert line
        cells = dialect.split(line[1]) if record else line[1].split(dialect.delimiter, _MOST_FIELDS)
        yield [(cell or "").strip() for cell in cells]
        at = line.end()


def _records(path: str, buffered: str, read: Callable[[int], str], dialect: _Dialect) -> Iterator[_CsvRecord]:
    """Yield every record. `buffered` is the text that has been read so far, and `read` returns more."""
    at, number, has_more = 0, 1, True
    while at < len(buffered) or has_more:
        record = dialect.record.match(buffered, at)
        is_open = not record and dialect.open_quote.match(buffered, at)
        if has_more and (is_open or (record and record.end() + 2 >= len(buffered))):
            # The record may continue in the text that has not been read yet.
            if len(buffered) - at > _LONGEST_LINE:
                advice = f"Check the quotes of line {number}, or save such grids as .npy."
                raise streams.too_large(path, "a record", _LONGEST_LINE, advice)
            more = read(max(_CHUNK, len(buffered) - at))
            buffered, at, has_more = buffered[at:] + more, 0, bool(more)
        elif record:
            yield _CsvRecord(number, dialect.split(record[1]))
            at, number = record.end(), number + 1 + record[1].count("\n")
        elif is_open:
            raise _BadQuotes(f"a quote in line {number} is never closed")
        elif (line := _LINE.match(buffered, at)) and line[1].count(dialect.delimiter) > _MOST_FIELDS:
            raise DungeonBatchError(
                f"{path}: line {number} has over {_MOST_FIELDS:,} fields. Quote its grid."
            )
        else:
            raise _BadQuotes(f"a value in line {number} goes on after its closing quote")


# Tables: where the header is, and which rows are data


@dataclass(frozen=True, slots=True)
class _CsvHeader:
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

    def body(self, path: str, records: Iterable[_CsvRecord]) -> Iterator[list[str | None]]:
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


def _find_table(rows: Sequence[_Row], column: str | None) -> _CsvHeader | None:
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
        return _CsvHeader(top + 1, tuple(above[top]), columns, (len(grids), _width(above[top])))
    if not grids:
        return None
    # The table has no header.
    first = next(k for k, row in enumerate(rows) if k == start or not _is_title(row))
    width = max(len(row) for k, row in enumerate(rows) if k == start or not _is_comment(row))
    return _CsvHeader(first, ("",) * width, tuple(p for p in places if p < width), (len(grids), 0))


def _has_text(rows: Sequence[_Row], place: int) -> bool:
    """Return True if this column has a value that is not a number."""
    return any(row[place] and not CELL.fullmatch(row[place]) for row in rows if place < len(row))


def _with_row_name_column(
    row: _Row, body: Sequence[_Row], places: Sequence[int], wanted: Collection[str]
) -> _Row:
    """Return the row, with a blank name in front if it is R's header, which omits the column of row names."""
    records = [record for record in body[:100] if any(record)]
    is_short = {len(record) for record in records} == {len(row) + 1} and all(row) and 0 not in places
    if not is_short or not any(record[-1] for record in records) or _is_comment(row):
        return row
    fits_as_it_is = any(name.lower() in wanted and place in places for place, name in enumerate(row))
    return row if fits_as_it_is or len({record[0] for record in records}) < len(records) else ["", *row]


def _header(above: Sequence[_Row], record: _Row, place: int) -> int | None:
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


def _could_be_header(row: _Row, record: _Row, place: int) -> bool:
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


def _width(row: _Row) -> int:
    """Return how many cells are not empty."""
    return sum(map(bool, row))


def _is_grid(cell: str) -> bool:
    """Return True if the cell looks like a grid. Of a long one, only the ends are looked at."""
    ends = cell if len(cell) < 4000 else cell[:2000] + cell[-2000:]
    return bool(_BRACKETED.fullmatch(ends) or _ROWS_OF_NUMBERS.fullmatch(ends))


def _is_comment(row: _Row) -> bool:
    return row[0].startswith(("#", "sep="))


def _is_title(row: _Row) -> bool:
    return row[0].startswith("sep=") or (len(row) == 1 and not _VALUE.fullmatch(row[0]))


FORMAT = Format(first_pass=sequential_pass(scan), batches=batches, is_text=True, may_be_prose=True)
