"""Solve a batch, and make the columns that solving adds."""

import time
from collections.abc import Iterable
from functools import cache

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.errors import DungeonBatchError, listed, quoted
from dungeon_batch.grids import buffers
from dungeon_batch.grids.batch import Batch
from dungeon_batch.kernels import dp
from dungeon_batch.kernels.jit import Array
from dungeon_batch.labels.compute import EXTRAS, Labeller
from dungeon_batch.settings import Settings

_TIMESTAMP = pa.timestamp("us", "UTC")


@cache
def added_schema(settings: Settings) -> pa.Schema:
    types = {"min_hp": pa.int64(), "error": pa.string()}
    for extra in settings.extras:
        types |= EXTRAS[extra][1]
    if settings.route_column is not None:
        types["route_hp"] = pa.int64()
    if not settings.no_timing:
        types |= {"solve_ns": pa.int64(), "solved_at": _TIMESTAMP, "worker": pa.string()}
    return pa.schema(
        [(settings.prefix + name, kind) for name, kind in types.items()] if settings.solve else []
    )


def refuse_clashes(kept: Iterable[str], settings: Settings) -> None:
    """Letter case does not count: DuckDB and Spark would take one column for the other."""
    added = {name.lower() for name in added_schema(settings).names}
    if clashes := [name for name in kept if name.lower() in added]:
        raise DungeonBatchError(
            f"The input already has {listed(map(quoted, clashes))}, which solving adds. "
            "Leave the old columns out with --drop or --keep, or rename the new ones with --prefix."
        )


def check_route_column(schema: pa.Schema, name: str) -> None:
    if name not in schema.names:
        raise DungeonBatchError(
            f"--route-column names {quoted(name)}, which is not among the columns: {listed(schema.names, most=50)}."
        )
    kind = buffers.plain_type(schema.field(name).type)
    if not (buffers.is_string(kind) or buffers.is_binary(kind) or pa.types.is_null(kind)):
        raise DungeonBatchError(
            f'--route-column needs text such as "RRDD", but {quoted(name)} is of type {kind}.'
        )


def min_hps(batch: Batch) -> Array:
    return dp.solve(batch.cells, batch.starts, batch.rows, batch.cols)


@cache
def _load_kernels(dtype: np.dtype) -> None:
    """Compile before the clock starts, or the first batch's `solve_ns` would be the compiler's."""
    min_hps(Batch.of(np.zeros(1, dtype), np.array([0]), np.array([1]), np.array([1])))


def solve_batch(
    labeller: Labeller, settings: Settings, worker: str, routes: pa.Array | None
) -> list[pa.Array]:
    """The columns of `added_schema`, in its order."""
    batch, valid = labeller.batch, labeller.valid
    _load_kernels(batch.cells.dtype)
    began = time.perf_counter_ns()
    answers = min_hps(batch)
    spent = time.perf_counter_ns() - began
    columns = [buffers.from_numbers(answers, valid), _error_names(batch.codes)]
    for extra in settings.extras:
        columns += EXTRAS[extra][0](labeller)
    if routes is not None:
        columns.append(labeller.replay(routes))
    if not settings.no_timing:
        shares = (batch.counts * (spent / max(int(batch.counts.sum()), 1)) + 0.5).astype(np.int64)
        columns += [
            buffers.from_numbers(shares, valid),
            buffers.from_numbers(np.full(len(batch), time.time_ns() // 1000), kind=_TIMESTAMP),
            buffers.repeated(worker, len(batch)),
        ]
    return columns


def _error_names(found: Array) -> pa.Array:
    if not found.any():
        return pa.nulls(len(found), pa.string())
    return pa.array(codes.NAMES).take(buffers.from_numbers(found, found != codes.OK))
