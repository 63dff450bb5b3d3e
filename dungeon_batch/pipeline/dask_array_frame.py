"""A Dask frame whose `to_parquet` stores 2-D NumPy arrays as nested lists, as `ArrayFrame` does for pandas."""

from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.base import compute
from dask.dataframe.dispatch import make_meta
from dask.delayed import delayed

from dungeon_batch.grids.array_frame import array_columns, with_lists


class DaskArrayFrame(dd.DataFrame):
    def to_parquet(self, path: Any, **options: Any) -> Any:
        """Dask needs the files' schema beforehand, so the columns of objects are computed once for that."""
        meta = make_meta(self)
        objects = self[[label for label, dtype in meta.dtypes.items() if dtype == "object"]]
        schemas = compute(
            *map(delayed(_schema_of_arrays), objects.to_delayed()), **options.get("compute_kwargs") or {}
        )
        arrays = pa.unify_schemas(schemas, promote_options="permissive")
        # Only the meta is of Arrow types: pandas could not read files that record those.
        meta = meta.astype({field.name: pd.ArrowDtype(field.type) for field in arrays})
        lists = self.map_partitions(with_lists, meta=meta, enforce_metadata=False)  # type: ignore[no-untyped-call]
        return lists.to_parquet(path, **options)


def _schema_of_arrays(partition: pd.DataFrame) -> pa.Schema:
    lists = with_lists(partition.iloc[:, array_columns(partition)])
    return pa.schema(
        (label, pa.infer_type(series.tolist(), from_pandas=True)) for label, series in lists.items()
    )
