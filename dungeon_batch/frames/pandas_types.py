"""Convert columns between Arrow and pandas without loss.

By default, pandas turns integers with a null into floats, and lists into objects.

Dask cannot write lists from a column of objects, since it needs their type beforehand. It can write `pd.ArrowDtype`,
but pyarrow records `str(dtype)` in the file, and pandas then fails to parse "list<item: int64>[pyarrow]".
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.dispatch import from_pyarrow_table_dispatch
from dask.dataframe.extensions import make_array_nonempty

from dungeon_batch.engine import buffers


def to_pandas(table: pa.Table) -> pd.DataFrame:
    """Return the table as a frame with nullable integers, and Arrow dtypes in place of objects."""
    return table.to_pandas(types_mapper=_pandas_dtype, ignore_metadata=True, use_threads=False)


def _pandas_dtype(kind: pa.DataType) -> Any:
    if pa.types.is_integer(kind):
        return pd.api.types.pandas_dtype(str(kind).replace("uint", "UInt").replace("int", "Int"))
    if kind in (pa.string(), pa.large_string()):
        return pd.StringDtype("pyarrow")
    return None if pa.types.is_timestamp(kind) else arrow_dtype(kind)


def to_arrow(series: pd.Series) -> pa.Array | pa.ChunkedArray | None:
    """Return a column as Arrow, or None if it holds objects that fit no one Arrow type."""
    if series.dtype != object:
        return pa.array(series, from_pandas=True)
    # NumPy's rows convert much faster than Python lists, but only lists may mix integers with floats.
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


def with_plain_types(table: pa.Table) -> pa.Table:
    """Return the table with plain strings for views and nested lists for tensors, which pandas handles badly."""
    for k, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
        if isinstance(field.type, pa.FixedShapeTensorType):
            tensors = pa.concat_arrays([pa.nulls(0, field.type), *column.chunks])
            table = table.set_column(k, field.name, _tensors_as_lists(tensors))
        elif (kind := buffers.without_views(field.type)) != field.type:
            table = table.set_column(k, field.name, column.cast(kind))
    return table


def _tensors_as_lists(tensors: pa.Array) -> pa.Array:
    kind, storage = tensors.type, tensors.storage
    places = np.arange(kind.storage_type.list_size).reshape(kind.shape).transpose(kind.permutation)
    firsts = (storage.offset + np.arange(len(storage))) * places.size
    lists = storage.values.take(np.add.outer(firsts, places).ravel())
    for depth in reversed(range(places.ndim)):
        offsets = np.arange(0, len(lists) + 1, places.shape[depth])
        lists = buffers.from_lists(lists, offsets, None if depth else ~buffers.nulls(storage))
    return lists


class PortableDtype(pd.ArrowDtype):  # type: ignore[misc]
    """An `ArrowDtype` that files record as "object", which every pandas can read."""

    def __str__(self) -> str:
        return "object"

    def __hash__(self) -> int:
        return hash(self.pyarrow_dtype.id)  # equal list types may name their items differently

    @classmethod
    def construct_array_type(cls) -> "type[PortableArray]":
        return PortableArray

    def _get_common_dtype(self, dtypes: list[Any]) -> Any:
        """Return the dtype of a concatenation: the widest Arrow type, or None, which means objects."""
        if not all(isinstance(dtype, pd.ArrowDtype) for dtype in dtypes):
            return None
        kind = common_type([dtype.pyarrow_dtype for dtype in dtypes])
        return None if kind is None else arrow_dtype(kind)


class PortableArray(pd.arrays.ArrowExtensionArray):  # type: ignore[misc]
    """The array of a `PortableDtype`."""

    def __init__(self, values: pa.Array | pa.ChunkedArray) -> None:
        super().__init__(values)
        self._dtype = arrow_dtype(values.type)

    def __eq__(self, other: Any) -> Any:
        """Compare as a column of lists does, in which no value equals a scalar. `DataFrame.replace` asks that."""
        if pa.types.is_nested(self.dtype.pyarrow_dtype) and pd.api.types.is_scalar(other):
            return pd.array(np.zeros(len(self), bool), "bool[pyarrow]")
        return super().__eq__(other)


def arrow_dtype(kind: pa.DataType) -> pd.ArrowDtype:
    """Return pandas' own dtype for an Arrow type if pandas can parse its name, and a `PortableDtype` otherwise."""
    plain = pd.ArrowDtype(kind)
    return plain if _is_parsable(plain.name) else PortableDtype(kind)


@cache
def _is_parsable(name: str) -> bool:
    try:
        pd.api.types.pandas_dtype(name)
    except (TypeError, ValueError, NotImplementedError, AssertionError):
        return False
    return True


def common_type(kinds: list[pa.DataType]) -> pa.DataType | None:
    """Return a type that holds the values of all these, or None if there is none."""
    try:
        schemas = [pa.schema({"values": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def _nonempty_array(dtype: PortableDtype) -> PortableArray:
    """Return the two rows on which Dask tries an operation to learn the type of its result."""
    return PortableArray(pa.nulls(2, dtype.pyarrow_dtype))


def _from_shuffled(meta: pd.DataFrame, table: pa.Table, **options: Any) -> Any:
    """Convert a table that a cluster has shuffled. Dask would turn a column recorded as "object" into objects."""
    if own := [dtype for dtype in meta.dtypes if isinstance(dtype, PortableDtype)]:
        options.setdefault(
            "types_mapper", lambda kind: next((d for d in own if d.pyarrow_dtype == kind), None)
        )
    return _dask_from_shuffled(meta, table, **options)


# A worker imports this module when it unpickles the dtype, so these registrations apply there too.
_dask_from_shuffled = from_pyarrow_table_dispatch.dispatch(pd.DataFrame)
from_pyarrow_table_dispatch.register(pd.DataFrame, _from_shuffled)
make_array_nonempty.register(PortableDtype, _nonempty_array)
