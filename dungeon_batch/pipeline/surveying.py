"""The first pass of a `solve`, on the workers."""

from collections.abc import Iterable, Sequence
from typing import Any

from dungeon_batch.cluster.connection import Cluster
from dungeon_batch.cluster.pool import TaskKilledWorkers, open_pool
from dungeon_batch.errors import DungeonBatchError, listed
from dungeon_batch.inputs import first_pass
from dungeon_batch.inputs.first_pass import Stretch
from dungeon_batch.inputs.probe import Probe
from dungeon_batch.planning.sizes import bundled
from dungeon_batch.progress import Progress

_WORTH_A_CLUSTER = 2**20  # fewer bytes are read sooner than one starts, and so are refused sooner
_LARGEST_TASK = 2**27  # counting rows is so quick that smaller tasks would wait for the scheduler


def survey_on_workers(
    cluster: Cluster, progress: Progress, stretches: Sequence[Stretch]
) -> Iterable[tuple[Stretch, Any]]:
    if (size := sum(len(stretch.span) for stretch in stretches)) < _WORTH_A_CLUSTER:
        return first_pass.in_this_process(stretches)
    sources = list(dict.fromkeys(stretch.source for stretch in stretches))
    surveyed: list[tuple[Stretch, Any]] = []
    with open_pool(cluster, Probe.of(stretches[0].stores, sources), progress) as pool:
        progress.say(f"Counting the rows in {size / 1e6:,.0f} MB.")
        tasks = bundled(stretches, lambda stretch: len(stretch.span), pool.cores, _LARGEST_TASK)
        for outcome in pool.map(first_pass.survey_all, tasks):
            if isinstance(outcome.result, TaskKilledWorkers):
                paths = dict.fromkeys(stretch.source.path for stretch in outcome.task)
                raise DungeonBatchError(f"The first pass over {listed(paths, most=3)}: {outcome.result}")
            if isinstance(outcome.result, DungeonBatchError):
                raise outcome.result
            surveyed += zip(outcome.task, outcome.result, strict=True)
    return surveyed
