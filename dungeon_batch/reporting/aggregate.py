"""Read an output's answers on the cluster, and add up the tallies and histograms that the workers return."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from dungeon_batch.engine import buffers
from dungeon_batch.engine.cluster.pool import Pool
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.engine.progress import Progress
from dungeon_batch.engine.storage.failures import retrying
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import DungeonBatchError, option
from dungeon_batch.inputs import read
from dungeon_batch.inputs.describe import reopen
from dungeon_batch.inputs.formats.format import Request
from dungeon_batch.job.plan import bundled
from dungeon_batch.outputs.contents import Part
from dungeon_batch.outputs.output import Output
from dungeon_batch.reporting.tally import Histogram, RouteTally, Tally
from dungeon_batch.reporting.values import Key, comparable, keys, python_values
from dungeon_batch.results import HardDungeon

K = TypeVar("K")
V = TypeVar("V", Tally, Histogram)
Group = tuple[Key, ...]  # the values of the `by` columns; () is the whole output
Window = tuple[Group, int, int]  # a group, and the least and greatest answer to count

MOST_GROUPS = 10_000
_CHUNK_ROWS, _CHUNK_BYTES = 2**20, 2**26  # large, since Python loops over the groups of each chunk


class HardRow(NamedTuple):
    """A candidate for the hardest dungeons. Candidates sort hardest first, and then in the output's order."""

    minus_answer: int
    part: str
    row: int
    name: Any


@dataclass(slots=True)
class PassResult:
    """What a pass has found in some rows. The results of several tasks are added with `absorb`."""

    tallies: dict[Group, Tally] = field(default_factory=dict)
    histograms: dict[Window, Histogram] = field(default_factory=dict)
    hardest: list[HardRow] = field(default_factory=list)

    def absorb(self, other: "PassResult", most_hardest: int) -> None:
        _add_into(self.tallies, other.tallies)
        _add_into(self.histograms, other.histograms)
        self.hardest = sorted(self.hardest + other.hardest)[:most_hardest]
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
class ReportPass:
    """One pass over some parts. It tallies every group or, given `windows`, makes finer histograms of those."""

    stores: Stores
    parts: Sequence[Part]
    prefix: str
    by: tuple[str, ...] = ()
    routes: tuple[str, ...] = ()  # the columns to compare with the answers, without the prefix
    hardest: int = 0  # how many to find
    name: str | None = None  # the column that names them
    windows: Mapping[Group, set[tuple[int, int]]] | None = None

    def run(self, pool: Pool, progress: Progress) -> PassResult:
        result = PassResult()
        tasks = (
            replace(self, parts=bundle)
            for bundle in bundled(self.parts, lambda part: part.receipt.rows, pool.cores)
        )
        verb = "Counting" if self.windows is None else "Refining"
        with progress.counting(verb, sum(part.receipt.rows for part in self.parts)) as advance:
            for task, of_task in pool.results(run_here, tasks):
                result.absorb(of_task, self.hardest)
                advance(sum(part.receipt.rows for part in task.parts))
        return result


def run_here(report_pass: ReportPass) -> PassResult:
    """Run a pass in this process. This is the task that each worker gets."""
    result = PassResult()
    for part in report_pass.parts:
        result.absorb(_read_part(report_pass, part), report_pass.hardest)
    return result


@retrying
def _read_part(report_pass: ReportPass, part: Part) -> PassResult:
    names = {*report_pass.by, report_pass.prefix + "min_hp"}
    if report_pass.windows is None:
        names |= {report_pass.prefix + column for column in report_pass.routes}
        if part.receipt.errors:
            names.add(report_pass.prefix + "error")
        if report_pass.name is not None:
            names.add(report_pass.name)
    result, first_row = PassResult(), 0
    for table in _chunks(report_pass.stores, part, names):
        answers = _health(table[report_pass.prefix + "min_hp"])
        if report_pass.windows is None:
            hardest = _hardest(report_pass, table, answers, part.receipt.name, first_row)
            of_chunk = PassResult(tallies=_tallies(report_pass, table, answers), hardest=hardest)
        else:
            of_chunk = PassResult(
                histograms=_histograms(report_pass.windows, _groups(table, report_pass.by), answers)
            )
        result.absorb(of_chunk, report_pass.hardest)
        first_row += len(table)
    return result


def _health(column: pa.Array) -> Array:
    """Return a column of health as numbers, with 0 for null."""
    return buffers.numbers(column.fill_null(0))


def _tallies(report_pass: ReportPass, table: pa.RecordBatch, answers: Array) -> dict[Group, Tally]:
    needs = {column: _health(table[report_pass.prefix + column]) for column in report_pass.routes}
    tallies: dict[Group, Tally] = {}
    for group, rows in _groups(table, report_pass.by):
        values, errors = answers[rows], Counter[str]()
        if len(rejected := rows[values == 0]):
            counts = table[report_pass.prefix + "error"].take(rejected).value_counts().to_pylist()
            errors.update({count["values"]: count["counts"] for count in counts})
        routes = {column: RouteTally.of(values, needed[rows]) for column, needed in needs.items()}
        _add_into(tallies, {group: Tally.of(values[values > 0], errors, routes)})
    return tallies


def _histograms(
    windows: Mapping[Group, set[tuple[int, int]]], groups: Iterator[tuple[Group, Array]], answers: Array
) -> dict[Window, Histogram]:
    histograms: dict[Window, Histogram] = {}
    for group, rows in groups:
        values = answers[rows]
        for low, high in windows.get(group, ()):
            within = Histogram.of(values[(low <= values) & (values <= high)])
            _add_into(histograms, {(group, low, high): within})
    return histograms


def _hardest(
    report_pass: ReportPass, table: pa.RecordBatch, answers: Array, part: str, first_row: int
) -> list[HardRow]:
    """Return a chunk's hardest rows. Ties go to the first, so the result does not depend on the chunking."""
    if not report_pass.hardest:
        return []
    place = -min(report_pass.hardest, len(answers))
    cutoff = max(np.partition(answers, place)[place], 1)
    ties = np.flatnonzero(answers == cutoff)[: report_pass.hardest]
    rows = np.concatenate([np.flatnonzero(answers > cutoff), ties])
    names = (
        [None] * len(rows) if report_pass.name is None else python_values(table[report_pass.name].take(rows))
    )
    return [
        HardRow(-int(answers[row]), part, first_row + row, name)
        for row, name in zip(rows.tolist(), names, strict=True)
    ]


def _chunks(stores: Stores, part: Part, names: set[str]) -> Iterator[pa.RecordBatch]:
    for piece in reopen(stores, part.file).pieces():
        held: list[pa.RecordBatch] = []
        rows = size = 0
        for batch in read.batches(stores, piece, Request(names)):
            held.append(pa.RecordBatch.from_arrays(list(map(comparable, batch.columns)), batch.schema.names))
            rows, size = rows + len(batch), size + held[-1].nbytes
            if rows >= _CHUNK_ROWS or size >= _CHUNK_BYTES:
                yield pa.concat_batches(held)
                held, rows, size = [], 0, 0
        if held:
            yield pa.concat_batches(held)


def _groups(table: pa.RecordBatch, by: tuple[str, ...]) -> Iterator[tuple[Group, Array]]:
    """Yield each group with the indices of its rows, beginning with (), the whole table."""
    yield (), np.arange(len(table))
    if not by:
        return
    aliases = [f"key{k}" for k in range(len(by))]  # Arrow would take a dot in a name for a path
    numbered = pa.table([*(table[name] for name in by), np.arange(len(table))], [*aliases, "row"])
    grouped = numbered.group_by(aliases, use_threads=False).aggregate([("row", "list")])
    _limit_groups(len(grouped))
    groups = zip(*(keys(grouped[alias].combine_chunks()) for alias in aliases), strict=True)
    for group, rows in zip(groups, grouped["row_list"], strict=True):
        yield group, buffers.numbers(rows.values)


def list_hardest(output: Output, hardest: Sequence[HardRow]) -> list[HardDungeon]:
    """Return the hardest dungeons as the entries of `Report.top`."""
    parts = {part.name: part for part in output.parts}
    ends = accumulate((part.receipt.rows for part in output.parts), initial=0)
    first_rows = dict(zip(parts, ends, strict=False))
    return [
        {
            "min_hp": -hard.minus_answer,
            "name": hard.name,
            "row": first_rows[hard.part] + hard.row,
            "origin": output.origin(parts[hard.part], hard.row),
        }
        for hard in hardest
    ]
