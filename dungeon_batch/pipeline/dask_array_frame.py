"""A Dask frame whose `to_parquet` stores 2-D NumPy arrays as nested lists, as `ArrayFrame` does for pandas."""

from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.base import compute
from dask.dataframe.dispatch import make_meta
from dask.delayed import delayed

from dungeon_batch.grids.array_frame import with_lists


class DaskArrayFrame(dd.DataFrame):
    def to_parquet(self, path: Any, **options: Any) -> Any:
        meta = make_meta(self)
        if not isinstance(options.get("schema"), pa.Schema):
            # Only the meta is of Arrow types: pandas could not read files that record those.
            meta = meta.astype(self._types_of_objects(options.get("compute_kwargs") or {}))
        lists = self.map_partitions(with_lists, meta=meta, enforce_metadata=False)  # type: ignore[no-untyped-call]
        return lists.to_parquet(path, **options)

    def _types_of_objects(self, compute_options: dict[str, Any]) -> dict[str, pd.ArrowDtype]:
        """Dask needs the files' schema beforehand, and pyarrow would cut 1.5 to fit another partition's integers."""
        objects = self[[label for label, dtype in make_meta(self).dtypes.items() if dtype == "object"]]
        schemas = compute(*map(delayed(_schema_of), objects.to_delayed()), **compute_options)
        widest = pa.unify_schemas(schemas, promote_options="permissive")
        return {field.name: pd.ArrowDtype(field.type) for field in widest}


def _schema_of(objects: pd.DataFrame) -> pa.Schema:
    return pa.schema(
        (label, pa.infer_type(series.tolist(), from_pandas=True))
        for label, series in with_lists(objects).items()
    )
