"""Plan a `solve` and run its tasks in this process, with no cluster.

The classes of `job` are built here, so that no test has to know them.
"""

from contextlib import contextmanager

from dungeon_batch.engine.progress import Progress
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.inputs.find import open_files
from dungeon_batch.inputs.layouts import with_layouts
from dungeon_batch.job.dispatch import FilePasses
from dungeon_batch.job.plan import into_tasks
from dungeon_batch.job.solve import SolveJob
from dungeon_batch.job.task import Task, make_parts
from dungeon_batch.outputs.contents import inspect
from dungeon_batch.outputs.lock import OutputLock
from dungeon_batch.settings import SolveSettings


def plan(path, out, *, cores=1, partition_size=None, overwrite=False, **settings):
    """Return the plan for solving a file or a directory into `out`, given what `out` already holds."""
    stores, settings, out = Stores(), SolveSettings(**settings), str(out)
    job = SolveJob(
        passes=FilePasses(stores, None, Progress(quiet=True)),
        output=out,
        settings=settings,
        files=with_layouts(stores, open_files(stores, [str(path)]), settings),
        unreadable=(),
        is_dead=lambda path: False,
        overwrite=overwrite,
        partition_size=partition_size,
    )
    return job.plan(inspect(stores.of(out), out), cores, ())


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
