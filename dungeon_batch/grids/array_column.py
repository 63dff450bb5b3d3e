"""A pandas column of 2-D NumPy arrays that Arrow, and so `to_parquet`, takes as nested lists.

pyarrow refuses such arrays in a plain object column, and lists in their place would have no `shape`.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.extensions import make_array_nonempty
from pandas.api import extensions, indexers

from dungeon_batch.grids.batch import offsets_of
from dungeon_batch.kernels.jit import Array


class ArrayDtype(extensions.ExtensionDtype):  # type: ignore[misc]
    name, type, na_value = "arrays", np.ndarray, None

    def __str__(self) -> str:
        return "object"  # Parquet files record this, and pandas must be able to read them without us

    @classmethod
    def construct_array_type(cls) -> Any:
        return ArrayColumn


class ArrayColumn(extensions.ExtensionArray):  # type: ignore[misc]
    """The methods are those that pandas asks of an extension array."""

    dtype = ArrayDtype()

    def __init__(self, grids: Array) -> None:
        self._grids = grids

    @classmethod
    def _from_sequence(
        cls, scalars: Iterable[Any], *, dtype: Any = None, copy: bool = False
    ) -> "ArrayColumn":
        return cls(np.fromiter(scalars, object))

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence["ArrayColumn"]) -> "ArrayColumn":
        return cls(np.concatenate([column._grids for column in to_concat]))

    def _cast_pointwise_result(self, values: Any) -> Any:
        return pd.Series(np.fromiter(values, object)).infer_objects().to_numpy()

    def _reduce(self, name: str, *, keepdims: bool = False, **options: Any) -> Any:
        result = getattr(pd.Series(self._grids), name)(**options)
        return self._from_sequence([result]) if keepdims else result

    def _explode(self) -> tuple[Array, Array]:
        lines = pd.Series(self._grids).explode()
        return lines.to_numpy(), np.bincount(lines.index)

    def __len__(self) -> int:
        return len(self._grids)

    def __getitem__(self, key: Any) -> Any:
        picked = self._grids[indexers.check_array_indexer(self, key)]
        return picked if pd.api.types.is_integer(key) else ArrayColumn(picked)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._grids[indexers.check_array_indexer(self, key)] = value

    def __eq__(self, other: Any) -> Any:
        others = other if isinstance(other, ArrayColumn) else [other] * len(self)
        return np.fromiter(map(np.array_equal, self._grids, others), bool)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._grids, dtype, copy=copy)

    @property
    def nbytes(self) -> int:
        return self._grids.nbytes

    def isna(self) -> Any:
        return pd.isna(self._grids)

    def copy(self) -> "ArrayColumn":
        return ArrayColumn(self._grids.copy())

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> "ArrayColumn":
        return ArrayColumn(
            extensions.take(self._grids, indices, allow_fill=allow_fill, fill_value=fill_value)
        )

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        missing = self.isna()
        grids = self._grids[~missing]
        if not len(grids):  # Dask infers the type of a column from none of its values
            return pa.nulls(len(self), type or pa.large_list(pa.large_list(pa.int64())))
        if not all(map(_is_plain_grid, grids)):
            lists = [grid.tolist() if isinstance(grid, np.ndarray) else grid for grid in self._grids]
            return pa.array(lists, type, mask=missing)
        heights, widths = np.zeros((2, len(self)), np.int64)
        heights[~missing], widths[~missing] = np.array([grid.shape for grid in grids]).T
        cells = np.concatenate([grid.ravel() for grid in grids])
        lines = pa.LargeListArray.from_arrays(offsets_of(np.repeat(widths, heights)), cells)
        nested = pa.LargeListArray.from_arrays(offsets_of(heights), lines, mask=pa.array(missing))
        return nested if type is None else nested.cast(type)


def _is_plain_grid(value: Any) -> bool:
    return type(value) is np.ndarray and value.ndim == 2 and value.dtype.kind in "iuf"


def _as_for_objects(operator: str) -> Callable[..., Any]:
    def apply(column: ArrayColumn, *others: Any) -> Any:
        operands = (other._grids if isinstance(other, ArrayColumn) else other for other in others)
        return getattr(column._grids, operator)(*operands)

    return apply


# Arithmetic gives what it would for the object column that this one stands in for.
for _name in ("neg", "abs", "add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "floordiv", "mod", "pow"):
    setattr(ArrayColumn, f"__{_name}__", _as_for_objects(f"__{_name}__"))

# Dask infers the types of a frame's columns from such samples.
make_array_nonempty.register(ArrayDtype, lambda _: ArrayColumn._from_sequence(np.zeros((2, 1, 1), np.int64)))
