"""Solve dungeons that are already in memory: an Arrow table, or a pandas or Dask DataFrame."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.cluster.remote import worker_name
from dungeon_batch.errors import DungeonBatchError, UsageError, listed, quoted
from dungeon_batch.grids import objects
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.decode import decode, refuse_guessing
from dungeon_batch.grids.layout import Layout, detect
from dungeon_batch.grids.pandas_types import to_pandas
from dungeon_batch.labels.catalogue import LABELS
from dungeon_batch.labels.labeller import Labeller
from dungeon_batch.options import Chosen
from dungeon_batch.settings import SolveSettings
from dungeon_batch.spelling import option

_BATCH_BYTES, _MOST_ROWS, _OBJECT_ROWS = 2**23, 2**16, 1024
_OBJECTS = pa.list_(pa.list_(pa.null()))  # stands for a column of grids that are Python objects


def solve_frame(chosen: Chosen) -> Any:
    frame, settings, strict = chosen.frame, chosen.make(SolveSettings), chosen.on_error == "fail"
    for name in settings.extras:
        if LABELS[name].needs_file:
            raise UsageError(
                f"The extra {name} names an input file, and a frame has none. Use the frame's index."
            )
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return _solve_arrow(frame, settings, strict)
    if isinstance(frame, pd.DataFrame):
        return _solve_pandas(frame, settings, strict)
    import dask.dataframe as dd
    from dask.dataframe.dispatch import make_meta

    if not isinstance(frame, dd.DataFrame):
        raise UsageError(
            f"solve_frame takes a pandas or Dask DataFrame or an Arrow table, not {type(frame).__name__}."
        )
    meta = _solve_pandas(make_meta(frame), settings, strict)
    return frame.map_partitions(_solve_pandas, settings, strict, meta=meta, enforce_metadata=False)


def _kept(labels: list[Any], settings: SolveSettings) -> list[Any]:
    """pandas' column labels need not be text."""
    names = list(map(str, labels))
    if twins := {name for name in names if names.count(name) > 1}:
        raise DungeonBatchError(
            f"The frame has several columns named {listed(map(quoted, twins))}. Rename them."
        )
    settings.check_choice(names)
    settings.added.refuse_clashes(filter(settings.keeps, names))
    return [label for label in labels if settings.keeps(str(label))]


def _solve_arrow(table: pa.Table | pa.RecordBatch, settings: SolveSettings, strict: bool) -> Any:
    result, whole = table.select(_kept(table.schema.names, settings)), pa.table(table)
    layout = detect(table.schema, settings.column, settings.cell_type)
    settings.added.check_route_column(table.schema)
    added = _added(_batches(whole, layout), whole, settings, strict)
    for field, column in zip(added.schema, added.columns, strict=True):
        result = result.append_column(
            field, column if isinstance(table, pa.Table) else column.combine_chunks()
        )
    return result


def _solve_pandas(frame: pd.DataFrame, settings: SolveSettings, strict: bool) -> pd.DataFrame:
    kept = _kept(list(frame.columns), settings)
    columns = {str(label): frame[label] for label in frame.columns}
    schema = pa.schema((name, _arrow_type(series)) for name, series in columns.items())
    batches = _pandas_batches(columns, schema, settings)
    settings.added.check_route_column(schema)
    routes = _to_arrow(columns, [] if settings.route_column is None else [settings.route_column])
    settings.added.check_route_column(routes.schema)  # the first values may have told less than all do
    added = to_pandas(_added(batches, routes, settings, strict))
    return frame[kept].assign(**{name: added[name].array for name in added.columns})


def _pandas_batches(
    columns: dict[str, pd.Series], schema: pa.Schema, settings: SolveSettings
) -> Iterable[Batch]:
    is_empty = all(series.empty for series in columns.values())
    if is_empty and pa.null() in schema.types and settings.column in (None, *columns):
        return []  # the types of empty object columns, as in Dask's meta, are unknown
    layout = detect(schema, settings.column, settings.cell_type)
    dungeons = columns[layout.column]
    needs_no_shape = layout.kind == "nested" or (layout.kind == "text" and not layout.shape)
    if needs_no_shape and dungeons.dtype == object:
        return _object_batches(dungeons.tolist())
    return _batches(_to_arrow(columns, layout.columns), layout)


def _to_arrow(columns: dict[str, pd.Series], names: Iterable[str]) -> pa.Table:
    try:
        return pa.table({name: pa.array(columns[name], from_pandas=True) for name in names})
    except (pa.ArrowException, OverflowError) as error:
        raise DungeonBatchError(
            f"The values of {listed(names)} are of mixed types ({error}). Give each one type."
        ) from None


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


def _batches(table: pa.Table, layout: Layout) -> Iterator[Batch]:
    table = table.select(layout.columns)
    rows = min(_BATCH_BYTES * len(table) // max(table.get_total_buffer_size(), 1) + 8, _MOST_ROWS)
    for k, piece in enumerate(filter(len, table.to_batches(rows))):
        if k == 0:
            refuse_guessing(piece, layout)
        yield decode(piece, layout)


def _object_batches(values: list[Any]) -> Iterator[Batch]:
    for first in range(0, len(values), _OBJECT_ROWS):
        yield objects.decode(values[first : first + _OBJECT_ROWS])


def _added(batches: Iterable[Batch], table: pa.Table, settings: SolveSettings, strict: bool) -> pa.Table:
    """The added columns. `table` has the route column, if there is one."""
    added, pieces, first = settings.added, [], 0
    for batch in batches:
        rejected = np.flatnonzero(batch.codes)
        if strict and len(rejected):
            raise DungeonBatchError(
                f"Row {first + rejected[0]}: {codes.explain(batch.codes[rejected[0]])}. "
                f"Mend it, or pass {option('on_error', 'keep')}."
            )
        routes = None
        if settings.route_column is not None:
            routes = table[settings.route_column][first : first + len(batch)].combine_chunks()
        pieces.append(pa.record_batch(added.compute(Labeller(batch), worker_name(), routes), added.schema))
        first += len(batch)
    return pa.Table.from_batches(pieces, added.schema)
