"""A sheet: a CSV file whose cells are the cells of one grid.

This module removes the spreadsheet's titles, margins and quotes. The rest is read as a text file.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from dungeon_batch.errors import DungeonBatchError, option
from dungeon_batch.grids import grammar, sheet_labels
from dungeon_batch.grids.layout import CELLS_SQL, NoDungeonsError
from dungeon_batch.inputs.formats import streams, text
from dungeon_batch.inputs.formats.format import RawFile
from dungeon_batch.inputs.formats.text import Line

_LONGEST_ROW = 2**22
_PADDING = ' \t,;|"'
_NUMERIC_CELL = re.compile(rf'(?:^|[\t,;|])[ "]*(?:{grammar.CELL.pattern})[ "]*(?=[\t,;|]|$)')
_WORD = re.compile(r"[^\W\d_]{3}")


def grids(file: RawFile, header: str) -> list[str]:
    path = file.path
    way_out = f"Save one grid as .npy, or name a table's column of grids with {option('column')}."
    lines = text.lines_of(file, "a sheet with no column of grids", way_out)
    if any(len(line.text) > _LONGEST_ROW for line in lines):
        raise streams.too_large(path, "a row of a sheet", _LONGEST_ROW, way_out)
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
    return text.grids(path, comments + lines, header)


def _first_grid_line(path: str, lines: Sequence[Line], delimiter: str | None) -> int:
    """Return the number of the grid's first line. Lines above it are titles: short, with words and no numbers."""

    def width(line: Line) -> int:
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


def _as_plain_numbers(lines: Sequence[Line], delimiter: str, header: str) -> list[Line]:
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
    return [Line(line.number, row) for line, row in zip(lines, rows, strict=True)]


def _has_blank(row: str, delimiter: str) -> bool:
    return 2 * delimiter in f"{delimiter}{row}{delimiter}".replace(" ", "")


def _refuse_table(path: str, lines: Sequence[Line], header: str) -> None:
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
