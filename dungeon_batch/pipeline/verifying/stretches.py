"""A part's rows beside their dungeons, a few megabytes at a time. Only pyarrow reads Parquet here."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dungeon_batch.errors import StorageError
from dungeon_batch.grids.layout import Layout, detect
from dungeon_batch.inputs import reading
from dungeon_batch.inputs.files import InputFile
from dungeon_batch.inputs.formats.format import Request
from dungeon_batch.inputs.letter_case import respelt_as
from dungeon_batch.inputs.opening import reopen
from dungeon_batch.inputs.reading import FileState
from dungeon_batch.kernels.jit import Array
from dungeon_batch.outputs.output import Part
from dungeon_batch.outputs.receipts import GenerateReceipt, Source
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.stores.registry import Stores


def input_state(stores: Stores, part: Part) -> FileState | None:
    """None for a generated part."""
    try:
        return reading.state_of(stores, part.input) if part.input else None
    except StorageError:
        return FileState.OUT_OF_REACH


@dataclass(frozen=True, slots=True)
class _Described:
    source: Source
    stores: Stores = field(compare=False)


def open_input(stores: Stores, source: Source) -> InputFile:
    """Cached, so that a file of many parts is not described again for each."""
    return _open_input(_Described(source, stores))


@lru_cache(8)
def _open_input(key: _Described) -> InputFile:
    return reopen(key.stores, key.source)


@dataclass(frozen=True, slots=True)
class Evidence:
    """Where the dungeons of a part can be had."""

    part: InputFile
    layout: Layout | None = None  # of the dungeons in `input`, or else in the part; None if neither has them
    route_column: str | None = None
    input: InputFile | None = None  # only where the part lacks something
    recipe: Recipe | None = None
    lacks_routes: bool = False

    @staticmethod
    def of(stores: Stores, part: Part, state: FileState | None) -> "Evidence":
        receipt, file = part.receipt, reopen(stores, part.file)
        if isinstance(receipt, GenerateReceipt):
            schema, recipe = file.schema.arrow, receipt.origin
            layout = detect(schema, "dungeon", recipe.cell_dtype.name) if "dungeon" in schema.names else None
            return Evidence(file, layout, recipe=recipe if recipe.is_built_in else None)
        layout, routes = receipt.layout, receipt.settings.route_column
        names = [*layout.columns, *filter(None, [routes])]
        holds_routes = routes is None or receipt.settings.keeps(routes)
        if receipt.holds_dungeons and holds_routes:
            return Evidence(respelt_as(file, names), layout, routes)
        if part.input and state is FileState.SAME:
            return Evidence(file, layout, routes, respelt_as(open_input(stores, part.input), names))
        if receipt.holds_dungeons:
            return Evidence(respelt_as(file, layout.columns), layout, lacks_routes=True)
        return Evidence(file)

    @property
    def has_dungeons(self) -> bool:
        return bool(self.layout or self.recipe)

    @property
    def columns(self) -> list[str]:
        """Those that solving has read."""
        return [*self.layout.columns, *filter(None, [self.route_column])] if self.layout else []


class Stretch(NamedTuple):
    rows: Array  # their numbers in the part, ascending
    stored: pa.RecordBatch  # from the part
    given: pa.RecordBatch  # with the evidence's columns, from the input or the part


def read(stores: Stores, part: Part, evidence: Evidence, sample: Array | None) -> Iterator[Stretch]:
    """The sampled rows, or else every row. Then every column is read too, which shows that pyarrow can."""
    receipt, schema = part.receipt, evidence.part.schema
    if sample is None or isinstance(receipt, GenerateReceipt):
        names = set(schema.arrow.names) - schema.int96  # pyarrow has no exact unit for some of those
    else:
        names = {*evidence.columns, *receipt.settings.added.schema.names}
    stored = tables(stores, evidence.part, names, range(receipt.rows) if sample is None else sample)
    if evidence.input:
        first = receipt.first_row
        in_input = range(first, first + receipt.rows) if sample is None else first + sample
        pairs = _abreast(stored, tables(stores, evidence.input, evidence.columns, in_input))
    else:
        pairs = ((table, table) for table in stored)
    done = 0
    for table, given in pairs:
        most = evidence.recipe.batch_rows if evidence.recipe else len(table)
        for start in range(0, len(table), most):
            count = min(most, len(table) - start)
            numbers = np.arange(done, done + count) if sample is None else sample[done : done + count]
            yield Stretch(numbers, table.slice(start, count), given.slice(start, count))
            done += count


def tables(
    stores: Stores, file: InputFile, names: Collection[str], rows: range | Array
) -> Iterator[pa.RecordBatch]:
    """A run of a file's rows, or some sorted ones. No table is empty."""
    if not isinstance(rows, range):
        for selection in reading.rows_at(stores, file, names, rows):
            # Arrow's `take` lacks some types.
            yield pa.concat_batches([selection.table.slice(place, 1) for place in selection.places])
        return
    ends = np.cumsum([0, *(block.rows for block in file.blocks)])
    for piece in file.pieces(((ends[:-1] < rows.stop) & (ends[1:] > rows.start)).tolist()):
        first = piece.first_row
        for table in reading.batches(stores, piece, Request(names)):
            wanted = table[max(rows.start - first, 0) : max(rows.stop - first, 0)]
            first += len(table)
            if len(wanted):
                yield wanted


def _abreast(
    stored: Iterator[pa.RecordBatch], given: Iterator[pa.RecordBatch]
) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
    """Cut two streams of the same rows at the same places."""
    waiting = pa.record_batch([])
    for table in stored:
        while len(table):
            if len(waiting) == 0:
                waiting = next(given)
            count = min(len(table), len(waiting))
            yield table[:count], waiting[:count]
            table, waiting = table[count:], waiting[count:]
