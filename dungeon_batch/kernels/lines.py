"""Grids written as lines of plain numbers, and the size or labels that may stand before them."""

from dungeon_batch import codes
from dungeon_batch.kernels import tokens
from dungeon_batch.kernels.jit import Array, helper
from dungeon_batch.kernels.parse_state import (
    BLANK_LINE,
    CAUSE,
    CELL_GAP,
    CODE,
    COLS,
    COUNT,
    NO_LABELS,
    NO_SIZE,
    ROWS,
    TWO_WAYS,
    WRONG_LABELS,
    add_cell,
    end_row,
    fault,
    reach,
    reset,
    same_gap,
)
from dungeon_batch.kernels.tokens import (
    COMMA,
    CR,
    END,
    FAIL,
    LF,
    SEMICOLON,
    SPACE,
    TAB,
    is_letter,
    peek,
    skip_blanks,
    skip_space,
)

HEADERS = ("none", "size", "labels", "range", "unknown")  # grids/layout.py says what each means
_NONE, _SIZE, _LABELS, _RANGE, _UNKNOWN = range(len(HEADERS))
_BETWEEN_LABELS = (SPACE, TAB, COMMA, SEMICOLON)
_QUOTES = tuple(b"\"'")


@helper
def plain(text: Array, start: int, header: int, cells: Array, state: Array) -> int:
    """Read the rest of the text as lines that no bracket encloses."""
    if header == _SIZE:
        return _sized(text, start, cells, state)
    if header in (_LABELS, _RANGE):
        return _labelled(text, start, header == _LABELS, cells, state)
    may_be_headed = False
    if header == _UNKNOWN:
        may_be_headed = _sized(text, start, cells, state) != FAIL and state[CODE] == codes.OK
        reset(state, start)
        may_be_headed |= _labelled(text, start, False, cells, state) != FAIL and state[CODE] == codes.OK
        reset(state, start)
    end = rows(text, start, END, are_several(text, start, END), cells, state)
    if may_be_headed and end != FAIL and state[CODE] == codes.OK:
        return _refused(state, start, TWO_WAYS)
    return end


@helper
def are_several(text: Array, at: int, closer: int) -> bool:
    """Whether there is a second line before `closer`."""
    while peek(text, at) not in (LF, CR, closer, END):
        at += 1
    return peek(text, skip_space(text, at)) not in (closer, END)


@helper
def rows(text: Array, at: int, closer: int, semicolons_part_cells: bool, cells: Array, state: Array) -> int:
    """Rows that end at a line end or a semicolon, up to `closer`."""
    before, row_start, second_row, spacing = state[COUNT], at, FAIL, 0
    while True:
        end = add_cell(text, at, cells, state)
        if end == FAIL:
            return FAIL
        at, kind = skip_blanks(text, end), SPACE
        reach(state, at)
        if peek(text, at) == COMMA:
            at, kind = skip_blanks(text, at + 1), COMMA
        ends_row = peek(text, at) in (LF, CR, closer)
        if peek(text, at) == SEMICOLON:
            at = skip_blanks(text, at + 1)
            ends_row = not semicolons_part_cells or peek(text, at) in (LF, CR, closer)
            if kind == COMMA and not ends_row:
                return FAIL
            kind = SEMICOLON
        if not ends_row:
            if at == end or not same_gap(state, CELL_GAP, kind):
                return FAIL
            continue
        end_row(state, before, row_start)
        before, row_start = state[COUNT], skip_space(text, at)
        if peek(text, row_start) == closer:
            return row_start
        line_ends = _line_ends(text, at, row_start)
        if second_row == FAIL:
            second_row, spacing = row_start, line_ends
        elif closer == END and line_ends != spacing:  # brackets say that their lines are one grid
            return _refused(state, row_start if line_ends > spacing else second_row, BLANK_LINE)
        at = row_start


@helper
def _line_ends(text: Array, start: int, stop: int) -> int:
    """CR CR LF is one: Python's csv module writes that on Windows."""
    count = 0
    for at in range(start, stop):
        following = peek(text, at + 1 + (peek(text, at + 1) == CR))
        count += text[at] == LF or (text[at] == CR and following != LF)
    return count


@helper
def _refused(state: Array, at: int, cause: int) -> int:
    reach(state, at)
    state[CAUSE] = cause
    return FAIL


@helper
def _sized(text: Array, start: int, cells: Array, state: Array) -> int:
    """After "rows cols", the cells stand a row to a line, all on one line, or each on its own."""
    at, height = _side(text, start)
    at, width = _side(text, at)
    if at == FAIL:
        return _refused(state, start, NO_SIZE)
    if at < len(text):
        at = rows(text, at, END, are_several(text, at, END), cells, state)
    if at == FAIL or state[CODE] != codes.OK:
        return at
    if min(height, width) < 0 or height * width != state[COUNT]:
        fault(state, codes.SHAPE_MISMATCH, start)
    elif state[COUNT] == 0:
        fault(state, codes.EMPTY, start)
    elif state[COLS] in (width, state[COUNT], 1):
        state[ROWS], state[COLS] = height, width
    else:  # "cols rows"
        fault(state, codes.SHAPE_MISMATCH, start)
    return at


@helper
def _side(text: Array, start: int) -> tuple[int, int]:
    """Past a cell and its separator, and its value; -1 if it has none."""
    end, value, code = tokens.cell(text, start)
    at = skip_blanks(text, end)
    at = skip_space(text, at + (peek(text, at) in (COMMA, SEMICOLON)))
    return at if at > end or at == len(text) else FAIL, value if code == codes.OK else -1


@helper
def _labelled(text: Array, start: int, any_labels: bool, cells: Array, state: Array) -> int:
    """The labels count from 0; with `any_labels` they may count from 1, or be names."""
    at, count = _labels(text, start, any_labels)
    if count == 0:
        return _refused(state, start, NO_LABELS)
    at = rows(text, skip_space(text, at), END, True, cells, state)
    if at == FAIL or state[CODE] != codes.OK:
        return at
    if state[COLS] == count + 1 and _has_index(cells, state, any_labels):
        for k in range(state[ROWS] * count):
            cells[k] = cells[k + k // count + 1]
        state[COLS], state[COUNT] = count, state[ROWS] * count
    elif state[COLS] != count or peek(text, start) in (COMMA, SEMICOLON):  # an empty corner heads an index
        fault(state, codes.SHAPE_MISMATCH, start)
        state[CAUSE] = WRONG_LABELS
    return at


@helper
def _labels(text: Array, at: int, any_labels: bool) -> tuple[int, int]:
    """The end of the first line, and the number of its labels; 0 if it is no line of labels."""
    count, from_zero, from_one, named = 0, True, any_labels, any_labels
    while True:
        while peek(text, at) in _BETWEEN_LABELS:
            at += 1
        if peek(text, at) in (LF, CR, END):
            return at, count if from_zero or from_one or named else 0
        first = peek(text, at)
        end, value, code = tokens.cell(text, at)
        while peek(text, at) not in _BETWEEN_LABELS and peek(text, at) not in (LF, CR, END):
            at += 1
        is_whole = end == at and code == codes.OK
        from_zero &= is_whole and value == count
        from_one &= is_whole and value == count + 1
        named &= end != at and (is_letter(first) or first in _QUOTES or first >= 0x80)
        count += 1


@helper
def _has_index(cells: Array, state: Array, any_labels: bool) -> bool:
    """Whether the first column numbers the rows."""
    numbered: bool = cells[0] == 0 or (any_labels and cells[0] == 1)
    for i in range(state[ROWS]):
        numbered &= cells[i * state[COLS]] == cells[0] + i
    return numbered
