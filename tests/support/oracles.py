"""Slow, plain definitions that share no idea with the code that they check."""

import re
from fractions import Fraction
from itertools import accumulate, combinations

from dungeon_batch import reference


def all_routes(grid):
    steps = len(grid) + len(grid[0]) - 2
    for downs in combinations(range(steps), len(grid) - 1):
        yield "".join("D" if k in downs else "R" for k in range(steps))


def places(route):
    return [(route[:k].count("D"), route[:k].count("R")) for k in range(len(route) + 1)]


def health_needed(grid, route):
    if set(route) - set("RD") or places(route)[-1] != (len(grid) - 1, len(grid[0]) - 1):
        return None
    return 1 - min(0, *accumulate(grid[i][j] for i, j in places(route)))


def _walk(grid, prefers_right):
    route, i, j = "", 0, 0
    while (i, j) != (len(grid) - 1, len(grid[0]) - 1):
        right = i == len(grid) - 1 or (j < len(grid[0]) - 1 and prefers_right(i, j))
        route, i, j = route + "DR"[right], i + (not right), j + right
    return route


def labels(grid):
    need, cells = reference.need_table(grid), [cell for row in grid for cell in row]
    route = _walk(grid, lambda i, j: need[i][j + 1] <= need[i + 1][j])
    along = [grid[i][j] for i, j in places(route)]
    totals = list(accumulate(along))
    lowest = totals.index(min(totals))
    worst = min(along[: lowest + 1])
    trap = places(route)[along.index(worst)] if worst < 0 else (None, None)
    return {
        "min_hp": need[0][0],
        "route": route,
        **dict(
            zip(
                ("lowest_row", "lowest_col", "trap_row", "trap_col"),
                (*places(route)[lowest], *trap),
                strict=True,
            )
        ),
        "need": need,
        "greedy_hp": health_needed(grid, _walk(grid, lambda i, j: grid[i][j + 1] >= grid[i + 1][j])),
        "cell_count": len(cells),
        "cell_min": min(cells),
        "cell_max": max(cells),
        "cell_sum": sum(cells),
        "trap_count": sum(cell < 0 for cell in cells),
    }


def philox(seed, counter):
    (c0, c1, c2, c3), k0, k1 = counter, seed % 2**32, seed >> 32
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(c0 * 0xD2511F53, 2**32), divmod(c2 * 0xCD9E8D57, 2**32)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return [c0, c1, c2, c3]


def uniform(seed, purpose, id, attempt, count, low, high):
    """The stream as docs/datasets.md defines it."""
    span = high - low + 1
    digits = 4 if span <= 64 else 2 if span <= 4096 else 1
    values, outcomes = [], span**digits
    for k in range(-(-count // digits)):
        for retry in range(256):
            word = philox(seed, (purpose << 28 | k // 4, attempt | retry << 24, id % 2**32, id >> 32))[k % 4]
            if word * outcomes % 2**32 >= 2**32 % outcomes:
                break
        number = word * outcomes >> 32
        values += [low + number // span**place % span for place in reversed(range(digits))]
    return values[:count]


def judged(rows):
    """A grid of numbers and Nones, or the code that rejects it."""
    real = [row for row in rows if row is not None]
    cells = [cell for row in real for cell in row]
    if len({len(row) for row in real}) > 1:
        return "ragged"
    if not cells and (real or not rows):
        return "empty"
    if None in rows or None in cells:
        return "null_cell"
    if any(cell % 1 != 0 for cell in cells):
        return "not_integer"
    if any(not -(2**31) <= cell < 2**31 for cell in cells):
        return "out_of_range"
    return [[int(cell) for cell in row] for row in rows]


# The grammar of docs/grids.md as regular expressions.
_S, _NP = r"[ \t\r\n]*", r"(?:np\.|numpy\.)"
_NUMBER = r"[-+\u2212]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?|nan|NaN|inf|Infinity)"
_CELL = rf"(?:null|None|{_NP}(?:u?int(?:8|16|32|64)|float32|float64)\({_NUMBER}\)|{_NUMBER})"
_NAME = rf"[A-Za-z_][\w \t.\[\]<>:]*={_S}(?:new(?![\w.]){_S}[A-Za-z_]*(?:{_S}\[{_S}\]){{2}}{_S})?"


def _sequence(item, gap):
    body = rf"{_S}(?:{item}(?:{gap}{item})*{_S}(?:,{_S})?)?"
    bare = rf"(?:\[{body}\]|\({body}\)|\{{{body}\}})"
    return rf"(?:{bare}|{_NP}?array\({_S}{bare}(?:{_S},{_S}dtype{_S}={_S}[\w.'<>]+)?{_S}\))"


def _patterns():
    gaps = (rf"{_S},{_S}", r"[ \t\r\n]+")
    for cell_gap, line_gap in zip(gaps, (r"[ \t]*,[ \t]*", r"[ \t]+"), strict=True):
        row = rf"(?:null|None|{_sequence(_CELL, cell_gap)})"
        for row_gap in gaps:
            yield row, re.compile(rf"({_sequence(row, row_gap)})(?:{_S};)?{_S}", re.ASCII)
        line = rf"{_CELL}(?:{line_gap}{_CELL})*[ \t]*(?:,[ \t]*)?"
        end = rf"[;\r\n]{_S}"
        yield None, re.compile(rf"((?:{line}{end})*{line})(?:{end})?", re.ASCII)
        yield (
            None,
            re.compile(rf"\[{_S}(?!null|None)((?:{line}{end})+{line})(?:{end})?\](?:{_S};)?{_S}", re.ASCII),
        )


_PATTERNS = list(_patterns())


def _value(cell):
    if cell in ("null", "None"):
        return None
    text = cell.rstrip(")").rpartition("(")[2].replace("\u2212", "-").lower()
    if "n" in text:
        return 0.5
    mantissa, _, exponent = text.partition("e")
    return Fraction(mantissa.rstrip(".")) * Fraction(10) ** max(-999, min(int(exponent or 0), 999))


def parse(data):
    """The grid that these bytes spell, or the code that rejects them."""
    text = data.decode(errors="replace").removeprefix("\ufeff").lstrip(" \t\r\n")
    if not text:
        return "empty"
    if re.fullmatch(rf"(null|None){_S}", text):
        return "missing"
    text = re.sub(rf"^{_NAME}", "", text, flags=re.ASCII)
    for row, pattern in _PATTERNS:
        if found := pattern.fullmatch(text):
            if row:
                inner = re.sub(rf"^({_NP}?array\({_S})?.", "", found[1])
                rows = [
                    re.sub(r"dtype.*", "", each, flags=re.S)
                    for each in re.findall(rf"dtype[^)]*|({row})", inner, re.ASCII)
                    if each
                ]
            else:
                rows = [each for each in re.split(r"[;\r\n]", found[1]) if each.strip()]
            nulls = ("null", "None") if row else ()
            return judged(
                [None if each in nulls else list(map(_value, re.findall(_CELL, each))) for each in rows]
            )
    return "unparsable"
