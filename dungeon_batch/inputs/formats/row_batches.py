"""Build batches for the formats that are read row by row."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import pyarrow as pa
from msgspec import structs

from dungeon_batch.inputs.formats.format import Hints
from dungeon_batch.inputs.formats.streams import BATCH_BYTES, BATCH_ROWS
from dungeon_batch.outputs.receipts import Scan

S = TypeVar("S", bound=Collection[object])

DUNGEON = "dungeon"  # the name of the grid column, if the file gives it none


def batch_of(columns: Mapping[str, pa.Array], rows: int) -> pa.RecordBatch:
    """Return a batch of these columns. It has `rows` rows even if there are no columns."""
    return pa.record_batch(dict(columns)) if columns else pa.record_batch({"": pa.nulls(rows)}).select([])


def in_batches(sized: Iterable[tuple[S, int]]) -> Iterator[list[S]]:
    """Group (row, bytes) pairs into lists of rows that each fill one batch."""
    rows: list[S] = []
    held = 0
    for row, size in sized:
        rows.append(row)
        held += size
        if held >= BATCH_BYTES or len(rows) >= BATCH_ROWS:
            yield rows
            rows, held = [], 0
    if rows:
        yield rows


def scan_of_texts(grids: Sequence[str], hints: Hints) -> Scan:
    """Return the scan of a file that is read as one column of grid texts, with their headers removed."""
    scan = hints.scan(pa.schema([(DUNGEON, pa.string())]), [len(grids)], sum(map(len, grids)))
    return structs.replace(scan, bracketed=True)


def text_batches(grids: Iterable[str], names: Collection[str]) -> Iterator[pa.RecordBatch]:
    for texts in in_batches((grid, len(grid)) for grid in grids):
        yield batch_of({DUNGEON: pa.array(texts, pa.string())} if DUNGEON in names else {}, len(texts))
