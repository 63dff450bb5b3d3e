"""CSV and TSV: a table with a column of grids, which is streamed, or a sheet that is one grid.

The records are split here because Python's `csv` cannot tell `""` from nothing, and pyarrow's lets a stray
quote swallow rows.
"""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

import pyarrow as pa
from msgspec import structs

from dungeon_batch.engine.storage.failures import damaged
from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.inputs.formats import csv_tables, streams
from dungeon_batch.inputs.formats.csv_tables import CsvRecord, CsvTable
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

LONGEST_LINE, _MOST_FIELDS = 2**26, 10_000
_DELIMITERS = "\t;|,"  # in order of preference; the comma is last, since grids contain commas
_CHUNK, _SAMPLE_RECORDS = 2**20, 2000
_LINE = re.compile(r"([^\r\n]*+)(?:\r{0,2}\n|\r|\Z)")  # on Windows, Python often ends a row in CR CR LF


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
) -> tuple[CsvTable | None, Iterator[CsvRecord]]:
    """Return the table (None for a sheet) and all the records, in the dialect that best fits the first lines."""
    head = text.read(_CHUNK) + text.readline(LONGEST_LINE)
    if "\0" in head[:4]:  # UTF-16 without a byte order mark
        raise streams.not_utf8(path)
    tables = {}
    for dialect in (_Dialect(mark, backslashes) for mark in _DELIMITERS):
        tables[dialect] = csv_tables.find(list(islice(_sample(head, dialect), _SAMPLE_RECORDS)), hints.column)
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


def _records(path: str, buffered: str, read: Callable[[int], str], dialect: _Dialect) -> Iterator[CsvRecord]:
    """Yield every record. `buffered` is the text that has been read so far, and `read` returns more."""
    at, number, has_more = 0, 1, True
    while at < len(buffered) or has_more:
        record = dialect.record.match(buffered, at)
        is_open = not record and dialect.open_quote.match(buffered, at)
        if has_more and (is_open or (record and record.end() + 2 >= len(buffered))):
            # The record may continue in the text that has not been read yet.
            if len(buffered) - at > LONGEST_LINE:
                advice = f"Check the quotes of line {number}, or save such grids as .npy."
                raise streams.too_large(path, "a record", LONGEST_LINE, advice)
            more = read(max(_CHUNK, len(buffered) - at))
            buffered, at, has_more = buffered[at:] + more, 0, bool(more)
        elif record:
            yield CsvRecord(number, dialect.split(record[1]))
            at, number = record.end(), number + 1 + record[1].count("\n")
        elif is_open:
            raise _BadQuotes(f"a quote in line {number} is never closed")
        elif (line := _LINE.match(buffered, at)) and line[1].count(dialect.delimiter) > _MOST_FIELDS:
            raise DungeonBatchError(
                f"{path}: line {number} has over {_MOST_FIELDS:,} fields. Quote its grid."
            )
        else:
            raise _BadQuotes(f"a value in line {number} goes on after its closing quote")


FORMAT = Format(first_pass=sequential_pass(scan), batches=batches, is_text=True, may_be_prose=True)
