"""Convert users' columns to Python values, or to text where no Python type holds a value exactly."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from dungeon_batch.engine import buffers

_T = pa.types
_NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_CANNOT_HOLD = (OverflowError, ValueError, KeyError, pa.ArrowException)  # KeyError: an unknown time zone
_VALUE, _NAN, _NULL = range(3)


@dataclass(frozen=True, slots=True, order=True)
class Key:
    """A group's value, which sorts and compares as it does in Arrow. NaN and then null come last.

    A plain `datetime` would not do: it cannot hold every time, and when clocks go back, two different times with the
    same reading compare equal.
    """

    rank: tuple[int, Any]
    value: Any = field(compare=False)


def comparable(column: pa.Array) -> pa.Array:
    """Return the column in a type that Arrow can group and take from."""
    column = buffers.plain(column)
    return column.cast(pa.float32() if _T.is_float16(column.type) else buffers.without_views(column.type))


def keys(column: pa.Array) -> list[Key]:
    """Return a key for each value of a `comparable` column."""
    values = python_values(column)
    if _T.is_temporal(column.type):
        scale = _NANOSECONDS[_unit(column.type)]  # the parts of one output may be read in different units
        exact = [None if ticks is None else ticks * scale for ticks in _ticks(column).to_pylist()]
    else:
        exact = (column.cast(pa.large_binary()) if buffers.is_string(column.type) else column).to_pylist()
    return list(map(Key, map(_rank, exact), values))


def _rank(exact: Any) -> tuple[int, Any]:
    if exact is None:
        return _NULL, 0
    return (_VALUE, exact) if exact == exact else (_NAN, 0)


def python_values(column: pa.Array) -> list[Any]:
    """Return the values of a `comparable` column. NaN becomes "NaN", which is equal to itself."""
    if (values := _exact_list(column)) is not None:
        return ["NaN" if value != value else value for value in values]
    singles = (column[k : k + 1] for k in range(len(column)))
    return [(_exact_list(single) or [_as_text(single)])[0] for single in singles]


def _exact_list(column: pa.Array) -> list[Any] | None:
    """Return the column as a list, or None if that would change or lose a value."""
    try:
        values: list[Any] = column.to_pylist()
        is_exact = not _T.is_temporal(column.type) or pa.array(values, column.type).equals(column)
    except _CANNOT_HOLD:
        return None
    return values if is_exact else None


def _as_text(single: pa.Array) -> str:
    kind = single.type
    if buffers.is_string(kind):
        return str(single.cast(pa.large_binary())[0].as_py().decode(errors="backslashreplace"))
    ticks, unit = _ticks(single)[0].as_py(), _unit(kind)
    if _T.is_timestamp(kind) or _T.is_date(kind):
        return str(np.datetime64(ticks, unit)) + ("Z" if getattr(kind, "tz", None) else "")
    return f"{ticks} {unit}"


def _ticks(times: pa.Array) -> pa.Array:
    return times.view(pa.int32() if times.type.bit_width == 32 else pa.int64())


def _unit(kind: pa.DataType) -> Any:
    return {pa.date32(): "D", pa.date64(): "ms"}.get(kind) or kind.unit
