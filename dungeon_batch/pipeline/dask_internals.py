"""All that we use of dask.dataframe beyond its documented calls. tests/test_private_interfaces.py names it."""

from collections.abc import Callable, Sequence
from typing import Any

import dask.dataframe as dd
import pandas as pd
from dask._collections import new_collection
from dask.dataframe.dask_expr._reductions import Len
from dask.dataframe.dask_expr.io import FromMapProjectable


class _Countable(FromMapProjectable):
    """What `from_map` makes, except that counting its rows asks for no column. Dask would read them all."""

    def _simplify_up(self, parent: Any, dependents: Any) -> Any:
        if isinstance(parent, Len) and self.columns and self.ndim == 2:
            return Len(self.substitute_parameters({"columns": []}))
        return super()._simplify_up(parent, dependents)  # type: ignore[no-untyped-call]


def from_map(function: Callable[..., pd.DataFrame], items: Sequence[Any], meta: pd.DataFrame) -> dd.DataFrame:
    """Each partition is `function(item, columns=...)`, with the columns that a computation needs."""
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
    """The function and the items of a frame that is just as `from_map` above returned it."""
    made: Any = frame.expr
    is_ours = isinstance(made, _Countable)
    if is_ours and made.operand("columns") is None and made.operand("_partitions") is None:
        return made.func, made.iterables[0]
    return None
