"""A plan is data: what is done, what is to do, and what must go. Making one touches nothing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from dungeon_batch.grids.layout import Layout
from dungeon_batch.inputs.opening import Failure, InputFile
from dungeon_batch.outputs.receipts import Receipt, Source, part_name
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import Settings

T = TypeVar("T")

TASKS_PER_CORE = 8  # so that the last task to finish idles the other cores only briefly
_SMALLEST, _LARGEST = 2**16, 2**27  # the bytes of a partition, unless the user says otherwise
_FILE_COST, _LARGEST_BUNDLE = 2**17, 2**24  # opening and publishing a file is like reading this many bytes


@dataclass(frozen=True, slots=True)
class Partition:
    """Row groups `start` to `stop` of a source; with no source, that range of ids."""

    name: str
    source: Source | None
    layout: Layout | None
    start: int
    stop: int
    first_row: int
    rows: int
    size: int

    def __str__(self) -> str:
        what = f"{self.source.path}, row groups" if self.source else "ids"
        return f"{what} {self.start} to {self.stop - 1}"


@dataclass(frozen=True, slots=True)
class Plan:
    settings: Settings
    schema: Schema
    totals: dict[Source | None, int]  # the rows that each source, or the recipe, has in a finished output
    reused: list[Receipt]
    stale: list[str]
    partitions: list[Partition]
    unreadable: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def target_size(total: int, cores: int, chosen: int | None) -> int:
    return chosen or min(max(total // (cores * TASKS_PER_CORE), _SMALLEST), _LARGEST)


def gaps(done: Iterable[Receipt], total: int) -> Iterator[range]:
    """The rows below `total` that the receipts, which must not overlap, leave uncovered."""
    at = 0
    for first, rows in [*sorted((receipt.first_row, receipt.rows) for receipt in done), (total, 0)]:
        if first > at:
            yield range(at, first)
        at = first + rows


def cut_ids(settings: Settings, missing: Iterable[range], step: int, row_size: float) -> list[Partition]:
    pieces = (range(start, min(start + step, gap.stop)) for gap in missing for start in gap[::step])
    return [
        Partition(
            part_name(settings, None, ids.start),
            None,
            None,
            ids.start,
            ids.stop,
            ids.start,
            len(ids),
            int(len(ids) * row_size),
        )
        for ids in pieces
    ]


def undone_groups(file: InputFile, done: Sequence[Receipt]) -> list[bool]:
    undone = [rows > 0 for rows, _ in file.groups]
    for receipt in done:
        undone[receipt.start : receipt.stop] = [False] * (receipt.stop - receipt.start)
    return undone


def cut_file(settings: Settings, file: InputFile, undone: Sequence[bool], target: int) -> Iterator[Partition]:
    """Runs of undone row groups, each as near to `target` bytes as whole groups allow."""
    stop = first_row = 0
    while (start := stop) < len(undone):
        (rows, size), stop = file.groups[start], start + 1
        if undone[start]:
            while stop < len(undone) and undone[stop] and size + file.groups[stop][1] // 2 < target:
                rows, size, stop = rows + file.groups[stop][0], size + file.groups[stop][1], stop + 1
            name = part_name(settings, file.source, start)
            yield Partition(name, file.source, file.layout, start, stop, first_row, rows, size)
        first_row += rows


def bundled(items: Sequence[T], size: Callable[[T], int], cores: int) -> Iterator[tuple[T, ...]]:
    """Group work into tasks. Small files share one, since a task costs the scheduler more than they do."""
    most = min(sum(size(item) + _FILE_COST for item in items) // (cores * TASKS_PER_CORE), _LARGEST_BUNDLE)
    bundle: list[T] = []
    held = 0
    for item in items:
        if bundle and held + size(item) + _FILE_COST > most:
            yield tuple(bundle)
            bundle, held = [], 0
        bundle.append(item)
        held += size(item) + _FILE_COST
    if bundle:
        yield tuple(bundle)


def tasks(partitions: Sequence[Partition], cores: int) -> Iterator[tuple[Partition, ...]]:
    """Only whole files are bundled: a piece of one is as large as the user or the planner wanted a task."""
    whole = [each for each in partitions if each.source and each.rows == each.source.rows]
    yield from ((each,) for each in partitions if not each.source or each.rows != each.source.rows)
    yield from bundled(whole, lambda partition: partition.size, cores)


def idle_cores(partitions: Sequence[Partition], cores: int) -> list[str]:
    """A note, if one row group is so much of the work that cores will wait for it."""
    whole = [each for each in partitions if each.source and each.stop - each.start == 1]
    largest = max(whole, key=lambda partition: partition.size, default=None)
    if (
        not largest
        or not largest.source
        or largest.size * cores < 1.5 * sum(each.size for each in partitions)
    ):
        return []
    return [
        f"A single row group of {largest.source.path} holds {largest.rows:,} rows and cannot be split, so the job "
        f"will not keep {cores} cores busy. Write the input with smaller row groups."
    ]
