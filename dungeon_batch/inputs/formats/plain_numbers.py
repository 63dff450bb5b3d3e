"""Lines of plain numbers, from a text file or a sheet, as bracketed grids that can be read only one way."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from dungeon_batch.errors import DamagedFileError, DungeonBatchError
from dungeon_batch.inputs.formats.streams import damaged
from dungeon_batch.spelling import option

NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?\d+(\.\d*)?([eE][-+]?\d+)?")
_COUNT, _SIZE = re.compile(r"\d{1,9}", re.A), re.compile(r"([1-9]\d{0,8}),([1-9]\d{0,8})(?:,|$)", re.A)
_NOT_IN_A_CELL = re.compile(r'[\s,;()\[\]{}"=]')
_THOUSANDS = re.compile(r"(?<=[,\[])[-+]?[1-9]\d{0,2}\.000(?=[,\]])")
_NO_DECIMALS = re.compile(r"(?<=[,\[])[-+]?\d{1,3}(?=[,\]])")
_INDEX_NAME = re.compile(r'"?(index|idx|id|row|unnamed)\b', re.I)
_NULL = "null"


class Line(NamedTuple):
    number: int
    width: int
    cells: str  # between commas

    @staticmethod
    def of(number: int, cells: Sequence[str]) -> "Line":
        """A blank cell is null. One that would pass for several is quoted, which makes its grid unparsable."""
        if not all(cells) or _NOT_IN_A_CELL.search("".join(cells)):
            cells = [
                json.dumps(cell).replace(",", r"\u002c") if _NOT_IN_A_CELL.search(cell) else cell or _NULL
                for cell in cells
            ]
        return Line(number, len(cells), ",".join(cells))

    def unpadded(self) -> "Line":
        """Without the blank cells with which a spreadsheet fills up a short line."""
        if not self.cells.endswith(_NULL):
            return self
        cells = self.cells.split(",")
        while len(cells) > 1 and cells[-1] == _NULL:
            cells.pop()
        return Line(self.number, len(cells), ",".join(cells))


Paragraph = Sequence[Line]  # the lines between blank ones


def grids(path: str, paragraphs: Sequence[Paragraph], header: str) -> list[str]:
    if not paragraphs:
        return []
    found = _read_as(path, paragraphs, header)
    for grid in found:
        _refuse_thousands(path, grid)
    return found


def _refuse_thousands(path: str, grid: str) -> None:
    """In much of Europe a spreadsheet writes 3.000 for three thousand. Real decimals would be on every cell."""
    if ".000" in grid and (cell := _THOUSANDS.search(grid)) and _NO_DECIMALS.search(grid):
        raise DungeonBatchError(
            f"{path} can be read in two ways: the cell {cell[0]} may have a decimal point or a thousands "
            "separator. Save the numbers with neither."
        )


def _read_as(path: str, paragraphs: Sequence[Paragraph], header: str) -> list[str]:
    if header == "size":
        return _sized(path, paragraphs)
    if header == "labels":
        return [_bracketed(_unlabelled(path, paragraph)) for paragraph in paragraphs]
    if header == "auto":
        return _decided(path, paragraphs)
    return [_bracketed([line.cells for line in paragraph]) for paragraph in paragraphs]


def _decided(path: str, paragraphs: Sequence[Paragraph]) -> list[str]:
    first, as_cells = paragraphs[0][0], f"{option('header', 'none')} if every number is a cell"
    if all(map(_has_labels_and_index, paragraphs)):
        return _read_as(path, paragraphs, "labels")
    try:
        sized = _sized(path, paragraphs)
    except DamagedFileError as error:
        if _meant_as_sized(paragraphs) or _meant_as_sized_blocks(paragraphs):
            raise DamagedFileError(f"{error} Mend it, or pass {as_cells}.") from None
        sized = []
    if sized and not all(map(_is_rectangle, paragraphs)):
        return sized
    if sized:
        doubt, way_out = "a size or a count", f"{option('header', 'size')} if it is that"
    elif all(map(_has_labels, paragraphs)):
        doubt, way_out = "column labels", f"{option('header', 'labels')} if it is that"
    elif _begins_with_a_count(paragraphs):
        doubt = f"a count of the grids, of which {len(paragraphs) - 1:,} follow"
        way_out = "remove the line if it is that"
    else:
        return _read_as(path, paragraphs, "none")
    raise DungeonBatchError(
        f"{path} can be read in two ways: line {first.number} may be {doubt}. Pass {as_cells}, or {way_out}."
    )


def _begins_with_a_count(paragraphs: Sequence[Paragraph]) -> bool:
    """A lone number above blocks. One that does not match is a likelier count than a grid, unless others are too."""
    counts = [len(lines) == 1 and bool(_COUNT.fullmatch(lines[0].cells)) for lines in paragraphs]
    if len(paragraphs) == 1 or not counts[0]:
        return False
    count = int(paragraphs[0][0].cells)
    return count == len(paragraphs) - 1 or (count > 1 and not any(counts[1:]))


def _bracketed(rows: Sequence[str]) -> str:
    return f"[[{'],['.join(rows)}]]" if rows else "[]"


def _is_rectangle(paragraph: Paragraph) -> bool:
    return all(line.width == paragraph[0].width for line in paragraph)


def _counting(count: int, first: int = 0) -> list[str]:
    return list(map(str, range(first, first + count)))


def _has_labels(paragraph: Paragraph) -> bool:
    top = paragraph[0]
    return len(paragraph) > 1 and top.width > 1 and top.cells.split(",") == _counting(top.width)


def _has_index(paragraph: Paragraph) -> bool:
    """Whether the first line leaves room for a column of row labels: it has a corner, or is one short."""
    top, *rows = paragraph
    return bool(rows) and (_has_corner(paragraph) or all(row.width == top.width + 1 for row in rows))


def _has_corner(paragraph: Paragraph) -> bool:
    """Whether the first cell stands above an index: it is blank, or it names a column that numbers the rows."""
    corner, *labels = paragraph[0].cells.split(",")
    if not labels or not (corner == _NULL or is_word(corner)):
        return False
    is_named = bool(_INDEX_NAME.match(corner)) or _counts(labels)
    return corner == _NULL or (is_named and _counts(_first_column(paragraph[1:])))


def _first_column(lines: Sequence[Line]) -> list[str]:
    return [line.cells.partition(",")[0] for line in lines]


def _counts(labels: list[str]) -> bool:
    return labels in (_counting(len(labels)), _counting(len(labels), 1))


def _has_labels_and_index(paragraph: Paragraph) -> bool:
    """As pandas writes or prints a frame. Read as cells, this would be no valid grid."""
    if not _has_index(paragraph):
        return False
    top, side = paragraph[0].cells.split(","), _first_column(paragraph[1:])
    if _has_corner(paragraph):
        top = top[1:]
    elif top[0] == "1":  # far more often the judges' count of cases
        return False
    return all(_counts(labels) or all(map(is_word, labels)) for labels in (top, side))


def is_word(cell: str) -> bool:
    return cell.lstrip('"')[:1].isalpha() and cell.lower() not in (_NULL, "none", "nan", "inf", "infinity")


def _unlabelled(path: str, paragraph: Paragraph) -> list[str]:
    rows, labels = [line.cells for line in paragraph[1:]], paragraph[0].cells.split(",")
    if _has_index(paragraph):
        return [row.partition(",")[2] for row in rows]
    if not _counts(labels) and all(map(NUMBER.fullmatch, labels)):
        raise DungeonBatchError(
            f"{path}: line {paragraph[0].number} holds cells, since labels are names or count from 0 or 1. "
            f"Solve this file without {option('header', 'labels')}."
        )
    return rows


def _meant_as_sized(paragraphs: Sequence[Paragraph]) -> bool:
    """Whether it begins as the judges' form does, and is not simply grids either."""
    if all(map(_is_rectangle, paragraphs)):
        return False
    lines = map(Line.unpadded, chain.from_iterable(paragraphs))
    first = next(lines)
    if _COUNT.fullmatch(first.cells):
        first = next(lines)
    uneven = next(paragraph for paragraph in paragraphs if not _is_rectangle(paragraph))
    return bool(_SIZE.fullmatch(first.cells)) and uneven[0].unpadded().width <= 2


def _meant_as_sized_blocks(paragraphs: Sequence[Paragraph]) -> bool:
    """Whether blank lines make rectangles of the judges' form, so that a wrong count or size would pass for cells."""
    first, *others = paragraphs
    if len(first) == 1 and _COUNT.fullmatch(first[0].cells) and others:
        first, *others = others
    elif not others:
        return False
    if not (size := _SIZE.fullmatch(first[0].cells)):
        return False
    rows, cols = int(size[1]), int(size[2])
    if len(first) == 1:
        return bool(others) and others[0][0].width == cols and len(others[0]) > 1
    fits = rows > 1 and (len(first) - 1, first[1].width) == (rows, cols)
    return fits and all(_SIZE.fullmatch(paragraph[0].cells) for paragraph in others)


def _sized(path: str, paragraphs: Sequence[Paragraph]) -> list[str]:
    """The judges' form: perhaps a count of cases, then "rows cols" and the cells of each, and perhaps "0 0"."""
    lines = chain.from_iterable(paragraphs)
    count = None
    if _COUNT.fullmatch(first := paragraphs[0][0].unpadded().cells):
        count = int(first)
        next(lines)
    cases = []
    for line in lines:
        if line is not paragraphs[-1][-1] or line.cells != "0,0":
            cases.append(_case(path, line.unpadded(), lines))
    if count not in (None, len(cases)):
        raise damaged(
            path, f"line {paragraphs[0][0].number} announces {count} grids, but there are {len(cases)}"
        )
    return cases


def _case(path: str, head: Line, lines: Iterator[Line]) -> str:
    """The cells stand a row a line, all on one line, or one a line. Another layout hints at a wrong size."""
    size = _SIZE.match(head.cells)
    if not size:
        raise damaged(path, f'line {head.number} should be the size of a grid, as "rows cols"')
    rows, cols = int(size[1]), int(size[2])
    first = (
        Line(head.number, head.width - 2, head.cells[size.end() :]) if head.width > 2 else next(lines, None)
    )
    taken = [first] if first else []
    if first and head.width == 2 and first.width in (cols, 1):
        taken += (line for _, line in zip(range(rows * cols // first.width - 1), lines, strict=False))
    if sum(line.width for line in taken) != rows * cols or not _is_rectangle(taken):
        raise damaged(
            path, f"line {head.number} announces {rows} rows of {cols} cells, which is not what follows"
        )
    if taken[0].width == cols:
        return _bracketed([line.cells for line in taken])
    cells = ",".join(line.cells for line in taken).split(",")
    return _bracketed([",".join(cells[start : start + cols]) for start in range(0, len(cells), cols)])
