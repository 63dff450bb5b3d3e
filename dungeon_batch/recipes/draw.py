"""Draw the dungeons of a recipe. Each depends on the recipe and its id, and on nothing else."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dungeon_batch.kernels.jit import Array
from dungeon_batch.recipes import advice, attempts, by_function, redrawing
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.recipes.traits import Drawn, Traits
from dungeon_batch.spelling import option

_TRIAL_CELLS = 2**14
# One large grid may be lucky, so a trial takes a few, as far as they fit in this many cells.
_FEW_IDS, _FEW_IDS_CELLS = 8, 2**20


def draw(recipe: Recipe, ids: Array) -> Drawn:
    """Return the dungeons of any ids of a built-in recipe."""
    assert recipe.is_built_in
    return _draw(recipe, attempts.traits_of(recipe, ids))


def batches(recipe: Recipe, ids: range, function: by_function.Shipped | None) -> Iterator[Drawn]:
    """Yield the dungeons of a range of ids of any recipe, a few megabytes at a time."""
    if function:
        yield from by_function.batches(recipe, ids, function)
        return
    for start in ids[:: recipe.batch_rows]:
        yield draw(recipe, np.arange(start, min(start + recipe.batch_rows, ids.stop)))


def try_out(recipe: Recipe, count: int) -> None:
    """Draw the first few dungeons of a recipe, so that a hopeless one fails before an output is touched."""
    if not (recipe.is_built_in and attempts.can_miss(recipe) and count):
        return
    enough = max(_TRIAL_CELLS / recipe.mean_cells + 1, min(_FEW_IDS, _FEW_IDS_CELLS / recipe.mean_cells))
    traits = attempts.traits_of(recipe, np.arange(min(count, int(enough))))
    if not recipe.target_hp:
        _draw(recipe, traits)
        return
    for end in set(recipe.target_hp):  # the ends are the hardest to reach, and the first ids may miss them
        _draw(recipe, replace(traits, targets=np.full(len(traits.ids), end)))


def warnings(recipe: Recipe, function: by_function.Shipped | None) -> list[str]:
    """Return what a user should know about the dungeons of a recipe that is otherwise sound."""
    if recipe.target_hp and not recipe.rearranges:
        return [
            f"An earlier release began this output, so {option('target_hp')} goes on shifting values, which gives "
            f"the answers away. For rearranged dungeons, choose another {option('output')} or remove this one."
        ]
    return by_function.warnings(recipe, function)


def _draw(recipe: Recipe, traits: Traits) -> Drawn:
    if not attempts.can_miss(recipe):
        return Drawn(traits, attempts.grids(recipe, traits, np.zeros_like(traits.ids)), len(traits.ids))
    found = redrawing.first_hits(recipe, traits)
    if isinstance(found, redrawing.Failure):
        raise advice.out_of_reach(recipe, found)
    return found
