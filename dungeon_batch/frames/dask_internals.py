"""Dask expressions that read and solve only the columns that a computation needs.

They subclass Dask's private classes, which tests/engine/test_private_interfaces.py checks.
"""

from collections.abc import Callable, Sequence
from typing import Any

import dask.dataframe as dd
import pandas as pd
from dask._collections import new_collection
from dask.dataframe.dask_expr._expr import Blockwise, Index, Projection, determine_column_projection
from dask.dataframe.dask_expr._reductions import Len
from dask.dataframe.dask_expr._repartition import Repartition
from dask.dataframe.dask_expr.io import FromMapProjectable


class _Countable(FromMapProjectable):
    """A `from_map` expression whose `len` reads no column. Dask's own would read them all."""

    def _simplify_up(self, parent: Any, dependents: Any) -> Any:
        if isinstance(parent, Len) and self.columns and self.ndim == 2:
            return Len(self.substitute_parameters({"columns": []}))
        return super()._simplify_up(parent, dependents)  # type: ignore[no-untyped-call]


def from_map(function: Callable[..., pd.DataFrame], items: Sequence[Any], meta: pd.DataFrame) -> dd.DataFrame:
    """Return a frame whose partitions are `function(item, columns=...)`, for the columns that are needed."""
    expression = _Countable(  # type: ignore[no-untyped-call]
        func=function,
        iterables=[items],
        columns=None,
        args=[],
        kwargs={},
        columns_arg_required=True,
        user_meta=meta,
        label="read-dungeons",
    )
    frame: dd.DataFrame = new_collection(expression)
    return frame


def origin_of(frame: dd.DataFrame) -> tuple[Any, Sequence[Any]] | None:
    """Return the function and items of a frame that comes straight from `from_map`, or None for any other."""
    made: Any = frame.expr
    is_ours = isinstance(made, _Countable)
    if is_ours and made.operand("columns") is None and made.operand("_partitions") is None:
        return made.func, made.iterables[0]
    return None


class _Extended(Blockwise):
    """A `map_partitions` that passes column projections through to its input.

    `assign` would do that too, but Dask may compute its two sides separately, with their rows in different orders.
    """

    _parameters = ("frame", "function", "chosen", "needs", "user_meta")  # type: ignore[assignment]

    @staticmethod
    def operation(partition: pd.DataFrame, function: Any, chosen: list[Any], *_: Any) -> Any:
        return function(partition, chosen)

    @property
    def _meta(self) -> Any:
        return self.user_meta[self.chosen]

    def _simplify_up(self, parent: Any, dependents: Any) -> Any:
        if not isinstance(parent, Projection | Index):  # Dask counts rows by their index
            return None
        asked = determine_column_projection(self, parent, dependents)
        asked = asked if isinstance(asked, list) else [asked]
        chosen = [label for label in self.chosen if label in asked]
        return None if chosen == self.chosen else parent.substitute(self, self.narrowed(chosen))

    def narrowed(self, chosen: list[Any]) -> Any:
        frame = self.frame
        # Through other steps, such as `nlargest` and `concat`, Dask's projections can fail.
        if all(isinstance(step, Blockwise | Repartition) for step in frame.walk()):
            needed = self.needs(chosen)
            frame = frame[[label for label in frame.columns if label in needed]]
        return self.substitute_parameters({"frame": frame, "chosen": chosen})


def extended(
    frame: dd.DataFrame,
    function: Callable[..., pd.DataFrame],
    needs: Callable[[list[Any]], list[Any]],
    meta: pd.DataFrame,
) -> dd.DataFrame:
    """Return a frame whose partitions are `function(partition, columns)`, for the needed columns of `meta`.

    The partition has at least the columns `needs(columns)`.
    """
    columns = list(meta.columns)
    expression = _Extended(frame.expr, function, columns, needs, meta)  # type: ignore[no-untyped-call]
    result: dd.DataFrame = new_collection(expression.narrowed(columns))
    return result
