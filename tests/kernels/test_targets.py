"""`target_hp`, `hard` and lists of sizes, without a cluster."""

import math
from collections import Counter
from itertools import count

import msgspec
import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from support import oracles
from support.strategies import unpacked

from dungeon_batch import reference
from dungeon_batch.labels import definitions
from dungeon_batch.recipes import by_chance
from dungeon_batch.recipes.draw import draw
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.recipes.traits import Traits

DEFAULT = {"seed": 0, "rows": (16, 16), "cols": (16, 16), "cells": (-15, 5)}


def recipe_of(**options):
    return Recipe(**DEFAULT | options)


def documented_target(recipe, id):
    low, high = recipe.target_hp
    answers = high - low + 1
    stride = next(s for s in count(answers * 0x9E3779B97F4A7C15 // 2**64) if math.gcd(s, answers) == 1)
    (first,) = oracles.uniform(recipe.key, 8, id // answers, 0, 1, 0, min(answers, 2**31) - 1)
    return low + (first + id * stride) % answers


def documented_order(recipe, id, attempt, cells):
    keys, bits = oracles.uniform(recipe.key, 9, id, attempt, 6, 0, 2**24 - 1), (cells - 1).bit_length()

    def turn(number):
        for factor, summand in zip(keys[::2], keys[1::2], strict=True):
            number = (number * (factor | 1) + summand) % 2**bits
            number ^= number >> bits // 2 + 1
        return number

    return sorted(range(cells), key=turn)


def moved_one_by_one(recipe, id):
    """The stream as docs/datasets.md defines it, with no search: the grid, and the attempts that it took."""
    target, (low, high) = documented_target(recipe, id), recipe.cells
    for attempt in range(9999):
        (grid,) = unpacked(by_chance.grids(recipe, Traits.of(recipe, np.array([id])), np.array([attempt])))
        step, cols = -1 if reference.min_hp(grid) < target else 1, len(grid[0])
        for number in documented_order(recipe, id, attempt, len(grid) * cols) * (high - low + 1):
            if reference.min_hp(grid) == target:
                break
            cell = grid[number // cols][number % cols]
            changes_kind = recipe.has_shares and cell * (cell + step) <= 0
            is_spared = recipe.hard and attempt % 2 and step < 0 < cell
            if low <= cell + step <= high and not changes_kind and not is_spared:
                grid[number // cols][number % cols] += step
        is_hard = not recipe.hard or oracles.labels(grid)["greedy_hp"] > target
        if reference.min_hp(grid) == target and is_hard:
            return grid, attempt + 1
    return None


@settings(max_examples=25)
@given(st.integers(0, 2**64 - 1), st.integers(0, 10**12), st.booleans(), st.sampled_from([(), ("greedy",)]))
def test_the_stream_is_as_documented(seed, first_id, with_shares, hard):
    shares = {"traps": (0.5, 0.7), "potions": (0.2,)} if with_shares else {}
    recipe = Recipe(seed, (3, 4), (2, 5), (-6, 3), target_hp=(2, 17), hard=hard, **shares)
    ids = range(first_id, first_id + 4)
    drawn = draw(recipe, np.array(ids))
    grids, attempts = zip(*(moved_one_by_one(recipe, id) for id in ids), strict=True)
    assert (unpacked(drawn.batch), drawn.attempts) == (list(grids), sum(attempts))


@pytest.mark.parametrize(
    "options",
    [
        {"target_hp": (1, 466)},
        {"target_hp": (1, 106), "rows": (4, 40), "cols": (4, 70)},
        {"target_hp": (1, 129), "rows": (1, 1), "cols": (1, 3), "cells": (-128, 127)},
        {"target_hp": (94, 280), "cells": (-9, -3)},
        {"target_hp": (32, 32), "cells": (-1, -1)},
        {"target_hp": (1, 1), "cells": (0, 9)},
        {"target_hp": (1, 300), "rows": (3, 3), "cols": (3, 3), "cells": (-(2**31), 2**31 - 1)},
        {
            "target_hp": (5 * 2**31 - 99, 5 * 2**31 + 1),
            "rows": (3, 3),
            "cols": (3, 3),
            "cells": (-(2**31), 2**31 - 1),
        },
        {"target_hp": (1, 90), "traps": (0.7, 0.9), "potions": (0.1,), "rows": (6, 9), "cols": (6, 9)},
    ],
)
def test_every_lap_of_ids_has_every_answer_once(options):
    recipe = recipe_of(**options)
    low, high = recipe.target_hp
    answers = list(range(low, high + 1))
    batch = draw(recipe, np.arange(7 * len(answers), 9 * len(answers))).batch
    assert np.sort(batch.min_hps().reshape(2, -1)).tolist() == [answers, answers]
    assert recipe.cells[0] <= batch.cells.min() <= batch.cells.max() <= recipe.cells[1]


def test_a_few_ids_spread_over_a_huge_range_of_answers():
    recipe, ids = recipe_of(cells=(-(2**31), 2**31 - 1), target_hp=(1, 31 * 2**31)), 10**11 + np.arange(100)
    answers = list(map(reference.min_hp, unpacked(draw(recipe, ids).batch)))
    assert answers == [documented_target(recipe, id) for id in ids.tolist()]
    assert set(np.histogram(answers, 10, recipe.target_hp)[0]) <= {9, 10, 11}


def test_no_cell_gives_the_answer_away():
    drawn = draw(recipe_of(target_hp=(20, 120)), np.arange(2020))
    cells, answers = drawn.batch.cells.reshape(2020, -1), drawn.batch.min_hps()
    assert max(abs(np.corrcoef(cell, answers)[0, 1]) for cell in cells.T) < 0.5
    assert len({grid.tobytes() for grid in cells}) == 2020


@pytest.mark.parametrize(("target_hp", "explained"), [((25, 45), 0.14), ((1, 100), 0.79), ((1, 466), 0.99)])
def test_the_mean_says_as_much_as_documented_and_seldom_the_answer(target_hp, explained):
    batch = draw(recipe_of(target_hp=target_hp), np.arange(6000)).batch
    order = np.argsort(batch.cells.reshape(6000, -1).mean(axis=1))
    answers = batch.min_hps()[order].reshape(60, -1)  # a row for the grids of about one mean
    errors = answers - answers.mean(axis=1, keepdims=True)
    assert 1 - errors.var() / answers.var() == pytest.approx(explained, abs=0.03)
    assert (abs(errors) < 0.5).mean() < 0.07


def test_recipes_with_a_new_option_share_no_cells_and_the_others_keep_their_seed():
    assert recipe_of(seed=9, traps=(0.5,), min_hp=(1, 9)).key == 9
    square = Recipe(0, (8, 8), (8, 8), (-15, 5), square=True)
    stored = b'{"seed":0,"rows":[8,8],"cols":[8,8],"cells":[-15,5],"square":true}'
    assert square.key == xxhash.xxh3_64_intdigest(stored)
    changes = [
        {},
        {"rows": (12, 12), "cols": (12, 12)},
        {"square": False},
        {"hard": ("greedy",)},
        {"seed": 1},
    ]
    recipes = [msgspec.structs.replace(square, **change) for change in changes]
    assert len({draw(recipe, np.arange(1)).batch.cells[:8].tobytes() for recipe in recipes}) == len(recipes)


@pytest.mark.parametrize("difficulty", [{}, {"min_hp": (20, 30)}, {"target_hp": (10, 29)}])
@pytest.mark.parametrize("hard", [("greedy",), ("forward",), ("greedy", "forward", "richest")])
def test_hard_dungeons_defeat_each_shortcut_however_the_ids_are_cut(hard, difficulty):
    recipe = recipe_of(rows=(5, 7), cols=(6, 6), cells=(-15, 12), hard=hard, **difficulty)
    drawn = draw(recipe, np.arange(40))
    grids = unpacked(drawn.batch)
    answers = list(map(reference.min_hp, grids))
    for grid, answer in zip(grids, answers, strict=True):
        assert all(getattr(definitions, name)(definitions.Dungeon(grid))[0] > answer for name in hard)
    assert drawn.attempts > 40
    assert unpacked(draw(recipe, np.array([3, 38])).batch) == [grids[3], grids[38]]
    if recipe.min_hp:
        assert 20 <= min(answers) <= max(answers) <= 30
    if recipe.target_hp:
        assert Counter(answers) == dict.fromkeys(range(10, 30), 2)


GOLDEN = [
    (
        Recipe(1, (1, 3), (1, 3), (-15, 5), square=True),
        [[[-11, -5, -3], [4, 3, -1], [-15, 2, -2]], [[-12, -5, -7], [-14, -15, 0], [-9, 4, -14]]],
    ),
    (
        Recipe(1, (1, 4), (2, 3), (-15, 5), row_list=(1, 2, 4), col_list=(2, 3)),
        [[[-2, -14, 3], [1, -3, -10], [-7, -7, -7], [-4, -15, -13]], [[5, 0, 1]]],
    ),
    (
        Recipe(1, (2, 2), (3, 3), (-15, 5), target_hp=(1, 50)),
        [[[0, 0, -15], [-13, -15, -13]], [[-7, -12, -10], [1, 0, -6]]],
    ),
    (
        Recipe(1, (2, 2), (3, 3), (-15, 5), (0.6,), (0.2,), target_hp=(1, 50)),
        [[[-10, -12, 1], [-12, 0, -9]], [[-15, 0, -11], [-11, 0, -11]]],
    ),
    (
        Recipe(1, (3, 3), (3, 3), (-15, 15), target_hp=(5, 9), hard=("richest",)),
        [[[-4, -1, 6], [-8, 0, -11], [8, 3, -1]], [[-8, 1, 3], [-13, -3, -4], [6, 3, 7]]],
    ),
]


@pytest.mark.parametrize(("recipe", "grids"), GOLDEN)
def test_the_dungeons_of_a_seed_never_change(recipe, grids):
    assert unpacked(draw(recipe, np.array([0, 2**33])).batch) == grids
