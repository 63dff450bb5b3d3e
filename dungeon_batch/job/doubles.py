"""Detect duplicate rows: other files that hold the rows of an input that is gone, as after a compaction.

Each segment's receipt has hashes of a few of its rows, column by column. A row is a duplicate if its grid and an
id-like column are the same, or its grid and every column that both files have. If that is true of more than half of
an input's sampled rows, keeping its results would put those rows in the output twice. A few equal rows are no sign of
that, since small dungeons repeat by chance.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.engine.storage.failures import retrying
from dungeon_batch.engine.storage.paths import parent
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import DamagedFileError, DungeonBatchError, counted, listed, option
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.decode import decode
from dungeon_batch.grids.layout import Layout
from dungeon_batch.inputs import read
from dungeon_batch.inputs.describe import reopen
from dungeon_batch.inputs.files import InputFile, respelt_as
from dungeon_batch.inputs.formats.format import Piece, Request
from dungeon_batch.job.dispatch import FilePasses
from dungeon_batch.job.input_changes import History, looks_alike
from dungeon_batch.job.receipt_builder import (
    GRID,
    SAMPLED_ROWS,
    Samples,
    as_samples,
    hash_grids,
    hash_rows,
    hash_value,
    hash_values,
    telling_columns,
)
from dungeon_batch.outputs.contents import Contents, Part
from dungeon_batch.outputs.names import Keys
from dungeon_batch.outputs.receipts import Input, Segment, SolveReceipt
from dungeon_batch.solver import dp

_SAMPLED_SEGMENTS = 3  # of an input
_ANSWER = "min_hp "  # the key of a sample's answer, beside the columns' names
_PIECE_BYTES = 2**26
# A run searches solved files up to the larger of these: a number of bytes, and a multiple of the gone inputs' size.
_LEAST_REREAD, _REREAD_FACTOR = 2**29, 4


class _Match(NamedTuple):
    """A way to recognise a row: by all of `columns` that the new file has, which must include the `needed`."""

    columns: tuple[str, ...]
    needed: tuple[str, ...]


@dataclass(slots=True)
class _Wanted:
    """The sampled rows of the inputs that are gone, to be looked for in other files."""

    owners: list[str] = field(default_factory=list)  # by a row's number, the id of its input
    rows: dict[_Match, list[tuple[int, tuple[int, ...]]]] = field(default_factory=dict)  # number and hashes
    grids: Array = field(default_factory=lambda: np.empty(0, "<u4"))  # sorted
    _tables: dict[object, dict[tuple[int, ...], list[int]]] = field(default_factory=dict)

    def add(self, input: Input, samples: Samples) -> None:
        columns = {name: np.frombuffer(hashes, "<u4").tolist() for name, hashes in samples.items()}
        count = max(map(len, columns.values()), default=0)
        ids = [name for name, hashes in columns.items() if name != GRID and 1 < len(set(hashes)) == count]
        keys = {key.lower(): [hash_value(value)] * count for key, value in input.keys}
        columns |= keys
        matches = [_Match(tuple(columns), (GRID,) if GRID in columns else tuple(samples))]
        matches += [_Match((GRID, id, *keys), (GRID, id)) for id in ids if GRID in columns]
        for match in matches if count else ():
            hashes = zip(*(columns[name] for name in match.columns), strict=True)
            self.rows.setdefault(match, []).extend(enumerate(hashes, start=len(self.owners)))
        self.owners += [input.id] * count

    def index_grids(self) -> None:
        found = [
            row[match.columns.index(GRID)]
            for match, rows in self.rows.items()
            if GRID in match.columns
            for _, row in rows
        ]
        self.grids = np.unique(np.array(found, "<u4"))

    @property
    def columns(self) -> set[str]:
        return {name for match in self.rows for name in match.columns}

    def found_in(self, table: pa.RecordBatch, dungeons: Batch) -> set[int]:
        """Return the numbers of the sampled rows that the table holds."""
        places, sampled = np.flatnonzero(dungeons.codes == 0), self.columns
        if _ANSWER not in sampled:  # every sample has its grid, which rules out nearly all rows at once
            grids = hash_grids(dungeons, places)
            places = places[self.grids[np.searchsorted(self.grids, grids) % len(self.grids)] == grids]
        if not len(places):
            return set()
        hashes = hash_rows(
            table, [name for name in table.schema.names if name.lower() in sampled], dungeons, places
        )
        if _ANSWER in sampled:
            hashes[_ANSWER] = np.array(list(map(hash_value, dp.min_hps(dungeons)[places].tolist())))
        found: set[int] = set()
        for match in self.rows:
            if all(name in hashes for name in match.needed):
                shared = tuple(name for name in match.columns if name in hashes)
                table_of_rows = self._table(match, shared)
                for row in set(zip(*(hashes[name].tolist() for name in shared), strict=True)):
                    found.update(table_of_rows.get(row, ()))
        return found

    def _table(self, match: _Match, shared: tuple[str, ...]) -> dict[tuple[int, ...], list[int]]:
        if (match, shared) not in self._tables:
            table = defaultdict(list)
            for number, row in self.rows[match]:
                table[tuple(row[match.columns.index(name)] for name in shared)].append(number)
            self._tables[match, shared] = table
        return self._tables[match, shared]


@dataclass(frozen=True)
class DoublesCheck:
    """Reads files, and refuses the job if they hold the rows of an input whose results are kept."""

    passes: FilePasses
    output: str
    contents: Contents
    history: History
    on_missing: str

    def run(self) -> None:
        kept, arrivals = self.history.kept, list(self.history.arrivals.values())
        self._search(kept, arrivals)
        # A run may have come between the writing of a compacted file and the deletion of its originals.
        if just_gone := {id: kept[id] for id in self.history.just_archived}:
            self._search(just_gone, self._solved_files(just_gone.values()))

    def _solved_files(self, gone: Collection[Input]) -> list[InputFile]:
        """Return the solved files most likely to replace these inputs: neighbours first, and the newest first."""
        inputs, directories = self.contents.inputs, {parent(input.path) for input in gone}
        all_keys, twins = {input.keys for input in gone}, {input.digest for input in gone if input.digest}
        solved_at = {
            s.input: p.receipt.started for p in self.contents.parts.values() for s in p.receipt.segments
        }
        files = {
            id: file
            for id, file in self.history.present.items()
            if id not in self.history.arrivals
            and not (id in inputs and inputs[id].digest in twins)  # identical files are two inputs
            and any(_keys_agree(keys, file.source.keys) for keys in all_keys)
        }
        order = sorted(
            files, key=lambda id: (parent(files[id].source.path) not in directories, -solved_at.get(id, 0))
        )
        most = max(_LEAST_REREAD, _REREAD_FACTOR * sum(input.size for input in gone))
        read_before = accumulate((files[id].source.size for id in order), initial=0)
        return [files[id] for id, size in zip(order, read_before, strict=False) if size < most]

    def _search(self, kept: Mapping[str, Input], files: Sequence[InputFile]) -> None:
        if not (kept and files):
            return
        wanted = _sampled(self.passes.stores, self.contents, kept)
        self._refuse_undigested_matches(kept.values(), set(wanted.owners), files)
        columns = wanted.columns
        pieces = [
            (piece, file.layout, _names_to_read(file, columns), wanted)
            for file in files
            if file.layout and wanted.owners
            for piece in file.pieces(None, _PIECE_BYTES)
        ]
        found = self.passes.map(
            "Looking for archived rows in", _search, pieces, lambda item: (item[0].source, item[0].size)
        )
        rows_found: dict[str, set[int]] = defaultdict(set)
        holders: dict[str, set[str]] = defaultdict(set)
        for (piece, *_), numbers in zip(pieces, found, strict=True):
            for number in numbers:
                rows_found[wanted.owners[number]].add(number)
                holders[wanted.owners[number]].add(piece.source.path)
        doubled = [id for id, count in Counter(wanted.owners).items() if len(rows_found[id]) > count / 2]
        if doubled:
            raise self._refusal([kept[id] for id in doubled], set().union(*(holders[id] for id in doubled)))

    def _refuse_undigested_matches(
        self, kept: Iterable[Input], sampled: Collection[str], files: Sequence[InputFile]
    ) -> None:
        """Refuse a new file that may be a kept input. Outputs of formats 1 and 2 store no digest to compare."""
        new = [file.source for file in files if file.source.path in self._arrived]
        for input in (input for input in kept if not input.digest):
            if moved := [source.path for source in new if looks_alike(input, source)]:
                raise self._refusal([input], moved)
            if self.on_missing == "by-directory" and input.id in self.history.just_archived:
                beside = [source.path for source in new if parent(source.path) == parent(input.path)]
                if beside and input.id not in sampled:
                    raise self._refusal([input], beside, "may have")

    @cached_property
    def _arrived(self) -> set[str]:
        return {file.source.path for file in self.history.arrivals.values()}

    def _refusal(
        self, gone: Sequence[Input], holders: Collection[str], verb: str = "have"
    ) -> DungeonBatchError:
        paths = sorted({input.path for input in gone})
        just_gone = all(input.id in self.history.just_archived for input in gone)
        occupied = self.history.occupied_directories()
        # Advice must remove no results but these.
        ids, kept = {input.id for input in gone}, self.history.kept
        by_directory = {id for id in self.history.just_archived if parent(kept[id].path) in occupied}
        namesakes = sum(input.path in paths for id, input in kept.items() if id not in ids)
        way_out = f"pass {option('forget', paths[0])}{' and the like' * (len(paths) > 1)}"
        if just_gone and set(paths) == set(holders):
            way_out = f"pass {option('on_changed', 'replace')}"
        elif namesakes:
            way_out += f", which also removes those of {counted(namesakes, 'earlier file')} of that name,"
        elif self.on_missing == "keep" and by_directory == ids:
            way_out += f", or run once with {option('on_missing', 'by-directory')},"
        return DungeonBatchError(
            f"The rows of {listed(paths, most=3)}, whose results {self.output} keeps, {verb} come again in "
            f"{listed(sorted(holders), most=3)}, and would be there twice. After a compaction or a correction, "
            f"{way_out} to remove the old results. If both must stay, pass {option('allow_doubles', True)}."
        )


def _keys_agree(one: Keys, other: Keys) -> bool:
    """Return True if every hive key that both have has the same value in both."""
    values = {key.lower(): value for key, value in one}
    return all(values.get(key.lower(), value) == value for key, value in other)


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
        for table in read.batches(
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

    wanted, store = _Wanted(), stores.most_concurrent(part.entry.path for part, *_ in chosen[:1])
    for (*_, segment), of_segment in zip(chosen, store.in_parallel(samples, chosen), strict=True):
        wanted.add(kept[segment.input], of_segment)
    wanted.index_grids()
    return wanted


def _sample_now(stores: Stores, part: Part, offset: int, segment: Segment) -> Samples:
    """Sample a part of format 1 or 2, whose receipt has no samples. If it lacks grids, use answers and an id."""
    receipt, layout = part.receipt, segment.layout
    assert isinstance(receipt, SolveReceipt)
    file, added = respelt_as(reopen(stores, part.file), layout.columns), receipt.settings.added
    stored = [name for name in file.schema.arrow.names if name not in added.schema.names]
    names, answer = telling_columns(stored, next(file.pieces()), layout), f"{added.prefix}min_hp"
    has_dungeons = receipt.holds_dungeons(segment)
    rows = offset + np.arange(min(segment.rows, SAMPLED_ROWS))
    _, table, places = next(read.rows_at(stores, file, [*names, answer, *layout.columns], rows))
    places = np.array([place for place in places if table[answer][place].is_valid], np.int64)
    hashes = hash_rows(table, names, decode(table, layout) if has_dungeons else None, places)
    if not has_dungeons:
        if not any(column.all() and len(set(column)) == len(column) for column in hashes.values()):
            return {}
        hashes[_ANSWER] = hash_values(table[answer], places.tolist())
    return as_samples({name: column.tobytes() for name, column in hashes.items()})
