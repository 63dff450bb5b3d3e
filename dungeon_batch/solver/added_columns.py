"""Solve a batch, and make the columns that solving adds: the answer, labels, the split and timings."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.engine import buffers
from dungeon_batch.engine.jit.compiling import Array, work_clock
from dungeon_batch.errors import DungeonBatchError, listed, option, quoted
from dungeon_batch.solver import dp
from dungeon_batch.solver.labels.catalogue import LABELS
from dungeon_batch.solver.labels.context import LabelContext
from dungeon_batch.solver.labels.facts import grid_hashes
from dungeon_batch.solver.labels.routes import replayed

# Each split's name with its share, in the order of the names.
Sides: TypeAlias = tuple[tuple[str, float], ...]


def _split_column(shares: Sides, context: LabelContext) -> pa.Array:
    """Return the name of each dungeon's split, chosen by its hash. Stored splits depend on this rule."""
    fractions = (context.shared(grid_hashes).view(np.uint64) >> np.uint64(11)) / 2**53
    sides = np.searchsorted(split_borders(shares), fractions, side="right")
    return pa.array([name for name, _ in shares]).take(buffers.from_numbers(sides, context.valid))


def split_borders(shares: Sides) -> list[float]:
    """Return the fractions between 0 and 1 at which one split ends and the next begins."""
    sizes = [share for _, share in shares]
    return [math.fsum(sizes[:count]) / math.fsum(sizes) for count in range(1, len(sizes))]


_TIMESTAMP = pa.timestamp("us", "UTC")
_COLUMN_TYPES = {"integer": pa.int64(), "text": pa.string(), "table": pa.list_(pa.list_(pa.int64()))}


@dataclass(frozen=True)
class AddedColumns:
    """Which columns a job adds to each dungeon."""

    labels: tuple[str, ...]
    timing: bool
    route_column: str | None = None
    prefix: str = ""
    split: Sides = ()

    @cached_property
    def schema(self) -> pa.Schema:
        types = {"min_hp": pa.int64(), "error": pa.string()}
        for label in self.labels:
            types |= {name: _COLUMN_TYPES[kind] for name, kind in LABELS[label].columns.items()}
        if self.route_column is not None:
            types["route_hp"] = pa.int64()
        if self.split:
            types["split"] = pa.string()
        if self.timing:
            types |= {"solve_ns": pa.int64(), "solved_at": _TIMESTAMP, "worker": pa.string()}
        return pa.schema((self.prefix + name, kind) for name, kind in types.items())

    def compute(self, context: LabelContext, worker: str, routes: pa.Array | None) -> dict[str, pa.Array]:
        """Return the columns of `schema`, in its order. `routes` is the route column, if the job has one."""
        batch = context.batch
        began = work_clock()
        answers = dp.min_hps(batch)
        spent_ns = (work_clock() - began) * 1e9
        columns = [*context.columns(answers), _error_names(batch.codes)]
        for label in self.labels:
            columns += LABELS[label].function(context)
        if routes is not None:
            columns.append(replayed(context, routes))
        if self.split:
            columns.append(_split_column(self.split, context))
        if self.timing:
            shares = (batch.counts * (spent_ns / max(int(batch.counts.sum()), 1)) + 0.5).astype(np.int64)
            columns += [
                *context.columns(shares),
                buffers.from_numbers(np.full(len(batch), time.time_ns() // 1000), kind=_TIMESTAMP),
                buffers.repeated(worker, len(batch)),
            ]
        return dict(zip(self.schema.names, columns, strict=True))

    def refuse_clashes(self, kept: Iterable[str]) -> None:
        """Refuse kept columns that have an added one's name, in any letter case: DuckDB and Spark ignore case."""
        added = {name.lower() for name in self.schema.names}
        if clashes := [name for name in kept if name.lower() in added]:
            raise DungeonBatchError(
                f"The input already has {listed(map(quoted, clashes))}, which solving adds. Leave the old columns "
                f"out with {option('drop')} or {option('keep')}, or rename the new ones with {option('prefix')}."
            )

    def check_route_column(self, schema: pa.Schema) -> None:
        """Refuse a route column that the input lacks, or that does not hold text."""
        if (name := self.route_column) is None:
            return
        if name not in schema.names:
            raise DungeonBatchError(
                f"{option('route_column')} names {quoted(name)}, which is not among the columns: "
                f"{listed(schema.names, most=50)}."
            )
        kind = buffers.plain_type(schema.field(name).type)
        if not (buffers.is_string(kind) or buffers.is_binary(kind) or pa.types.is_null(kind)):
            raise DungeonBatchError(
                f'{option("route_column")} needs text such as "RRDD", but {quoted(name)} is of type {kind}.'
            )


def _error_names(row_codes: Array) -> pa.Array:
    if not row_codes.any():
        return pa.nulls(len(row_codes), pa.string())
    return pa.array(codes.NAMES).take(buffers.from_numbers(row_codes, row_codes != codes.OK))
