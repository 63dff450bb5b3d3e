"""Refuse a recipe whose options make sense alone, but not together."""

from dungeon_batch import codes
from dungeon_batch.errors import UsageError
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.spelling import option


def check(recipe: Recipe) -> None:
    if recipe.is_built_in:
        _check_size(recipe)
        _check_shares(recipe)
    if recipe.target_hp:
        _check_target(recipe, *recipe.target_hp)
    if recipe.hard:
        _check_hard(recipe)


def _shape_options(recipe: Recipe) -> str:
    return option("size") if recipe.square else f"{option('rows')} or {option('cols')}"


def _check_size(recipe: Recipe) -> None:
    if recipe.rows[1] * recipe.cols[1] > codes.MAX_CELLS:
        raise UsageError(f"A dungeon has at most {codes.MAX_CELLS:,} cells. Lower {_shape_options(recipe)}.")


def _check_shares(recipe: Recipe) -> None:
    most_traps, most_potions = max(recipe.traps, default=0), max(recipe.potions, default=0)
    if most_traps + most_potions > 1 + 1e-12:
        raise UsageError(
            f"{option('traps', most_traps)} and {option('potions', most_potions)} add up to more than 1. "
            "Lower one."
        )
    if most_traps and recipe.cells[0] >= 0:
        raise UsageError(f"{option('traps')} needs negative cells. Start {option('cells')} below 0.")
    if most_potions and recipe.cells[1] <= 0:
        raise UsageError(f"{option('potions')} needs positive cells. End {option('cells')} above 0.")


def _check_target(recipe: Recipe, low: int, high: int) -> None:
    """An id keeps its shape and shares, so every one of those must allow every answer."""
    worst_cell, best_cell = recipe.cells
    if recipe.has_shares:
        worst_cell = worst_cell if min(recipe.traps, default=0) > 0 else 0
        best_cell = min(best_cell, -1) if max(recipe.traps, default=0) == 1 else 0
    (fewest_rows, most_rows), (fewest_cols, most_cols) = recipe.rows, recipe.cols
    easiest = 1 + max(-best_cell, 0) * (most_rows + most_cols - 1)
    hardest = 1 + max(-worst_cell, 0) * (fewest_rows + fewest_cols - 1)
    if easiest <= low and high <= hardest:
        return
    smallest, largest = f"{fewest_rows} x {fewest_cols}", f"{most_rows} x {most_cols}"
    kind = f"{smallest} dungeons" if smallest == largest else f"dungeons from {smallest} to {largest}"
    kind += f" with {recipe.spelt('cells')}"
    others = f"{option('cells')}{' or' if recipe.square else ','} {_shape_options(recipe)}"
    if recipe.has_shares:
        kind += f" and {option('traps', ','.join(map(str, recipe.traps)) or 0)}"
        others = f"{option('traps')}, {others}"
    if easiest > hardest:
        raise UsageError(
            f"{recipe.spelt('target_hp')} is impossible for {kind}, which have no answer in common: some need at "
            f"least {easiest}, and some at most {hardest}. Change {others}."
        )
    which = "the possible answers" if smallest == largest else "the answers that every shape allows"
    raise UsageError(
        f"{recipe.spelt('target_hp')} is impossible for {kind}: {which} are {easiest} to {hardest}. "
        f"Choose from those, or change {others}."
    )


def _check_hard(recipe: Recipe) -> None:
    rows, cols = recipe.rows[0], recipe.cols[0]
    if recipe.is_built_in and (min(rows, cols) == 1 or rows == cols == 2):
        raise UsageError(
            f"{option('hard')} is impossible for {rows} x {cols} dungeons, which every shortcut gets right. "
            f"Raise {_shape_options(recipe)}, so that the smallest shape is at least 2 x 3 or 3 x 2."
        )
    _check_kinds(recipe)
    must_have_one = recipe.min_hp == (1, 1) or (recipe.target_hp and recipe.target_hp[0] == 1)
    if "forward" in recipe.hard and must_have_one:
        raise UsageError(
            f"{option('hard', 'forward')} is impossible for the answer 1, which the forward DP always finds. "
            f"Start {option('target_hp' if recipe.target_hp else 'min_hp')} at 2."
        )


def _check_kinds(recipe: Recipe) -> None:
    """Without traps every route needs 1. Without potions the richest route is optimal, and the forward DP finds it."""
    has_traps, has_potions = recipe.cells[0] < 0, recipe.cells[1] > 0
    if recipe.has_shares:
        has_traps, has_potions = min(recipe.traps, default=0) > 0, min(recipe.potions, default=0) > 0
    if not has_traps:
        remedy = (
            f"Keep {option('traps')} above 0" if recipe.has_shares else f"Start {option('cells')} below 0"
        )
        raise UsageError(
            f"{option('hard')} is impossible for dungeons without traps, where every route is optimal. {remedy}."
        )
    if not has_potions and (always_right := [name for name in recipe.hard if name != "greedy"]):
        remedy = (
            f"Keep {option('potions')} above 0" if recipe.has_shares else f"End {option('cells')} above 0"
        )
        raise UsageError(
            f"{option('hard', always_right[0])} is impossible for dungeons without potions, which that shortcut "
            f"always gets right. {remedy}, or name only greedy."
        )
