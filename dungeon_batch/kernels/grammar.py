"""The parser for every notation of docs/grids.md. It accepts the whole text or none of it."""

from dungeon_batch import codes
from dungeon_batch.kernels import lines, tokens
from dungeon_batch.kernels.jit import Array, helper, kernel
from dungeon_batch.kernels.parse_state import (
    CELL_GAP,
    CODE,
    COLS,
    COUNT,
    PLACE,
    REACHED,
    ROW_GAP,
    ROWS,
    add_cell,
    end_row,
    fault,
    reach,
    reset,
    same_gap,
)
from dungeon_batch.kernels.tokens import (
    CLOSE_CURLY,
    CLOSE_ROUND,
    CLOSE_SQUARE,
    COMMA,
    EQUALS,
    FAIL,
    OPEN_CURLY,
    OPEN_ROUND,
    OPEN_SQUARE,
    SEMICOLON,
    SPACE,
    expect,
    is_digit,
    is_letter,
    peek,
    skip_space,
)

_ARRAY, _DTYPE, _NEW = map(tokens.packed, ("array", "dtype", "new"))
_IN_NAMES = tuple(b" \t.[]<>:")
_IN_DTYPES = tuple(b".'<>")
_NO_BRACKET = -2
_NO_HEADER = lines.HEADERS.index("none")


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
    header: int,
) -> int:
    """Parse the texts whose code is still UNPARSABLE into `cells` from `used` on, and return the new `used`.

    `header` is a place in `lines.HEADERS`. `state` is left as the last text made it.
    """
    for d in range(len(starts)):
        if found[d] == codes.UNPARSABLE:
            found[d] = _text(data[offsets[d] : offsets[d + 1]], header, cells[used:], state)
            starts[d], rows[d], cols[d] = used, state[ROWS], state[COLS]
            used += state[COUNT] if found[d] == codes.OK else 0
    return used


@helper
def _text(text: Array, header: int, cells: Array, state: Array) -> int:
    start = skip_space(text, 3 if (peek(text, 0), peek(text, 1), peek(text, 2)) == (0xEF, 0xBB, 0xBF) else 0)
    reset(state, start)
    if start == len(text):
        return codes.EMPTY
    if skip_space(text, tokens.null(text, start)) == len(text):
        return codes.MISSING
    at = _past_name(text, start)
    if _closer(peek(text, at)) == _NO_BRACKET and _past_array(text, at) == at:
        at = lines.plain(text, at, header if at == start else _NO_HEADER, cells, state)
    else:
        inside = skip_space(text, at + 1)
        if peek(text, at) == OPEN_SQUARE and _is_matlab(text, inside):
            at = _matlab(text, inside, cells, state)
        else:
            at = _nested(text, at, cells, state)
        at = skip_space(text, max(at, expect(text, at, SEMICOLON)))
        reach(state, at)
    if at != len(text):
        state[PLACE] = state[REACHED]
        return codes.UNPARSABLE
    if state[COUNT] == 0 and (state[ROWS] or not state[CODE]):
        fault(state, codes.EMPTY, start)
    code: int = state[CODE]
    return code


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
def _matlab(text: Array, inside: int, cells: Array, state: Array) -> int:
    several = lines.are_several(text, inside, CLOSE_SQUARE)
    end = lines.rows(text, inside, CLOSE_SQUARE, several, cells, state)
    if end == FAIL and several:  # MATLAB lets semicolons and line ends take turns at ending rows
        reset(state, inside)
        end = lines.rows(text, inside, CLOSE_SQUARE, False, cells, state)
    return end + 1 if end != FAIL and state[ROWS] > 1 else FAIL  # [1 2 3 4] is a flat list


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
    reach(state, end)
    kind = COMMA if peek(text, end) == COMMA else SPACE
    if kind == COMMA:
        end = skip_space(text, end + 1)
    return end if peek(text, end) == closer or (end > at and same_gap(state, slot, kind)) else FAIL


@helper
def _nested(text: Array, start: int, cells: Array, state: Array) -> int:
    opened = _past_array(text, start)
    closer = _closer(peek(text, opened))
    at = FAIL if closer == _NO_BRACKET else skip_space(text, opened + 1)
    while at != FAIL and peek(text, at) != closer:
        at = _gap(text, _row(text, at, cells, state), closer, state, ROW_GAP)
    if at == FAIL:
        return FAIL
    return at + 1 if opened == start else _close_array(text, at + 1)


@helper
def _row(text: Array, start: int, cells: Array, state: Array) -> int:
    reach(state, start)
    opened, before = _past_array(text, start), state[COUNT]
    closer = _closer(peek(text, opened))
    if closer == _NO_BRACKET:
        fault(state, codes.NULL_CELL, start)
        return tokens.null(text, start)
    at = skip_space(text, opened + 1)
    while at != FAIL and peek(text, at) != closer:
        at = _gap(text, add_cell(text, at, cells, state), closer, state, CELL_GAP)
    if at == FAIL:
        return FAIL
    end_row(state, before, start)
    return at + 1 if opened == start else _close_array(text, at + 1)
