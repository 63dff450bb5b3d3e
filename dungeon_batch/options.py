"""Options as users give them (text from a flag, values from Python or TOML), checked and made uniform."""

import math
import os
import re
from collections.abc import Sequence
from numbers import Integral
from typing import Any, TypeAlias, TypeVar

from dungeon_batch.errors import UsageError, quoted

CELL_TYPES = (*(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)), "float32", "float64")
ENCODINGS = ("nested", "packed", "json")
EXTRAS = ("route", "bottleneck", "table", "greedy", "stats", "hash", "source")
WAIT = 30  # seconds without a scheduler or a worker
ON_ERROR = ("keep", "fail")
ON_MISSING = ("refuse", "keep", "drop")

PathLike: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Sequence[str] | None  # "a,b" or ["a", "b"]
Range: TypeAlias = int | str | Sequence[int]  # 8, "4:32" or (4, 32)
Shares: TypeAlias = float | str | Sequence[float] | None  # 0.3, "0.1,0.3" or [0.1, 0.3]
Text = TypeVar("Text", str, str | None)

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def _refusal(flag: str, wanted: str, value: object) -> UsageError:
    return UsageError(f"{flag} takes {wanted}, not {quoted(value)}.")


def _as_int(value: object) -> int | None:
    if isinstance(value, str):
        try:
            return int(value)
        except ValueError:
            return None
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else None


def whole(flag: str, value: object, least: int, most: int | None = None) -> int:
    number = _as_int(value)
    if number is None or number < least or (most is not None and number > most):
        bounds = f"of {least:,} or more" if most is None else f"from {least:,} to {most:,}"
        raise _refusal(flag, f"a whole number {bounds}", value)
    return number


def span(flag: str, value: Range, least: int, most: int) -> tuple[int, int]:
    """A range that includes both ends; one number is a range of one."""
    ends = (
        value.split(":") if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]
    )
    low, high = (_as_int(ends[0]), _as_int(ends[-1])) if 1 <= len(ends) <= 2 else (None, None)
    if low is None or high is None or not least <= low <= high <= most:
        raise _refusal(flag, f"a whole number or a range LOW:HIGH, from {least:,} to {most:,}", value)
    return low, high


def shares(flag: str, value: Shares) -> tuple[float, ...]:
    if value is None:
        return ()
    given: Any = (
        value.split(",") if isinstance(value, str) else value if hasattr(value, "__len__") else [value]
    )
    try:
        found = tuple(math.nan if isinstance(share, bool) else float(share) for share in given)
    except (TypeError, ValueError):
        found = ()
    if not found or not all(0 <= share <= 1 for share in found):
        raise _refusal(flag, "shares from 0 to 1, such as 0.3 or 0.1,0.3", value)
    return found


def names(flag: str, value: Names) -> tuple[str, ...]:
    """Distinct names in the order given. In a string, commas part them."""
    given = (
        [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value or []
    )
    if not isinstance(given, list | tuple | set) or not all(isinstance(name, str) for name in given):
        raise _refusal(flag, "a list of names", value)
    return tuple(dict.fromkeys(given))


def choice(flag: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise _refusal(flag, f"one of {', '.join(choices)}", value)
    return value


def text(flag: str, value: Text) -> Text:
    if not isinstance(value, str | None):
        raise _refusal(flag, "text", value)
    return value


def path(flag: str, value: PathLike) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise _refusal(flag, "a path or a URL", value)
    return os.fspath(value)


def paths(flag: str, value: PathLike | Sequence[PathLike]) -> list[str]:
    given = value if isinstance(value, list | tuple) and value else [value]
    return [path(flag, each) for each in given]  # type: ignore[arg-type]


def size(flag: str, value: int | str | None) -> int | None:
    if value is None:
        return None
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmg]i?)?b?", str(value).strip().lower())
    if not found or (count := int(float(found[1]) * _UNITS[found[2] or ""])) < 1:
        raise _refusal(flag, "a size such as 64MB", value)
    return count
