import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import oracles
from support.strategies import unpacked

from dungeon_batch.generation import random_streams
from dungeon_batch.generation.draw import draw
from dungeon_batch.generation.recipe import Recipe
from dungeon_batch.verification.reference import plain_dp

SPANS = st.sampled_from([1, 2, 21, 64, 65, 2001, 4096, 4097, 2**31 + 1, 2**32])


def test_the_oracle_gives_the_known_answers_of_random123():
    assert oracles.philox(0, (0, 0, 0, 0)) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert oracles.philox(2**64 - 1, (2**32 - 1,) * 4) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


@given(
    st.integers(0, 2**64 - 1),
    st.lists(
        st.tuples(st.integers(0, 10**12), st.integers(0, 9), st.integers(1, 40)), min_size=1, max_size=4
    ),
    SPANS,
)
def test_the_stream_is_as_documented(seed, wanted, span):
    low, high = -(2**31), span - 2**31 - 1
    found = random_streams.uniform(seed, 5, *np.array(wanted).T.copy(), low, high, np.dtype(np.int32))
    assert found.tolist() == [
        value for each in wanted for value in oracles.uniform(seed, 5, *each, low, high)
    ]


def test_dungeons_that_cross_chunks():
    counts, ids = np.array([5, 40_000, 3, 33_000]), np.arange(4)
    found = random_streams.uniform(1, 0, ids, ids, counts, -15, 5, np.dtype(np.int8))
    assert found.tolist() == [v for k in range(4) for v in oracles.uniform(1, 0, k, k, counts[k], -15, 5)]


GOLDEN = [
    (Recipe(0, (2, 2), (3, 3), (-15, 5)), [[[-7, -8, 5], [-4, 3, -5]], [[3, -12, -15], [-3, -1, -10]]]),
    (
        Recipe(2**64 - 1, (1, 3), (1, 3), (-100_000, 100_000)),
        [
            [[-10436, -83377, 24419], [-73067, -79691, -41089], [22791, 24928, -81732]],
            [[75877, -55249, 38382], [-15, -84749, 32846]],
        ],
    ),
    (
        Recipe(7, (2, 2), (4, 4), (-15, 5), (0.2, 0.5), (0.1, 0.4), (5, 6)),
        [[[4, -8, 0, 0], [-13, 0, -11, 0]], [[1, 0, -5, -5], [-10, -11, 0, 0]]],
    ),
]


@pytest.mark.parametrize(("recipe", "grids"), GOLDEN)
def test_the_dungeons_of_a_seed_never_change(recipe, grids):
    assert unpacked(draw(recipe, np.array([0, 2**33])).batch) == grids


def test_each_id_gets_its_first_attempt_in_range_and_keeps_its_shape():
    recipe = Recipe(3, (2, 4), (2, 4), (-15, 5), min_hp=(20, 21))
    drawn, attempts = draw(recipe, np.arange(30)), 0
    for id, grid in enumerate(unpacked(drawn.batch)):
        (rows,), (cols,) = (oracles.uniform(3, purpose, id, 0, 1, 2, 4) for purpose in (1, 2))
        tried = (
            np.reshape(oracles.uniform(3, 0, id, k, rows * cols, -15, 5), (rows, cols)).tolist()
            for k in range(9999)
        )
        k, first = next((k, each) for k, each in enumerate(tried) if 20 <= plain_dp.min_hp(each) <= 21)
        assert grid == first
        attempts += k + 1
    assert drawn.attempts == attempts


def test_shares():
    drawn = draw(Recipe(0, (20, 20), (20, 20), (-9, 4), (0.0, 0.6), (0.1, 0.4)), np.arange(400))
    cells, shares = drawn.batch.cells.reshape(400, -1), drawn.traits.parameters
    assert set(np.unique(cells)) == set(range(-9, 5))
    for traps in (0.0, 0.6):
        for potions in (0.1, 0.4):
            own = cells[(shares["trap_share"] == traps) & (shares["potion_share"] == potions)]
            assert 70 < len(own) < 130
            assert ((own < 0).mean(), (own > 0).mean()) == pytest.approx((traps, potions), abs=0.01)
