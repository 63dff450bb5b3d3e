"""From checked options to a run of `generate` or `solve`."""

import time

from dungeon_batch.cluster.connection import Cluster
from dungeon_batch.inputs import listing
from dungeon_batch.inputs.opening import describe_all, with_layouts
from dungeon_batch.options import Chosen
from dungeon_batch.pipeline.run import Run, unfinished
from dungeon_batch.planning.generating import GeneratePlanner
from dungeon_batch.planning.solving import SolvePlanner
from dungeon_batch.progress import Progress
from dungeon_batch.recipes.draw import try_out
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.results import Summary
from dungeon_batch.settings import GenerateSettings, SolveSettings
from dungeon_batch.stores.registry import Stores


def generate(chosen: Chosen) -> Summary:
    began, cluster, stores = time.monotonic(), Cluster.of(chosen), Stores(chosen.storage_options)
    no_timing = chosen.no_timing and chosen.solve  # without solving, it makes no other job
    settings = chosen.make(GenerateSettings, recipe=chosen.make(Recipe), no_timing=no_timing)
    settings.check()
    output = stores.resolve(chosen.output)
    try_out(settings.recipe, chosen.count)
    planner = chosen.make(GeneratePlanner, output=output, settings=settings)
    return chosen.make(
        Run,
        stores=stores,
        output=output,
        planner=planner,
        cluster=cluster,
        progress=Progress(chosen.quiet),
        verb="Generating",
        began=began,
    ).execute()


def solve(chosen: Chosen) -> Summary:
    began, cluster, stores = time.monotonic(), Cluster.of(chosen), Stores(chosen.storage_options)
    settings, output = chosen.make(SolveSettings), stores.resolve(chosen.output)
    files, unreadable = describe_all(stores, listing.find(stores, chosen.inputs, output))
    if not files and not (chosen.skip_unreadable and all(failure.damaged for failure in unreadable)):
        raise unfinished(unreadable)
    files = with_layouts(stores, files, settings)
    planner = chosen.make(SolvePlanner, output=output, settings=settings, files=files, unreadable=unreadable)
    return chosen.make(
        Run,
        stores=stores,
        output=output,
        planner=planner,
        cluster=cluster,
        progress=Progress(chosen.quiet),
        verb="Solving",
        began=began,
    ).execute()
