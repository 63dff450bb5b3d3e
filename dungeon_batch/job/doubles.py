"""Notice that new files hold the rows of one that is gone, as after a compaction.

Each segment's receipt has hashes of a few of its rows, column by column. If new files hold more than half of an
input's sampled rows, keeping its results would put those rows in the output twice. A few equal rows are no sign of
that, since small dungeons repeat by chance.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import xxhash

from dungeon_batch.errors import DamagedFileError, DungeonBatchError, listed
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.decode import decode
from dungeon_batch.grids.layout import Layout
from dungeon_batch.inputs import reading
from dungeon_batch.inputs.files import InputFile
from dungeon_batch.inputs.formats.format import Piece, Request
from dungeon_batch.inputs.letter_case import respelt_as
from dungeon_batch.inputs.opening import reopen
from dungeon_batch.job.history import History, looks_alike
from dungeon_batch.job.workers import Workers
from dungeon_batch.kernels import features
from dungeon_batch.kernels.jit import Array
from dungeon_batch.outputs.contents import Contents, Part
from dungeon_batch.outputs.receipts import Input, Segment, SolveReceipt
from dungeon_batch.spelling import option
from dungeon_batch.stores.registry import Stores
from dungeon_batch.stores.retries import retrying

SAMPLED_ROWS = 7  # of a segment
_SAMPLED_SEGMENTS, _SAMPLED_COLUMNS = 3, 16
# Beside the columns' names in lower case, samples have these.
_GRID, _ANSWER = "", "min_hp "
# Rewriting a file changes these.
_ROW_LABELS = ("source_file", "source_row", "__index_level_0__", "__null_dask_index__")
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_PIECE_BYTES = 2**26

Samples: TypeAlias = dict[str, bytes]  # by column, a little-endian 32-bit hash of each sampled row


def sampled_rows(rows: int) -> list[int]:
    """Return the rows of a segment to sample, spread evenly."""
    count = min(rows, SAMPLED_ROWS)
    return [(2 * k + 1) * rows // (2 * count) for k in range(count)]


def telling_columns(names: Iterable[str], piece: Piece, layout: Layout) -> list[str]:
    """Return the stored columns that tell equal dungeons apart, such as an id."""
    implied = [name for name, _ in piece.implied.constants]
    implied += [piece.implied.numbering.name] if piece.implied.numbering else []
    others = {name.lower() for name in (*layout.columns, *implied, *_ROW_LABELS)}
    return [name for name in names if name.lower() not in others][:_SAMPLED_COLUMNS]


def hash_rows(
    table: pa.RecordBatch, names: Collection[str], dungeons: Batch | None, places: Array
) -> dict[str, Array]:
    """Return, by column, a hash of each of these rows. It does not depend on the file's format or types."""
    hashes = {
        name.lower(): _hash_values(table[name], places.tolist())
        for name in names
        if name in table.schema.names
    }
    return hashes if dungeons is None else hashes | {_GRID: _hash_grids(dungeons, places)}


def _hash_grids(dungeons: Batch, places: Array) -> Array:
    hashes = np.empty(len(places), np.int64)
    features.hashes(
        dungeons.cells, dungeons.starts[places], dungeons.rows[places], dungeons.cols[places], hashes
    )
    return hashes.astype("<u4")


def _hash_values(column: pa.Array, places: Sequence[int]) -> Array:
    scale = _NANOSECONDS[column.type.unit] if pa.types.is_timestamp(column.type) else 0
    column = column.view(pa.int64()) if scale else column
    try:
        values = [column[place].as_py() for place in places]
    except (OverflowError, ValueError, pa.ArrowException):  # Python cannot hold them
        values = [None] * len(places)
    return np.array([_hash_value(value * scale if scale and value else value) for value in values], "<u4")


def _hash_value(value: object) -> int:
    """0 stands for null."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return 0 if value is None else xxhash.xxh32_intdigest(str(value).encode(errors="replace"))


def as_samples(hashes: Mapping[str, bytes]) -> Samples:
    """A column of nulls may stand for one that the input never had, so it is left out."""
    return {name: column for name, column in hashes.items() if any(column)}


@dataclass(slots=True)
class _Wanted:
    """The sampled rows of the inputs that are gone, to be looked for in new files."""

    owners: list[str] = field(default_factory=list)  # by a row's number, the id of its input
    by_columns: dict[tuple[str, ...], list[tuple[int, tuple[int, ...]]]] = field(default_factory=dict)
    grids: Array = field(default_factory=lambda: np.empty(0, "<u4"))  # sorted
    _tables: dict[object, dict[tuple[int, ...], list[int]]] = field(default_factory=dict)

    def add(self, input: Input, samples: Samples) -> None:
        columns = {name: np.frombuffer(hashes, "<u4").tolist() for name, hashes in samples.items()}
        count = max(map(len, columns.values()), default=0)
        columns |= {key.lower(): [_hash_value(value)] * count for key, value in input.keys}
        for row in zip(*columns.values(), strict=True):
            self.by_columns.setdefault(tuple(columns), []).append((len(self.owners), row))
            self.owners.append(input.id)

    def index_grids(self) -> None:
        found = [
            row[names.index(_GRID)]
            for names, rows in self.by_columns.items()
            if _GRID in names
            for _, row in rows
        ]
        self.grids = np.unique(np.array(found, "<u4"))

    def found_in(self, table: pa.RecordBatch, dungeons: Batch) -> set[int]:
        """Return the numbers of the rows that equal one of the table's, in every column that both have."""
        places = np.flatnonzero(dungeons.codes == 0)
        without_grids = any(_GRID not in names for names in self.by_columns)
        if not without_grids:
            grids = _hash_grids(dungeons, places)
            places = places[self.grids[np.searchsorted(self.grids, grids) % len(self.grids)] == grids]
        if not len(places):
            return set()
        sampled = {name for names in self.by_columns for name in names}
        hashes = hash_rows(
            table, [name for name in table.schema.names if name.lower() in sampled], dungeons, places
        )
        if without_grids:
            hashes[_ANSWER] = np.array(list(map(_hash_value, dungeons.min_hps()[places].tolist())))
        found: set[int] = set()
        for names in self.by_columns:
            shared = tuple(name for name in names if name in hashes)
            if _GRID in shared or shared == names:
                table_of_rows = self._table(names, shared)
                for row in set(zip(*(hashes[name].tolist() for name in shared), strict=True)):
                    found.update(table_of_rows.get(row, ()))
        return found

    def _table(self, names: tuple[str, ...], shared: tuple[str, ...]) -> dict[tuple[int, ...], list[int]]:
        if (names, shared) not in self._tables:
            table = defaultdict(list)
            for number, row in self.by_columns[names]:
                table[tuple(row[names.index(name)] for name in shared)].append(number)
            self._tables[names, shared] = table
        return self._tables[names, shared]


def refuse_doubles(workers: Workers, output: str, contents: Contents, history: History) -> None:
    """Read the files that have arrived, and refuse the job if they hold the rows of an input that is kept."""
    for input in history.kept.values():
        for file in () if input.digest else history.arrivals.values():
            if looks_alike(input, file.source):  # a part of format 1 or 2 may have nothing else to go by
                raise _refusal(output, input, [file.source.path])
    wanted = _sampled(workers.stores, contents, history.kept)
    if not wanted.owners:
        return
    sampled = {name for names in wanted.by_columns for name in names}
    pieces = [
        (piece, file.layout, _names_to_read(file, sampled), wanted)
        for file in history.arrivals.values()
        if file.layout
        for piece in file.pieces(None, _PIECE_BYTES)
    ]
    found = workers.map(
        "Looking for archived rows in", _search, pieces, lambda item: (item[0].source, item[0].size)
    )
    rows_found: dict[str, set[int]] = defaultdict(set)
    holders: dict[str, set[str]] = defaultdict(set)
    for (piece, *_), numbers in zip(pieces, found, strict=True):
        for number in numbers:
            rows_found[wanted.owners[number]].add(number)
            holders[wanted.owners[number]].add(piece.source.path)
    for id, count in Counter(wanted.owners).items():
        if len(rows_found[id]) > count / 2:
            raise _refusal(output, history.kept[id], holders[id])


def _names_to_read(file: InputFile, sampled: Collection[str]) -> list[str]:
    assert file.layout
    return [
        name for name in file.schema.arrow.names if name.lower() in sampled or name in file.layout.columns
    ]


@retrying
def _search(stores: Stores, item: tuple[Piece, Layout, list[str], _Wanted]) -> set[int]:
    piece, layout, names, wanted = item
    found: set[int] = set()
    try:
        for table in reading.batches(
            stores, piece, Request(names, layout.column if layout.can_narrow else None)
        ):
            found |= wanted.found_in(table, decode(table, layout))
    except DamagedFileError:  # solving it will meet the damage, and report it with the rest
        return set()
    return found


def _sampled(stores: Stores, contents: Contents, kept: Mapping[str, Input]) -> _Wanted:
    by_input = defaultdict(list)
    for part in contents.parts.values():
        for offset, segment in part.placed_segments():
            if segment.input in kept:
                by_input[segment.input].append((part, offset, segment))
    chosen = [each for own in by_input.values() for each in own[:: -(-len(own) // _SAMPLED_SEGMENTS)]]

    def samples(placed: tuple[Part, int, Segment]) -> Samples:
        return _sample_now(stores, *placed) if placed[2].samples is None else placed[2].samples

    wanted, store = _Wanted(), stores.farthest(part.entry.path for part, *_ in chosen[:1])
    for (*_, segment), of_segment in zip(chosen, store.in_parallel(samples, chosen), strict=True):
        wanted.add(kept[segment.input], of_segment)
    wanted.index_grids()
    return wanted


def _sample_now(stores: Stores, part: Part, offset: int, segment: Segment) -> Samples:
    """Sample rows that formats 1 and 2 stored. Without their dungeons, that takes answers and a column like an id."""
    receipt, layout = part.receipt, segment.layout
    assert isinstance(receipt, SolveReceipt)
    file, added = respelt_as(reopen(stores, part.file), layout.columns), receipt.settings.added
    stored = [name for name in file.schema.arrow.names if name not in added.schema.names]
    names, answer = telling_columns(stored, next(file.pieces()), layout), f"{added.prefix}min_hp"
    has_dungeons = receipt.holds_dungeons(segment)
    rows = offset + np.arange(min(segment.rows, SAMPLED_ROWS))
    _, table, places = next(reading.rows_at(stores, file, [*names, answer, *layout.columns], rows))
    places = np.array([place for place in places if table[answer][place].is_valid], np.int64)
    hashes = hash_rows(table, names, decode(table, layout) if has_dungeons else None, places)
    if not has_dungeons:
        if not any(column.all() and len(set(column)) == len(column) for column in hashes.values()):
            return {}
        hashes[_ANSWER] = _hash_values(table[answer], places.tolist())
    return as_samples({name: column.tobytes() for name, column in hashes.items()})


def _refusal(output: str, input: Input, holders: Collection[str]) -> DungeonBatchError:
    new = listed(sorted(holders), most=3)
    if input.path in holders and len(holders) == 1:
        way_out = f"If it corrects or extends the earlier file, pass {option('on_changed', 'replace')}."
    else:
        way_out = (
            f"If it replaces that file, as a compaction does, run once with {option('on_missing', 'by-directory')}, "
            f"or with {option('on_missing', 'drop')} if no archived results must stay."
        )
    return DungeonBatchError(
        f"The rows of {input.path}, whose results {output} keeps, have come again in {new}, and would be there twice. "
        f"{way_out} Otherwise take the repeated rows out of the new file, or put the old file back beside it."
    )
