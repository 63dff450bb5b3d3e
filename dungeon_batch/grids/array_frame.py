"""A pandas frame whose `to_parquet` stores 2-D NumPy arrays as nested lists.

pyarrow refuses such arrays, and lists in their place would have no `shape`.
"""

from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd

from dungeon_batch.kernels.jit import Array


class ArrayFrame(pd.DataFrame):  # type: ignore[misc]
    @property
    def _constructor(self) -> "type[ArrayFrame]":
        """pandas makes the frames that derive from this one with it."""
        return ArrayFrame

    def __reduce__(self) -> tuple[Any, ...]:
        """As a plain frame, so that a pickle opens without this package."""
        return pd.DataFrame, (), self.__getstate__()

    def to_parquet(self, *args: Any, **options: Any) -> Any:
        return with_lists(self).to_parquet(*args, **options)


def with_lists(frame: pd.DataFrame) -> pd.DataFrame:
    """A plain frame, with lists in place of the 2-D arrays."""
    plain = pd.DataFrame(frame.copy(deep=False))
    plain.attrs = frame.attrs
    for place in array_columns(frame):
        plain.isetitem(place, _nested(frame.iloc[:, place]))
    return plain


def array_columns(frame: pd.DataFrame) -> list[int]:
    """The places of the columns that hold a 2-D array."""
    return [
        place
        for place, (_, series) in enumerate(frame.items())
        if series.dtype == object and any(getattr(value, "ndim", 0) == 2 for value in series)
    ]


def _nested(grids: pd.Series) -> Array:
    """Views of each array's lines. Python numbers cost far more, but pyarrow takes no mixed types or masks."""
    dtypes = {grid.dtype if type(grid) is np.ndarray and grid.ndim == 2 else None for grid in grids.dropna()}
    alike = len(dtypes) == 1 and all(dtype is not None and dtype.isnative for dtype in dtypes)
    lines = list if alike else methodcaller("tolist")
    return np.fromiter((lines(grid) if isinstance(grid, np.ndarray) else grid for grid in grids), object)
