"""Passes over files that come before a plan or a seal: on the cluster if they are long, else in this process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from dungeon_batch.engine.cluster.connection import Cluster
from dungeon_batch.engine.cluster.pool import TaskKilledWorkers, open_pool
from dungeon_batch.engine.progress import Progress
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.engine.storage.versions import StretchDigest, add_digests
from dungeon_batch.errors import DungeonBatchError, StorageError, listed
from dungeon_batch.inputs import read
from dungeon_batch.inputs.files import Failure
from dungeon_batch.inputs.read import Probe
from dungeon_batch.job.plan import bundled
from dungeon_batch.outputs.contents import Part
from dungeon_batch.outputs.receipts import Source

T = TypeVar("T")
R = TypeVar("R")

# Below these many bytes, this process has decoded or hashed the files before a cluster could start.
DECODED_HERE, _HASHED_HERE = 2**20, 2**28
_LARGEST_TASK = 2**27  # these passes are so quick that smaller tasks would wait for the scheduler


@dataclass(frozen=True, slots=True)
class Workers:
    """Runs the passes that count, digest and check files. Parts are made through `dispatch.py` instead."""

    stores: Stores
    cluster: Cluster | None  # None for a dry run, which contacts no scheduler
    progress: Progress

    def map(
        self,
        verb: str,
        function: Callable[[Stores, T], R],
        items: Sequence[T],
        reads: Callable[[T], tuple[Source, int]],
        done_here: int = DECODED_HERE,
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
