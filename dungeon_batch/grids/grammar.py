"""The grammar of a grid's text (docs/reference/grids.md), in plain Python.

This is the definition. `grids/text.py` reads a subset of it faster, and leaves every error to this module.
No pattern here repeats a group, so time and memory stay linear in the text.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache, partial
from itertools import islice, pairwise
from typing import Any, TypeAlias

from dungeon_batch.codes import CELL_MAX, CELL_MIN, EXPLANATIONS, MAX_CELLS
from dungeon_batch.errors import option
from dungeon_batch.grids import sheet_labels

Grid: TypeAlias = list[list[int]]
Cell: TypeAlias = int | float | Decimal | None

# Receipts record the revision. Raise it with any change to this grammar, the header rule or the choice of a column.
# Revision 1, which stored outputs may name, had no comments, thousands separators, blank cells or row names.
REVISION = 2
HEADERS = ("size", "range", "index")  # the headers that `auto` can detect

_pattern = partial(re.compile, flags=re.ASCII)
_WHITE = " \t\r\n"
_S, _NP = r"[ \t\r\n]*", r"(?:np\.|numpy\.)"  # parts of patterns: optional space, and NumPy's prefix
_NUMBER = r"[-+\u2212]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?|nan|NaN|inf|Infinity)"
CELL = _pattern(rf"null|None|{_NP}(?:u?int(?:8|16|32|64)|float32|float64)\({_NUMBER}\)|{_NUMBER}")
LINE_END = _pattern(r"\r{0,2}\n|\r")  # on Windows, Python often ends a line in CR CR LF
COMMENT = _pattern(r"(?<![^\r\n])[ \t]*#(?!N/A|[A-Z/0#]+[!?,;\t])[^\r\n]*")  # but not Excel's #N/A or #REF!
_SHORT_INTEGER = _pattern(r"-?(?:0|[1-9][0-9]{0,9})")
_INTEGER_ROW = _pattern(r"\[[-0-9, ]*\]")
_NULL = _pattern("null|None")
_ASSIGNMENT = _pattern(  # such as `grid =` or Java's `int[][] grid = new int[][]`
    rf"[A-Za-z_][\w \t.\[\]<>:]*={_S}(?:new(?![\w.]){_S}(?:[A-Za-z_]+{_S})?\[{_S}\]{_S}\[{_S}\]{_S})?"
)
_OPENING = _pattern(rf"({_NP}?array\({_S})?([\[({{]){_S}")
_BRACKETED = _pattern(rf"[\[({{]|{_NP}?array\(")
_ARRAY_END = _pattern(rf"{_S}(?:,{_S}dtype{_S}={_S}[\w.'<>]+{_S})?\)")
_SPACE, _GAP = _pattern(_S), _pattern(rf"{_S}(,?){_S}")
_SIDE = _pattern(rf"({CELL.pattern})(?:[ \t]*[,;]{_S}|[ \t\r\n]+|\Z)")
_LINE = _pattern(r"[^ \t\r\n][^\r\n]*")
_THOUSANDS, _NO_DECIMALS = _pattern(r"[-+]?[1-9]\d{0,2}\.000"), _pattern(r"[-+]?\d{1,3}")
_OCTAVE = _pattern(r"# name: [^\r\n]*\s+# type: ([^\r\n]*)(?:\s+# ndims: (\d+))?")
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_MOST_EMPTY_ROWS = 2**16
_MIXED_GAPS = "the separator changes, as it does with decimal commas or thousands"


class _Fault(Exception):
    """Why a text is rejected, and at which character."""

    def __init__(self, at: int, cause: str = "", code: str = "unparsable") -> None:
        self.at, self.cause, self.code = at, cause or EXPLANATIONS[code], code


def parse(data: bytes, header: str = "none", revision: int = REVISION) -> Grid | str:
    """Return the grid in these bytes, or the name of its error code."""
    try:
        return _Parser(_decoded(data), revision).grid(header)
    except _Fault as fault:
        return fault.code


def explain(data: bytes, header: str, revision: int, code: str) -> str:
    """Return the line, column and cause of the text's fault, if that fault has this code."""
    text = _decoded(data)
    try:
        _Parser(text, revision).grid(header)
    except _Fault as fault:
        if fault.code == code:
            lines = LINE_END.split(text[: fault.at])
            return f"line {len(lines)}, column {len(lines[-1]) + 1}: {fault.cause}"
    return ""


def validated(rows: Sequence[Sequence[Cell] | None]) -> Grid | str:
    """Return rows of numbers and Nones as a grid of integers, or return the name of their error code."""
    real: list[Any] = [row for row in rows if row is not None]
    count = sum(map(len, real))
    if count > MAX_CELLS:
        return "too_large"
    if len(set(map(len, real))) > 1:
        return "ragged"
    if not count and (real or not rows):
        return "empty"
    distinct = set().union(*real)
    if len(real) < len(rows) or None in distinct:
        return "null_cell"
    if not all(map(is_whole, distinct)):
        return "not_integer"
    if min(distinct) < CELL_MIN or max(distinct) > CELL_MAX:
        return "out_of_range"
    return [list(map(int, row)) for row in real]


def is_whole(number: int | float | Decimal) -> bool:
    if isinstance(number, Decimal):
        return number == number.to_integral_value()
    return isinstance(number, int) or number.is_integer()


def _decoded(data: bytes) -> str:
    return data.decode(errors="replace").removeprefix("\ufeff")


def _value(cell: str) -> Cell:
    """Return a cell's exact value, or raise ValueError."""
    if _SHORT_INTEGER.fullmatch(cell):
        return int(cell)
    if not CELL.fullmatch(cell):
        raise ValueError(cell)
    if _NULL.fullmatch(cell):
        return None
    number = cell.rstrip(")").rpartition("(")[2].replace("\u2212", "-").lower()
    if "n" in number:
        return float(number)
    mantissa, _, exponent = number.partition("e")
    power = max(
        -(10**15), min(float(exponent or 0), 10**15)
    )  # Decimal refuses huge exponents; the code is the same
    return Decimal(f"{mantissa}e{int(power)}")


_cached_value = lru_cache(4096)(_value)


class _Parser:
    """Reads one text. Its methods raise _Fault."""

    def __init__(self, text: str, revision: int) -> None:
        self._whole, self._since_revision_2 = text, revision > 1
        self._comments = list(COMMENT.finditer(text)) if self._since_revision_2 and "#" in text else []
        if self._comments:
            text = COMMENT.sub(lambda comment: " " * len(comment[0]), text)
        self._text = text.rstrip(_WHITE)
        self._at = 0
        self._row_starts: list[int] = []
        self._cell_gaps: set[str] = set()

    def grid(self, header: str) -> Grid:
        text = self._text
        start = self._at = self._take(_SPACE).end()
        if not text or _NULL.fullmatch(text, start):
            raise _Fault(start, code="missing" if text else "empty")
        if assignment := _ASSIGNMENT.match(text, start):
            start, header = assignment.end(), "none"
        if _BRACKETED.match(text, start):
            self._text, self._at = text.removesuffix(";").rstrip(_WHITE), start
            return self._validated(self._bracketed())
        if inner := [comment.start() for comment in self._comments if start < comment.start() < len(text)]:
            raise _Fault(inner[0], "a comment may end a grid or stand inside one: put a blank line before it")
        if octave := _OCTAVE.search(self._whole, 0, start):
            return self._octave(start, *octave.groups())
        if (
            self._since_revision_2
            and "\t" in text
            and (blank := sheet_labels.blank_cell(self._whole, header)) >= 0
        ):
            raise _Fault(blank, code="null_cell")
        return self._with_header(start, header)

    def _validated(self, rows: Sequence[Sequence[Cell] | None]) -> Grid:
        """Return the valid grid, or raise at the first row or cell that is at fault."""
        code = validated(rows)
        if not isinstance(code, str):
            return code
        width = next((len(row) for row in rows if row is not None), 0)
        for row, start in zip(rows, self._row_starts, strict=True):
            is_at_fault = (code == "null_cell") if row is None else (code == "ragged" and len(row) != width)
            if is_at_fault:
                raise _Fault(start, code=code)
            if row and code in ("null_cell", "not_integer", "out_of_range") and validated([row]) == code:
                place = row.index(next(cell for cell in dict.fromkeys(row) if validated([[cell]]) == code))
                raise _Fault(next(islice(CELL.finditer(self._text, start), place, None)).start(), code=code)
        raise _Fault(0, code=code)

    # Brackets

    def _bracketed(self) -> Sequence[list[Cell] | None]:
        text, start = self._text, self._at
        self._at += 1
        inside = self._take(_SPACE).end()
        if text[start] == "[" and CELL.match(text, inside) and not _NULL.match(text, inside):
            return self._matlab(inside)
        self._at = start
        rows = self._list(self._row, set())
        if self._at < len(text):
            raise _Fault(self._take(_SPACE).end())
        return rows

    def _matlab(self, start: int) -> list[list[Cell]]:
        """Parse MATLAB's `[1 2; 3 4]`, from its first cell."""
        end = len(self._text[:-1].rstrip(_WHITE))
        if self._text[-1] != "]":
            raise _Fault(len(self._text))
        try:
            rows = self._lines(start, end, evenly_spaced=False)
        except _Fault:  # MATLAB lets semicolons and line ends take turns at ending rows
            rows = self._lines(start, end, evenly_spaced=False, semicolon_ends_row=True)
        if len(rows) < 2:
            raise _Fault(end, "a flat list has no rows")
        return rows

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if not (match := pattern.match(self._text, self._at)):
            raise _Fault(self._at)
        self._at = match.end()
        return match

    def _row(self) -> list[Cell] | None:
        start = self._at
        self._row_starts.append(start)
        if _NULL.match(self._text, start):
            self._take(_NULL)
            return None
        row: list[Cell] | None = None
        if " " not in self._cell_gaps and (match := _INTEGER_ROW.match(self._text, start)):
            with suppress(ValueError):  # `json` reads the commonest rows many times faster
                row = list(json.loads(match[0]))
                self._cell_gaps.update("," if len(row) > 1 else "")
                self._at = match.end()
        if row is None:
            row = self._list(lambda: _value(self._take(CELL)[0]), self._cell_gaps)
        if not row and len(self._row_starts) > _MOST_EMPTY_ROWS:  # these escape the limit on cells
            raise _Fault(start, code="empty")
        return row

    def _list(self, item: Callable[[], Any], gaps: set[str]) -> list[Any]:
        """Return the items between brackets. `gaps` collects the separators, which must all be the same."""
        in_array, opener = self._take(_OPENING).groups()
        items, gap = [], None
        while not self._text.startswith(_CLOSERS[opener], self._at):
            if gap and not gap[0]:
                raise _Fault(self._at)
            if gap:
                gaps.add(gap[1] or " ")
                if len(gaps) > 1:
                    raise _Fault(self._at, _MIXED_GAPS)
            items.append(item())
            gap = self._take(_GAP)
        self._at += 1
        if in_array:
            self._take(_ARRAY_END)
        return items

    # Lines of plain numbers

    def _lines(
        self,
        start: int,
        end: int,
        evenly_spaced: bool = True,
        semicolon_ends_row: bool | None = None,
        indexed: bool = False,
    ) -> list[list[Cell]]:
        """Return the rows between two places. By default a semicolon ends a row only in a text of one line."""
        lines = list(_LINE.finditer(self._text, start, end))
        if semicolon_ends_row is None:
            semicolon_ends_row = len(lines) == 1
        rows, separators, seen = [], set[str](), set[str]()
        self._row_starts = []
        may_have_thousands = self._since_revision_2 and ".000" in self._text
        for line in lines:
            at = sheet_labels.past_label(self._text, line.start()) if indexed else line.start()
            content = self._text[at : line.end()].rstrip(" \t").removesuffix(";").replace("\t", " ")
            for part in content.split(";") if semicolon_ends_row else [content]:
                row = part.strip(" ").removesuffix(",")
                separator = ";" if ";" in row else "," if "," in row else " "
                cells = [cell.strip(" ") for cell in row.split(separator) if cell or separator != " "]
                self._row_starts.append(at + len(part) - len(part.lstrip(" ")))
                rows.append(self._values(cells))
                separators.update(separator * (len(cells) > 1))
                if len(separators) > 1:
                    raise _Fault(at, _MIXED_GAPS)
                seen.update(cells if may_have_thousands else ())
                at += len(part) + 1
        if not rows:
            raise _Fault(start)
        if evenly_spaced:
            self._require_even_spacing(lines)
        # In much of Europe 3.000 is three thousand. Real decimals would be on every cell.
        if any(map(_NO_DECIMALS.fullmatch, seen)) and (big := sorted(filter(_THOUSANDS.fullmatch, seen))):
            cause = f"{big[0]} may have a decimal point or a thousands separator: write it with neither"
            raise _Fault(self._text.index(big[0], start), cause)
        return rows

    def _values(self, cells: list[str]) -> list[Cell]:
        """Return the values of the latest row's cells, or raise at the first that is no number."""
        at = self._row_starts[-1]
        try:
            if cells:
                return list(map(_cached_value if max(map(len, cells)) < 32 else _value, cells))
        except ValueError as error:
            bad = error.args[0]
            for cell in cells[: cells.index(bad)]:
                at = self._text.index(cell, at) + len(cell)
            at = max(self._text.find(bad.partition(" ")[0], at), at)
            if (number := CELL.match(bad)) and bad[number.end()] in " ,":
                rest = bad[number.end() :].lstrip(" ,")
                raise _Fault(at + len(bad) - len(rest), _MIXED_GAPS if CELL.match(rest) else "") from None
        raise _Fault(at)

    def _require_even_spacing(self, lines: Sequence[re.Match[str]]) -> None:
        """Reject a blank line inside a grid, unless all its lines are spaced alike."""
        spacings = [len(LINE_END.findall(self._text, a.end(), b.start())) for a, b in pairwise(lines)]
        if len(set(spacings)) > 1:
            after = spacings.index(max(spacings)) + 1
            raise _Fault(lines[after].start(), "a second grid begins after a blank line")

    def _with_header(self, start: int, header: str) -> Grid:
        if header == "size":
            return self._sized(start)
        if header in ("labels", "range", "index"):
            return self._labelled(start, header)
        grid = self._validated(self._lines(start, len(self._text)))
        if header == "unknown":
            for other in HEADERS if self._since_revision_2 else HEADERS[:2]:
                try:
                    self._with_header(start, other)
                except _Fault:
                    continue
                cause = f"the first numbers could be cells or a header; say which with {option('header')}"
                raise _Fault(start, cause)
        return grid

    def _sized(self, start: int) -> Grid:
        """Parse "rows cols" and then the cells: a row on each line, all on one line, or one on each line."""
        text = self._text
        if not (first := _SIDE.match(text, start)) or not (second := _SIDE.match(text, first.end())):
            raise _Fault(start, "the text does not begin with its rows and columns")
        lines = self._validated(self._lines(second.end(), len(text))) if second.end() < len(text) else []
        size = validated([[_value(first[1]), _value(second[1])]])
        cells = [cell for line in lines for cell in line]
        if isinstance(size, str) or min(size[0]) < 0 or size[0][0] * size[0][1] != len(cells):
            raise _Fault(start, code="shape_mismatch")
        if not cells:
            raise _Fault(start, code="empty")
        width = size[0][1]
        if len(lines[0]) not in (width, len(cells), 1):
            raise _Fault(start, code="shape_mismatch")
        return [cells[first : first + width] for first in range(0, len(cells), width)]

    def _labelled(self, start: int, header: str) -> Grid:
        """Parse cells that stand below a line of column labels, beside an index, or both."""
        text, end = self._text, len(self._text)
        head, *body = _LINE.finditer(text, start)
        if not (lines := [line[0] for line in body]):
            raise _Fault(start, "the text does not begin with a line of column labels")
        if header == "index":
            if not sheet_labels.is_index([head[0], *lines]):
                raise _Fault(start, "the first column does not number the rows")
            return self._validated(self._lines(start, end, semicolon_ends_row=False, indexed=True))
        any_names = header == "labels"
        if self._since_revision_2 and sheet_labels.is_frame(head[0], lines, any_names):
            return self._validated(self._lines(head.end(), end, semicolon_ends_row=False, indexed=True))
        labels = re.findall(r"[^ \t,;]+", head[0])
        is_named = any_names and all(
            sheet_labels.NAME.match(each) and not CELL.fullmatch(each) for each in labels
        )
        is_numbered = all(map(CELL.fullmatch, labels)) and _counts_up(list(map(_value, labels)), any_names)
        if not labels or not (is_named or is_numbered):
            raise _Fault(start, "the text does not begin with a line of column labels")
        grid = self._validated(self._lines(head.end(), end, semicolon_ends_row=False))
        if len(grid[0]) == len(labels) + 1 and _counts_up([row[0] for row in grid], any_names):
            return [row[1:] for row in grid]
        if len(grid[0]) != len(labels) or text[start] in ",;":  # an empty corner stands above an index
            raise _Fault(start, "the labels do not fit the columns", "shape_mismatch")
        return grid

    def _octave(self, start: int, kind: str, axes: str | None) -> Grid:
        """Parse Octave's `save` format: floats are row-major, and integers are column-major after their size."""
        if axes is None and re.fullmatch(r"(\w+ )?scalar|(float )?matrix", kind.strip()):
            return self._with_header(start, "none")
        if axes != "2":
            raise _Fault(start, f"Octave's {kind.strip()} is not read: save a full matrix with csvwrite")
        grid = self._sized(start)
        cells = [cell for row in grid for cell in row]
        return [cells[i :: len(grid)] for i in range(len(grid))]


def _counts_up(values: Sequence[Cell], from_one_too: bool) -> bool:
    """Return True if the values count up from 0, or from 1 if that is allowed."""
    return any(list(values) == list(range(k, k + len(values))) for k in range(1 + from_one_too))
