"""What the parser has seen of the text at hand, in the slots of one small array."""

from dungeon_batch import codes
from dungeon_batch.kernels import tokens
from dungeon_batch.kernels.jit import Array, helper
from dungeon_batch.kernels.tokens import FAIL

COUNT, ROWS, COLS, CODE, CELL_GAP, ROW_GAP, PLACE, REACHED, CAUSE = range(SLOTS := 9)
# PLACE is the first byte that has the fault CODE, and REACHED the first that is not yet understood.
# CAUSE is one of these, where there is more to say than the code does:
MIXED_GAPS, BLANK_LINE, NO_SIZE, NO_LABELS, WRONG_LABELS, TWO_WAYS = range(1, 7)


@helper
def reset(state: Array, at: int) -> None:
    for slot in range(SLOTS):
        state[slot] = 0
    state[PLACE] = state[REACHED] = at


@helper
def reach(state: Array, at: int) -> None:
    if at != FAIL:
        state[REACHED] = at


@helper
def fault(state: Array, code: int, at: int) -> None:
    if code > state[CODE]:
        state[CODE], state[PLACE] = code, at


@helper
def same_gap(state: Array, slot: int, kind: int) -> bool:
    """One text has one separator: `1,500 2,500` and `1,5;2,5` are not four cells."""
    if state[slot] not in (0, kind):
        state[CAUSE] = MIXED_GAPS
        return False
    state[slot] = kind
    return True


@helper
def add_cell(text: Array, start: int, cells: Array, state: Array) -> int:
    reach(state, start)
    end, value, code = tokens.cell(text, start)
    if end != FAIL:
        if state[COUNT] < codes.MAX_CELLS:
            cells[state[COUNT]] = value
        else:
            code = codes.TOO_LARGE
        state[COUNT] += 1
        fault(state, code, start)
    return end


@helper
def end_row(state: Array, before: int, start: int) -> None:
    """The row began at the byte `start`, when there were `before` cells."""
    if state[ROWS] and state[COUNT] - before != state[COLS]:
        fault(state, codes.RAGGED, start)
    state[ROWS] += 1
    state[COLS] = state[COUNT] - before
