"""From checked options to a run of `generate`."""

import time

from dungeon_batch import codes
from dungeon_batch.checks import GridFunction, Lengths
from dungeon_batch.cluster.connection import Cluster
from dungeon_batch.options import DEFAULT_CELLS, DEFAULT_SIDE, Chosen
from dungeon_batch.outputs.contents import inspect
from dungeon_batch.pipeline.events import recorded
from dungeon_batch.pipeline.run import Run
from dungeon_batch.planning.generating import GeneratePlanner
from dungeon_batch.progress import Progress
from dungeon_batch.recipes import by_function, user_function
from dungeon_batch.recipes.draw import try_out
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.results import Summary
from dungeon_batch.settings import GenerateSettings
from dungeon_batch.stores.registry import Stores


def generate(chosen: Chosen) -> Summary:
    began, cluster, stores = time.monotonic(), Cluster.of(chosen), Stores(chosen.storage_options)
    no_timing = chosen.no_timing and chosen.solve  # without solving, it makes no other job
    function = None if chosen.generator is None else user_function.resolve(chosen.generator)
    recipe = _built_in_recipe(chosen) if function is None else _recipe_of_function(chosen, function)
    settings = chosen.make(GenerateSettings, recipe=recipe, no_timing=no_timing)
    settings.check()
    output = stores.resolve(chosen.output)
    with recorded("generate", output, None if chosen.dry_run else chosen.log) as events:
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
        ).execute(inspect(stores.of(output), output))


def _built_in_recipe(chosen: Chosen) -> Recipe:
    default = chosen.size or Lengths((DEFAULT_SIDE, DEFAULT_SIDE))
    rows, cols = chosen.rows or default, chosen.cols or default
    return chosen.make(
        Recipe,
        rows=rows.span,
        cols=cols.span,
        row_list=rows.listed,
        col_list=cols.listed,
        square=chosen.size is not None,
        cells=chosen.cells or DEFAULT_CELLS,
    )


def _recipe_of_function(chosen: Chosen, function: GridFunction) -> Recipe:
    """It may give any shapes and any cells."""
    sides, cells = (1, codes.MAX_CELLS), (codes.CELL_MIN, codes.CELL_MAX)
    return chosen.make(Recipe, rows=sides, cols=sides, cells=cells, generator=user_function.name_of(function))
