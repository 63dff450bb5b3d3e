"""CSV and TSV: a table with a column of grids, which is streamed, or a sheet that is one grid."""

import csv
import io
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from dungeon_batch.inputs.formats import columns, csv_sheets, csv_tables, streams
from dungeon_batch.inputs.formats.csv_sheets import Row
from dungeon_batch.inputs.formats.csv_tables import Table
from dungeon_batch.inputs.formats.format import (
    Format,
    Hints,
    Piece,
    Request,
    in_one_stretch,
    scan_of,
    schema_of,
)
from dungeon_batch.outputs.receipts import Scan, Source
from dungeon_batch.spelling import option
from dungeon_batch.stores.store import Entry, Store

LARGEST_SHEET, LONGEST_LINE = 2**25, 2**26
_DELIMITERS = "\t;,"  # a comma stands inside cells more often than the others do, so it loses a tie
_SAMPLE_BYTES, _SAMPLE_LINES = 2**20, 2000
_SPACE_AFTER_QUOTE = re.compile(r'" +([,;\t\r\n]|$)')
_NEVER_CLOSED = "a quote in line {} is never closed"

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))  # the default holds no 200 x 200 grid


class _Dialect(NamedTuple):
    delimiter: str
    skipinitialspace: bool  # people type a space before a quote, but one that a program writes is data
    strict: bool  # otherwise, two stray quotes would join the rows between them into one value


def scan(store: Store, entry: Entry, hints: Hints) -> Scan:
    dialect, table = _understand(store, entry, hints)
    if table is None:
        return columns.scan_of_texts(_sheet(store, entry, dialect, hints), hints)
    count = size = 0
    filled: set[int] = set()
    for cells in table.body(entry.path, _rows(store, entry, dialect)):
        count, size = count + 1, size + sum(map(len, cells))
        if len(filled) < len(cells):
            filled.update(place for place, cell in enumerate(cells) if cell.strip())
    return hints.scan(table.schema(filled), [count], size)


def batches(store: Store, piece: Piece, request: Request) -> Iterator[pa.RecordBatch]:
    file, hints = piece.source, Hints.of(scan_of(piece))
    dialect, table = _understand(store, file, hints)
    if table is None:
        yield from columns.text_batches(_sheet(store, file, dialect, hints), request.names)
        return
    places = {
        name: table.names.index(name) for name in schema_of(scan_of(piece)).names if name in request.names
    }
    body = table.body(file.path, _rows(store, file, dialect))
    for rows in columns.in_batches((cells, sum(map(len, cells))) for cells in body):
        wanted = {
            name: pa.array([row[at] or None for row in rows], pa.string()) for name, at in places.items()
        }
        yield columns.batch_of(wanted, len(rows))


def _understand(store: Store, file: Entry | Source, hints: Hints) -> tuple[_Dialect, Table | None]:
    """The dialect under which the file's first lines make the most sense, and the table if they are one."""
    head, size = [], 0
    with closing(_lines(store, file)) as lines:
        for line in lines:
            head.append(line)
            size += len(line)
            if len(head) >= _SAMPLE_LINES or size >= (_SAMPLE_BYTES if len(head) > 20 else LARGEST_SHEET):
                break
    strict = not any(map(_SPACE_AFTER_QUOTE.search, head))  # which the strict mode refuses
    spaced = [mark for mark in _DELIMITERS if any(f'{mark} "' in line for line in head)]
    dialects = [_Dialect(mark, False, strict) for mark in _DELIMITERS]
    dialects += [_Dialect(mark, True, strict) for mark in spaced]
    try:
        samples = {
            dialect: list(csv.reader(head, **dialect._replace(strict=False)._asdict()))
            for dialect in dialects
        }
    except csv.Error as error:
        raise streams.damaged(file.path, f"it is not CSV ({error})") from None
    tables = [
        (dialect, table) for dialect in dialects if (table := csv_tables.find(samples[dialect], hints.column))
    ]
    if tables:
        return max(tables, key=lambda pair: pair[1].evidence)
    return max(dialects, key=lambda dialect: csv_sheets.evidence(samples[dialect])), None


def _sheet(store: Store, file: Entry | Source, dialect: _Dialect, hints: Hints) -> list[str]:
    return csv_sheets.grids(file.path, _rows(store, file, dialect, LARGEST_SHEET), hints.header)


def _rows(store: Store, file: Entry | Source, dialect: _Dialect, most: int | None = None) -> Iterator[Row]:
    # An added blank line is a row unless a quote is left open.
    reader = csv.reader(chain(_lines(store, file, most), ["\n"]), **dialect._asdict())
    number, held = 1, None
    try:
        for cells in reader:
            if held:
                yield held
            held, number = Row(number, cells), reader.line_num + 1
    except csv.Error as error:
        raise streams.damaged(file.path, _cause_of(error, number)) from None
    if held and held.cells:
        raise streams.damaged(file.path, _NEVER_CLOSED.format(held.number))


def _cause_of(error: csv.Error, line: int) -> str:
    if "end of data" in str(error):
        return _NEVER_CLOSED.format(line)
    if "expected after" in str(error):
        return (
            f"a value in line {line} goes on after its closing quote. Double each quote inside a quoted value"
        )
    return f"line {line} is not CSV ({error})"


def _lines(store: Store, file: Entry | Source, most: int | None = None) -> Generator[str, None, None]:
    size, last = 0, ""
    with streams.opened(store, file) as stream:
        text = io.TextIOWrapper(stream, "utf-8-sig", newline="")
        while line := text.readline(LONGEST_LINE):
            if len(line) == LONGEST_LINE:
                raise streams.too_large(file.path, "a line", LONGEST_LINE, "Save such grids as .npy.")
            is_excels_hint = not size and line.startswith("sep=") and len(line.rstrip("\r\n")) == len("sep=;")
            size += len(line)
            if most and max(size, file.size) > most:
                way_out = f"Save one grid as .npy, or name a table's column of grids with {option('column')}."
                raise streams.too_large(file.path, "a sheet with no column of grids", most, way_out)
            if line != "\r\n" or not last.endswith("\r"):  # on Windows, Python often ends a row in CR CR LF
                yield "\n" if is_excels_hint else line
            last = line


FORMAT = Format(in_one_stretch(scan), batches)
