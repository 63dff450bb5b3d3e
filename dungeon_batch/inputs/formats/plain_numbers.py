"""Lines of plain numbers, from a text file or a sheet, as bracketed grids that can be read only one way."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from dungeon_batch.errors import DamagedFileError, DungeonBatchError
from dungeon_batch.inputs.formats.streams import damaged
from dungeon_batch.spelling import option

_COUNT, _SIZE = re.compile(r"\d{1,9}", re.A), re.compile(r"([1-9]\d{0,8}),([1-9]\d{0,8})(?:,|$)", re.A)
_NOT_IN_A_CELL = re.compile(r'[\s,;()\[\]{}"=]')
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
    if header == "size":
        return _sized(path, paragraphs)
    if header == "labels":
        return [_bracketed(_unlabelled(paragraph)) for paragraph in paragraphs]
    if header == "auto":
        return _decided(path, paragraphs)
    return [_bracketed([line.cells for line in paragraph]) for paragraph in paragraphs]


def _decided(path: str, paragraphs: Sequence[Paragraph]) -> list[str]:
    first, as_cells = paragraphs[0][0], f"{option('header', 'none')} if every number is a cell"
    if all(map(_has_labels_and_index, paragraphs)):
        return grids(path, paragraphs, "labels")
    try:
        sized = _sized(path, paragraphs)
    except DamagedFileError as error:
        if _meant_as_sized(paragraphs):
            raise DamagedFileError(f"{error} Mend it, or pass {as_cells}.") from None
        sized = []
    if sized and not all(map(_is_rectangle, paragraphs)):
        return sized
    if sized:
        doubt, way_out = "a size or a count", f"{option('header', 'size')} if it is that"
    elif all(map(_has_labels, paragraphs)):
        doubt, way_out = "column labels", f"{option('header', 'labels')} if it is that"
    elif len(paragraphs) > 1 and len(paragraphs[0]) == 1 and first.cells == str(len(paragraphs) - 1):
        doubt, way_out = "a count of the grids", "nothing and remove the line if it is that"
    else:
        return grids(path, paragraphs, "none")
    raise DungeonBatchError(
        f"{path} can be read in two ways: line {first.number} may be {doubt}. Pass {as_cells}, or {way_out}."
    )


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
    """Whether the first line leaves room for a column of row labels: a blank corner, or none."""
    top, *rows = paragraph
    return bool(rows) and (
        top.cells.startswith(f"{_NULL},") or all(row.width == top.width + 1 for row in rows)
    )


def _has_labels_and_index(paragraph: Paragraph) -> bool:
    """As pandas writes or prints a frame. Read as cells, this would be no valid grid."""
    if not _has_index(paragraph):
        return False
    top = paragraph[0].cells.removeprefix(f"{_NULL},").split(",")
    side = [line.cells.partition(",")[0] for line in paragraph[1:]]
    return all(
        labels in (_counting(len(labels)), _counting(len(labels), 1)) or all(map(is_word, labels))
        for labels in (top, side)
    )


def is_word(cell: str) -> bool:
    return cell.lstrip('"')[:1].isalpha() and cell.lower() not in (_NULL, "none", "nan", "inf", "infinity")


def _unlabelled(paragraph: Paragraph) -> list[str]:
    rows = [line.cells for line in paragraph[1:]]
    return [row.partition(",")[2] for row in rows] if _has_index(paragraph) else rows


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
