"""Find the dungeons in each described file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from dungeon_batch.errors import DamagedFileError, DungeonBatchError
from dungeon_batch.grids import buffers, headers
from dungeon_batch.grids.decode import refuse_guessing, refuse_single_cells
from dungeon_batch.grids.layout import Layout, detect
from dungeon_batch.inputs import reading
from dungeon_batch.inputs.files import InputFile, distinct
from dungeon_batch.inputs.formats.format import Request
from dungeon_batch.settings import SolveSettings
from dungeon_batch.stores.registry import Stores
from dungeon_batch.stores.retries import retrying


def with_layouts(stores: Stores, files: Sequence[InputFile], settings: SolveSettings) -> list[InputFile]:
    """Find each file's dungeons, or refuse the job. A file with no rows need not have any."""
    by_schema: dict[int, Layout] = {}
    for file in distinct([file for file in files if file.source.rows]):
        with _naming(file):
            by_schema[id(file.schema)] = detect(file.schema.arrow, settings.column, settings.cell_type)
            settings.added.check_route_column(file.schema.arrow)

    def with_layout(file: InputFile) -> InputFile:
        layout = by_schema.get(id(file.schema))
        if layout and layout.holds_text and file.source.rows:
            with _naming(file):
                layout = _settled(stores, file, layout, settings)
        return replace(file, layout=layout)

    if not any(layout.holds_text for layout in by_schema.values()):
        return list(map(with_layout, files))
    return list(stores.farthest(file.source.path for file in files).in_parallel(with_layout, files))


@contextmanager
def _naming(file: InputFile) -> Iterator[None]:
    try:
        yield
    except DungeonBatchError as error:
        raise type(error)(f"{file.source.path}: {error}") from None


def _settled(stores: Stores, file: InputFile, layout: Layout, settings: SolveSettings) -> Layout:
    """Files of one schema may differ in what their texts begin with, so each has its own sample."""
    if file.source.scan and file.source.scan.bracketed:
        return headers.stated(layout, "none")
    if settings.header != "auto" and not layout.untyped:
        return headers.stated(layout, settings.header)
    try:
        sample = first_rows(stores, file, layout)
    except DamagedFileError:  # its partition will meet the damage, and report it with the rest
        return layout.with_header("unknown")
    layout = headers.settled(layout, sample, settings.header)
    refuse_guessing(sample, layout)
    if settings.column is None:
        refuse_single_cells(sample, layout, file.schema.arrow)
    return layout


@retrying
def first_rows(stores: Stores, file: InputFile, layout: Layout) -> pa.RecordBatch:
    """Enough of a file that has rows for its header to be decided, however it is cut into batches."""
    request = Request(layout.columns)
    tables = (table for piece in file.pieces() for table in reading.batches(stores, piece, request))
    sample = _head(next(tables), headers.SAMPLE_ROWS)
    while not headers.is_sample_enough(layout.cells_in(sample)) and (table := next(tables, None)) is not None:
        sample = pa.concat_batches([sample, _head(table, headers.SAMPLE_ROWS - len(sample))])
    return sample


def _head(table: pa.RecordBatch, rows: int) -> pa.RecordBatch:
    """Without dictionaries: those of two row groups may be too large together for their index type."""
    return pa.record_batch(list(map(buffers.plain, table[:rows].columns)), table.schema.names)
