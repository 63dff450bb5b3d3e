"""The words and numbers of a dungeon's text. Each reader takes a position and returns the next, or FAIL."""

import numpy as np

from dungeon_batch import codes
from dungeon_batch.kernels.jit import Array, helper

FAIL = -1
END = -1  # what `peek` sees after the last byte
SPACE, TAB, LF, CR = b" \t\n\r"
COMMA, SEMICOLON, DOT, EQUALS, PLUS, MINUS, ZERO, NINE = b",;.=+-09"
OPEN_ROUND, CLOSE_ROUND, OPEN_SQUARE, CLOSE_SQUARE, OPEN_CURLY, CLOSE_CURLY = b"()[]{}"
_UNDERSCORE, _A, _E, _Z = b"_aez"
_LOWER = 0x20


def packed(name: str) -> int:
    """A word of up to eight letters as one integer, which compiled code can compare."""
    return int.from_bytes(name.encode(), "big")


_NP, _NUMPY = packed("np."), packed("numpy.")
_NULLS = (packed("null"), packed("None"))
_NON_FINITE = tuple(map(packed, ("nan", "NaN", "inf", "Infinity")))
_SCALARS = tuple(
    map(packed, [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)] + ["float32", "float64"])
)


@helper
def peek(text: Array, at: int) -> int:
    return int(np.int64(text[at])) if 0 <= at < len(text) else END


@helper
def is_digit(c: int) -> bool:
    return ZERO <= c <= NINE


@helper
def is_letter(c: int) -> bool:
    return _A <= c | _LOWER <= _Z or c == _UNDERSCORE


@helper
def skip_blanks(text: Array, at: int) -> int:
    while peek(text, at) in (SPACE, TAB):
        at += 1
    return at


@helper
def skip_space(text: Array, at: int) -> int:
    while peek(text, at) in (SPACE, TAB, LF, CR):
        at += 1
    return at


@helper
def expect(text: Array, at: int, mark: int) -> int:
    """Past `mark` and the space before it."""
    at = skip_space(text, at)
    return at + 1 if peek(text, at) == mark else FAIL


@helper
def word(text: Array, at: int) -> tuple[int, int, bool]:
    """The end of a word, the word packed (0 if too long), and whether `np.` or `numpy.` stood before it."""
    name, length, in_numpy = 0, 0, False
    while True:
        c = peek(text, at)
        if not (is_letter(c) or is_digit(c) or c == DOT):
            return at, name if length <= 8 else 0, in_numpy
        name, length, at = name << 8 | c, length + 1, at + 1
        if not in_numpy and length <= 8 and name in (_NP, _NUMPY):
            name, length, in_numpy = 0, 0, True


@helper
def null(text: Array, at: int) -> int:
    end, name, in_numpy = word(text, at)
    return end if name in _NULLS and not in_numpy else FAIL


@helper
def cell(text: Array, at: int) -> tuple[int, int, int]:
    """The end of a cell, its value and its code."""
    if is_letter(peek(text, at)):
        end, name, in_numpy = word(text, at)
        if name in _NULLS and not in_numpy:
            return end, 0, codes.NULL_CELL
        if name in _SCALARS and in_numpy and peek(text, end) == OPEN_ROUND:
            end, value, code = _number(text, end + 1)
            return end + 1 if peek(text, end) == CLOSE_ROUND else FAIL, value, code
    return _number(text, at)


@helper
def _number(text: Array, at: int) -> tuple[int, int, int]:
    """Read a decimal number exactly: no float is involved, so 2147483647.0000000001 is not whole."""
    sign = 1
    if peek(text, at) in (PLUS, MINUS):
        sign, at = 1 if peek(text, at) == PLUS else -1, at + 1
    elif (peek(text, at), peek(text, at + 1), peek(text, at + 2)) == (0xE2, 0x88, 0x92):  # U+2212
        sign, at = -1, at + 3
    if not is_digit(peek(text, at)):
        end, name, in_numpy = word(text, at)
        return end if name in _NON_FINITE and not in_numpy else FAIL, 0, codes.NOT_INTEGER
    if peek(text, at) == ZERO and is_digit(peek(text, at + 1)):  # octal in C, or the tail of 1,000
        return FAIL, 0, codes.OK
    # The number is `value` (of `digits` digits, the last not 0) times ten to the `zeros + power`.
    value = digits = zeros = power = 0
    after_point = False
    while True:
        c = peek(text, at)
        if c == DOT and not after_point:
            after_point = True
        elif not is_digit(c):
            break
        else:
            power -= after_point
            if c == ZERO:
                zeros += digits > 0
            else:
                digits += zeros + 1
                if digits <= 10:
                    value = value * 10 ** (zeros + 1) + c - ZERO
                zeros = 0
        at += 1
    if peek(text, at) | _LOWER == _E:
        at, exponent = _exponent(text, at + 1)
        power += exponent
    power += zeros
    if digits == 0:
        return at, 0, codes.OK
    if power < 0:
        return at, 0, codes.NOT_INTEGER
    if digits + power > 10 or not codes.CELL_MIN <= sign * value * 10**power <= codes.CELL_MAX:
        return at, 0, codes.OUT_OF_RANGE
    return at, sign * value * 10**power, codes.OK


@helper
def _exponent(text: Array, at: int) -> tuple[int, int]:
    sign = -1 if peek(text, at) == MINUS else 1
    at += peek(text, at) in (PLUS, MINUS)
    if not is_digit(peek(text, at)):
        return FAIL, 0
    exponent = 0
    while is_digit(peek(text, at)):
        exponent, at = min(exponent * 10 + peek(text, at) - ZERO, 2**48), at + 1
    return at, sign * exponent
