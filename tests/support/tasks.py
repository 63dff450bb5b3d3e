"""Plan a `solve` and run its tasks in this process, with no cluster.

The classes of `job` are built here, so that no test has to know them.
"""

from contextlib import contextmanager

from dungeon_batch.engine.cluster.connection import Cluster
from dungeon_batch.engine.progress import Progress
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.job.plan import into_tasks
from dungeon_batch.job.run import Run
from dungeon_batch.job.solve import SolveOptions, list_inputs
from dungeon_batch.job.task import Task, make_parts
from dungeon_batch.outputs.lock import OutputLock
from dungeon_batch.settings import SolveSettings


def plan(path, out, *, cores=1, partition_size=None, overwrite=False, **settings):
    """Return the plan for solving a file or a directory into `out`, given what `out` already holds."""
    run = Run(
        output=str(out),
        partition_size=partition_size,
        compression="snappy",
        log=None,
        overwrite=overwrite,
        dry_run=True,
        cluster=Cluster(),
        stores=Stores(),
        progress=Progress(quiet=True),
    )
    options = SolveOptions(
        inputs=[str(path)],
        settings=SolveSettings(**settings),
        format=None,
        as_files=False,
        on_error="keep",
        max_reject_share=None,
        skip_unreadable=False,
        on_missing="refuse",
        on_changed=None,
        forget=(),
        allow_doubles=False,
    )
    return list_inputs(run, options).plan(run.contents, cores, ())


def task_sizes(planned, cores):
    """Return the number of partitions in each of the tasks that a job would submit."""
    return [len(task) for task in into_tasks(planned.partitions, cores)]


@contextmanager
def planned_task(path, out, only=lambda partition: True, **options):
    """Yield one task with the planned partitions, or `only` some. The output is locked during the block."""
    stores, planned = Stores(), plan(path, out, **options)
    lock = OutputLock(stores.of(str(out)), str(out))
    with lock.announced():
        yield Task(stores, lock, planned.schema, False, tuple(filter(only, planned.partitions)))


def run_task(task):
    """Write the task's parts as a worker would, and return an outcome for each partition."""
    return make_parts(task)
