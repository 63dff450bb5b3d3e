"""Solve a Dask DataFrame so that a computation pays only for the columns that it needs."""

from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.dataframe.dispatch import make_meta

from dungeon_batch.grids.layout import columns_to_sample, detect, has_coordinates
from dungeon_batch.inputs.formats.format import Piece
from dungeon_batch.pipeline import dask_internals, dask_types
from dungeon_batch.pipeline.dask_sources import with_arrow_sources
from dungeon_batch.pipeline.frames import Columns
from dungeon_batch.pipeline.lazy_frame import PartitionReader
from dungeon_batch.pipeline.pandas_types import to_pandas
from dungeon_batch.pipeline.solved_columns import added_to, solve_columns
from dungeon_batch.settings import SolveSettings


def solve(frame: dd.DataFrame, settings: SolveSettings, strict: bool) -> Any:
    """Return the frame with the added columns, in dtypes that Dask can write after any later step."""
    frame = with_arrow_sources(frame)
    empty = make_meta(frame)
    meta = added_to(empty, settings, strict)  # every refusal comes now
    if origin := dask_internals.origin_of(frame):
        reader, pieces = origin
        if isinstance(reader, PartitionReader):
            return dask_internals.from_map(_SolvingReader(reader, settings, strict), pieces, meta)
    columns = Columns.of(empty)
    # What objects hold is known only once they are computed, and coordinates give away a table of cells.
    needs_all = columns.objects or has_coordinates(columns.schema)
    needed = columns.schema.names if needs_all else _needed(columns.schema, settings)
    types = dask_types.arrow_types(frame, _kept(list(meta.columns), settings))
    labels = list(empty.columns)
    solver = _Solver(labels, [label for label in labels if str(label) in needed], types, settings, strict)
    return dask_internals.extended(frame, solver, solver.needs, dask_types.converted(meta, types))


def _needed(schema: pa.Schema, settings: SolveSettings) -> list[str]:
    layout = detect(schema, settings.column, settings.cell_type)
    if columns_to_sample(schema, settings.column):  # only a partition's values show whether it has a rival
        return list(schema.names)
    return [*layout.columns, *filter(None, [settings.route_column])]


def _kept(columns: list[Any], settings: SolveSettings) -> list[Any]:
    added = settings.added.schema.names
    return [label for label in columns if label not in added]


@dataclass(frozen=True)
class _Solver:
    """The task that returns the requested columns of a solved partition."""

    labels: list[Any]  # of the frame that is solved
    needed: list[Any]  # for solving
    types: dict[Any, pa.DataType]  # of the kept columns that are converted to Arrow
    settings: SolveSettings
    strict: bool

    def needs(self, columns: list[Any]) -> list[Any]:
        if not columns:  # asked for no column, some of Dask's readers give no rows
            return [min(self.labels, key=self.needed.__contains__)]
        kept = _kept(columns, self.settings)
        return kept if kept == columns else kept + self.needed

    def __call__(self, partition: pd.DataFrame, columns: list[Any]) -> pd.DataFrame:
        kept = _kept(columns, self.settings)
        result = dask_types.converted(partition[kept], self.types)
        if kept == columns:
            return result
        solved = to_pandas(solve_columns(Columns.of(partition[self.needed]), self.settings, self.strict))
        return result.assign(**{name: solved[name].array for name in columns if name not in kept})


@dataclass(frozen=True)
class _SolvingReader:
    """The task that reads and solves a partition, so that grids which are not kept can stay in a narrow type."""

    reader: PartitionReader
    settings: SolveSettings
    strict: bool

    def __call__(self, pieces: tuple[Piece, ...], columns: list[str]) -> pd.DataFrame:
        kept = _kept(columns, self.settings)
        if kept == columns:
            return self.reader(pieces, columns)
        schema = self.reader.table((), self.reader.schema.names).schema
        needed = _needed(schema, self.settings)
        dungeons = detect(schema, self.settings.column, self.settings.cell_type).column
        names = list(dict.fromkeys(kept + needed))
        table = self.reader.table(pieces, names, None if dungeons in kept else dungeons)
        solved = solve_columns(Columns(schema, len(table), table.column, {}), self.settings, self.strict)
        return to_pandas(pa.table({name: (table if name in kept else solved)[name] for name in columns}))
