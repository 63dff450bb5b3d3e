"""The parser for every notation of docs/grids.md. It accepts the whole text or none of it."""

from dungeon_batch import codes
from dungeon_batch.kernels import tokens
from dungeon_batch.kernels.jit import Array, helper, kernel
from dungeon_batch.kernels.tokens import (
    CLOSE_CURLY,
    CLOSE_ROUND,
    CLOSE_SQUARE,
    COMMA,
    CR,
    END,
    EQUALS,
    FAIL,
    LF,
    OPEN_CURLY,
    OPEN_ROUND,
    OPEN_SQUARE,
    SEMICOLON,
    SPACE,
    expect,
    is_digit,
    is_letter,
    peek,
    skip_blanks,
    skip_space,
)

# The slots of `state`: what has been seen of the current grid.
_COUNT, _ROWS, _COLS, _CODE, _CELL_GAP, _ROW_GAP = range(STATE_SIZE := 6)
_ARRAY, _DTYPE, _NEW = map(tokens.packed, ("array", "dtype", "new"))
_IN_NAMES = tuple(b" \t.[]<>:")
_IN_DTYPES = tuple(b".'<>")
_NO_BRACKET = -2


@kernel
def parse(
    data: Array,
    offsets: Array,
    cells: Array,
    starts: Array,
    rows: Array,
    cols: Array,
    found: Array,
    state: Array,
    used: int,
) -> int:
    """Parse the texts whose code is still UNPARSABLE into `cells` from `used` on, and return the new `used`."""
    for d in range(len(starts)):
        if found[d] == codes.UNPARSABLE:
            for slot in range(STATE_SIZE):
                state[slot] = 0
            found[d] = _text(data[offsets[d] : offsets[d + 1]], cells[used:], state)
            starts[d], rows[d], cols[d] = used, state[_ROWS], state[_COLS]
            used += state[_COUNT] if found[d] == codes.OK else 0
    return used


@helper
def _text(text: Array, cells: Array, state: Array) -> int:
    at = skip_space(text, 3 if (peek(text, 0), peek(text, 1), peek(text, 2)) == (0xEF, 0xBB, 0xBF) else 0)
    if at == len(text):
        return codes.EMPTY
    if skip_space(text, tokens.null(text, at)) == len(text):
        return codes.MISSING
    at = _past_name(text, at)
    inside = skip_space(text, at + 1)
    if _closer(peek(text, at)) == _NO_BRACKET and _past_array(text, at) == at:
        at = _lines(text, at, END, cells, state)
    else:
        if peek(text, at) == OPEN_SQUARE and _is_matlab(text, inside):
            at = _lines(text, inside, CLOSE_SQUARE, cells, state)
            at = at + 1 if at != FAIL and state[_ROWS] > 1 else FAIL  # [1 2 3 4] is a flat list
        else:
            at = _nested(text, at, cells, state)
        at = max(at, expect(text, at, SEMICOLON))
    if skip_space(text, at) != len(text):
        return codes.UNPARSABLE
    if state[_COUNT] > codes.MAX_CELLS:
        return codes.TOO_LARGE
    code: int = state[_CODE]
    return max(code, codes.EMPTY) if state[_COUNT] == 0 and (state[_ROWS] or not code) else code


@helper
def _past_name(text: Array, at: int) -> int:
    """Past `dungeon =` or `int[][] grid = new int[][]`, if the text begins so."""
    end = at
    while is_letter(peek(text, end)) or (
        end > at and (is_digit(peek(text, end)) or peek(text, end) in _IN_NAMES)
    ):
        end += 1
    if end == at or peek(text, end) != EQUALS:
        return at
    at = skip_space(text, end + 1)
    end, name, in_numpy = tokens.word(text, at)
    if name != _NEW or in_numpy:
        return at
    end = skip_space(text, end)
    while is_letter(peek(text, end)):
        end += 1
    for _ in range(2):
        end = expect(text, expect(text, end, OPEN_SQUARE), CLOSE_SQUARE)
    return skip_space(text, end)


@helper
def _closer(opener: int) -> int:
    if opener == OPEN_SQUARE:
        return CLOSE_SQUARE
    if opener == OPEN_ROUND:
        return CLOSE_ROUND
    return CLOSE_CURLY if opener == OPEN_CURLY else _NO_BRACKET


@helper
def _is_matlab(text: Array, inside: int) -> bool:
    return tokens.null(text, inside) == FAIL and tokens.cell(text, inside)[0] != FAIL


@helper
def _past_array(text: Array, at: int) -> int:
    end, name, _ = tokens.word(text, at)
    return skip_space(text, end + 1) if name == _ARRAY and peek(text, end) == OPEN_ROUND else at


@helper
def _close_array(text: Array, at: int) -> int:
    """Past the `)` or `, dtype=int8)` that ends NumPy's `array(`."""
    if expect(text, at, COMMA) != FAIL:
        at, name, in_numpy = tokens.word(text, skip_space(text, expect(text, at, COMMA)))
        at = first = skip_space(text, expect(text, at, EQUALS))
        while is_letter(peek(text, at)) or is_digit(peek(text, at)) or peek(text, at) in _IN_DTYPES:
            at += 1
        if name != _DTYPE or in_numpy or at == first:
            return FAIL
    return expect(text, at, CLOSE_ROUND)


@helper
def _gap(text: Array, at: int, closer: int, state: Array, slot: int) -> int:
    """Past what follows an item of a list: the next item, or the closing bracket."""
    end = skip_space(text, at)
    kind = COMMA if peek(text, end) == COMMA else SPACE
    if kind == COMMA:
        end = skip_space(text, end + 1)
    return end if peek(text, end) == closer or (end > at and _same_gap(state, slot, kind)) else FAIL


@helper
def _same_gap(state: Array, slot: int, kind: int) -> bool:
    """One text uses commas or spaces, never both: `1,500 2,500` is not four cells."""
    same: bool = state[slot] == 0 or state[slot] == kind
    state[slot] = kind
    return same


@helper
def _nested(text: Array, start: int, cells: Array, state: Array) -> int:
    opened = _past_array(text, start)
    closer = _closer(peek(text, opened))
    at = FAIL if closer == _NO_BRACKET else skip_space(text, opened + 1)
    while at != FAIL and peek(text, at) != closer:
        at = _gap(text, _row(text, at, cells, state), closer, state, _ROW_GAP)
    if at == FAIL:
        return FAIL
    return at + 1 if opened == start else _close_array(text, at + 1)


@helper
def _row(text: Array, start: int, cells: Array, state: Array) -> int:
    opened, before = _past_array(text, start), state[_COUNT]
    closer = _closer(peek(text, opened))
    if closer == _NO_BRACKET:
        state[_CODE] = max(state[_CODE], codes.NULL_CELL)
        return tokens.null(text, start)
    at = skip_space(text, opened + 1)
    while at != FAIL and peek(text, at) != closer:
        at = _gap(text, _cell(text, at, cells, state), closer, state, _CELL_GAP)
    if at == FAIL:
        return FAIL
    _end_row(state, before)
    return at + 1 if opened == start else _close_array(text, at + 1)


@helper
def _lines(text: Array, at: int, closer: int, cells: Array, state: Array) -> int:
    """Rows that end at a line end or a semicolon, up to `closer`."""
    before = state[_COUNT]
    while at != FAIL:
        end = _cell(text, at, cells, state)
        at = skip_blanks(text, end)
        kind = COMMA if peek(text, at) == COMMA else SPACE
        if kind == COMMA:
            at = skip_blanks(text, at + 1)
        if at != FAIL and peek(text, at) in (LF, CR, SEMICOLON, closer):
            _end_row(state, before)
            before = state[_COUNT]
            at = skip_space(text, at + (peek(text, at) == SEMICOLON))
            if peek(text, at) == closer:
                return at
        elif at == end or not _same_gap(state, _CELL_GAP, kind):
            return FAIL
    return FAIL


@helper
def _cell(text: Array, at: int, cells: Array, state: Array) -> int:
    at, value, code = tokens.cell(text, at)
    if at != FAIL:
        if state[_COUNT] < codes.MAX_CELLS:
            cells[state[_COUNT]] = value
        state[_COUNT] += 1
        state[_CODE] = max(state[_CODE], code)
    return at


@helper
def _end_row(state: Array, before: int) -> None:
    if state[_ROWS] and state[_COUNT] - before != state[_COLS]:
        state[_CODE] = max(state[_CODE], codes.RAGGED)
    state[_ROWS] += 1
    state[_COLS] = state[_COUNT] - before
