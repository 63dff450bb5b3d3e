"""Read a part's rows together with their dungeons, a few megabytes at a time. Only pyarrow decodes Parquet here."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dungeon_batch.engine.buffers import zip_batches
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.inputs import read
from dungeon_batch.inputs.describe import reopen
from dungeon_batch.inputs.files import InputFile, respelt_as
from dungeon_batch.inputs.formats.format import Request
from dungeon_batch.inputs.part_dungeons import Found, Location, locate_generated, locate_solved
from dungeon_batch.outputs.contents import Part
from dungeon_batch.outputs.receipts import GenerateReceipt, Source


@dataclass(frozen=True, slots=True)
class _InputKey:
    source: Source
    stores: Stores = field(compare=False)


@lru_cache(8)
def _open_input(key: _InputKey) -> InputFile:
    """Return the described input. It is cached, since many parts may come from one file."""
    return reopen(key.stores, key.source)


def locate_all(part: Part, inputs: Mapping[str, Found]) -> list[Location]:
    """Return the locations of the dungeons and routes of all the rows of a part, in order."""
    if isinstance(part.receipt, GenerateReceipt):
        return [locate_generated(part)]
    routes = part.receipt.settings.route_column
    return [locate_solved(part, *placed, inputs.__getitem__, routes) for placed in part.placed_segments()]


class PartRows(NamedTuple):
    """Some rows of a part, with the columns that they were solved from."""

    location: Location
    rows: Array  # their numbers in the part, ascending
    stored: pa.RecordBatch  # from the part
    given: pa.RecordBatch  # with the location's columns, from the input or the part


def read_part(
    stores: Stores, part: Part, locations: Sequence[Location], sample: Array | None
) -> Iterator[PartRows]:
    """Yield the sampled rows. Without a sample, yield every row and read every column, to show that pyarrow can."""
    receipt, needed = part.receipt, {name for location in locations for name in location.columns}
    file = respelt_as(reopen(stores, part.file), needed)
    if sample is None or isinstance(receipt, GenerateReceipt):
        # pyarrow cannot read every INT96 timestamp exactly.
        names = set(file.schema.arrow.names) - file.schema.int96
    else:
        names = {*needed, *receipt.settings.added.schema.names}
    wanted: list[range | Array] = [location.rows for location in locations]
    if sample is not None:
        wanted = list(np.split(sample, np.searchsorted(sample, [each.rows.start for each in locations[1:]])))
    stored = read_rows(stores, file, names, range(receipt.rows) if sample is None else sample)
    for number, own in groupby(read.cut(stored, map(len, wanted)), itemgetter(0)):
        yield from _beside_input(stores, locations[number], wanted[number], (table for _, table in own))


def _beside_input(
    stores: Stores, location: Location, rows: range | Array, stored: Iterable[pa.RecordBatch]
) -> Iterator[PartRows]:
    """Yield the stored rows of one location, beside the same rows of its input if that is needed."""
    step = location.recipe.batch_rows if location.recipe else len(rows)
    streams = [stored]
    if location.input:
        file = respelt_as(_open_input(_InputKey(location.input, stores)), location.columns)
        shift = location.shift
        in_input = range(rows.start + shift, rows.stop + shift) if isinstance(rows, range) else rows + shift
        streams.append(read_rows(stores, file, location.columns, in_input))
    runs = (rows[start : start + step] for start in range(0, len(rows), step))
    for run, *tables in zip_batches(runs, *streams):
        numbers = np.arange(run.start, run.stop) if isinstance(run, range) else run
        yield PartRows(location, numbers, stored=tables[0], given=tables[-1])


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
