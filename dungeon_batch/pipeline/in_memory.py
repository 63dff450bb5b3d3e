"""Solve the dungeons of a frame, and give the same kind of frame back."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dungeon_batch.cluster.remote import worker_name
from dungeon_batch.errors import DungeonBatchError, UsageError
from dungeon_batch.grids.pandas_types import to_pandas
from dungeon_batch.labels.catalogue import LABELS
from dungeon_batch.labels.labeller import Labeller
from dungeon_batch.options import Chosen
from dungeon_batch.pipeline.frames import Columns, is_a
from dungeon_batch.settings import SolveSettings
from dungeon_batch.spelling import option


def solve_frame(chosen: Chosen) -> Any:
    frame, settings, strict = chosen.frame, chosen.make(SolveSettings), chosen.on_error == "fail"
    for name in settings.extras:
        if LABELS[name].needs_file:
            raise UsageError(
                f"The extra {name} names an input file, and a frame has none. Use the frame's index."
            )
    if is_a(frame, "dask.dataframe", "DataFrame"):
        return _solve_dask(frame, settings, strict)
    if is_a(frame, "polars", "LazyFrame"):
        return _solve_lazy_polars(frame, settings, strict)
    solved = _solve(frame, settings, strict)
    return _with_writable_arrays(solved) if isinstance(solved, pd.DataFrame) else solved


def _solve_dask(frame: Any, settings: SolveSettings, strict: bool) -> Any:
    from dask.dataframe.dispatch import make_meta

    meta = _solve(make_meta(frame), settings, strict)
    return frame.map_partitions(_solve, settings, strict, meta=meta, enforce_metadata=False)


def _solve_lazy_polars(frame: Any, settings: SolveSettings, strict: bool) -> Any:
    solve = partial(_solve, settings=settings, strict=strict)
    return frame.map_batches(
        solve,
        schema=solve(frame.collect_schema().to_frame()).schema,
        # A later filter or selection may name the added columns, or leave out the dungeons.
        predicate_pushdown=False,
        projection_pushdown=False,
        slice_pushdown=False,
        streamable=not strict,  # an error counts its row from the frame's start
    )


def _solve(frame: Any, settings: SolveSettings, strict: bool) -> Any:
    columns = Columns.of(frame)
    settings.check_choice(columns.schema.names)
    settings.added.refuse_clashes(filter(settings.keeps, columns.schema.names))
    kept = [k for k, name in enumerate(columns.schema.names) if settings.keeps(name)]
    added = _added(columns, settings, strict)
    if isinstance(frame, pd.DataFrame):
        return frame.iloc[:, kept].assign(**{name: new.array for name, new in to_pandas(added).items()})
    if is_a(frame, "polars", "DataFrame"):
        return type(frame)([*map(frame.to_series, kept), *type(frame)(added)])
    solved = frame.select(kept)
    for field, column in zip(added.schema, added.columns, strict=True):
        solved = solved.append_column(
            field, column if isinstance(frame, pa.Table) else column.combine_chunks()
        )
    return solved


def _added(columns: Columns, settings: SolveSettings, strict: bool) -> pa.Table:
    batches, all_routes = columns.batches(settings), _routes(columns, settings)
    added, pieces, first = settings.added, [], 0
    for batch in batches:
        rejected = np.flatnonzero(batch.codes)
        if strict and len(rejected):
            raise DungeonBatchError(
                f"Row {first + rejected[0]}: {batch.rejection(rejected[0])}. "
                f"Mend it, or pass {option('on_error', 'keep')}."
            )
        routes = None if all_routes is None else all_routes[first : first + len(batch)].combine_chunks()
        pieces.append(pa.record_batch(added.compute(Labeller(batch), worker_name(), routes), added.schema))
        first += len(batch)
    return pa.Table.from_batches(pieces, added.schema)


def _routes(columns: Columns, settings: SolveSettings) -> pa.ChunkedArray | None:
    if settings.route_column is None:
        return None
    settings.added.check_route_column(columns.schema)
    routes = columns.table([settings.route_column])
    settings.added.check_route_column(routes.schema)  # the first values may have told less than all do
    return routes[settings.route_column]


def _with_writable_arrays(frame: pd.DataFrame) -> pd.DataFrame:
    for k, (_, series) in enumerate(frame.items()):
        if series.dtype == object and any(getattr(value, "ndim", 0) == 2 for value in series):
            from dungeon_batch.grids.array_column import ArrayColumn  # it loads dask.dataframe

            frame.isetitem(k, ArrayColumn(series.to_numpy(copy=True)))
    return frame
