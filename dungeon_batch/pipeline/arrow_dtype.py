"""A pandas dtype for Arrow lists and structs that can be written to Parquet and read back.

Dask cannot write lists from a column of objects, since it needs their type beforehand. It can write `pd.ArrowDtype`,
but pyarrow records `str(dtype)` in the file, and pandas then fails to parse "list<item: int64>[pyarrow]".
"""

from functools import cache
from typing import Any

import pandas as pd
import pyarrow as pa
from dask.dataframe.dispatch import from_pyarrow_table_dispatch
from dask.dataframe.extensions import make_array_nonempty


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


def _sample(dtype: PortableDtype) -> PortableArray:
    """Return the two rows on which Dask tries an operation to learn the type of its result."""
    return PortableArray(pa.nulls(2, dtype.pyarrow_dtype))


def _from_shuffled(meta: pd.DataFrame, table: pa.Table, **options: Any) -> Any:
    """Convert a table that a cluster has shuffled. Dask would turn a column recorded as "object" into objects."""
    if own := [dtype for dtype in meta.dtypes if isinstance(dtype, PortableDtype)]:
        options.setdefault(
            "types_mapper", lambda kind: next((d for d in own if d.pyarrow_dtype == kind), None)
        )
    return _dask_from_shuffled(meta, table, **options)


# A worker imports this module when it unpickles the dtype, so these hold there too.
_dask_from_shuffled = from_pyarrow_table_dispatch.dispatch(pd.DataFrame)
from_pyarrow_table_dispatch.register(pd.DataFrame, _from_shuffled)
make_array_nonempty.register(PortableDtype, _sample)
