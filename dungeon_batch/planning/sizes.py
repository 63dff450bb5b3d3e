"""How much work goes into a partition, and into a task."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.planning.plan import CarriedPartition, FilePartition, IdPartition, Partition
from dungeon_batch.spelling import option

T = TypeVar("T")

TASKS_PER_CORE = 8  # so that the last task to finish idles the other cores only briefly
MOST_PARTS = 4_000_000
_SMALLEST, _LARGEST = 2**16, 2**27  # the bytes of a partition, unless the user says otherwise
_FILE_COST, _LARGEST_BUNDLE = 2**17, 2**24  # opening and publishing a file is like reading this many bytes


def target_size(total: int, cores: int, chosen: int | None) -> int:
    return chosen or min(max(total // (cores * TASKS_PER_CORE), _SMALLEST), _LARGEST)


def refuse_too_many(count: int) -> None:
    """The client holds a receipt for each part, and the seal lists each part and input."""
    if count > MOST_PARTS:
        raise DungeonBatchError(
            f"The output would have {count:,} parts or inputs, and one holds at most {MOST_PARTS:,}. Raise "
            f"{option('partition_size')}, merge small files, or divide the job among several outputs."
        )


def bundled(
    items: Sequence[T], size: Callable[[T], int], cores: int, largest: int = _LARGEST_BUNDLE
) -> Iterator[tuple[T, ...]]:
    """Group work into tasks. Small files share one, since a task costs the scheduler more than they do."""
    most = min(sum(size(item) + _FILE_COST for item in items) // (cores * TASKS_PER_CORE), largest)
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


def into_tasks(partitions: Sequence[Partition], cores: int) -> Iterator[tuple[Partition, ...]]:
    """Only whole files are bundled: any other partition is as large as the user or the planner wanted a task."""
    whole_files: list[FilePartition | CarriedPartition] = []
    for partition in partitions:
        if isinstance(partition, IdPartition) or partition.rows != partition.origin.rows:
            yield (partition,)
        else:
            whole_files.append(partition)
    yield from bundled(whole_files, lambda partition: partition.size, cores)


def idle_cores(partitions: Sequence[Partition], cores: int) -> list[str]:
    """A note, if one block is so much of the work that cores will wait for it."""
    pieces = [partition.piece for partition in partitions if isinstance(partition, FilePartition)]
    single_blocks = [piece for piece in pieces if len(piece.blocks) == 1]
    largest = max(single_blocks, key=lambda piece: piece.size, default=None)
    if largest is None or largest.size * cores < 1.5 * sum(piece.size for piece in pieces):
        return []
    if largest.source.format != "parquet":
        return [
            f"{largest.source.path} holds {largest.rows:,} rows that cannot be split, so the job will not keep "
            f"{cores} cores busy. Write several files, or JSON Lines or .npy without compression."
        ]
    return [
        f"A single row group of {largest.source.path} holds {largest.rows:,} rows and cannot be split, so the job "
        f"will not keep {cores} cores busy. Write the input with smaller row groups."
    ]
