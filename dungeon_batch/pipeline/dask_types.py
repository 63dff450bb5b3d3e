"""Find Arrow types for a Dask frame's columns of objects, which Dask cannot write without them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.base import compute
from dask.dataframe.dispatch import make_meta
from dask.delayed import delayed

from dungeon_batch.errors import DungeonBatchError, quoted
from dungeon_batch.pipeline import dask_internals
from dungeon_batch.pipeline.arrow_dtype import common_type
from dungeon_batch.pipeline.pandas_types import to_arrow, unreadable_columns, with_arrays
from dungeon_batch.spelling import option


def arrow_types(frame: dd.DataFrame, labels: list[Any]) -> dict[Any, pa.DataType]:
    """Return the Arrow types to which these columns must be converted, to be written and read back.

    This computes the columns of objects. A sample would not do: a later partition may need a wider type.
    """
    empty = make_meta(frame)[labels]
    types = unreadable_columns(empty)
    if objects := [label for label, dtype in empty.dtypes.items() if dtype == "object"]:
        partitions = dask_internals.extended(frame, _selected, list, empty[objects]).to_delayed()
        found = compute(*map(delayed(_types_in), partitions))
        for label, kinds in zip(objects, zip(*found, strict=True), strict=True):
            if all(kind is not None for kind in kinds) and (kind := common_type(list(kinds))) is not None:
                types[label] = kind
    return types


def _selected(partition: pd.DataFrame, labels: list[Any]) -> pd.DataFrame:
    return partition[labels]


def _types_in(partition: pd.DataFrame) -> list[pa.DataType | None]:
    arrays = (to_arrow(series) for _, series in partition.items())
    return [None if array is None else array.type for array in arrays]


def converted(partition: pd.DataFrame, types: Mapping[Any, pa.DataType]) -> pd.DataFrame:
    """Return the partition with those of its columns that `types` names converted to Arrow."""
    labels = [label for label in types if label in partition]
    return with_arrays(partition, {label: _cast(partition[label], types[label]) for label in labels})


def _cast(series: pd.Series, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    array = to_arrow(series)
    if array is not None and array.null_count == len(array):
        return pa.nulls(len(array), kind)
    with suppress(pa.ArrowException):
        if array is not None:
            return array if array.type.equals(kind, check_metadata=True) else array.cast(kind)
    raise DungeonBatchError(
        f"Column {quoted(str(series.name))} has values that do not fit {kind}, the type of its other values. "
        f"Give them one type, or leave the column out with {option('drop')}."
    )
