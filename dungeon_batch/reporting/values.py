"""The values of users' columns as Python holds them, and as text where it cannot."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from dungeon_batch.grids import buffers

_T = pa.types
_NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_CANNOT_HOLD = (OverflowError, ValueError, KeyError, pa.ArrowException)  # KeyError: an unknown time zone
_VALUE, _NAN, _NULL = range(3)


@dataclass(frozen=True, slots=True, order=True)
class Key:
    """A value that sorts, and is equal to others, as it does in Arrow. NaN and then null come last.

    Python's own would not do: it cannot hold every time, and takes the two passes of a repeated hour for equal.
    """

    rank: tuple[int, Any]
    value: Any = field(compare=False)


def comparable(column: pa.Array) -> pa.Array:
    """The column in a type that Arrow can group and take from."""
    column = buffers.plain(column)
    return column.cast(pa.float32() if _T.is_float16(column.type) else buffers.without_views(column.type))


def keys(column: pa.Array) -> list[Key]:
    """Of a `comparable` column."""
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
    """Of a `comparable` column. NaN becomes "NaN", which is equal to itself."""
    if (values := _held(column)) is not None:
        return ["NaN" if value != value else value for value in values]
    singles = (column[k : k + 1] for k in range(len(column)))
    return [(_held(single) or [_as_text(single)])[0] for single in singles]


def _held(column: pa.Array) -> list[Any] | None:
    """None unless Python holds every value exactly."""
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
