"""Solve a Dask DataFrame so that a computation pays only for the columns that it needs."""

from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.dataframe.dispatch import make_meta

from dungeon_batch.grids.layout import detect, has_coordinates
from dungeon_batch.grids.pandas_types import to_pandas
from dungeon_batch.inputs.formats.format import Piece
from dungeon_batch.pipeline import dask_internals
from dungeon_batch.pipeline.frames import Columns
from dungeon_batch.pipeline.lazy_frame import PartitionReader
from dungeon_batch.pipeline.solved_columns import added_to, solve_columns
from dungeon_batch.settings import SolveSettings


def solve(frame: dd.DataFrame, settings: SolveSettings, strict: bool) -> Any:
    empty = make_meta(frame)
    meta = added_to(empty, settings, strict)  # every refusal comes now
    if origin := dask_internals.origin_of(frame):
        reader, pieces = origin
        if isinstance(reader, PartitionReader):
            return dask_internals.from_map(_SolvingReader(reader, settings, strict), pieces, meta)
    names, columns = settings.added.schema.names, Columns.of(empty)
    # What objects hold is known only once they are computed, and coordinates give away a table of cells.
    needs_all = columns.objects or has_coordinates(columns.schema)
    needed = columns.schema.names if needs_all else _needed(columns.schema, settings)
    given = frame[[label for label in empty.columns if str(label) in needed]]
    added = given.map_partitions(_added, settings, strict, meta=meta[names], enforce_metadata=False)
    kept = frame[list(meta.columns[: -len(names)])]
    return kept.assign(**{name: added[name] for name in names})


def _needed(schema: pa.Schema, settings: SolveSettings) -> list[str]:
    layout = detect(schema, settings.column, settings.cell_type)
    return [*layout.columns, *filter(None, [settings.route_column])]


def _added(frame: pd.DataFrame, settings: SolveSettings, strict: bool) -> pd.DataFrame:
    return to_pandas(solve_columns(Columns.of(frame), settings, strict)).set_axis(frame.index)


@dataclass(frozen=True)
class _SolvingReader:
    """Reads and solves in one task, so that grids which are only solved never take their wide type."""

    reader: PartitionReader
    settings: SolveSettings
    strict: bool

    def __call__(self, pieces: tuple[Piece, ...], columns: list[str]) -> pd.DataFrame:
        added = self.settings.added.schema.names
        kept = [name for name in columns if name not in added]
        if kept == columns:
            return self.reader(pieces, columns)
        schema = self.reader.table((), self.reader.schema.names).schema
        needed = _needed(schema, self.settings)
        dungeons = detect(schema, self.settings.column, self.settings.cell_type).column
        names = list(dict.fromkeys(kept + needed))
        table = self.reader.table(pieces, names, None if dungeons in kept else dungeons)
        solved = solve_columns(Columns(schema, len(table), table.column, {}), self.settings, self.strict)
        return to_pandas(pa.table({name: (solved if name in added else table)[name] for name in columns}))
