"""Solve the dungeons of a frame, and return the same kind of frame."""

from functools import partial
from typing import Any

from dungeon_batch.errors import UsageError
from dungeon_batch.frames.frame_columns import is_a
from dungeon_batch.frames.in_memory import added_to
from dungeon_batch.settings import SolveSettings
from dungeon_batch.solver.labels.catalogue import LABELS


def solve_frame(frame: Any, settings: SolveSettings, strict: bool) -> Any:
    """Return the frame with the result columns added. If `strict`, an invalid grid is an error."""
    for name in settings.extras:
        if LABELS[name].needs_file:
            raise UsageError(
                f"The extra {name} names an input file, and a frame has none. Use the frame's index."
            )
    if is_a(frame, "dask.dataframe", "DataFrame"):
        from dungeon_batch.frames import dask_frames  # it loads dask.dataframe

        return dask_frames.solve(frame, settings, strict)
    if is_a(frame, "polars", "LazyFrame"):
        return _solve_lazy_polars(frame, settings, strict)
    return added_to(frame, settings, strict)


def _solve_lazy_polars(frame: Any, settings: SolveSettings, strict: bool) -> Any:
    solve = partial(added_to, settings=settings, strict=strict)
    return frame.map_batches(
        solve,
        schema=solve(frame.collect_schema().to_frame()).schema,
        # A later filter or selection may name the added columns, or leave out the dungeons.
        predicate_pushdown=False,
        projection_pushdown=False,
        slice_pushdown=False,
        streamable=not strict,  # an error counts its row from the frame's start
    )
