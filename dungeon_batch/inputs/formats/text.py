"""A text file: one grid, one a line, paragraphs, or the judges' form. It is held whole."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import pyarrow as pa

from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.inputs.formats import columns, plain_numbers, streams
from dungeon_batch.inputs.formats.format import Format, Hints, Piece, Request, in_one_stretch, scan_of
from dungeon_batch.inputs.formats.plain_numbers import Line
from dungeon_batch.outputs.receipts import Scan, Source
from dungeon_batch.stores.store import Entry, Store

LARGEST, MOST_LINES = 2**25, 1_000_000
_WAY_OUT = "Split it, or write JSON Lines or .npy, which have no limit."
_OPENING = re.compile(r"[\[({]")
_GRID_BEGINS = re.compile(r"[\[({]\s*(?:[\w.]*array\()?[\[({]")
_NOT_ONLY_TABS = re.compile(r"[ ,;#\[({]")
_TWO_CELLS = re.compile(r"\d[ \t,]+[-+]?\d")


def scan(store: Store, entry: Entry, hints: Hints) -> Scan:
    return columns.scan_of_texts(_grids(store, entry, hints.header), hints)


def batches(store: Store, piece: Piece, request: Request) -> Iterator[pa.RecordBatch]:
    return columns.text_batches(_grids(store, piece.source, scan_of(piece).header), request.names)


def _grids(store: Store, file: Entry | Source, header: str) -> list[str]:
    text = streams.text_of(file.path, streams.whole(store, file, "a text file", LARGEST, _WAY_OUT))
    if max(text.count("\n"), text.count("\r")) > MOST_LINES:
        raise DungeonBatchError(f"{file.path}: a text file may have at most {MOST_LINES:,} lines. {_WAY_OUT}")
    lines = re.split(r"\r*\n|\r", text)
    if "\t" in text:
        lines = [line for _, block in groupby(lines, _is_content) for line in _blanks_marked(list(block))]
    lines = [line.strip() for line in lines]
    content = [line for line in lines if not line.startswith("#")]
    if any(map(_OPENING.search, content)):
        return _bracketed(file.path, lines)
    if any(";" in line.rstrip("; ") and _TWO_CELLS.search(line) for line in content):
        # As in MATLAB: 1 2; 3 4
        paragraphs = [
            [Line.of(number, _cells(row)) for row in line.removesuffix(";").split(";")]
            for number, line in _numbered(lines)
        ]
    else:
        paragraphs = _paragraphs(file.path, lines)
    return plain_numbers.grids(file.path, paragraphs, header)


def _is_content(line: str) -> bool:
    return line.strip()[:1] not in ("", "#")


def _blanks_marked(block: list[str]) -> list[str]:
    """Excel's tab-delimited text has a tab for each cell, blank or not. The cells after a blank must not move up."""
    if len({line.count("\t") for line in block}) > 1 or any(map(_NOT_ONLY_TABS.search, block)):
        return block
    rows = [line.split("\t") for line in block]
    filled = [column for column in zip(*rows, strict=True) if any(column)]  # the others only indent
    rows = list(map(list, zip(*filled, strict=True)))
    if not any(after and not cell for row in rows for cell, after in pairwise(row)):
        return block
    return ["\t".join(cell or "null" for cell in row) for row in rows]


def _numbered(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Those that are neither blank nor a comment."""
    return ((number, line) for number, line in enumerate(lines, 1) if line and not line.startswith("#"))


def _cells(line: str) -> list[str]:
    line = line.removesuffix(";").strip()
    separator = next((mark for mark in ";," if mark in line), None)
    return [cell.strip() for cell in line.removesuffix(",").split(separator)] if separator else line.split()


def _paragraphs(path: str, lines: Sequence[str]) -> list[list[Line]]:
    paragraphs: list[list[Line]] = []
    last = 0
    for number, line in _numbered(lines):
        between = lines[last : number - 1]
        if not paragraphs or "" in between:
            paragraphs.append([])
        elif between:
            raise DungeonBatchError(
                f"{path} can be read in two ways: the comment in line {last + 1} may end a grid, or stand inside "
                "one. Put a blank line before it, or remove it."
            )
        paragraphs[-1].append(Line.of(number, _cells(line)))
        last = number
    return paragraphs


def _bracketed(path: str, lines: Sequence[str]) -> list[str]:
    """A grid ends with the line that closes its brackets. One that leaves them open costs only its own row."""
    grids: list[list[str]] = []
    count, depth = None, 0
    for number, line in _numbered(lines):
        if depth <= 0 and not _OPENING.search(line):
            if grids or count is not None or not re.fullmatch(r"[0-9]{1,9}", line):
                raise streams.damaged(
                    path,
                    f"line {number} stands outside the brackets of any grid. Remove it, or begin it with #",
                )
            count = int(line)
            continue
        if depth <= 0 or _GRID_BEGINS.search(line):
            grids.append([])
            depth = 0
        grids[-1].append(line)
        depth += sum(map(line.count, "[({")) - sum(map(line.count, "])}"))
    if count not in (None, len(grids)):
        raise streams.damaged(path, f"its first line announces {count} grids, but there are {len(grids)}")
    return ["\n".join(grid).removesuffix(",") for grid in grids]


FORMAT = Format(in_one_stretch(scan), batches)
