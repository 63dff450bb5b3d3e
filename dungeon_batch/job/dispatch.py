"""Send work to the workers and gather the results: a plan's partitions, and the quick passes over files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from dungeon_batch.engine.cluster.connection import Cluster
from dungeon_batch.engine.cluster.pool import Pool, TaskKilledWorkers, open_pool, unfit
from dungeon_batch.engine.progress import Progress
from dungeon_batch.engine.storage.failures import retried_errors
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.engine.storage.versions import StretchDigest, add_digests
from dungeon_batch.errors import DungeonBatchError, StorageError, listed
from dungeon_batch.inputs import read
from dungeon_batch.inputs.files import Failure
from dungeon_batch.inputs.read import Probe, unseen_output
from dungeon_batch.job.events import Events, Retried
from dungeon_batch.job.plan import Partition, bundled, into_tasks
from dungeon_batch.job.task import PartitionResult, Task, failed_whole, make_parts
from dungeon_batch.outputs.contents import Part
from dungeon_batch.outputs.lock import Superseded
from dungeon_batch.outputs.receipts import Source

T = TypeVar("T")
R = TypeVar("R")

# Below these sizes in bytes, decoding or hashing files in this process is quicker than starting a cluster.
_DECODED_HERE, _HASHED_HERE = 2**20, 2**28
_LARGEST_TASK = 2**27  # these passes are so quick that smaller tasks would wait for the scheduler


def dispatch(
    pool: Pool, model: Task, partitions: Sequence[Partition], events: Events
) -> Iterator[tuple[Partition, PartitionResult]]:
    """Yield each partition with its outcome, as they finish. Each task is a copy of `model`, with partitions."""
    waiting = into_tasks(partitions, pool.cores)
    # Tasks that were running when workers died are retried one at a time, to find which of them kills workers.
    for alone in (False, True):
        suspects: list[Partition] = []
        for outcome in pool.map(_make_parts, (replace(model, partitions=some) for some in waiting), alone):
            given, result = outcome.task.partitions, outcome.result
            if isinstance(result, TaskKilledWorkers) and not alone:
                suspects += given
                events.emit(Retried(f"{given[0]}: {result}", outcome.worker))
            elif isinstance(result, TaskKilledWorkers):
                yield given[0], failed_whole(given[0], result)
            elif isinstance(result, Superseded) and model.lock.holds():
                raise unfit(outcome.worker, unseen_output(model.lock))
            elif isinstance(result, DungeonBatchError):
                raise result
            else:
                outcomes, retried = result
                events.emit(*(Retried(error, outcome.worker) for error in retried))
                yield from zip(given, outcomes, strict=True)
        waiting = ((partition,) for partition in suspects)


def _make_parts(task: Task) -> tuple[list[PartitionResult], list[str]]:
    """Run a task on a worker. Return its results, and the storage errors that were retried on the way."""
    retried: list[str] = []
    token = retried_errors.set(retried)
    try:
        return make_parts(task), retried
    finally:
        retried_errors.reset(token)


@dataclass(frozen=True, slots=True)
class FilePasses:
    """Runs the passes that count, digest and check files: on the cluster if they are long, else in this process."""

    stores: Stores
    cluster: Cluster | None  # None for a dry run, which contacts no scheduler
    progress: Progress

    def map(
        self,
        verb: str,
        function: Callable[[Stores, T], R],
        items: Sequence[T],
        reads: Callable[[T], tuple[Source, int]],
        done_here: int = _DECODED_HERE,
    ) -> list[R]:
        """Return the function's result for each item, in order. `reads` gives an item's file and its bytes."""
        sources, size = list(dict.fromkeys(reads(item)[0] for item in items)), sum(reads(i)[1] for i in items)
        if self.cluster is None or size < done_here:
            store = self.stores.most_concurrent(source.path for source in sources)
            return list(store.in_parallel(lambda item: function(self.stores, item), items))
        results: dict[int, R] = {}
        with open_pool(self.cluster, Probe.of(self.stores, sources), self.progress) as pool:
            self.progress.say(f"{verb} {size / 1e6:,.0f} MB.")
            bundles = bundled(
                list(enumerate(items)), lambda pair: reads(pair[1])[1], pool.cores, _LARGEST_TASK
            )
            for outcome in pool.map(_apply, ((function, self.stores, bundle) for bundle in bundles)):
                if isinstance(outcome.result, TaskKilledWorkers):
                    paths = dict.fromkeys(reads(item)[0].path for _, item in outcome.task[2])
                    raise DungeonBatchError(f"{verb} {listed(paths, most=3)}: {outcome.result}")
                if isinstance(outcome.result, DungeonBatchError):
                    raise outcome.result
                results |= outcome.result
        return [results[number] for number in range(len(items))]

    def digests(self, sources: Sequence[Source]) -> dict[Source, str | Failure]:
        """Return the digest of each file's bytes, or why it could not be read."""
        stretches = [
            (source, range(start, min(start + _LARGEST_TASK, source.size)))
            for source in sources
            for start in range(0, source.size, _LARGEST_TASK)
        ]
        shares = self.map("Comparing", _digest, stretches, lambda pair: (pair[0], len(pair[1])), _HASHED_HERE)
        digests: dict[Source, str | Failure] = dict.fromkeys(sources, add_digests([]))
        for (source, _), share in zip(stretches, shares, strict=True):
            if isinstance(so_far := digests[source], str):
                digests[source] = add_digests([so_far, share]) if isinstance(share, str) else share
        return digests

    def altered(self, parts: Sequence[Part]) -> list[Part]:
        """Return the parts whose data does not match their receipt."""
        sound = self.map(
            "Checking", _is_unaltered, parts, lambda part: (part.file, part.entry.size), _HASHED_HERE
        )
        return [part for part, is_sound in zip(parts, sound, strict=True) if not is_sound]


def _apply(task: tuple[Callable[[Stores, Any], R], Stores, Sequence[tuple[int, Any]]]) -> dict[int, R]:
    function, stores, numbered = task
    return {number: function(stores, item) for number, item in numbered}


def _digest(stores: Stores, stretch: tuple[Source, range]) -> str | Failure:
    source, span = stretch
    try:
        with read.unchanged(stores, source):
            return StretchDigest(stores.of(source.path), source.path, source.size, span).finish()
    except StorageError as error:
        return Failure(source.path, str(error), damaged=False)


def _is_unaltered(stores: Stores, part: Part) -> bool:
    return part.is_unaltered(stores.of(part.entry.path))
