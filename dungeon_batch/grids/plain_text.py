"""The text grammar of docs/grids.md in plain Python. It shares no code with the kernels, which it checks.

No pattern here repeats a group, so time and memory stay linear in the text.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any, TypeAlias

from dungeon_batch.codes import CELL_MAX, CELL_MIN, MAX_CELLS

Grid: TypeAlias = list[list[int]]
Cell: TypeAlias = int | float | Decimal | None

_pattern = partial(re.compile, flags=re.ASCII)
_WHITE = " \t\r\n"
_S, _NP = r"[ \t\r\n]*", r"(?:np\.|numpy\.)"
_NUMBER = r"[-+\u2212]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?|nan|NaN|inf|Infinity)"
_CELL = _pattern(rf"null|None|{_NP}(?:u?int(?:8|16|32|64)|float32|float64)\({_NUMBER}\)|{_NUMBER}")
_SHORT_INTEGER = _pattern(r"-?(?:0|[1-9][0-9]{0,9})")
_INTEGER_ROW = _pattern(r"\[[-0-9, ]*\]")
_NULL = _pattern("null|None")
_NAME = _pattern(
    rf"[A-Za-z_][\w \t.\[\]<>:]*={_S}(?:new(?![\w.]){_S}(?:[A-Za-z_]+{_S})?\[{_S}\]{_S}\[{_S}\]{_S})?"
)
_OPENING = _pattern(rf"({_NP}?array\({_S})?([\[({{]){_S}")
_BRACKETED = _pattern(rf"[\[({{]|{_NP}?array\(")
_ARRAY_END = _pattern(rf"{_S}(?:,{_S}dtype{_S}={_S}[\w.'<>]+{_S})?\)")
_GAP = _pattern(rf"{_S}(,?){_S}")
_SIDE = _pattern(rf"({_CELL.pattern})(?:[ \t]*[,;]{_S}|[ \t\r\n]+|\Z)")
_LINE_END = _pattern(r"\r{0,2}\n|\r")
_CLOSERS = {"[": "]", "(": ")", "{": "}"}


class _Unparsable(Exception):
    pass


def judged(rows: Sequence[Sequence[Cell] | None]) -> Grid | str:
    """Rows of numbers and Nones as a grid, or the code that rejects them."""
    real = [row for row in rows if row is not None]
    count = sum(map(len, real))
    if count > MAX_CELLS:
        return "too_large"
    if len(set(map(len, real))) > 1:
        return "ragged"
    if not count and (real or not rows):
        return "empty"
    cells: list[Any] = [cell for row in real for cell in row]
    if len(real) < len(rows) or None in cells:
        return "null_cell"
    if not all(map(is_whole, cells)):
        return "not_integer"
    if min(cells) < CELL_MIN or max(cells) > CELL_MAX:
        return "out_of_range"
    width = len(real[0])
    return [list(map(int, cells[first : first + width])) for first in range(0, count, width)]


def is_whole(number: int | float | Decimal) -> bool:
    if isinstance(number, Decimal):
        return number == number.to_integral_value()
    return isinstance(number, int) or number.is_integer()


def parse(data: bytes, header: str = "none") -> Grid | str:
    """The grid that these bytes spell, or the code that rejects them."""
    text = data.decode(errors="replace").removeprefix("\ufeff").strip(_WHITE)
    if not text:
        return "empty"
    if _NULL.fullmatch(text):
        return "missing"
    if name := _NAME.match(text):
        text, header = text[name.end() :], "none"
    try:
        if _BRACKETED.match(text):
            return judged(_bracketed(text.removesuffix(";").rstrip(_WHITE)))
        return _headed(text, header)
    except _Unparsable:
        return "unparsable"


def _value(cell: str) -> Cell:
    if _SHORT_INTEGER.fullmatch(cell):
        return int(cell)
    if not _CELL.fullmatch(cell):
        raise _Unparsable
    if _NULL.fullmatch(cell):
        return None
    number = cell.rstrip(")").rpartition("(")[2].replace("\u2212", "-").lower()
    if "n" in number:
        return float(number)
    mantissa, _, exponent = number.partition("e")
    power = max(-(10**15), min(float(exponent or 0), 10**15))  # no text has the digits to make up for more
    return Decimal(f"{mantissa}e{int(power)}")


def _bracketed(text: str) -> Sequence[list[Cell] | None]:
    inside = text[1:-1].strip(_WHITE)
    if text[0] != "[" or not _CELL.match(inside) or _NULL.match(inside):
        return _Lists(text).rows()
    try:
        rows = _lines(inside, _has_lines(inside), evenly_spaced=False)
    except _Unparsable:
        rows = _lines(inside, semicolons_part_cells=False, evenly_spaced=False)
    if text[-1] != "]" or len(rows) < 2:
        raise _Unparsable
    return rows


class _Lists:
    """Reads a list of lists from left to right."""

    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self._cell_gaps: set[str] = set()

    def rows(self) -> list[list[Cell] | None]:
        rows = self._list(self._row, set())
        if self._at < len(self._text):
            raise _Unparsable
        return rows

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if not (match := pattern.match(self._text, self._at)):
            raise _Unparsable
        self._at = match.end()
        return match

    def _row(self) -> list[Cell] | None:
        if _NULL.match(self._text, self._at):
            self._take(_NULL)
            return None
        if " " not in self._cell_gaps and (match := _INTEGER_ROW.match(self._text, self._at)):
            with suppress(ValueError):  # the commonest rows, many times as fast
                row: list[Cell] = json.loads(match[0])
                self._cell_gaps.update("," if len(row) > 1 else "")
                self._at = match.end()
                return row
        return self._list(lambda: _value(self._take(_CELL)[0]), self._cell_gaps)

    def _list(self, item: Callable[[], Any], gaps: set[str]) -> list[Any]:
        in_array, opener = self._take(_OPENING).groups()
        items, gap = [], None
        while not self._text.startswith(_CLOSERS[opener], self._at):
            if gap:
                gaps.add(gap[1] or " ")
                if not gap[0] or len(gaps) > 1:
                    raise _Unparsable
            items.append(item())
            gap = self._take(_GAP)
        self._at += 1
        if in_array:
            self._take(_ARRAY_END)
        return items


def _has_lines(text: str) -> bool:
    return "\n" in text or "\r" in text


def _lines(text: str, semicolons_part_cells: bool, evenly_spaced: bool = True) -> list[list[Cell]]:
    rows, separators, spacings, last = [], set(), set(), None
    for number, line in enumerate(_LINE_END.split(text)):
        if not (line := line.strip(" \t")):
            continue
        if last is not None:
            spacings.add(number - last)
        last, line = number, line.removesuffix(";")
        for row in [line] if semicolons_part_cells else line.split(";"):
            row = row.strip(" \t").removesuffix(",").replace("\t", " ")
            separator = ";" if ";" in row else "," if "," in row else " "
            cells = [cell.strip(" ") for cell in row.split(separator) if cell or separator != " "]
            if len(cells) > 1:
                separators.add(separator)
            rows.append(list(map(_value, cells)))
    if not rows or not all(rows) or len(separators) > 1 or (evenly_spaced and len(spacings) > 1):
        raise _Unparsable
    return rows


def _headed(text: str, header: str) -> Grid | str:
    try:
        if header == "size":
            return _sized(text)
        if header in ("labels", "range"):
            return _labelled(text, any_labels=header == "labels")
        grid = judged(_lines(text, _has_lines(text)))
    except _Unparsable:
        return "unparsable"
    if header == "unknown" and isinstance(grid, list):
        return "unparsable" if any(isinstance(_headed(text, h), list) for h in ("size", "range")) else grid
    return grid


def _sized(text: str) -> Grid | str:
    if not (first := _SIDE.match(text)) or not (second := _SIDE.match(text, first.end())):
        raise _Unparsable
    body = text[second.end() :]
    lines = judged(_lines(body, _has_lines(body))) if body else []
    if isinstance(lines, str):
        return lines
    size, cells = judged([[_value(first[1]), _value(second[1])]]), [cell for line in lines for cell in line]
    if isinstance(size, str) or min(size[0]) < 0 or size[0][0] * size[0][1] != len(cells):
        return "shape_mismatch"
    if not cells:
        return "empty"
    width = size[0][1]
    if len(lines[0]) not in (width, len(cells), 1):
        return "shape_mismatch"
    return [cells[start : start + width] for start in range(0, len(cells), width)]


def _labelled(text: str, any_labels: bool) -> Grid | str:
    def counts(values: Sequence[Cell]) -> bool:
        return any(list(values) == list(range(k, k + len(values))) for k in range(1 + any_labels))

    head, *body = _LINE_END.split(text, maxsplit=1)
    labels = re.findall(r"[^ \t,;]+", head)
    named = all(
        re.match("[A-Za-z_\"'\x80-\U0010ffff]", label) and not _CELL.fullmatch(label) for label in labels
    )
    if not labels or not ((any_labels and named) or counts(list(map(_value, labels)))):
        raise _Unparsable
    grid = judged(_lines("".join(body), semicolons_part_cells=True))
    if isinstance(grid, str):
        return grid
    if len(grid[0]) == len(labels) + 1 and counts([row[0] for row in grid]):
        return [row[1:] for row in grid]
    return grid if len(grid[0]) == len(labels) and head[0] not in ",;" else "shape_mismatch"
