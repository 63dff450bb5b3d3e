"""Everything that we use of dask.dataframe's private expressions. tests/engine/test_private_interfaces.py checks it.

`from_map` and `map_partitions` are as Dask's own, but compute only the columns that are needed. `with_arrow_sources`
makes Dask's `read_parquet` and `from_pandas` give Arrow columns: the first would turn lists into objects of unknown
type, and the second into abbreviated text.
"""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask._collections import new_collection
from dask.dataframe.dask_expr._expr import Blockwise, Drop, Index, Projection, determine_column_projection
from dask.dataframe.dask_expr._reductions import Len
from dask.dataframe.dask_expr._repartition import Repartition
from dask.dataframe.dask_expr._util import _BackendData
from dask.dataframe.dask_expr.io import FromMapProjectable, FromPandas
from dask.dataframe.dask_expr.io.parquet import ReadParquetFSSpec, ReadParquetPyarrowFS
from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine

from dungeon_batch.engine.buffers import is_binary
from dungeon_batch.frames.pandas_types import arrow_dtype, to_arrow, with_arrays

_FOOTER_THREADS = 16  # on an object store, each footer is a request
# Steps that move or select rows, and look only at the columns that they name.
_ROW_STEPS = {
    *("Assign", "Concat", "DropnaFrame", "Filter", "Head", "Loc", "LocBase", "Merge", "NLargest"),
    *("Partitions", "Repartition", "ResetIndex", "Sample", "SetIndex", "SetIndexBlockwise"),
    *("ShuffleBase", "SortValues"),
}


class _CountableFromMap(FromMapProjectable):
    """A `from_map` expression whose `len` reads no column. Dask's own would read them all."""

    def _simplify_up(self, parent: Any, dependents: Any) -> Any:
        if isinstance(parent, Len) and self.columns and self.ndim == 2:
            return Len(self.substitute_parameters({"columns": []}))
        return super()._simplify_up(parent, dependents)  # type: ignore[no-untyped-call]


def from_map(function: Callable[..., pd.DataFrame], items: Sequence[Any], meta: pd.DataFrame) -> dd.DataFrame:
    """Return a frame whose partitions are `function(item, columns=...)`, for the columns that are needed."""
    expression = _CountableFromMap(  # type: ignore[no-untyped-call]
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
    is_ours = isinstance(made, _CountableFromMap)
    if is_ours and made.operand("columns") is None and made.operand("_partitions") is None:
        return made.func, made.iterables[0]
    return None


class _ProjectableMap(Blockwise):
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


def map_partitions(
    frame: dd.DataFrame,
    function: Callable[..., pd.DataFrame],
    needs: Callable[[list[Any]], list[Any]],
    meta: pd.DataFrame,
) -> dd.DataFrame:
    """Return a frame whose partitions are `function(partition, columns)`, for the needed columns of `meta`.

    The partition has at least the columns `needs(columns)`.
    """
    columns = list(meta.columns)
    expression = _ProjectableMap(frame.expr, function, columns, needs, meta)  # type: ignore[no-untyped-call]
    result: dd.DataFrame = new_collection(expression.narrowed(columns))
    return result


def with_arrow_sources(frame: dd.DataFrame) -> dd.DataFrame:
    """Return the frame with Arrow columns at each source, unless a later step could behave differently."""
    root: Any = frame.expr
    for source in list(root.find_operations(tuple(_WITH_ARROW))):
        if source.ndim != 2 or type(source) not in _WITH_ARROW:
            continue
        new = _WITH_ARROW[type(source)](source)
        dtypes = zip(source.columns, source._meta.dtypes, new._meta.dtypes, strict=True)
        changed = {label for label, before, after in dtypes if before != after}
        if changed and not any(_uses(step, changed) for step in root.walk()):
            root = root.substitute(source, new)
    result: dd.DataFrame = new_collection(root)
    return result


def _uses(step: Any, labels: Collection[Any]) -> bool:
    """Return True if the step may do more with these columns than pass them on under their names."""
    inputs = [each for each in step.dependencies() if getattr(each, "ndim", 0) == 2]
    given = {label for each in inputs for label in each.columns if label in labels}
    if not given or isinstance(step, Drop | Index):
        return False
    if isinstance(step, Projection):
        return step.ndim == 1 and step.name in given
    if _ROW_STEPS.isdisjoint(kind.__name__ for kind in type(step).__mro__) or not given <= set(step.columns):
        return True
    named = [name for each in step.operands for name in (each if isinstance(each, list | tuple) else [each])]
    return any(isinstance(name, str | int) and name in given for name in named)


def _from_pandas(source: Any) -> Any:
    """Return the source with Arrow columns in place of objects that are nested or bytes."""
    data = source.operand("frame")._data
    found = {label: to_arrow(series) for label, series in data.items() if series.dtype == object}
    arrays = {
        label: array
        for label, array in found.items()
        if array is not None and (pa.types.is_nested(array.type) or is_binary(array.type))
    }
    if not arrays or not data.columns.is_unique:
        return source
    return source.substitute_parameters({"frame": _BackendData(with_arrays(data, arrays))})


def _read_parquet(source: Any) -> Any:
    objects = _object_columns(source)
    if not objects or source.engine is not ArrowDatasetEngine:
        return source
    if not _files_agree(source._dataset_info["ds"], objects):
        return source
    return source.substitute_parameters({"engine": _ArrowColumnsEngine, "_dataset_info_cache": None})


class _ArrowColumnsEngine(ArrowDatasetEngine):
    """Dask's Parquet engine, with Arrow columns in place of objects.

    Dask also takes a `types_mapper`, but wraps it anew for each partition, until the stack overflows.
    """

    @classmethod
    def _determine_type_mapper(cls, **options: Any) -> Any:
        own = super()._determine_type_mapper(**options)  # type: ignore[no-untyped-call]
        return lambda kind: (own and own(kind)) or _dtype_for_objects(kind)


def _read_parquet_with_arrow_filesystem(source: Any) -> Any:
    options, objects = source.arrow_to_pandas or {}, _object_columns(source)
    if not objects or "types_mapper" in options:
        return source
    new = source.substitute_parameters({"arrow_to_pandas": options | {"types_mapper": _dtype_for_objects}})
    # This reader's meta ignores the mapper.
    dtypes = {field.name: _dtype_for_objects(field.type) for field in source._dataset_info["schema"]}
    return new.astype({name: dtypes[name] for name in objects if dtypes[name] is not None})


_WITH_ARROW = {
    FromPandas: _from_pandas,
    ReadParquetFSSpec: _read_parquet,
    ReadParquetPyarrowFS: _read_parquet_with_arrow_filesystem,
}


def _object_columns(source: Any) -> list[str]:
    return [label for label, dtype in source._meta.dtypes.items() if dtype == "object"]


def _dtype_for_objects(kind: pa.DataType) -> Any:
    """Return an Arrow dtype for a type that pyarrow would convert to objects, and None for any other."""
    if isinstance(kind, pa.BaseExtensionType):
        return arrow_dtype(kind) if isinstance(kind, pa.FixedShapeTensorType) else None
    types = pa.types
    tests = (types.is_nested, is_binary, types.is_decimal, types.is_date, types.is_time, types.is_null)
    return arrow_dtype(kind) if any(test(kind) for test in tests) else None


def _files_agree(dataset: Any, names: list[str]) -> bool:
    """Return True if all files store these columns in one type. Dask looks only at the first file."""
    first = {field.name: field.type for field in dataset.schema if field.name in names}

    def agrees(file: Any) -> bool:
        return all(field.type == first[field.name] for field in file.physical_schema if field.name in first)

    with ThreadPoolExecutor(_FOOTER_THREADS) as pool:
        return all(pool.map(agrees, dataset.get_fragments()))
