"""Find each input file's layout: which column holds its dungeons, and how they are stored."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import pyarrow as pa

from dungeon_batch.engine import buffers
from dungeon_batch.engine.storage.failures import retrying
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import DamagedFileError, DungeonBatchError
from dungeon_batch.grids import headers
from dungeon_batch.grids.decode import settle_text
from dungeon_batch.grids.grammar import REVISION
from dungeon_batch.grids.layout import (
    Layout,
    Sample,
    columns_to_sample,
    detect,
    first_values,
)
from dungeon_batch.inputs import read
from dungeon_batch.inputs.files import InputFile, distinct
from dungeon_batch.inputs.formats.format import Request
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.receipts import Source
from dungeon_batch.settings import SolveSettings


def with_layouts(
    stores: Stores, files: Sequence[InputFile], settings: SolveSettings, output: Contents | None = None
) -> list[InputFile]:
    """Return the files with their layouts, or refuse the job. A file with no rows needs no layout.

    Detecting a layout may read a file's first rows, so up-to-date layouts that `output` records are reused.
    """
    stored = _stored_layouts(output, settings) if output else {}
    known = {
        file.source: replace(file, layout=layout)
        for file in files
        if (layout := stored.get(file.source)) and set(layout.columns) <= set(file.schema.arrow.names)
    }
    detected = iter(_detect_all(stores, [file for file in files if file.source not in known], settings))
    return [known.get(file.source) or next(detected) for file in files]


def _stored_layouts(output: Contents, settings: SolveSettings) -> dict[Source, Layout]:
    return {
        output.inputs[segment.input].source: segment.layout
        for part in output.all_parts
        if part.receipt.settings == settings
        for segment in part.receipt.segments
        if not segment.carried and segment.layout.grammar == REVISION
    }


def _detect_all(stores: Stores, files: Sequence[InputFile], settings: SolveSettings) -> list[InputFile]:
    """Return the files with newly detected layouts. Rows are read only where the schema does not decide."""
    by_schema: dict[int, Layout | None] = {}  # None where each file's own values decide
    for file in distinct([file for file in files if file.source.rows]):
        schema = file.schema.arrow
        with _prefixing_errors(file):
            needs_values = columns_to_sample(schema, settings.column)
            layout = None if needs_values else detect(schema, settings.column, settings.cell_type)
            by_schema[id(file.schema)] = layout
            settings.added.check_route_column(schema)

    def with_layout(file: InputFile) -> InputFile:
        layout = by_schema.get(id(file.schema))
        if file.source.rows:
            with _prefixing_errors(file):
                layout = layout or detect(file.schema.arrow, None, settings.cell_type, _sample(stores, file))
                layout = _with_header(stores, file, layout, settings) if layout.holds_text else layout
        return replace(file, layout=layout)

    if all(layout and not layout.holds_text for layout in by_schema.values()):
        return list(map(with_layout, files))  # no rows are read, so threads would only slow it
    store = stores.most_concurrent(file.source.path for file in files)
    return list(store.in_parallel(with_layout, files, slow=True))


@retrying
def _sample(stores: Stores, file: InputFile) -> Sample:
    """Return the first non-null values of each text column that could hold grids."""
    names = columns_to_sample(file.schema.arrow, None)
    sample: dict[str, Sequence[object]] = {}
    with suppress(DamagedFileError):  # the task that reads the file will report the damage
        for table in _batches(stores, file, names):
            sample |= first_values(table.select([name for name in table.schema.names if name not in sample]))
            if len(sample) == len(names):
                break
    return sample


def _batches(stores: Stores, file: InputFile, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    return (table for piece in file.pieces() for table in read.batches(stores, piece, Request(names)))


@contextmanager
def _prefixing_errors(file: InputFile) -> Iterator[None]:
    """Put the file's path before the message of any error in the block."""
    try:
        yield
    except DungeonBatchError as error:
        raise type(error)(f"{file.source.path}: {error}") from None


def _with_header(stores: Stores, file: InputFile, layout: Layout, settings: SolveSettings) -> Layout:
    """Return a text layout with its header decided. Files of one schema may differ, so each is sampled."""
    if file.source.scan and file.source.scan.bracketed:
        return headers.with_stated(layout, "none")
    if settings.header != "auto" and not layout.untyped:
        return headers.with_stated(layout, settings.header)
    try:
        sample = first_rows(stores, file, layout)
    except DamagedFileError:  # the task that reads the file will report the damage
        return layout.with_header("unknown")
    return settle_text(layout, sample, file.schema.arrow, settings.header, settings.column is not None)


@retrying
def first_rows(stores: Stores, file: InputFile, layout: Layout) -> pa.RecordBatch:
    """Return enough of a file's first rows to decide its header, whatever the size of its batches."""
    tables = _batches(stores, file, layout.columns)
    sample = _head(next(tables), headers.SAMPLE_ROWS)
    while not headers.is_sample_enough(layout.cells_in(sample)) and (table := next(tables, None)) is not None:
        sample = pa.concat_batches([sample, _head(table, headers.SAMPLE_ROWS - len(sample))])
    return sample


def _head(table: pa.RecordBatch, rows: int) -> pa.RecordBatch:
    """Return the first rows, with dictionaries decoded, since joining two may overflow their index type."""
    return pa.record_batch(list(map(buffers.plain, table[:rows].columns)), table.schema.names)
