"""Hand a plan's partitions to the workers, and gather what becomes of each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dungeon_batch.engine.cluster.pool import Pool, TaskKilledWorkers, unfit
from dungeon_batch.engine.storage.failures import retried_errors
from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.inputs.read import unseen_output
from dungeon_batch.job.events import Events, Retried
from dungeon_batch.job.plan import Partition, into_tasks
from dungeon_batch.job.task import PartitionResult, Task, failed_whole, make_parts
from dungeon_batch.outputs.lock import Superseded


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
