"""From checked options to a run of `generate`."""

import time

from dungeon_batch.cluster.connection import Cluster
from dungeon_batch.options import Chosen
from dungeon_batch.outputs.contents import inspect
from dungeon_batch.pipeline.events import recorded
from dungeon_batch.pipeline.run import Run
from dungeon_batch.planning.generating import GeneratePlanner
from dungeon_batch.progress import Progress
from dungeon_batch.recipes.draw import try_out
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.results import Summary
from dungeon_batch.settings import GenerateSettings
from dungeon_batch.stores.registry import Stores


def generate(chosen: Chosen) -> Summary:
    began, cluster, stores = time.monotonic(), Cluster.of(chosen), Stores(chosen.storage_options)
    no_timing = chosen.no_timing and chosen.solve  # without solving, it makes no other job
    settings = chosen.make(GenerateSettings, recipe=chosen.make(Recipe), no_timing=no_timing)
    settings.check()
    output = stores.resolve(chosen.output)
    with recorded("generate", output, None if chosen.dry_run else chosen.log) as events:
        try_out(settings.recipe, chosen.count)
        planner = chosen.make(GeneratePlanner, output=output, settings=settings)
        return chosen.make(
            Run,
            stores=stores,
            output=output,
            planner=planner,
            cluster=cluster,
            progress=Progress(chosen.quiet),
            events=events,
            verb="Generating",
            began=began,
        ).execute(inspect(stores.of(output), output))
