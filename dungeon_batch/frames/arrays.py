"""Solve an array of shape (N, H, W), or make one from a frame."""

from typing import Any

import numpy as np

from dungeon_batch import codes
from dungeon_batch.engine.buffers import offsets_of
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.errors import DungeonBatchError, UsageError, option
from dungeon_batch.frames.frame_columns import FrameColumns, is_a, refuse_invalid
from dungeon_batch.grids.batch import Batch, cells_from_numpy, flag, shape_faults
from dungeon_batch.settings import SolveSettings
from dungeon_batch.solver import dp

_BATCH_CELLS = 2**20


def solve_array(stack: Any) -> Any:
    """Return the answers for a NumPy or Dask array of grids, as an array of the same kind."""
    is_lazy = is_a(stack, "dask.array", "Array")
    if not (is_lazy or isinstance(stack, np.ndarray)):
        raise UsageError(
            f"solve_array takes a NumPy or Dask array, not {type(stack).__name__}. Convert it with "
            "numpy.asarray, or use solve_frame for grids of several shapes."
        )
    if stack.ndim != 3:
        advice = " For one grid, use min_hp." if stack.ndim == 2 else ""
        raise UsageError(f"solve_array takes an array of shape (N, H, W), not {stack.shape}.{advice}")
    if stack.dtype.kind not in "iuf":
        raise UsageError(
            f"solve_array takes integers or floats, not {stack.dtype}. Convert them with astype."
        )
    return _solve_dask(stack) if is_lazy else _solve(stack)


def _solve_dask(stack: Any) -> Any:
    if stack.numblocks[1:] != (1, 1) and not np.isnan(stack.size):
        stack = stack.rechunk(("auto", -1, -1))  # joining the pieces of each grid must not make a chunk huge
    firsts = np.cumsum((0, *stack.chunks[0]))
    return stack.map_blocks(_solve_chunk, firsts=firsts, drop_axis=(1, 2), meta=np.empty(0, np.int64))


def _solve_chunk(chunk: Array, firsts: Array, block_id: tuple[int]) -> Array:
    first = firsts[block_id[0]]
    if np.isnan(first):  # after a selection by mask, Dask does not know the sizes of the chunks
        return _solve(chunk, subject=f"Grid {{}} of chunk {block_id[0]}")
    return _solve(chunk, int(first))


def _solve(stack: Array, first: int = 0, subject: str = "Grid {}") -> Array:
    """Return the answers. `first` and `subject` locate this stack in the whole array, for `refuse_invalid`."""
    advice = "Mend it or leave it out; solve_frame gives such a grid a code in place of an answer."
    answers = np.empty(len(stack), np.int64)
    step = _BATCH_CELLS // max(stack.shape[1] * stack.shape[2], 1) + 1
    for start in range(0, len(stack), step):
        batch = _decode(stack[start : start + step])
        refuse_invalid(batch, first + start, advice, subject)
        answers[start : start + step] = dp.min_hps(batch)
    return answers


def _decode(stack: Array) -> Batch:
    rows, cols = np.full(len(stack), stack.shape[1]), np.full(len(stack), stack.shape[2])
    counts = rows * cols
    found = shape_faults(rows, cols, counts)
    if found.any():
        return Batch.rejected(found)
    starts = np.arange(len(stack)) * counts
    batch = Batch.checked(cells_from_numpy(np.asarray(stack).ravel()), starts, rows, cols, found)
    if np.ma.is_masked(stack):
        masked = np.asarray(np.ma.getmaskarray(stack).any(axis=(1, 2)))
        return batch.rejecting(flag(masked, codes.NULL_CELL))
    return batch


def to_numpy(frame: Any, settings: SolveSettings, pad: int | None) -> Array:
    """Return a frame's grids as one array. Grids of different shapes need `pad`."""
    if is_a(frame, "dask.dataframe", "DataFrame"):
        from dask.delayed import delayed

        from dungeon_batch.frames.dask_internals import with_arrow_sources

        lazy = with_arrow_sources(frame).to_delayed()
        partitions = delayed([delayed(_batches)(partition, settings) for partition in lazy]).compute()
        return _stacked([batch for batches in partitions for batch in batches], pad)
    if is_a(frame, "polars", "LazyFrame"):
        frame = frame.collect()
    return _stacked(_batches(frame, settings), pad)


def _batches(frame: Any, settings: SolveSettings) -> list[Batch]:
    return list(FrameColumns.of(frame).batches(settings))


def _stacked(batches: list[Batch], pad: int | None) -> Array:
    """Return the grids as one array, with `pad` below and to the right of the smaller ones."""
    if not batches:
        return np.empty((0, 0, 0), np.int32)
    firsts = offsets_of(np.array(list(map(len, batches))))[:-1]
    advice = "Mend it or leave it out; solve_frame's error column marks all such rows."
    for first, batch in zip(firsts, batches, strict=True):
        refuse_invalid(batch, first, advice)
    rows = np.concatenate([batch.rows for batch in batches])
    cols = np.concatenate([batch.cols for batch in batches])
    other_shapes = np.flatnonzero((rows != rows[0]) | (cols != cols[0]))
    if pad is None and len(other_shapes):
        other = other_shapes[0]
        raise DungeonBatchError(
            f"Row 0 is {rows[0]} x {cols[0]}, and row {other} is {rows[other]} x {cols[other]}. Select the grids "
            f"of one shape, or pass {option('pad')}, the cell that fills the smaller ones."
        )
    stack = np.empty((len(rows), rows.max(), cols.max()), np.int32)
    for first, batch in zip(firsts, batches, strict=True):
        values, target = batch.take(np.arange(len(batch))).cells, stack[first : first + len(batch)]
        if len(values) == target.size:
            target[:] = values.reshape(target.shape)
        else:
            in_rows = np.arange(stack.shape[1]) < batch.rows[:, None]
            in_cols = np.arange(stack.shape[2]) < batch.cols[:, None]
            target[:] = pad
            target[in_rows[:, :, None] & in_cols[:, None, :]] = values
    return stack
