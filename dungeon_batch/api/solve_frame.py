"""Solve dungeons that are already in memory: one grid, an Arrow table, or a pandas or Dask DataFrame."""

from collections.abc import Iterator
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from dungeon_batch import codes, options
from dungeon_batch.cluster.remote import worker_name
from dungeon_batch.errors import DungeonBatchError, UsageError, listed, quoted
from dungeon_batch.grids import layout, objects
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.decode import decode, refuse_guessing
from dungeon_batch.grids.pandas_types import to_pandas
from dungeon_batch.labels import added as columns
from dungeon_batch.labels.compute import Labeller
from dungeon_batch.options import Names
from dungeon_batch.settings import Settings, for_solving

Frame = TypeVar("Frame")

_BATCH_BYTES, _MOST_ROWS = 2**23, 2**16
_OBJECTS = pa.list_(pa.list_(pa.null()))  # stands for a column of grids that are Python objects


def min_hp(grid: Any) -> int:
    """The least starting health for one dungeon: lists, a 2-D NumPy array, or text."""
    return int(columns.min_hps(objects.decode_one(grid))[0])


def solve_frame(
    frame: Frame,
    *,
    column: str | None = None,
    cell_type: str | None = None,
    keep: Names = None,
    drop: Names = None,
    extras: Names = None,
    route_column: str | None = None,
    prefix: str = "",
    no_timing: bool = False,
    on_error: str = "keep",
) -> Frame:
    """A new frame of the same kind, with the columns that `solve` adds. A Dask DataFrame stays lazy."""
    settings = for_solving(
        column=column,
        cell_type=cell_type,
        keep=keep,
        drop=drop,
        extras=extras,
        route_column=route_column,
        prefix=prefix,
        no_timing=no_timing,
    )
    strict = options.choice("--on-error", on_error, options.ON_ERROR) == "fail"
    if "source" in settings.extras:
        raise UsageError("The extra source names an input file, and a frame has none. Use the frame's index.")
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return cast(Frame, _solve_arrow(frame, settings, strict))
    if isinstance(frame, pd.DataFrame):
        return cast(Frame, _solve_pandas(frame, settings, strict))
    import dask.dataframe as dd

    if not isinstance(frame, dd.DataFrame):
        raise UsageError(
            f"solve_frame takes a pandas or Dask DataFrame or an Arrow table, not {type(frame).__name__}."
        )
    lazy: Any = frame
    meta = _solve_pandas(lazy._meta, settings, strict)
    return cast(
        Frame, lazy.map_partitions(_solve_pandas, settings, strict, meta=meta, enforce_metadata=False)
    )


def _kept(names: list[Any], settings: Settings) -> list[Any]:
    texts = list(map(str, names))
    if twins := {text for text in texts if texts.count(text) > 1}:
        raise DungeonBatchError(
            f"The frame has several columns named {listed(map(quoted, twins))}. Rename them."
        )
    settings.check_choice(texts)
    columns.refuse_clashes(filter(settings.keeps, texts), settings)
    return [name for name in names if settings.keeps(str(name))]


def _solve_arrow(
    table: pa.Table | pa.RecordBatch, settings: Settings, strict: bool
) -> pa.Table | pa.RecordBatch:
    result, whole = table.select(_kept(table.schema.names, settings)), pa.table(table)
    found = layout.detect(table.schema, settings.column, settings.cell_type)
    added = _added(_batches(whole, found), whole, settings, strict)
    for field, column in zip(added.schema, added.columns, strict=True):
        result = result.append_column(
            field, column if isinstance(table, pa.Table) else column.combine_chunks()
        )
    return result


def _solve_pandas(frame: pd.DataFrame, settings: Settings, strict: bool) -> pd.DataFrame:
    kept = _kept(list(frame.columns), settings)
    series = {str(name): frame[name] for name in frame.columns}
    schema = pa.schema((name, _arrow_type(own)) for name, own in series.items())

    def arrow(names: tuple[str, ...]) -> pa.Table:
        try:
            return pa.table(
                {name: pa.array(series[name], from_pandas=True) for name in names if name in series}
            )
        except (pa.ArrowException, OverflowError) as error:
            raise DungeonBatchError(
                f"The values of {listed(names)} are of mixed types ({error}). Give each one type."
            ) from None

    if len(frame) == 0 and pa.null() in schema.types and settings.column in (None, *series):
        batches: Iterator[Batch] = iter(
            ()
        )  # the types of empty object columns, as in Dask's meta, are unknown
    elif (found := layout.detect(schema, settings.column, settings.cell_type)).kind == "nested" or (
        found.kind == "text" and not found.shape
    ):
        own = series[found.column]
        batches = (
            _object_batches(own.tolist()) if own.dtype == object else _batches(arrow(found.columns), found)
        )
    else:
        batches = _batches(arrow(found.columns), found)
    routes = arrow(tuple(filter(None, [settings.route_column])))
    if settings.route_column is not None:
        columns.check_route_column(schema, settings.route_column)
    added = to_pandas(_added(batches, routes, settings, strict))
    return frame[kept].assign(**{name: added[name].array for name in added.columns})


def _arrow_type(series: pd.Series) -> pa.DataType:
    """Judge an object column by its first values, without converting the rest."""
    if series.dtype != object:
        sample = series.iloc[:0]
    else:
        sample = series.iloc[np.flatnonzero(series.notna())[:20]]
        if any(map(objects.looks_nested, sample)):
            return _OBJECTS
    try:
        return pa.array(sample, from_pandas=True).type
    except (pa.ArrowException, OverflowError):
        return pa.string() if any(isinstance(value, str | bytes) for value in sample) else pa.bool_()


def _batches(table: pa.Table, found: layout.Layout) -> Iterator[Batch]:
    table = table.select(found.columns)
    rows = min(_BATCH_BYTES * len(table) // max(table.get_total_buffer_size(), 1) + 8, _MOST_ROWS)
    for k, piece in enumerate(filter(len, table.to_batches(rows))):
        if k == 0:
            refuse_guessing(piece, found)
        yield decode(piece, found)


def _object_batches(values: list[Any]) -> Iterator[Batch]:
    return (objects.decode(values[first : first + 1024]) for first in range(0, len(values), 1024))


def _added(batches: Iterator[Batch], table: pa.Table, settings: Settings, strict: bool) -> pa.Table:
    """The added columns. `table` has the route column, if there is one."""
    schema, pieces, first = columns.added_schema(settings), [], 0
    if settings.route_column is not None:
        columns.check_route_column(table.schema, settings.route_column)
    for batch in batches:
        for d in np.flatnonzero(batch.codes)[:1] if strict else ():
            raise DungeonBatchError(
                f"Row {first + d}: {codes.explain(batch.codes[d])}. Mend it, or pass on_error='keep'."
            )
        routes = (
            None
            if settings.route_column is None
            else table[settings.route_column][first : first + len(batch)].combine_chunks()
        )
        added = columns.solve_batch(Labeller(batch), settings, worker_name(), routes)
        pieces.append(pa.RecordBatch.from_arrays(added, schema=schema))
        first += len(batch)
    return pa.Table.from_batches(pieces, schema)
