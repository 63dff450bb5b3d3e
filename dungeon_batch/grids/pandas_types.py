"""Arrow to pandas without loss: by default, pandas turns integers with a null into floats, and lists into objects."""

from typing import Any

import pandas as pd
import pyarrow as pa


def to_pandas(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=_dtype, ignore_metadata=True, use_threads=False)


def _dtype(kind: pa.DataType) -> Any:
    if pa.types.is_integer(kind):
        return pd.api.types.pandas_dtype(str(kind).replace("uint", "UInt").replace("int", "Int"))
    if kind in (pa.string(), pa.large_string()):
        return pd.StringDtype("pyarrow")
    return None if pa.types.is_timestamp(kind) else pd.ArrowDtype(kind)
