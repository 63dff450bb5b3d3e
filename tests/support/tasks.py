"""The real plan and task for some Parquet files, in this process and with no cluster."""

from contextlib import contextmanager

from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.inputs.describe import open_files
from dungeon_batch.inputs.layouts import with_layouts
from dungeon_batch.job.history import History, identify
from dungeon_batch.job.plan_solve import SolvePlanner
from dungeon_batch.job.task import Task
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.lock import OutputLock
from dungeon_batch.settings import SolveSettings


@contextmanager
def planned_task(path, out, partition_size=None, **settings):
    stores, settings, out = Stores(), SolveSettings(**settings), str(out)
    files = with_layouts(stores, open_files(stores, [str(path)]), settings)
    history = History(identify(files, Contents(), {}))
    plan = SolvePlanner(
        output=out, settings=settings, contents=Contents(), history=history, partition_size=partition_size
    ).plan(1)
    lock = OutputLock(stores.of(out), out)
    with lock.announced():
        yield Task(stores, lock, plan.schema, False, tuple(plan.partitions))
