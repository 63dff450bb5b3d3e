"""Checks of option values, which may be text from a flag or values from Python or TOML.

A check takes the option's name, for its message, and the value. It returns the value in a standard form, or
raises UsageError.
"""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias, TypeVar

from dungeon_batch import codes
from dungeon_batch.errors import UsageError, quoted

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Sequence[PathLike]
Names: TypeAlias = str | Sequence[str] | None  # "a,b" or ["a", "b"]
Range: TypeAlias = int | str | Sequence[int]  # 8, "4:32" or (4, 32)
Shares: TypeAlias = float | str | Sequence[float] | None  # 0.3, "0.1,0.3" or [0.1, 0.3]
Split: TypeAlias = str | Mapping[str, float] | None  # "train=0.9,test=0.1" or {"train": 0.9, "test": 0.1}
Ranges: TypeAlias = Range | Sequence[Range]  # "-15:5", (-15, 5), "-15:5,-9:9" or [(-15, 5), "-9:9"]
GridFunction: TypeAlias = Callable[[Any, int], Any]  # given a NumPy generator and a count, returns grids
Given = TypeVar("Given")
Checked = TypeVar("Checked")

DEFAULT_SIDE, DEFAULT_CELLS = 16, (-15, 5)


def optional(check: Callable[[str, Given], Checked]) -> Callable[[str, Given | None], Checked | None]:
    """Return a check that also accepts None."""
    return lambda name, value: None if value is None else check(name, value)


def _refusal(name: str, wanted: str, value: object) -> UsageError:
    return UsageError(f"{name} takes {wanted}, not {quoted(value)}.")


def _as_int(value: object) -> int | None:
    if isinstance(value, str):
        try:
            return int(value)
        except ValueError:
            return None
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else None


def whole(name: str, value: object, least: int, most: int | None = None) -> int:
    """Return a whole number within the bounds, both included."""
    number = _as_int(value)
    if number is None or number < least or (most is not None and number > most):
        bounds = f"of {least:,} or more" if most is None else f"from {least:,} to {most:,}"
        raise _refusal(name, f"a whole number {bounds}", value)
    return number


def span(name: str, value: Ranges, least: int, most: int) -> tuple[int, int]:
    """Return the ends of a range, both included. One number is a range of one."""
    ends = [_as_int(end) for end in _items(value, ":")]
    low, high = (ends[0], ends[-1]) if 1 <= len(ends) <= 2 else (None, None)
    if low is None or high is None or not least <= low <= high <= most:
        raise _refusal(name, f"a whole number or a range LOW:HIGH, from {least:,} to {most:,}", value)
    return low, high


def cell_ranges(name: str, value: Ranges) -> tuple[tuple[int, int], ...]:
    """Return one or more ranges of cells, sorted. A sequence of two numbers is one range."""
    least, most, items = codes.CELL_MIN, codes.CELL_MAX, _items(value, ",")
    has_two_ends = [len(_items(item, ":")) == 2 for item in items]
    # Each range of a list needs both ends, or the typo "-15,5" would give grids of one value.
    is_list = bool(items) and all(has_two_ends)
    try:
        return tuple(sorted(span(name, item, least, most) for item in (items if is_list else [value])))
    except UsageError:
        wanted = f"a whole number, a range LOW:HIGH or a list of ranges such as -15:5,-9:9, from {least:,} to {most:,}"
        raise _refusal(name, wanted, value) from None


class Lengths(NamedTuple):
    """The heights or widths to draw from."""

    span: tuple[int, int]
    listed: tuple[int, ...] = ()  # empty if any length in the span may be drawn


def lengths(name: str, value: Range) -> Lengths:
    """Return the lengths that a number, a range or a list gives. A sequence of two numbers is a range."""
    most = codes.MAX_CELLS
    is_list = "," in value if isinstance(value, str) else len(_items(value, ",")) > 2
    try:
        if not is_list:
            return Lengths(span(name, value, 1, most))
        listed = sorted(whole(name, length, 1, most) for length in _items(value, ","))
    except UsageError:
        wanted = f"a whole number, a range LOW:HIGH or a list such as 4,8,16, from 1 to {most:,}"
        raise _refusal(name, wanted, value) from None
    return Lengths((listed[0], listed[-1]), tuple(listed))


def _items(value: Any, separator: str) -> list[Any]:
    """Return the pieces of a text, the items of a sequence, or else the value alone."""
    if isinstance(value, str):
        return list(value.split(separator))
    is_one = not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0
    return [value] if is_one else list(value)


def shares(name: str, value: Shares) -> tuple[float, ...]:
    """Return one or more shares from 0 to 1, or none for None."""
    if value is None:
        return ()
    try:
        numbers = tuple(math.nan if isinstance(share, bool) else float(share) for share in _items(value, ","))
    except (TypeError, ValueError):
        numbers = ()
    if not numbers or not all(0 <= share <= 1 for share in numbers):
        raise _refusal(name, "shares from 0 to 1, such as 0.3 or 0.1,0.3", value)
    return numbers


def share(name: str, value: float | str) -> float:
    with suppress(UsageError, ValueError):
        (number,) = shares(name, value)
        return number
    raise _refusal(name, "a share from 0 to 1, such as 0.01", value)


def split(name: str, value: Split) -> tuple[tuple[str, float], ...]:
    """Return the names with their shares, sorted so that their order does not change the split."""
    if value is None:
        return ()
    try:
        if isinstance(value, Mapping):
            pairs = list(value.items())
        else:
            pairs = [item.split("=") for item in _items(value, ",") if item.strip()]
        named = sorted((side.strip(), shares(name, [part])[0]) for side, part in pairs)
    except (AttributeError, ValueError, UsageError):
        named = []
    if not named or not all(side for side, _ in named):
        raise _refusal(name, "names with shares from 0 to 1, such as train=0.9,test=0.1", value)
    if not all(side.isprintable() for side, _ in named):
        raise _refusal(name, "printable names", ascii(value))
    if len(dict(named)) < len(named):
        raise _refusal(name, "each name once", value)
    if abs((total := math.fsum(share for _, share in named)) - 1) > 1e-6:
        raise UsageError(f"The shares of {name} add up to {total:.7g}. Make them add up to 1.")
    return tuple(named)


def names(name: str, value: Names) -> tuple[str, ...]:
    """Return the distinct names in the order given. In a string, commas separate them."""
    if hasattr(value, "tolist"):  # a NumPy array, or some of a pandas frame's `columns`
        value = value.tolist()  # type: ignore[union-attr]
    given = (
        [word.strip() for word in value.split(",") if word.strip()] if isinstance(value, str) else value or []
    )
    if not isinstance(given, list | tuple | set) or not all(isinstance(word, str) for word in given):
        raise _refusal(name, "a list of names", value)
    return tuple(dict.fromkeys(given))


def sorted_names(name: str, value: Names) -> tuple[str, ...]:
    return tuple(sorted(names(name, value)))


def one_of(choices: Sequence[str]) -> Callable[[str, str], str]:
    """Return a check that accepts one of the choices."""

    def check(name: str, value: str) -> str:
        if value not in choices:
            raise _refusal(name, f"one of {', '.join(choices)}", value)
        return value

    return check


def some_of(choices: Sequence[str]) -> Callable[[str, Names], tuple[str, ...]]:
    """Return a check that accepts any of the choices, and sorts them so that their order does not change the job."""

    def check(name: str, value: Names) -> tuple[str, ...]:
        given = [one_of(choices)(name, word) for word in names(name, value)]
        return tuple(word for word in choices if word in given)

    return check


def function(name: str, value: GridFunction | str) -> GridFunction | str:
    """Accept a function, or its name as MODULE:FUNCTION. Nothing is imported yet."""
    is_reference = isinstance(value, str) and re.fullmatch(r"[\w.]+(?<!\.py):[\w.]+", value)
    if not (callable(value) or is_reference):
        raise _refusal(name, "a function, or MODULE:FUNCTION such as caves:draw for draw in caves.py", value)
    return value


def switch(name: str, value: object) -> bool:
    """Accept only a boolean, because the text "false" from an environment variable would count as true."""
    if not isinstance(value, bool) and str(getattr(value, "dtype", "")) != "bool":
        raise _refusal(name, "True or False", value)
    return bool(value)


def unchecked(name: str, value: Given) -> Given:
    """Return the value as it is, for options that the code which uses them checks."""
    return value


def storage_options(name: str, value: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise UsageError(f"{name} takes a table of the file system's options.")  # the value may be a secret
    return value


def text(name: str, value: str) -> str:
    if not isinstance(value, str):
        raise _refusal(name, "text", value)
    return value


def text_or_empty(name: str, value: str | None) -> str:
    return "" if value is None else text(name, value)


def path(name: str, value: PathLike) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise _refusal(name, "a path or a URL", value)
    return os.fspath(value)


def paths(name: str, value: Paths) -> list[str]:
    given = value if isinstance(value, list | tuple) and value else [value]
    return [path(name, each) for each in given]  # type: ignore[arg-type]


def size(name: str, value: int | str) -> int:
    """Return the number of bytes in a size such as 64MB or 1.5GiB."""
    from dask.utils import parse_bytes  # `--help` does not load Dask

    typed = str(value).strip()
    with suppress(ValueError, OverflowError):
        # Dask alone would take "" for 1 byte, and "1 2MB" for 12 MB.
        if re.fullmatch(r"[\d.]+ *[A-Za-z]*", typed) and (count := parse_bytes(typed)) > 0:
            return count
    raise _refusal(name, "a size such as 64MB", value)
