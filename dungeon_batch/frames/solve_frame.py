"""Solve the dungeons of a frame, and return the same kind of frame."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec.structs import replace

from dungeon_batch.engine.cluster.on_worker import worker_name
from dungeon_batch.errors import UsageError, option
from dungeon_batch.frames.frame_columns import FrameColumns, is_a, refuse_invalid
from dungeon_batch.grids.headers import SAMPLE_ROWS
from dungeon_batch.grids.layout import NoDungeonsError
from dungeon_batch.settings import SolveSettings
from dungeon_batch.solver.labels.catalogue import LABELS
from dungeon_batch.solver.labels.context import LabelContext


def solve_frame(frame: Any, settings: SolveSettings, strict: bool) -> Any:
    """Return the frame with the result columns added. If `strict`, an invalid grid is an error."""
    for name in settings.extras:
        if LABELS[name].needs_file:
            raise UsageError(
                f"The extra {name} names an input file, and a frame has none. Use the frame's index."
            )
    if is_a(frame, "dask.dataframe", "DataFrame"):
        from dungeon_batch.frames import dask_frames  # it loads dask.dataframe

        solve = dask_frames.solve
    elif is_a(frame, "polars", "LazyFrame"):
        solve = _solve_lazy_polars
    else:
        return solve_in_memory(frame, settings, strict)
    try:
        return solve(frame, settings, strict)
    except NoDungeonsError:  # no name or type shows the column, but the values of a text column may
        column = FrameColumns.of(_computed_head(frame)).choose_column()
    return solve(frame, replace(settings, column=column), strict)


def _computed_head(frame: Any) -> Any:
    """Return the first rows of a lazy frame."""
    if is_a(frame, "polars", "LazyFrame"):
        return frame.head(SAMPLE_ROWS).collect()
    return frame.partitions[0].compute()


def _solve_lazy_polars(frame: Any, settings: SolveSettings, strict: bool) -> Any:
    solve = partial(solve_in_memory, settings=settings, strict=strict)
    return frame.map_batches(
        solve,
        schema=solve(frame.collect_schema().to_frame()).schema,
        # A later filter or selection may name the added columns, or leave out the dungeons.
        predicate_pushdown=False,
        projection_pushdown=False,
        slice_pushdown=False,
        streamable=not strict,  # an error counts its row from the frame's start
    )


def solve_in_memory(frame: Any, settings: SolveSettings, strict: bool) -> Any:
    """Return the kept columns of an Arrow, pandas or Polars frame, followed by the added ones."""
    columns = FrameColumns.of(frame)
    settings.check_choice(columns.schema.names)
    settings.added.refuse_clashes(filter(settings.keeps, columns.schema.names))
    kept = [k for k, name in enumerate(columns.schema.names) if settings.keeps(name)]
    added = added_columns(columns, settings, strict)
    if isinstance(frame, pd.DataFrame):
        grids = columns.layout(settings).column if len(frame) else None
        return _joined_in_pandas(frame.iloc[:, kept], added, grids)
    if is_a(frame, "polars", "DataFrame"):
        return type(frame)([*map(frame.to_series, kept), *type(frame)(added)])
    solved = frame.select(kept)
    for field, column in zip(added.schema, added.columns, strict=True):
        solved = solved.append_column(
            field, column if isinstance(frame, pa.Table) else column.combine_chunks()
        )
    return solved


def _joined_in_pandas(kept: pd.DataFrame, added: pa.Table, grids: str | None) -> pd.DataFrame:
    """Return the kept and the added columns as one frame that can be written to Parquet and read back."""
    from dungeon_batch.frames import pandas_types  # it loads dask.dataframe

    arrays = {label: pa.array(kept[label]) for label in pandas_types.unreadable_columns(kept)}
    for label, series in kept.items():
        if series.dtype == object and (str(label) == grids or any(map(_has_several_axes, series))):
            array = pandas_types.to_arrow(series)
            if array is not None and pa.types.is_list(array.type):
                arrays[label] = array
    new = {name: series.array for name, series in pandas_types.to_pandas(added).items()}
    return pandas_types.with_arrays(kept, arrays).assign(**new)


def _has_several_axes(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim > 1


def added_columns(columns: FrameColumns, settings: SolveSettings, strict: bool) -> pa.Table:
    """Return the added columns for every row. With `strict`, raise at the first rejected row."""
    batches, all_routes = columns.batches(settings), _routes(columns, settings)
    added, pieces, first = settings.added, [], 0
    for batch in batches:
        if strict:
            refuse_invalid(batch, first, f"Mend it, or pass {option('on_error', 'keep')}.")
        routes = None if all_routes is None else all_routes[first : first + len(batch)].combine_chunks()
        pieces.append(
            pa.record_batch(added.compute(LabelContext(batch), worker_name(), routes), added.schema)
        )
        first += len(batch)
    return pa.Table.from_batches(pieces, added.schema)


def _routes(columns: FrameColumns, settings: SolveSettings) -> pa.ChunkedArray | None:
    if settings.route_column is None:
        return None
    settings.added.check_route_column(columns.schema)
    routes = columns.table([settings.route_column])
    settings.added.check_route_column(routes.schema)  # the schema above saw only the first values
    return routes[settings.route_column]
