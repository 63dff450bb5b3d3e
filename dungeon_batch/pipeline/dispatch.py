"""Hand a plan's partitions to the workers, and gather what becomes of each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dungeon_batch.cluster.pool import Pool, TaskKilledWorkers
from dungeon_batch.cluster.watch import unfit
from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.inputs.files import Failure
from dungeon_batch.inputs.probe import unseen_output
from dungeon_batch.outputs.claim import Superseded
from dungeon_batch.outputs.receipts import Receipt
from dungeon_batch.pipeline.events import Events
from dungeon_batch.pipeline.task import Task, failure, make_parts
from dungeon_batch.planning.plan import Partition
from dungeon_batch.planning.sizes import into_tasks
from dungeon_batch.stores.retries import retried_errors


def dispatch(
    pool: Pool, model: Task, partitions: Sequence[Partition], events: Events
) -> Iterator[tuple[Partition, Receipt | Failure]]:
    """Each task is the model with some of the partitions."""
    waiting = into_tasks(partitions, pool.cores)
    # What was running when workers died gets a second turn, one at a time, which clears the innocent.
    for alone in (False, True):
        suspects: list[Partition] = []
        for outcome in pool.map(_make_parts, (replace(model, partitions=some) for some in waiting), alone):
            given, result = outcome.task.partitions, outcome.result
            if isinstance(result, TaskKilledWorkers) and not alone:
                suspects += given
                events.emit("retry", worker=outcome.worker, error=f"{given[0]}: {result}")
            elif isinstance(result, TaskKilledWorkers):
                yield given[0], failure(given[0], result)
            elif isinstance(result, Superseded) and model.claim.holds():
                raise unfit(outcome.worker, unseen_output(model.claim))
            elif isinstance(result, DungeonBatchError):
                raise result
            else:
                outcomes, retried = result
                for error in retried:
                    events.emit("retry", worker=outcome.worker, error=error)
                yield from zip(given, outcomes, strict=True)
        waiting = ((partition,) for partition in suspects)


def _make_parts(task: Task) -> tuple[list[Receipt | Failure], list[str]]:
    """On a worker: the outcomes, and the storage errors that were tried again on the way."""
    retried: list[str] = []
    token = retried_errors.set(retried)
    try:
        return make_parts(task), retried
    finally:
        retried_errors.reset(token)
