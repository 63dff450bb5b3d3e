"""Refuse a recipe that is impossible, before anything is drawn."""

from dungeon_batch import codes
from dungeon_batch.errors import UsageError, option
from dungeon_batch.generation.distributions import DISTRIBUTIONS, distribution_of
from dungeon_batch.generation.recipe import Bounds, Recipe


def check(recipe: Recipe) -> None:
    """Raise UsageError if the recipe's options make sense alone, but not together."""
    _check_one_way_of_drawing(recipe)
    if recipe.is_built_in:
        _check_size(recipe)
        distribution_of(recipe).check()
        if recipe.target_hp:
            _check_target(recipe, *recipe.target_hp)
        if recipe.min_hp:
            _check_min_hp(recipe, *recipe.min_hp)
    if recipe.hard:
        _check_hard_shapes(recipe)
        _check_hard_cells(recipe)
        _check_hard_answers(recipe)


def _check_one_way_of_drawing(recipe: Recipe) -> None:
    """Refuse the options of two distributions together, or of one with a user's function."""
    ways = [("generator",), *(kind.options for kind in DISTRIBUTIONS)]
    given = [names[0] for way in ways if (names := [name for name in way if getattr(recipe, name)])]
    if len(given) > 1:
        raise UsageError(f"{option(given[0])} and {option(given[1])} exclude each other. Pass one of them.")


def _shape_options(recipe: Recipe) -> str:
    return option("size") if recipe.square else f"{option('rows')} or {option('cols')}"


def _check_size(recipe: Recipe) -> None:
    if recipe.rows[1] * recipe.cols[1] > codes.MAX_CELLS:
        raise UsageError(f"A dungeon has at most {codes.MAX_CELLS:,} cells. Lower {_shape_options(recipe)}.")


def _extremes(recipe: Recipe) -> Bounds:
    """Return the worst and the best cell that every id can have."""
    worsts, bests = zip(*map(distribution_of(recipe).extremes, recipe.cell_ranges), strict=True)
    return max(worsts), min(bests)


def _possible_answers(recipe: Recipe) -> Bounds:
    """Return the least and the greatest answer that every id can have. An id keeps its shape and its cells' range."""
    worst_cell, best_cell = _extremes(recipe)
    (fewest_rows, most_rows), (fewest_cols, most_cols) = recipe.rows, recipe.cols
    easiest = 1 + max(-best_cell, 0) * (most_rows + most_cols - 1)
    hardest = 1 + max(-worst_cell, 0) * (fewest_rows + fewest_cols - 1)
    return easiest, hardest


def _check_target(recipe: Recipe, low: int, high: int) -> None:
    easiest, hardest = _possible_answers(recipe)
    if low < easiest or high > hardest:
        raise _impossible(recipe, "target_hp")


def _check_min_hp(recipe: Recipe, low: int, high: int) -> None:
    """Refuse a range with no possible answer. Unlike a range of targets, it may include impossible ones."""
    easiest, hardest = _possible_answers(recipe)
    if high < easiest or low > hardest:
        raise _impossible(recipe, "min_hp")


def _impossible(recipe: Recipe, name: str) -> UsageError:
    """Return the error for a `target_hp` or `min_hp` outside the possible answers."""
    easiest, hardest = _possible_answers(recipe)
    smallest, largest = (f"{rows} x {cols}" for rows, cols in zip(recipe.rows, recipe.cols, strict=True))
    kind = f"{smallest} dungeons" if smallest == largest else f"dungeons from {smallest} to {largest}"
    own_options = distribution_of(recipe).options
    settings = " and ".join(recipe.spelt(each) for each in ("cells", *own_options) if getattr(recipe, each))
    others = ", ".join(map(option, (*own_options, "cells")))
    others += f"{' or' if recipe.square else ','} {_shape_options(recipe)}"
    problem = f"{recipe.spelt(name)} is impossible for {kind} with {settings}"
    if easiest > hardest:
        return UsageError(
            f"{problem}, which have no answer in common: some need at least {easiest}, and some at most {hardest}. "
            f"Change {others}."
        )
    are_alike = smallest == largest and not recipe.cell_list
    which = "the possible answers" if are_alike else "the answers that all of them allow"
    return UsageError(
        f"{problem}: {which} are {easiest} to {hardest}. Choose from those, or change {others}."
    )


def _check_hard_shapes(recipe: Recipe) -> None:
    if not recipe.is_built_in:
        return
    rows, cols = recipe.rows[0], recipe.cols[0]
    by_route = [name for name in recipe.hard if name != "total"]  # these need a choice of routes to go wrong
    if by_route and (min(rows, cols) == 1 or rows == cols == 2):
        name, least = by_route[0], "2 x 3 or 3 x 2"
    elif rows == cols == 1:
        name, least = "total", "1 x 2 or 2 x 1"
    else:
        return
    raise UsageError(
        f"{option('hard', name)} is impossible for {rows} x {cols} dungeons, which that shortcut always gets "
        f"right. Raise {_shape_options(recipe)}, so that the smallest shape is at least {least}."
    )


def _check_hard_cells(recipe: Recipe) -> None:
    """Refuse cells on which a shortcut is always right.

    Without traps, every route needs 1. Without potions, health is lowest at the end, so the best sum decides,
    and only `greedy` can miss it.
    """
    (worst_cell, best_cell), distribution = _extremes(recipe), distribution_of(recipe)
    if worst_cell >= 0:
        raise UsageError(
            f"{option('hard')} is impossible for dungeons without traps, where every route is optimal. "
            f"{distribution.remedy('traps')}."
        )
    if best_cell <= 0 and (always_right := [name for name in recipe.hard if name != "greedy"]):
        raise UsageError(
            f"{option('hard', always_right[0])} is impossible for dungeons without potions, which that shortcut "
            f"always gets right. {distribution.remedy('potions')}, or name only greedy."
        )


def _check_hard_answers(recipe: Recipe) -> None:
    name = "target_hp" if recipe.target_hp else "min_hp"
    must_have_one = recipe.min_hp == (1, 1) or (recipe.target_hp and recipe.target_hp[0] == 1)
    if must_have_one and (always_right := [each for each in recipe.hard if each in ("forward", "total")]):
        raise UsageError(
            f"{option('hard', always_right[0])} is impossible for the answer 1, which that shortcut always finds. "
            f"Start {option(name)} at 2."
        )
