"""Convert columns between Arrow and pandas without loss.

By default, pandas turns integers with a null into floats, and lists into objects.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dungeon_batch.grids import buffers
from dungeon_batch.pipeline.arrow_dtype import PortableDtype, arrow_dtype


def to_pandas(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=_dtype, ignore_metadata=True, use_threads=False)


def _dtype(kind: pa.DataType) -> Any:
    if pa.types.is_integer(kind):
        return pd.api.types.pandas_dtype(str(kind).replace("uint", "UInt").replace("int", "Int"))
    if kind in (pa.string(), pa.large_string()):
        return pd.StringDtype("pyarrow")
    return None if pa.types.is_timestamp(kind) else arrow_dtype(kind)


def to_arrow(series: pd.Series) -> pa.Array | pa.ChunkedArray | None:
    """Return a column as Arrow, or None if it holds objects that fit no one Arrow type."""
    if series.dtype != object:
        return pa.array(series, from_pandas=True)
    # Python numbers cost far more than NumPy's rows, but only they may be a mix of integers and floats.
    for keep_arrays in (True, False):
        try:
            array = pa.array([_as_lists(value, keep_arrays) for value in series], from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            continue
        # Beside floats, pyarrow turns True into 1.0, which would pass for a cell.
        return None if _holds_floats(array.type) and any(map(_has_bool, series)) else array
    return None


def _holds_floats(kind: pa.DataType) -> bool:
    return _holds_floats(kind.value_type) if buffers.is_list(kind) else bool(pa.types.is_floating(kind))


def _has_bool(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return _has_bool(value.tolist()) if value.dtype == object else bool(value.dtype == bool)
    return (
        any(map(_has_bool, value)) if isinstance(value, list | tuple) else isinstance(value, bool | np.bool_)
    )


def _as_lists(value: Any, keep_arrays: bool) -> Any:
    """Return the value with its arrays split into rows, since pyarrow takes only plain 1-D arrays."""
    if isinstance(value, np.ndarray):
        if value.dtype == object and value.ndim:
            return _as_lists(value.tolist(), keep_arrays)
        if keep_arrays and type(value) is np.ndarray and value.dtype.isnative and value.ndim in (1, 2):
            return value if value.ndim == 1 else list(value)
        return value.tolist()
    if isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
        return [_as_lists(item, keep_arrays) for item in value]
    return value


def with_arrays(frame: pd.DataFrame, arrays: Mapping[Any, pa.Array | pa.ChunkedArray]) -> pd.DataFrame:
    """Return the frame with these Arrow arrays in place of the columns of the same labels."""
    frame = frame.copy(deep=False)
    for label, array in arrays.items():
        frame[label] = arrow_dtype(array.type).__from_arrow__(array)
    return frame


def unreadable_columns(frame: pd.DataFrame) -> dict[Any, pa.DataType]:
    """Return the Arrow columns whose dtype pandas could write but not read back, with their types."""
    return {
        label: dtype.pyarrow_dtype
        for label, dtype in frame.dtypes.items()
        if type(dtype) is pd.ArrowDtype and isinstance(arrow_dtype(dtype.pyarrow_dtype), PortableDtype)
    }


def for_dask(table: pa.Table) -> pa.Table:
    """Return the table with plain strings for views and nested lists for tensors, which pandas handles badly."""
    for k, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
        if isinstance(field.type, pa.FixedShapeTensorType):
            tensors = pa.concat_arrays([pa.nulls(0, field.type), *column.chunks])
            table = table.set_column(k, field.name, _nested(tensors))
        elif (kind := buffers.without_views(field.type)) != field.type:
            table = table.set_column(k, field.name, column.cast(kind))
    return table


def _nested(tensors: pa.Array) -> pa.Array:
    kind, storage = tensors.type, tensors.storage
    places = np.arange(kind.storage_type.list_size).reshape(kind.shape).transpose(kind.permutation)
    firsts = (storage.offset + np.arange(len(storage))) * places.size
    lists = storage.values.take(np.add.outer(firsts, places).ravel())
    for depth in reversed(range(places.ndim)):
        offsets = np.arange(0, len(lists) + 1, places.shape[depth])
        lists = buffers.from_lists(lists, offsets, None if depth else ~buffers.nulls(storage))
    return lists
