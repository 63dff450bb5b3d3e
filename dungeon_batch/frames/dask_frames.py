"""Solve a Dask DataFrame lazily, so that a computation reads and solves only the columns that it needs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from operator import getitem
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.base import compute
from dask.dataframe.dispatch import make_meta
from dask.delayed import delayed

from dungeon_batch.errors import DungeonBatchError, option, quoted
from dungeon_batch.frames import dask_internals
from dungeon_batch.frames.dask_internals import with_arrow_sources
from dungeon_batch.frames.frame_columns import FrameColumns
from dungeon_batch.frames.pandas_types import (
    common_type,
    to_arrow,
    to_pandas,
    unreadable_columns,
    with_arrays,
)
from dungeon_batch.frames.read_frame import PartitionReader
from dungeon_batch.frames.solve_frame import added_columns, solve_in_memory
from dungeon_batch.grids.layout import columns_to_sample, detect, has_coordinates
from dungeon_batch.inputs.formats.format import Piece
from dungeon_batch.settings import SolveSettings


def solve(frame: dd.DataFrame, settings: SolveSettings, strict: bool) -> Any:
    """Return the frame with the added columns, in dtypes that Dask can write after any later step."""
    frame = with_arrow_sources(frame)
    empty = make_meta(frame)
    meta = solve_in_memory(empty, settings, strict)  # raises now for bad options, not at compute time
    if origin := dask_internals.origin_of(frame):
        reader, pieces = origin
        if isinstance(reader, PartitionReader):
            return dask_internals.from_map(_SolvingReader(reader, settings, strict), pieces, meta)
    columns = FrameColumns.of(empty)
    # Choosing the column needs all of them if some hold objects, or if the frame may have a row for each cell.
    needs_all = columns.objects or has_coordinates(columns.schema)
    needed = columns.schema.names if needs_all else _needed(columns.schema, settings)
    types = _arrow_types(frame, _kept(list(meta.columns), settings))
    labels = list(empty.columns)
    solver = _Solver(labels, [label for label in labels if str(label) in needed], types, settings, strict)
    return dask_internals.map_partitions(frame, solver, solver.needs, _converted(meta, types))


def _needed(schema: pa.Schema, settings: SolveSettings) -> list[str]:
    """Return the columns that solving reads."""
    layout = detect(schema, settings.column, settings.cell_type)
    if columns_to_sample(schema, settings.column):  # the choice depends on each partition's values
        return list(schema.names)
    return [*layout.columns, *filter(None, [settings.route_column])]


def _kept(columns: list[Any], settings: SolveSettings) -> list[Any]:
    """Return those of the output's columns that come from the input."""
    added = settings.added.schema.names
    return [label for label in columns if label not in added]


@dataclass(frozen=True)
class _Solver:
    """The task that returns the requested columns of a solved partition."""

    labels: list[Any]  # all the columns of the input
    needed: list[Any]  # those that solving reads
    types: dict[Any, pa.DataType]  # of the kept columns that are converted to Arrow
    settings: SolveSettings
    strict: bool

    def needs(self, columns: list[Any]) -> list[Any]:
        """Return the input columns that are needed to produce these output columns."""
        if not columns:
            # Some of Dask's readers give no rows without a column, so ask for one, if possible not the grids.
            return [min(self.labels, key=self.needed.__contains__)]
        kept = _kept(columns, self.settings)
        return kept if kept == columns else kept + self.needed

    def __call__(self, partition: pd.DataFrame, columns: list[Any]) -> pd.DataFrame:
        kept = _kept(columns, self.settings)
        result = _converted(partition[kept], self.types)
        if kept == columns:
            return result
        solved = to_pandas(added_columns(FrameColumns.of(partition[self.needed]), self.settings, self.strict))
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
        solved = added_columns(FrameColumns(schema, len(table), table.column, {}), self.settings, self.strict)
        return to_pandas(pa.table({name: (table if name in kept else solved)[name] for name in columns}))


def _arrow_types(frame: dd.DataFrame, labels: list[Any]) -> dict[Any, pa.DataType]:
    """Return the Arrow types to which these columns must be converted, to be written and read back.

    This computes the columns of objects. A sample would not do: a later partition may need a wider type.
    """
    empty = make_meta(frame)[labels]
    types = unreadable_columns(empty)
    if objects := [label for label, dtype in empty.dtypes.items() if dtype == "object"]:
        partitions = dask_internals.map_partitions(frame, getitem, list, empty[objects]).to_delayed()
        found = compute(*map(delayed(_types_in), partitions))
        for label, kinds in zip(objects, zip(*found, strict=True), strict=True):
            if all(kind is not None for kind in kinds) and (kind := common_type(list(kinds))) is not None:
                types[label] = kind
    return types


def _types_in(partition: pd.DataFrame) -> list[pa.DataType | None]:
    arrays = (to_arrow(series) for _, series in partition.items())
    return [None if array is None else array.type for array in arrays]


def _converted(partition: pd.DataFrame, types: Mapping[Any, pa.DataType]) -> pd.DataFrame:
    """Return the partition with those of its columns that `types` names converted to Arrow."""
    labels = [label for label in types if label in partition]
    return with_arrays(partition, {label: _cast(partition[label], types[label]) for label in labels})


def _cast(series: pd.Series, kind: pa.DataType) -> pa.Array | pa.ChunkedArray:
    array = to_arrow(series)
    if array is not None and array.null_count == len(array):
        return pa.nulls(len(array), kind)
    with suppress(pa.ArrowException):
        if array is not None:
            return array if array.type.equals(kind, check_metadata=True) else array.cast(kind)
    raise DungeonBatchError(
        f"Column {quoted(str(series.name))} has values that do not fit {kind}, the type of its other values. "
        f"Give them one type, or leave the column out with {option('drop')}."
    )
