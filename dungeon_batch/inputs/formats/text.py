"""Text files, and sheets: CSV files whose cells are the cells of one grid.

A text file holds one grid, a grid on each line, blocks between blank lines, or the input of a coding contest.
This module reads a file whole and cuts it into one text for each grid, which `grids/text.py` parses later.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import structs

from dungeon_batch.engine.storage.failures import damaged
from dungeon_batch.errors import DungeonBatchError, option
from dungeon_batch.grids import grammar, headers, sheet_labels
from dungeon_batch.grids.layout import CELLS_SQL, NoDungeonsError
from dungeon_batch.grids.text import decode, encode
from dungeon_batch.inputs.formats import streams
from dungeon_batch.inputs.formats.format import Format, Hints, Piece, RawFile, Request, sequential_pass
from dungeon_batch.outputs.receipts import Scan

_LARGEST, _MOST_LINES = 2**25, 1_000_000
_ADVICE = "Split it, or write JSON Lines or .npy, which have no limit."
_OPENING = re.compile(r"[\[{(](?<!\d\()")  # an opening bracket, but not that of np.int64(
_GRID_BEGINS = re.compile(r"[\[({]\s*(?:[\w.]*array\()?[\[({]")
_TWO_CELLS = re.compile(r"\d(?:[ \t]+(?!\d{3}\b)|,[ \t]+|,(?=[-+])|,\d+,)[-+]?\d")  # but not 1,5 or 1 500
_COUNT = re.compile(r"\s*(\d{1,9})[\s,;]*", re.A)
_SIZE = re.compile(r"\s*([1-9]\d{0,8})[\s,;]+([1-9]\d{0,8})(?:[\s,;]+|$)", re.A)
_LONGEST_ROW = 2**22
_PADDING = ' \t,;|"'
_NUMERIC_CELL = re.compile(rf'(?:^|[\t,;|])[ "]*(?:{grammar.CELL.pattern})[ "]*(?=[\t,;|]|$)')
_WORD = re.compile(r"[^\W\d_]{3}")


class _Line(NamedTuple):
    """A line of the file, with its number from 1."""

    number: int
    text: str

    @property
    def is_content(self) -> bool:
        return bool(self.text.strip()) and not grammar.COMMENT.match(self.text)

    @property
    def width(self) -> int:
        """How many values the line has."""
        return len(self.text.replace(",", " ").replace(";", " ").split())


def scan(file: RawFile, hints: Hints) -> Scan:
    return scan_of_texts(_cut_into_grids(file.path, _lines_of(file), hints.header), hints)


def batches(file: RawFile, piece: Piece, request: Request) -> Iterator[pa.RecordBatch]:
    return text_batches(_cut_into_grids(file.path, _lines_of(file), piece.scan.header), request.names)


def scan_of_texts(grids: Sequence[str], hints: Hints) -> Scan:
    """Return the scan of a file that is read as one column of these texts, which have no header left."""
    scan = hints.scan(pa.schema([(streams.DUNGEON, pa.string())]), [len(grids)], sum(map(len, grids)))
    return structs.replace(scan, bracketed=True)


def text_batches(grids: Iterable[str], names: Collection[str]) -> Iterator[pa.RecordBatch]:
    for texts in streams.in_batches((grid, len(grid)) for grid in grids):
        yield streams.batch_of(
            {streams.DUNGEON: pa.array(texts, pa.string())} if streams.DUNGEON in names else {}, len(texts)
        )


def _lines_of(file: RawFile, what: str = "a text file", advice: str = _ADVICE) -> list[_Line]:
    text = streams.text_of(file.path, streams.read_whole(file, what, _LARGEST, advice))
    if max(text.count("\n"), text.count("\r")) > _MOST_LINES:
        raise DungeonBatchError(f"{file.path}: {what} may have at most {_MOST_LINES:,} lines. {advice}")
    return [_Line(*each) for each in enumerate(grammar.LINE_END.split(text), 1)]


def _cut_into_grids(path: str, lines: Sequence[_Line], header: str) -> list[str]:
    """Return a text for each grid. Valid grids of plain numbers are rewritten in brackets, without their header."""
    content = [line for line in lines if line.is_content]
    if not content:
        return []
    if any(_OPENING.search(line.text) for line in content):
        return _cut_by_brackets(path, content)
    if len(content) > 1 and any(";" in text.rstrip("; ") and _TWO_CELLS.search(text) for _, text in content):
        return _grid_texts(path, [[line] for line in content], header)  # as in MATLAB: 1 2; 3 4
    runs = (list(run) for _, run in groupby(lines, lambda line: bool(line.text.strip())))
    blocks = [block for block in runs if any(line.is_content for line in block)]
    if any(line.text.startswith("# type: ") for line in blocks[0]):  # Octave's blocks state their layout
        return _grid_texts(path, blocks, "none")
    if header in ("auto", "size") and (cases := _contest_cases(path, content, blocks, header)):
        return _grid_texts(path, cases, "size")
    if header == "auto" and len(blocks) == len(content) > 1 and len({line.width for line in content}) == 1:
        raise _ambiguous(path, "the blank lines may stand between grids of one row", "remove them")
    return _grid_texts(path, blocks, header)


def _grid_texts(path: str, blocks: Sequence[Sequence[_Line]], header: str) -> list[str]:
    """Return each block as a bracketed grid, or unchanged if it is invalid, so that its row is rejected later."""
    texts = ["\n".join(line.text for line in block).encode() for block in blocks]
    try:
        header = headers.infer(texts) if header == "auto" else header
    except DungeonBatchError as error:
        raise DungeonBatchError(f"{path}: {error}") from None
    batch = decode(pa.array(texts, pa.large_binary()), header)
    for d in np.flatnonzero(batch.codes).tolist() if header != "none" else ():
        # If this text were passed on unchanged, its header would be read as cells.
        if isinstance(grammar.parse(texts[d]), list):
            raise DungeonBatchError(
                f"{path}: the grid at line {blocks[d][0].number} is {batch.rejection(d)}. "
                f"Mend it, or pass {option('header', 'none')} if every number is a cell."
            )
    valid = iter(encode(batch.take(np.flatnonzero(batch.codes == 0))).to_pylist())
    return [text.decode() if code else next(valid) for text, code in zip(texts, batch.codes, strict=True)]


def _ambiguous(path: str, doubt: str, advice: str) -> DungeonBatchError:
    return DungeonBatchError(
        f"{path} can be read in two ways: {doubt}. Pass {option('header', 'none')} if each block of numbers is "
        f"a grid, or else {advice}."
    )


def _contest_cases(
    path: str, content: Sequence[_Line], blocks: Sequence[Sequence[_Line]], header: str
) -> list[list[_Line]]:
    """Return each grid's lines in a contest file: an optional count, each size and its cells, an optional "0 0".

    Return an empty list if the file has another form, or holds a single grid, whose header `headers.infer` decides.
    """
    first = content[0]
    count = _COUNT.fullmatch(first.text)
    if len(content) == 1 or not (count or _SIZE.match(first.text)):
        return []
    cases, fault = _cut_by_sizes(content[bool(count) :])
    if fault and re.fullmatch(r"\s*0[\s,;]+0\s*", content[-1].text):  # no grid needs it, so it marks the end
        cases, fault = _cut_by_sizes(content[bool(count) : -1])
    if count and not fault and int(count[1]) != len(cases):
        fault = f"line {first.number} announces {count[1]} grids, but there are {len(cases)}"
    if not fault and cases and len(cases[0]) == len(content):
        return []
    # The other way to read the file is as plain grids between blank lines.
    are_grids = all(len({line.width for line in block if line.is_content}) == 1 for block in blocks)
    if not fault and not (are_grids and header == "auto"):
        return cases
    # Either both ways fit, or the contest's has a fault. These two are signs that a contest's file was meant.
    first_stands_alone = (
        len(blocks) > 1 and first.width <= 2 and sum(line.is_content for line in blocks[0]) == 1
    )
    first_case_fits = bool(cases) and (bool(count) or len(cases[0]) > 2)
    if not are_grids and (first_case_fits or (count and _SIZE.fullmatch(content[1].text))):
        raise damaged(path, fault)
    if header == "auto" and (not fault or first_stands_alone or (first_case_fits and len(blocks) > 1)):
        advice = f"mend it: {fault}" if fault else option("header", "size")
        raise _ambiguous(path, f"line {first.number} may be a size or a count", advice)
    if first_stands_alone:
        raise damaged(path, fault)
    return []


def _cut_by_sizes(lines: Sequence[_Line]) -> tuple[list[list[_Line]], str]:
    """Cut the lines into grids by their stated sizes. Return those, and what is wrong with any lines left over."""
    cases: list[list[_Line]] = []
    rest = iter(lines)
    for head in rest:
        if not (size := _SIZE.match(head.text)):
            return cases, f'line {head.number} should be the size of a grid, as "rows cols"'
        rows, cols = int(size[1]), int(size[2])
        case, missing = [head], rows * cols + 2 - head.width
        while missing > 0 and (line := next(rest, None)):
            case.append(line)
            missing -= line.width
        widths = {line.width for line in case[1:]}
        if missing or (widths and (head.width > 2 or widths not in ({cols}, {1}, {rows * cols}))):
            return cases, f"line {head.number} announces {rows} rows of {cols} cells, which do not follow"
        cases.append(case)
    return cases, ""


def _cut_by_brackets(path: str, lines: Sequence[_Line]) -> list[str]:
    """Cut bracketed lines into grids. An unclosed bracket spoils only its own grid, not those after it."""
    found: list[list[str]] = []
    count, depth = _COUNT.fullmatch(lines[0].text), 0
    for number, line in lines[bool(count) :]:
        line = line.strip()
        follows_name = bool(found) and found[-1][-1].endswith("=")
        if depth <= 0 and not (_OPENING.search(line) or line.endswith("=")):
            raise DungeonBatchError(
                f"{path}: line {number} stands outside the brackets of any grid. Remove it, or begin it with #."
            )
        if not follows_name and (depth <= 0 or _GRID_BEGINS.search(line)):
            found.append([])
            depth = 0
        found[-1].append(line)
        depth += sum(map(line.count, "[({")) - sum(map(line.count, "])}"))
    if count and int(count[1]) != len(found):
        raise damaged(path, f"its first line announces {count[1]} grids, but there are {len(found)}")
    grids = ["\n".join(grid).removesuffix(",") for grid in found]
    if len(grids) > 1 and grids[0].startswith("[[[") and grids[-1].endswith("]]]"):  # a printed stack or list
        grids[0], grids[-1] = grids[0][1:], grids[-1][:-1]
    return grids


# Sheets


def sheet_grids(file: RawFile, header: str) -> list[str]:
    """Remove a sheet's titles, margins and quotes, and cut the rest into grids as a text file is."""
    path = file.path
    advice = f"Save one grid as .npy, or name a table's column of grids with {option('column')}."
    lines = _lines_of(file, "a sheet with no column of grids", advice)
    if any(len(line.text) > _LONGEST_ROW for line in lines):
        raise streams.too_large(path, "a row of a sheet", _LONGEST_ROW, advice)
    lines = [line for line in lines if not re.fullmatch('"?sep=."?', line.text.rstrip())]
    if not (filled := [line for line in lines if line.is_content and line.text.strip(_PADDING)]):
        return []
    delimiter = next((mark for mark in ";,|\t" if mark in filled[-1].text), None)
    first, last = _first_grid_line(path, filled, delimiter), filled[-1].number
    comments = [line for line in lines if line.number < first and grammar.COMMENT.match(line.text)]
    lines = [line for line in lines if first <= line.number <= last]
    if gap := next((line for line in lines if not line.text.strip(" ")), None):
        raise DungeonBatchError(
            f"{path} can be read in two ways: the empty line {gap.number} may stand between grids, or inside one. "
            f"Pass {option('format', 'text')} for several grids, or remove the line."
        )
    if len(lines) == 1 and re.fullmatch(r"(?=.*;)(?=.*,)(?:[-+]?\d++(?:,\d++)?+;?)++", lines[0].text):
        raise DungeonBatchError(f"{path} may have decimal commas. Save its numbers without decimals.")
    if delimiter:
        lines = _as_plain_numbers(lines, delimiter, header)
    _refuse_table(path, lines, header)
    return _cut_into_grids(path, comments + lines, header)


def _first_grid_line(path: str, lines: Sequence[_Line], delimiter: str | None) -> int:
    """Return the number of the grid's first line. Lines above it are titles: short, with words and no numbers."""

    def width(line: _Line) -> int:
        return sum(bool(cell.strip(_PADDING)) for cell in line.text.split(delimiter, 1000))

    if not any(re.search(r"\d", line.text) for line in lines):
        raise NoDungeonsError(
            f"{path} holds neither a column of grids nor the numbers of one grid. "
            f"If it is a table, name its column of grids with {option('column')}."
        )
    for line, below in pairwise(lines):
        is_set_off = width(line) == 1 or below.number > line.number + 1
        has_words = _WORD.search(line.text) and not _NUMERIC_CELL.search(line.text)
        if not (has_words and is_set_off and width(line) < width(lines[-1])):
            return line.number
    return lines[-1].number


def _as_plain_numbers(lines: Sequence[_Line], delimiter: str, header: str) -> list[_Line]:
    """Return the lines without empty margins and needless quotes, and with `null` in each blank cell."""
    mark = re.escape(delimiter)
    # R quotes its row names and not its numbers. Those quotes stay, as the evidence of an index.
    has_row_names = re.match(rf'"[^"]*"{mark}[-+\d]', lines[-1].text)
    start = f"(?<={mark})" if has_row_names else f"(?<![^{mark}])"
    quoted = re.compile(rf'{start} *" *([^"\s,;|]*) *" *(?![^{mark}])')
    rows = [quoted.sub(r"\1", row) if '"' in row else row for _, row in lines]
    filled = [row for row in rows if row.strip(delimiter + " ")]
    left = min(len(row) - len(row.lstrip(delimiter)) for row in filled)
    right = max(row.rstrip(delimiter + " ").count(delimiter) for row in filled)
    rows = [row.rsplit(delimiter, max(row.count(delimiter) - right, 0))[0][left:] for row in rows]
    if header == "size":  # the lines of sizes are padded
        rows = [row.rstrip(delimiter) for row in rows]
    blank = re.compile(rf"(?<![^{mark}]) *(?![^{mark}])")
    rows = [blank.sub("null", row) if _has_blank(row, delimiter) else row for row in rows]
    if not any("," in row or (delimiter == ";" and re.search(r"\d +[-\d]", row)) for row in rows):
        rows = [row.replace(delimiter, ",") for row in rows]
    return [_Line(line.number, row) for line, row in zip(lines, rows, strict=True)]


def _has_blank(row: str, delimiter: str) -> bool:
    return 2 * delimiter in f"{delimiter}{row}{delimiter}".replace(" ", "")


def _refuse_table(path: str, lines: Sequence[_Line], header: str) -> None:
    """Refuse names above numbers: they may be a table with a row per cell or per dungeon, and not one grid."""
    head, *body = (line.text.strip() for line in lines)
    names = re.split(r"[\s,;]+", head.removeprefix("null"), maxsplit=1000)
    has_names = any(map(sheet_labels.is_name, names)) and not any(map(grammar.CELL.fullmatch, names))
    if header == "auto" and has_names and not sheet_labels.is_frame(head, body, any_names=False):
        raise NoDungeonsError(
            f"{path} has names in line {lines[0].number}, but no column of grids. If the numbers below are one "
            f"grid, pass {option('header', 'labels')}. If a column holds the grids, name it with "
            f"{option('column')}. If there is a row for each cell, gather the grids in DuckDB, with your own "
            f"names in: {CELLS_SQL}"
        )


FORMAT = Format(first_pass=sequential_pass(scan), batches=batches, is_text=True, may_be_prose=True)
