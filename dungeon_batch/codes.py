"""The limits of a dungeon, and why a row can be rejected."""

CELL_MIN, CELL_MAX = -(2**31), 2**31 - 1
MAX_CELLS = 2**24
LARGEST_ANSWER = 2**55 + 1  # for one row of MAX_CELLS cells, all CELL_MIN
CELL_TYPES = (*(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)), "float32", "float64")

# If a row has several faults, the largest code is reported.
OK = 0
OUT_OF_RANGE = 1
NOT_INTEGER = 2
NULL_CELL = 3
EMPTY = 4
RAGGED = 5
SHAPE_MISMATCH = 6
TOO_LARGE = 7
UNPARSABLE = 8
MISSING = 9

EXPLANATIONS = {
    "out_of_range": "a cell lies outside the 32-bit integers",
    "not_integer": "a cell is not a whole number",
    "null_cell": "a cell or a row of the grid is null",
    "empty": "the grid has no cells",
    "ragged": "the grid's rows differ in length",
    "shape_mismatch": "the stated shape does not fit the cells",
    "too_large": f"the grid has more than {MAX_CELLS:,} cells",
    "unparsable": "the value is not a grid in any known notation",
    "missing": "the dungeon is null",
}
NAMES = ("", *EXPLANATIONS)  # indexed by code


def explain(code: int, explanation: str = "") -> str:
    """Return the code's name with the given explanation, or else with its general one."""
    return f"{NAMES[code]} ({explanation or EXPLANATIONS[NAMES[code]]})"
