"""Passes over an output's answers on the cluster. Only tallies and histograms come back."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from dungeon_batch.cluster.pool import Pool
from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.grids import buffers
from dungeon_batch.inputs import reading
from dungeon_batch.inputs.formats.format import Request
from dungeon_batch.inputs.opening import reopen
from dungeon_batch.kernels.jit import Array
from dungeon_batch.outputs.output import Part
from dungeon_batch.planning.sizes import bundled
from dungeon_batch.progress import Progress
from dungeon_batch.reporting.tally import Histogram, Tally
from dungeon_batch.reporting.values import Key, comparable, keys
from dungeon_batch.spelling import option
from dungeon_batch.stores.registry import Stores
from dungeon_batch.stores.retries import retrying

K = TypeVar("K")
V = TypeVar("V", Tally, Histogram)
Group = tuple[Key, ...]  # the values of the `by` columns; () is the whole output
Window = tuple[Group, int, int]  # a group's answers from one value to another

MOST_GROUPS = 10_000
HARDEST = 6
_CHUNK_ROWS, _CHUNK_BYTES = 2**20, 2**26  # Python visits each group once for this many rows


@dataclass(slots=True)
class ScanResult:
    tallies: dict[Group, Tally] = field(default_factory=dict)
    histograms: dict[Window, Histogram] = field(default_factory=dict)
    hardest: list[tuple[int, str, int]] = field(default_factory=list)  # minus the answer, part, row

    def absorb(self, other: "ScanResult") -> None:
        _add_into(self.tallies, other.tallies)
        _add_into(self.histograms, other.histograms)
        self.hardest = heapq.nsmallest(HARDEST, self.hardest + other.hardest)
        _limit_groups(len(self.tallies) - 1)


def _add_into(total: dict[K, V], more: Mapping[K, V]) -> None:
    for key, value in more.items():
        total[key] = total[key] + value if key in total else value


def _limit_groups(count: int) -> None:
    if count > MOST_GROUPS:
        raise DungeonBatchError(
            f"{option('by')} gives more than {MOST_GROUPS:,} groups. Choose columns with fewer values."
        )


@dataclass(frozen=True, slots=True)
class Scan:
    """One pass: tallies of every group or, given windows, finer histograms of those."""

    stores: Stores
    parts: Sequence[Part]
    by: tuple[str, ...]
    windows: Mapping[Group, set[tuple[int, int]]] | None = None

    def run(self, pool: Pool, progress: Progress) -> ScanResult:
        result = ScanResult()
        tasks = (
            replace(self, parts=some)
            for some in bundled(self.parts, lambda part: part.receipt.rows, pool.cores)
        )
        verb = "Counting" if self.windows is None else "Refining"
        with progress.counting(verb, sum(part.receipt.rows for part in self.parts)) as advance:
            for task, of_task in pool.results(_scan, tasks):
                result.absorb(of_task)
                advance(sum(part.receipt.rows for part in task.parts))
        return result


def _scan(scan: Scan) -> ScanResult:
    result = ScanResult()
    for part in scan.parts:
        result.absorb(_scan_part(scan, part))
    return result


@retrying
def _scan_part(scan: Scan, part: Part) -> ScanResult:
    added = part.receipt.settings.added
    assert added
    result, first, prefix = ScanResult(), 0, added.prefix
    names = {*scan.by, prefix + "min_hp"}
    if wants_errors := scan.windows is None and bool(part.receipt.errors):
        names.add(prefix + "error")
    for table in _chunks(scan.stores, part, names):
        answers = buffers.numbers(table[prefix + "min_hp"].fill_null(0))  # no answer is 0
        groups, of_chunk = list(_groups(table, scan.by)), ScanResult()
        if scan.windows is None:
            errors = table[prefix + "error"] if wants_errors else None
            for group, rows in groups:
                _add_into(of_chunk.tallies, {group: _tally(answers, errors, rows)})
            of_chunk.hardest = [
                (-int(answers[row]), part.receipt.name, first + row) for row in _hardest(answers)
            ]
        else:
            for group, rows in groups:
                for low, high in scan.windows.get(group, ()):
                    values = answers[rows]
                    within = Histogram.of(values[(low <= values) & (values <= high)])
                    _add_into(of_chunk.histograms, {(group, low, high): within})
        result.absorb(of_chunk)
        first += len(table)
    return result


def _tally(answers: Array, errors: pa.Array | None, rows: Array) -> Tally:
    values = answers[rows]
    counted = [] if errors is None else errors.take(rows[values == 0]).value_counts().to_pylist()
    return Tally.of(values[values > 0], Counter({each["values"]: each["counts"] for each in counted}))


def _hardest(answers: Array) -> list[int]:
    """Of equally hard rows the first, so that the choice does not depend on how rows are cut into tasks."""
    place = -min(HARDEST, len(answers))
    bar = max(np.partition(answers, place)[place], 1)
    return [*np.flatnonzero(answers > bar).tolist(), *np.flatnonzero(answers == bar)[:HARDEST].tolist()]


def _chunks(stores: Stores, part: Part, names: set[str]) -> Iterator[pa.RecordBatch]:
    for piece in reopen(stores, part.file).pieces():
        held: list[pa.RecordBatch] = []
        rows = size = 0
        for batch in reading.batches(stores, piece, Request(names)):
            held.append(pa.RecordBatch.from_arrays(list(map(comparable, batch.columns)), batch.schema.names))
            rows, size = rows + len(batch), size + held[-1].nbytes
            if rows >= _CHUNK_ROWS or size >= _CHUNK_BYTES:
                yield pa.concat_batches(held)
                held, rows, size = [], 0, 0
        if held:
            yield pa.concat_batches(held)


def _column(table: pa.RecordBatch, name: str) -> pa.Array:
    """The parts of an unfinished output may differ in their columns."""
    return table[name] if name in table.schema.names else pa.nulls(len(table))


def _groups(table: pa.RecordBatch, by: tuple[str, ...]) -> Iterator[tuple[Group, Array]]:
    """The rows of the whole table, then of each group."""
    yield (), np.arange(len(table))
    if not by:
        return
    aliases = [f"key{k}" for k in range(len(by))]  # Arrow would take a dot in a name for a path
    numbered = pa.table([*(_column(table, name) for name in by), np.arange(len(table))], [*aliases, "row"])
    grouped = numbered.group_by(aliases, use_threads=False).aggregate([("row", "list")])
    _limit_groups(len(grouped))
    groups = zip(*(keys(grouped[alias].combine_chunks()) for alias in aliases), strict=True)
    for group, rows in zip(groups, grouped["row_list"], strict=True):
        yield group, buffers.numbers(rows.values)
