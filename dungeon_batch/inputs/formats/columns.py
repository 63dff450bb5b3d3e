"""The column of grids in a file whose values have no declared types, and batches of such columns."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import pyarrow as pa
from msgspec import structs

from dungeon_batch.grids.layout import GRIDS, NAMES
from dungeon_batch.inputs.formats.format import Hints
from dungeon_batch.inputs.formats.streams import BATCH_BYTES, BATCH_ROWS
from dungeon_batch.outputs.receipts import Scan

S = TypeVar("S", bound=Collection[object])

DUNGEON = "dungeon"  # the column of grids that a file gives no name
_SEVERAL_NUMBERS = re.compile(r"\[?\s*[-+]?\d[\d.eE+-]*[\s,;]+[-+]?\d[\d\s,;.eE+-]*\]?")


def grid_field(name: str = DUNGEON, kind: pa.DataType | None = None) -> pa.Field:
    return pa.field(name, pa.string() if kind is None else kind, metadata=GRIDS)


def is_usual(name: str) -> bool:
    return name.lower() in NAMES


def could_be_grid(text: str) -> bool:
    """Such as "1 2 3". Too little to choose a column by, but enough that one named `grid` is not passed over."""
    return bool(_SEVERAL_NUMBERS.fullmatch(text.strip()))


def likeliest(holding_grids: Sequence[str]) -> list[str]:
    """A usual name decides among columns that all hold grids. If several are left, the job asks for one."""
    return [name for name in holding_grids if is_usual(name)] or list(holding_grids)


def batch_of(columns: Mapping[str, pa.Array], rows: int) -> pa.RecordBatch:
    """It has its length even with no columns."""
    return pa.record_batch(dict(columns)) if columns else pa.record_batch({"": pa.nulls(rows)}).select([])


def in_batches(sized: Iterable[tuple[S, int]]) -> Iterator[list[S]]:
    """Group rows, each given with its bytes."""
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
    """Of a file whose rows are only grids in brackets."""
    scan = hints.scan(pa.schema([grid_field()]), [len(grids)], sum(map(len, grids)))
    return structs.replace(scan, bracketed=True)


def text_batches(grids: Iterable[str], names: Collection[str]) -> Iterator[pa.RecordBatch]:
    for texts in in_batches((grid, len(grid)) for grid in grids):
        yield batch_of({DUNGEON: pa.array(texts, pa.string())} if DUNGEON in names else {}, len(texts))
