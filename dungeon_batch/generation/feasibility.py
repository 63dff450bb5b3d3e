"""Refuse a recipe that is impossible before anything is drawn, and explain one that runs out of attempts."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from msgspec import structs

from dungeon_batch import codes
from dungeon_batch.errors import FatalError, UsageError, option
from dungeon_batch.generation import attempts
from dungeon_batch.generation.attempts import Exhausted
from dungeon_batch.generation.distributions import DISTRIBUTIONS, distribution_of
from dungeon_batch.generation.recipe import Bounds, Recipe, span_text
from dungeon_batch.generation.traits import Drawn, Traits

# The best potion over the worst trap. Shortcuts fail most often where the best route about breaks even.
_POTION_STRENGTHS = (0.4, 0.6, 0.3, 1.0, 0.2, 2.0)
_TRIAL_IDS = 8
# In a trial an id gets 1/8 of the usual attempts, and on average may use 1/16. The real job, with all its attempts,
# then fails for about one id in ten million.
_TRIAL_CAP_PART, _TRIAL_MEAN_PART = 8, 16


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


def out_of_reach(recipe: Recipe, failure: Exhausted) -> FatalError:
    """Return the error that ends a job whose id has used up its attempts."""
    traits, least, greatest = failure.traits, failure.least, failure.greatest
    kind = f"{traits.rows[0]} x {traits.cols[0]} dungeons"
    settings = [f"cells {span_text(_cells_of(traits))}"] * bool(recipe.cell_list)
    settings += [f"{name} {values[0]}" for name, values in traits.parameters.items()]
    if settings:
        kind += f" with {' and '.join(settings)}"
    tried, target = f"{failure.attempts:,} attempts", traits.targets[0]
    if failure.had_answer:
        answer = f" and the answer {target}" if recipe.target_hp else ""
        return FatalError(
            f"{recipe.spelt('hard')} is out of reach for {kind}{answer}: none of {tried} defeated every shortcut "
            f"named. {_advice_on_hard(recipe, traits)}"
        )
    if recipe.target_hp:
        limit = (
            f"above {greatest}"
            if greatest < target
            else f"below {least}"
            if target < least
            else f"of {target}"
        )
        own_options = ", ".join(map(option, distribution_of(recipe).options))
        return FatalError(
            f"{recipe.spelt('target_hp')} is out of reach for {kind}: none of {tried} could be given an answer "
            f"{limit}, since a trap stays a trap, a potion a potion and 0 stays 0. Narrow {option('target_hp')}, or "
            f"change {own_options} or {option('cells')}."
        )
    return FatalError(
        f"{recipe.spelt('min_hp')} is out of reach for {kind}: {tried} for id {traits.ids[0]} gave answers from "
        f"{least} to {greatest}. Widen {option('min_hp')}, or pass {option('target_hp')} in its place, which builds "
        "each dungeon to its answer and does not wait for chance."
    )


def _cells_of(traits: Traits) -> Bounds:
    return int(traits.lows[0]), int(traits.highs[0])


def _advice_on_hard(recipe: Recipe, failed: Traits) -> str:
    """Return a change to the recipe that has worked in a trial.

    Whether a shortcut can fail depends on the shape, the cells and the answer together, so no fixed advice is true.
    """
    for change, candidate in _nearby(recipe, failed):
        if _works(candidate, failed):
            return f"In a trial, such dungeons were found with {change}."
    return (
        f"Trials with other potions, sizes and answers, and with fewer shortcuts, found too few. Start from a "
        f"recipe that works, such as {option('size', 16)} with {option('cells', '-30:15')}."
    )


def _nearby(recipe: Recipe, failed: Traits) -> Iterator[tuple[str, Recipe]]:
    """Yield each change to try: its description, and the failed id's own recipe with that change made."""
    rows, cols, (low, high) = int(failed.rows[0]), int(failed.cols[0]), _cells_of(failed)
    alike = structs.replace(
        recipe,
        rows=(rows, rows),
        cols=(cols, cols),
        row_list=(),
        col_list=(),
        cells=(low, high),
        cell_list=(),
    )
    for best in dict.fromkeys(min(max(round(-low * each), 1), codes.CELL_MAX) for each in _POTION_STRENGTHS):
        if best != high:
            change = f"{'weaker' if best < high else 'stronger'} potions: {option('cells', f'{low}:{best}')}"
            replaced = f" in place of {low}:{high}" if recipe.cell_list else ""
            yield change + replaced, structs.replace(alike, cells=(low, best))
    if recipe.target_hp:
        for targets in _narrower(*recipe.target_hp):
            yield option("target_hp", span_text(targets)), structs.replace(alike, target_hp=targets)
    if rows * cols < 32 * 32:
        taller, wider = max(2 * rows, 8), max(2 * cols, 8)
        larger = structs.replace(alike, rows=(taller, taller), cols=(wider, wider))
        yield f"larger grids: {taller} x {wider}", larger
    for kept in range(len(recipe.hard) - 1, 0, -1):  # the later shortcuts are harder to defeat
        fewer = structs.replace(alike, hard=recipe.hard[:kept])
        yield f"fewer shortcuts: {fewer.spelt('hard')}", fewer


def _narrower(low: int, high: int) -> list[Bounds]:
    """Return the lower half of a range, the half of that and so on, and its upper half."""
    lower = [(low, low + (high - low >> halvings)) for halvings in (1, 2, 3)]
    return [span for span in dict.fromkeys([*lower, ((low + high + 1) // 2, high)]) if span != (low, high)]


def _works(candidate: Recipe, failed: Traits) -> bool:
    """Return whether a few ids with the failed one's parameters soon find dungeons, at both ends of any targets."""
    try:
        check(candidate)
    except UsageError:
        return False
    traits = replace(
        attempts.traits_of(candidate, np.arange(_TRIAL_IDS)),
        parameters={name: np.repeat(values, _TRIAL_IDS) for name, values in failed.parameters.items()},
        targets=np.resize(candidate.target_hp or 0, _TRIAL_IDS),
    )
    found = attempts.first_hits(candidate, traits, traits.most_attempts // _TRIAL_CAP_PART)
    return isinstance(found, Drawn) and found.attempts * _TRIAL_MEAN_PART <= int(traits.most_attempts.sum())
