"""`target_hp`, `hard` and lists of sizes and cells, without a cluster."""

from collections import Counter
from itertools import permutations

import msgspec
import numpy as np
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from support import oracles, targets
from support.strategies import unpacked

from dungeon_batch.generation import attempts
from dungeon_batch.generation.draw import draw
from dungeon_batch.generation.recipe import Recipe
from dungeon_batch.solver import dp
from dungeon_batch.solver.labels.catalogue import SHORTCUTS
from dungeon_batch.verification.reference import plain_dp, plain_labels

DEFAULT = {"seed": 0, "rows": (16, 16), "cols": (16, 16), "cells": (-15, 5)}
INT32 = (-(2**31), 2**31 - 1)


def recipe_of(**options):
    return Recipe(**DEFAULT | {"rearranges": "target_hp" in options} | options)


def by_chance(recipe, ids, attempt=0):
    ids = np.array(ids)
    return attempts.by_chance(recipe, attempts.traits_of(recipe, ids), np.full(len(ids), attempt))


def plainly(recipe, id, attempt):
    (drawn,) = unpacked(by_chance(recipe, [id], attempt))
    return targets.brought_to_target(drawn, recipe, id, attempt)


def first_hit(recipe, id):
    """Return an id's dungeon by the plain definition, and the attempts that it took."""
    target = targets.target_of(recipe, id)
    for attempt in range(9999):
        grid = plainly(recipe, id, attempt)
        if plain_dp.min_hp(grid) == target and (
            not recipe.hard or oracles.labels(grid)["greedy_hp"] > target
        ):
            return grid, attempt + 1
    return None


@settings(max_examples=25)
@given(st.integers(0, 2**64 - 1), st.integers(0, 10**12), st.booleans(), st.booleans(), st.booleans())
def test_the_stream_is_as_defined(seed, first_id, with_shares, is_hard, rearranges):
    options = {"traps": (0.5, 0.7), "potions": (0.2,)} if with_shares else {}
    options |= {"hard": ("greedy",) * is_hard, "rearranges": rearranges}
    recipe = Recipe(seed, (3, 4), (3, 5), (-6, 3), target_hp=(2, 17), **options)
    ids = range(first_id, first_id + 3)
    drawn = draw(recipe, np.array(ids))
    grids, tries = zip(*(first_hit(recipe, id) for id in ids), strict=True)
    assert (unpacked(drawn.batch), drawn.attempts) == (list(grids), sum(tries))


@pytest.mark.parametrize("attempt", [0, 195, 196, 3124, 3125])
@pytest.mark.parametrize(("rows", "cols"), [((5, 5), (6, 6)), ((1, 2), (7, 7)), ((7, 7), (1, 1))])
def test_late_attempts_and_corridors_are_as_defined(attempt, rows, cols):
    recipe, ids = recipe_of(rows=rows, cols=cols, cells=(-9, 7), target_hp=(1, 60)), np.arange(20)
    batch = attempts.grids(recipe, attempts.traits_of(recipe, ids), np.full(20, attempt))
    assert unpacked(batch) == [plainly(recipe, id, attempt) for id in range(20)]


@pytest.mark.parametrize("worst", [15, 2730, 2731, 10**8, 2**31])  # lanes of 16, 32 and 64 bits
def test_a_dungeon_does_not_depend_on_its_neighbours_or_their_lanes(worst):
    recipe = recipe_of(rows=(3, 6), cols=(5, 6), cells=(-worst, worst // 3), target_hp=(1, 6 * worst))
    together = unpacked(draw(recipe, np.arange(200)).batch)
    assert together[::7] == [draw(recipe, np.array([id])).batch.grid(0) for id in range(0, 200, 7)]
    assert list(map(plain_dp.min_hp, together)) == [targets.target_of(recipe, id) for id in range(200)]


@pytest.mark.parametrize(
    "options",
    [
        {"target_hp": (1, 466)},
        {"target_hp": (1, 106), "rows": (4, 40), "cols": (4, 70)},
        {"target_hp": (1, 129), "rows": (1, 1), "cols": (1, 3), "cells": (-128, 127)},
        {"target_hp": (94, 280), "cells": (-9, -3)},
        {"target_hp": (32, 32), "cells": (-1, -1)},
        {"target_hp": (1, 94), "cells": (-300, 5), "cell_list": ((-300, 1), (-3, 5))},
        {"target_hp": (900, 900), "rows": (513, 513), "cols": (513, 513)},
        {"target_hp": (9000, 9001), "rows": (1, 1), "cols": (300_000, 300_000)},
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
    drawn = draw(recipe, np.arange(7 * len(answers), 9 * len(answers)))
    batch = drawn.batch
    assert np.sort(dp.min_hps(batch).reshape(2, -1)).tolist() == [answers, answers]
    assert (drawn.traits.lows <= np.minimum.reduceat(batch.cells, batch.starts)).all()
    assert (drawn.traits.highs >= np.maximum.reduceat(batch.cells, batch.starts)).all()


@pytest.mark.parametrize("rearranges", [False, True])
def test_a_few_ids_spread_over_a_huge_range_of_answers(rearranges):
    recipe = recipe_of(cells=INT32, target_hp=(1, 31 * 2**31), rearranges=rearranges)
    ids = 10**11 + np.arange(100)
    answers = list(map(plain_dp.min_hp, unpacked(draw(recipe, ids).batch)))
    assert answers == [targets.target_of(recipe, id) for id in ids.tolist()]
    assert np.histogram(answers, 4, recipe.target_hp)[0].min() > 12


def test_a_row_says_nothing_of_the_next():
    answers = attempts.traits_of(recipe_of(target_hp=(1, 100)), np.arange(100_000)).targets
    steps = np.bincount(np.diff(answers) % 100)
    assert 850 < steps[1:].min() < steps.max() < 1170
    assert 0.008 < (answers[100:] == answers[:-100]).mean() < 0.012
    laps = attempts.traits_of(recipe_of(target_hp=(1, 4)), np.arange(96_000)).targets.reshape(-1, 4)
    orders = Counter(map(tuple, laps.tolist()))
    assert set(orders) == set(permutations(range(1, 5)))
    assert 850 < min(orders.values()) < max(orders.values()) < 1150


def explained(features, answers):
    """Return the held-out R squared of least squares."""
    terms, half = np.column_stack([features, np.ones(len(answers))]), len(answers) // 2
    weights = np.linalg.lstsq(terms[:half], answers[:half])[0]
    return 1 - np.mean((terms[half:] @ weights - answers[half:]) ** 2) / answers[half:].var()


def test_a_target_keeps_the_values_and_a_line_does_not_find_it():
    recipe, ids = recipe_of(target_hp=(1, 100)), np.arange(20_000)
    batch = draw(recipe, ids).batch
    cells, answers = batch.cells.reshape(len(ids), -1), dp.min_hps(batch)
    drawn = by_chance(recipe, ids).cells.reshape(cells.shape)
    assert (np.sort(cells) == np.sort(drawn)).all(axis=1).mean() > 0.999
    counts = np.column_stack([(cells == value).sum(axis=1) for value in range(-15, 6)])
    assert explained(counts, answers) < 0.01
    assert explained(cells, answers) < 0.25
    assert len({grid.tobytes() for grid in cells}) == len(ids)


def test_values_are_shifted_only_for_answers_far_beyond_chance():
    recipe, ids = recipe_of(target_hp=(1, 466)), np.arange(4660)
    batch = draw(recipe, ids).batch
    is_kept = np.add.reduceat(batch.cells - by_chance(recipe, ids).cells.astype(int), batch.starts) == 0
    assert is_kept[dp.min_hps(batch) <= 200].mean() > 0.99


@pytest.mark.parametrize("shares", [{}, {"traps": (0.4,), "potions": (0.2, 0.5)}])
def test_each_id_draws_one_range_of_cells(shares):
    ranges = ((-300, 2), (-4, 1), (-4, 9))
    recipe = recipe_of(rows=(3, 9), cells=(-300, 9), cell_list=ranges, **shares)
    drawn = draw(recipe, np.arange(300))
    seen = {span: set() for span in ranges}
    for id in range(300):
        (index,) = oracles.uniform(recipe.key, 10, id, 0, 1, 0, 2)
        assert (drawn.traits.lows[id], drawn.traits.highs[id]) == ranges[index]
        seen[ranges[index]].update(drawn.batch.array(id).flat)
    assert seen == {(low, high): set(range(low, high + 1)) for low, high in ranges}
    assert unpacked(draw(recipe, np.array([7, 299])).batch) == [drawn.batch.grid(7), drawn.batch.grid(299)]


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
@pytest.mark.parametrize("hard", [("greedy",), ("forward",), ("total",), SHORTCUTS])
def test_hard_dungeons_defeat_each_shortcut_however_the_ids_are_cut(hard, difficulty):
    recipe = recipe_of(rows=(5, 7), cols=(6, 6), cells=(-15, 12), hard=hard, **difficulty)
    drawn = draw(recipe, np.arange(40))
    grids = unpacked(drawn.batch)
    answers = list(map(plain_dp.min_hp, grids))
    for grid, answer in zip(grids, answers, strict=True):
        assert all(getattr(plain_labels, name)(plain_labels.Dungeon(grid))[0] != answer for name in hard)
    assert drawn.attempts > 40
    assert unpacked(draw(recipe, np.array([3, 38])).batch) == [grids[3], grids[38]]
    if recipe.min_hp:
        assert 20 <= min(answers) <= max(answers) <= 30
    if recipe.target_hp:
        assert Counter(answers) == dict.fromkeys(range(10, 30), 2)


def test_a_hard_target_that_swaps_seldom_reach_is_left_to_shifting():
    recipe = recipe_of(rows=(8, 8), cols=(8, 8), target_hp=(2, 60), hard=("forward", "richest"))
    batch = draw(recipe, np.arange(59)).batch
    assert sorted(dp.min_hps(batch)) == list(range(2, 61))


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
    (
        Recipe(1, (2, 2), (3, 3), (-15, 5), target_hp=(1, 50), rearranges=True),
        [[[-13, -6, 0], [-1, -5, -5]], [[-15, -9, -5], [-12, -5, -15]]],
    ),
    (
        Recipe(1, (3, 3), (3, 3), (-15, 15), target_hp=(5, 9), hard=("richest", "total"), rearranges=True),
        [[[0, -4, 10], [-12, -5, -5], [2, 11, 11]], [[-5, -2, 12], [12, -13, 5], [3, -3, -10]]],
    ),
    (
        Recipe(1, (2, 2), (3, 3), (-15, 5), (0.6,), (1e-05, 0.2), target_hp=(1, 50), rearranges=True),
        [[[-13, -9, 4], [0, -6, -12]], [[-15, -15, 0], [-15, 1, -15]]],
    ),
    (
        Recipe(1, (2, 2), (2, 2), (-99, 50), (1e-05, 0.9), square=True),
        [[[-5, -98], [-23, 0]], [[0, 0], [0, 0]]],
    ),
    (
        Recipe(1, (2, 2), (3, 3), (-99, 50), cell_list=((-99, -90), (-3, 50))),
        [[[43, 22, 42], [13, 10, 39]], [[37, 21, 31], [29, 39, -1]]],
    ),
]


@pytest.mark.parametrize(("recipe", "grids"), GOLDEN)
def test_the_dungeons_of_a_seed_never_change(recipe, grids):
    assert unpacked(draw(recipe, np.array([0, 2**33])).batch) == grids


def test_full_size_targets_never_change():
    cells = draw(recipe_of(seed=7, target_hp=(1, 466)), np.arange(466)).batch.cells
    assert xxhash.xxh3_64_hexdigest(cells.tobytes()) == "3e26731439f13192"
