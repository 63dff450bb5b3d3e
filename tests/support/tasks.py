"""The real plan and task for some Parquet files, in this process and with no cluster."""

from contextlib import contextmanager

from dungeon_batch.inputs.layouts import with_layouts
from dungeon_batch.inputs.opening import open_files
from dungeon_batch.outputs.claim import Claim
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.pipeline.task import Task
from dungeon_batch.planning.solving import SolvePlanner
from dungeon_batch.settings import SolveSettings
from dungeon_batch.stores.registry import Stores


@contextmanager
def planned_task(path, out, **settings):
    stores, settings, out = Stores(), SolveSettings(**settings), str(out)
    files = with_layouts(stores, open_files(stores, [str(path)]), settings)
    plan = SolvePlanner(output=out, settings=settings, files=files).plan(Contents(), 1)
    claim = Claim(stores.of(out), out)
    with claim.announced():
        yield Task(stores, claim, plan.schema, False, tuple(plan.partitions))
