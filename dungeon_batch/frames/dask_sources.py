"""Make a Dask frame's `read_parquet` and `from_pandas` give Arrow columns.

Left alone, the first turns lists into objects of unknown type, and the second turns them into abbreviated text.
This edits Dask's private expressions, which tests/engine/test_private_interfaces.py checks.
"""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.dataframe as dd
import pyarrow as pa
from dask._collections import new_collection
from dask.dataframe.dask_expr._expr import Drop, Index, Projection
from dask.dataframe.dask_expr._util import _BackendData
from dask.dataframe.dask_expr.io import FromPandas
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
    return source.substitute_parameters({"engine": _Engine, "_dataset_info_cache": None})


class _Engine(ArrowDatasetEngine):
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
