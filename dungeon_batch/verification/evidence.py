"""Read a part's rows together with their dungeons, a few megabytes at a time. Only pyarrow decodes Parquet here."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.generation.recipe import Recipe
from dungeon_batch.grids.layout import Layout, detect
from dungeon_batch.inputs import read
from dungeon_batch.inputs.describe import reopen
from dungeon_batch.inputs.files import InputFile
from dungeon_batch.inputs.formats.format import Request
from dungeon_batch.inputs.letter_case import respelt_as
from dungeon_batch.inputs.part_dungeons import Found
from dungeon_batch.inputs.read import FileState
from dungeon_batch.outputs.contents import Part
from dungeon_batch.outputs.receipts import GenerateReceipt, Segment, Source


@dataclass(frozen=True, slots=True)
class _Described:
    source: Source
    stores: Stores = field(compare=False)


@lru_cache(8)
def _open_input(key: _Described) -> InputFile:
    """Cached, so that a file of many parts is not described again for each."""
    return reopen(key.stores, key.source)


@dataclass(frozen=True, slots=True)
class Evidence:
    """Where the dungeons of a segment, or of a generated part, can be had."""

    rows: range  # of the part
    segment: Segment | None = None
    layout: Layout | None = None  # of the dungeons in `input`, or else in the part; None if neither has them
    route_column: str | None = None
    input: Source | None = None  # only where the part lacks something
    recipe: Recipe | None = None
    lacks_routes: bool = False

    @property
    def has_dungeons(self) -> bool:
        return bool(self.layout or self.recipe)

    @property
    def columns(self) -> list[str]:
        """Those that solving has read."""
        return [*self.layout.columns, *filter(None, [self.route_column])] if self.layout else []


def evidence_of(part: Part, inputs: Mapping[str, Found]) -> list[Evidence]:
    """Return the evidence for all the rows of a part, in their order."""
    receipt, schema = part.receipt, part.schema.arrow
    if isinstance(receipt, GenerateReceipt):
        recipe = receipt.settings.recipe
        layout = detect(schema, "dungeon", recipe.cell_dtype.name) if "dungeon" in schema.names else None
        return [Evidence(range(receipt.rows), layout=layout, recipe=recipe if recipe.is_built_in else None)]
    routes, every = receipt.settings.route_column, []
    for offset, segment in part.placed_segments():
        evidence = Evidence(range(offset, offset + segment.rows), segment, segment.layout, routes)
        if not receipt.holds_dungeons(segment) or (routes is not None and not receipt.settings.keeps(routes)):
            if inputs[segment.input].state is FileState.SAME:
                evidence = replace(evidence, input=inputs[segment.input].source)
            elif receipt.holds_dungeons(segment):
                evidence = replace(evidence, route_column=None, lacks_routes=True)
            else:
                evidence = replace(evidence, route_column=None, layout=None)
        every.append(evidence)
    return every


class PartRows(NamedTuple):
    """Some rows of a part, with the columns that they were solved from."""

    evidence: Evidence
    rows: Array  # their numbers in the part, ascending
    stored: pa.RecordBatch  # from the part
    given: pa.RecordBatch  # with the evidence's columns, from the input or the part


def read_part(
    stores: Stores, part: Part, evidences: Sequence[Evidence], sample: Array | None
) -> Iterator[PartRows]:
    """Yield the sampled rows. Without a sample, yield every row and read every column, to show that pyarrow can."""
    receipt, needed = part.receipt, {name for evidence in evidences for name in evidence.columns}
    file = respelt_as(reopen(stores, part.file), needed)
    if sample is None or isinstance(receipt, GenerateReceipt):
        # pyarrow cannot read every INT96 timestamp exactly.
        names = set(file.schema.arrow.names) - file.schema.int96
    else:
        names = {*needed, *receipt.settings.added.schema.names}
    wanted: list[range | Array] = [evidence.rows for evidence in evidences]
    if sample is not None:
        wanted = list(np.split(sample, np.searchsorted(sample, [each.rows.start for each in evidences[1:]])))
    stored = read_rows(stores, file, names, range(receipt.rows) if sample is None else sample)
    for number, own in groupby(read.cut(stored, map(len, wanted)), itemgetter(0)):
        yield from _beside_input(stores, evidences[number], wanted[number], (table for _, table in own))


def _beside_input(
    stores: Stores, evidence: Evidence, rows: range | Array, stored: Iterable[pa.RecordBatch]
) -> Iterator[PartRows]:
    pairs: Iterable[tuple[pa.RecordBatch, pa.RecordBatch]] = ((table, table) for table in stored)
    if evidence.input and evidence.segment:
        file = respelt_as(_open_input(_Described(evidence.input, stores)), evidence.columns)
        shift = evidence.segment.first_row - evidence.rows.start
        in_input = range(rows.start + shift, rows.stop + shift) if isinstance(rows, range) else rows + shift
        pairs = _abreast(stored, read_rows(stores, file, evidence.columns, in_input))
    done = 0
    for table, given in pairs:
        most = evidence.recipe.batch_rows if evidence.recipe else len(table)
        for start in range(0, len(table), most):
            own = rows[done : done + min(most, len(table) - start)]
            numbers = np.arange(own.start, own.stop) if isinstance(own, range) else own
            yield PartRows(evidence, numbers, table.slice(start, len(own)), given.slice(start, len(own)))
            done += len(own)


def read_rows(
    stores: Stores, file: InputFile, names: Collection[str], rows: range | Array
) -> Iterator[pa.RecordBatch]:
    """Yield a range of a file's rows, or those at some sorted indices, as non-empty batches."""
    if not isinstance(rows, range):
        for selection in read.rows_at(stores, file, names, rows):
            # Arrow's `take` lacks some types.
            yield pa.concat_batches([selection.table.slice(place, 1) for place in selection.places])
        return
    ends = np.cumsum([0, *(block.rows for block in file.blocks)])
    for piece in file.pieces(((ends[:-1] < rows.stop) & (ends[1:] > rows.start)).tolist()):
        first = piece.first_row
        for table in read.batches(stores, piece, Request(names)):
            wanted = table[max(rows.start - first, 0) : max(rows.stop - first, 0)]
            first += len(table)
            if len(wanted):
                yield wanted


def _abreast(
    stored: Iterable[pa.RecordBatch], given: Iterator[pa.RecordBatch]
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
