"""Arrow to pandas without loss: by default, pandas turns integers with a null into floats, and lists into objects."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dungeon_batch.grids import buffers


def to_pandas(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=_dtype, ignore_metadata=True, use_threads=False)


def _dtype(kind: pa.DataType) -> Any:
    if pa.types.is_integer(kind):
        return pd.api.types.pandas_dtype(str(kind).replace("uint", "UInt").replace("int", "Int"))
    if kind in (pa.string(), pa.large_string()):
        return pd.StringDtype("pyarrow")
    return None if pa.types.is_timestamp(kind) else pd.ArrowDtype(kind)


def for_dask(table: pa.Table) -> pa.Table:
    """Replace the types that Dask cannot make samples of: views by plain strings, and tensors by nested lists."""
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
