"""Find and decode the dungeons of an Arrow table, or of a pandas or Polars DataFrame."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dungeon_batch.engine import buffers
from dungeon_batch.errors import DungeonBatchError, UsageError, listed, quoted
from dungeon_batch.grids import headers, objects
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.decode import decode, refuse_ids, settle_text
from dungeon_batch.grids.layout import (
    Layout,
    Sample,
    choose_column,
    columns_to_sample,
    detect,
    first_values,
    has_coordinates,
)
from dungeon_batch.settings import SolveSettings

_BATCH_BYTES, _MOST_ROWS, _OBJECT_ROWS = 2**23, 2**16, 1024
_NESTED_OBJECTS = pa.list_(pa.list_(pa.null()))  # stands for a column of grids that are Python objects


def is_a(frame: object, module: str, name: str) -> bool:
    """Return True if the frame is a `module.name`, without importing the module."""
    return module in sys.modules and isinstance(frame, getattr(sys.modules[module], name))


def refuse_invalid(batch: Batch, first: int, advice: str, subject: str = "Row {}") -> None:
    """Raise if the batch has an invalid grid. `first` is the number of its first grid, which `subject` formats."""
    if len(rejected := np.flatnonzero(batch.codes)):
        raise DungeonBatchError(
            f"{subject.format(first + rejected[0])}: {batch.rejection(rejected[0])}. {advice}"
        )


@dataclass(frozen=True, slots=True)
class FrameColumns:
    """One view of the columns of any kind of frame. A column is converted to Arrow only when it is needed."""

    schema: pa.Schema
    rows: int
    as_arrow: Callable[[str], pa.Array | pa.ChunkedArray]
    objects: dict[str, pd.Series]  # the columns that hold Python objects

    @staticmethod
    def of(frame: Any) -> "FrameColumns":
        if isinstance(frame, pa.Table | pa.RecordBatch):
            _refuse_duplicate_names(frame.schema.names)
            return FrameColumns(frame.schema, len(frame), frame.column, {})
        if isinstance(frame, pd.DataFrame):
            _refuse_duplicate_names(list(map(str, frame.columns)))  # pandas' labels need not be text
            return _of_series({str(label): series for label, series in frame.items()}, len(frame))
        if is_a(frame, "polars", "DataFrame"):
            return _of_series({series.name: _from_polars(series) for series in frame}, len(frame))
        raise UsageError(
            f"The frame must be a pandas, Dask or Polars DataFrame or an Arrow table, not {type(frame).__name__}."
        )

    def table(self, names: Sequence[str]) -> pa.Table:
        try:
            return pa.table({name: self.as_arrow(name) for name in names})
        except (pa.ArrowException, OverflowError) as error:
            raise DungeonBatchError(
                f"The values of {listed(names)} are of mixed types ({error}). Give each one type."
            ) from None

    def _has(self, column: str) -> bool:
        """Return True if the name is that of a column or of a field within one, in any letter case."""
        return any(f"{column}.".lower().startswith(f"{name}.".lower()) for name in self.schema.names)

    def _sample(self, column: str | None) -> Sample:
        """Return the first values of the text columns that could hold grids."""
        sample: dict[str, Sequence[Any]] = {}
        for name in columns_to_sample(self.schema, column) if self.rows else ():
            if name in self.objects:
                sample[name] = _first_values(self.objects[name]).tolist()
                continue
            with suppress(KeyError):  # a Dask partition holds only the columns that were asked for
                sample |= first_values(_first_rows(self.table([name])))
        return sample

    def choose_column(self) -> str:
        return choose_column(self.schema, None, self._sample(None))

    def layout(self, settings: SolveSettings) -> Layout:
        return detect(self.schema, settings.column, settings.cell_type, self._sample(settings.column))

    def batches(self, settings: SolveSettings) -> Iterable[Batch]:
        """Return the frame's dungeons, a batch at a time."""
        if self.objects and not self.rows and (settings.column is None or self._has(settings.column)):
            return []  # the types of empty object columns, as in Dask's meta, are unknown
        inner = layout = self.layout(settings)
        keys = []  # those that lead to a grid within a dict
        while inner.fields:
            inner = inner.fields
            keys.append(inner.column)
        needs_no_shape = inner.kind == "nested" or (inner.kind == "text" and not inner.shape)
        if needs_no_shape and layout.column in self.objects:
            values = self.objects[layout.column].tolist()
            for key in keys:
                values = [value.get(key) if isinstance(value, dict) else None for value in values]
            if layout.holds_text and settings.column is None and has_coordinates(self.schema):
                refuse_ids(next(_object_batches(values, settings.header)), layout, self.schema)
            return _object_batches(values, settings.header)
        table = self.table(layout.columns)
        if layout.holds_text and self.rows:
            layout = settle_text(
                layout, _first_rows(table), self.schema, settings.header, settings.column is not None
            )
        return _arrow_batches(table, layout)


def _refuse_duplicate_names(names: list[str]) -> None:
    if repeated := {name for name in names if names.count(name) > 1}:
        raise DungeonBatchError(
            f"The frame has several columns named {listed(map(quoted, repeated))}. Rename them."
        )


def _from_polars(series: Any) -> Any:
    # Polars would export an object column to Arrow as memory addresses.
    return pd.Series(series.to_list(), dtype=object) if series.dtype.is_object() else series


def _of_series(columns: dict[str, Any], rows: int) -> FrameColumns:
    """Return the view of columns that are each a pandas or a Polars series."""
    object_columns = {
        name: series
        for name, series in columns.items()
        if isinstance(series, pd.Series) and series.dtype == object
    }
    schema = pa.schema(
        (name, _arrow_type(_first_values(series) if name in object_columns else series.head(0)))
        for name, series in columns.items()
    )
    return FrameColumns(schema, rows, lambda name: _as_arrow(columns[name]), object_columns)


def _as_arrow(series: Any) -> pa.Array:
    return pa.array(series, from_pandas=True) if isinstance(series, pd.Series) else series.to_arrow()


def _first_values(series: pd.Series) -> pd.Series:
    """Return the first non-null values, from which an object column's type is inferred."""
    return series.iloc[np.flatnonzero(series.notna())[:20]]


def _arrow_type(sample: Any) -> pa.DataType:
    """Return the Arrow type of a series. For mixed objects, return one that says only whether they may be grids."""
    if any(map(objects.looks_nested, sample)):
        return _NESTED_OBJECTS
    try:
        return _as_arrow(sample).type
    except (pa.ArrowException, OverflowError):
        if all(isinstance(value, dict) for value in sample):  # such as dicts that hold 2-D arrays
            fields = pd.DataFrame(list(sample), dtype=object)
            return pa.struct((str(key), _arrow_type(own.dropna())) for key, own in fields.items())
        return pa.string() if any(isinstance(value, str | bytes) for value in sample) else pa.bool_()


def _first_rows(table: pa.Table) -> pa.RecordBatch:
    """Return enough rows to decide the header, however the table is cut into chunks."""
    rows = min(_batch_rows(table), headers.SAMPLE_ROWS)
    columns = (pa.concat_arrays(list(map(buffers.plain, column.chunks))) for column in table[:rows].columns)
    return pa.record_batch(list(columns), table.column_names)


def _batch_rows(table: pa.Table) -> int:
    return int(min(_BATCH_BYTES * len(table) // max(table.get_total_buffer_size(), 1) + 8, _MOST_ROWS))


def _arrow_batches(table: pa.Table, layout: Layout) -> Iterator[Batch]:
    for piece in filter(len, table.to_batches(_batch_rows(table))):
        yield decode(piece, layout)


def _object_batches(values: list[Any], header: str) -> Iterator[Batch]:
    header = objects.resolve_header(values, header)
    for first in range(0, len(values), _OBJECT_ROWS):
        yield objects.decode(values[first : first + _OBJECT_ROWS], header)
