"""Explain why an id ran out of attempts, and suggest a change that has been tested.

Whether a shortcut can fail depends on the shape, the cells and the answer together, so no fixed advice is true of
every recipe. Instead, similar recipes are tried, and the first that works is named.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from msgspec import structs

from dungeon_batch import codes
from dungeon_batch.errors import FatalError, UsageError, option
from dungeon_batch.generation import attempts, limits
from dungeon_batch.generation.attempts import Exhausted
from dungeon_batch.generation.distributions import distribution_of
from dungeon_batch.generation.recipe import Bounds, Recipe, span_text
from dungeon_batch.generation.traits import Drawn, Traits

# The best potion over the worst trap. Shortcuts fail most often where the best route about breaks even.
_POTION_STRENGTHS = (0.4, 0.6, 0.3, 1.0, 0.2, 2.0)
_TRIAL_IDS = 8
# In a trial an id gets 1/8 of the usual attempts, and on average may use 1/16. The real job, with all its attempts,
# then fails for about one id in ten million.
_TRIAL_CAP_PART, _TRIAL_MEAN_PART = 8, 16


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
        limits.check(candidate)
    except UsageError:
        return False
    traits = replace(
        attempts.traits_of(candidate, np.arange(_TRIAL_IDS)),
        parameters={name: np.repeat(values, _TRIAL_IDS) for name, values in failed.parameters.items()},
        targets=np.resize(candidate.target_hp or 0, _TRIAL_IDS),
    )
    found = attempts.first_hits(candidate, traits, traits.most_attempts // _TRIAL_CAP_PART)
    return isinstance(found, Drawn) and found.attempts * _TRIAL_MEAN_PART <= int(traits.most_attempts.sum())
