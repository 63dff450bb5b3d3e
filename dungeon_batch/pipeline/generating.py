"""From checked options to a run of `generate`."""

import time

from dungeon_batch.cluster.connection import Cluster
from dungeon_batch.options import Chosen
from dungeon_batch.outputs.contents import inspect
from dungeon_batch.pipeline.events import recorded
from dungeon_batch.pipeline.run import Run
from dungeon_batch.planning.generating import GeneratePlanner
from dungeon_batch.progress import Progress
from dungeon_batch.recipes import by_function, user_function
from dungeon_batch.recipes.draw import try_out
from dungeon_batch.recipes.recipe import RecipeOptions, recipe_of
from dungeon_batch.results import Summary
from dungeon_batch.settings import GenerateSettings
from dungeon_batch.stores.registry import Stores


def generate(chosen: Chosen) -> Summary:
    began, cluster, stores = time.monotonic(), Cluster.of(chosen), Stores(chosen.storage_options)
    no_timing = chosen.no_timing and chosen.solve  # without solving, it makes no other job
    function = None if chosen.generator is None else user_function.resolve(chosen.generator)
    asked, name = chosen.make(RecipeOptions), None if function is None else user_function.name_of(function)
    chosen.make(GenerateSettings, recipe=recipe_of(asked, name, None)).check()
    output = stores.resolve(chosen.output)
    with recorded("generate", output, None if chosen.dry_run else chosen.log) as events:
        contents = inspect(stores.of(output), output)
        stored = (file.record.settings for file in contents.files.values())
        recipe = recipe_of(
            asked, name, next((s.recipe for s in stored if isinstance(s, GenerateSettings)), None)
        )
        settings = chosen.make(GenerateSettings, recipe=recipe, no_timing=no_timing)
        try_out(recipe, chosen.count)
        shipped = None if function is None else by_function.ship(recipe, function, chosen.count)
        progress, warnings = Progress(chosen.quiet), by_function.warnings(recipe, shipped)
        for warning in warnings:
            progress.warn(warning)
        planner = chosen.make(GeneratePlanner, output=output, settings=settings, function=shipped)
        return chosen.make(
            Run,
            stores=stores,
            output=output,
            planner=planner,
            cluster=cluster,
            progress=progress,
            events=events,
            verb="Generating",
            began=began,
            warnings=warnings,
        ).execute(contents)
