import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.oracles import all_routes, health_needed
from support.strategies import grids

import dungeon_batch as db
from dungeon_batch.solver import dp
from dungeon_batch.verification.reference import plain_dp

SIDES = st.sampled_from([1, 2, 7, 8, 9, 15, 16, 17])
COUNTS = st.sampled_from([1, 2, 7, 8, 9, 15, 16, 17, 25, 32, 41])
RANGES = st.sampled_from(
    [
        (np.int8, -128, 127),
        (np.int8, -128, -100),
        (np.int16, -1000, 1000),
        (np.int16, -(2**15), 5),
        (np.int32, -(10**5), 10**5),
        (np.int32, -(2**26), 0),  # on either side of what a lane holds, by shape
        (np.int32, -(2**31), 2**31 - 1),
    ]
)


def solved(arrays):
    rows, cols = np.array([array.shape for array in arrays]).T.copy()
    cells = np.concatenate([array.ravel() for array in arrays])
    cells.flags.writeable = False
    return dp.solve(cells, np.cumsum(rows * cols) - rows * cols, rows, cols).tolist()


def check(shapes, cells, seed):
    dtype, low, high = cells
    random = np.random.default_rng(seed)
    arrays = [random.integers(low, high, shape, dtype, endpoint=True) for shape in shapes]
    assert solved(arrays) == [plain_dp.min_hp(array.tolist()) if array.size else 0 for array in arrays]


@given(grids())
def test_every_path_and_the_reference_agree_with_trying_every_route(grid):
    right = min(health_needed(grid, route) for route in all_routes(grid))
    assert plain_dp.min_hp(grid) == db.min_hp(grid) == right
    assert solved([np.array(grid, np.int32)] * 24) == [right] * 24


@given(SIDES, SIDES, COUNTS, RANGES, st.integers(0, 99))
def test_one_shape(rows, cols, count, cells, seed):
    check([(rows, cols)] * count, cells, seed)


@given(
    st.lists(st.tuples(SIDES, SIDES) | st.just((0, 0)), min_size=1, max_size=30), RANGES, st.integers(0, 99)
)
def test_mixed_shapes_and_rejected_rows(shapes, cells, seed):
    check(shapes, cells, seed)


@given(SIDES, st.sampled_from([63, 64, 65, 127, 128, 129, 200]), RANGES, st.integers(0, 99))
def test_a_wide_grid_alone_runs_in_strips(rows, cols, cells, seed):
    check([(rows, cols)], cells, seed)


@pytest.mark.parametrize("count", [1, 16])
@pytest.mark.parametrize("shape", [(1, 64), (64, 1), (33, 32)])
@pytest.mark.parametrize("cell", [-(2**25) + 1, -(2**25), -(2**31), 2**31 - 1])
def test_answers_at_the_edge_of_int32(count, shape, cell):
    assert solved([np.full(shape, cell, np.int32)] * count) == [max(1, 1 - 64 * cell)] * count


@pytest.mark.parametrize("cell", [-1056, -1057, -1058, 2**15 - 1])
def test_answers_at_the_edge_of_int16(cell):
    assert solved([np.full((16, 16), cell, np.int16)] * 16) == [max(1, 1 - 31 * cell)] * 16


@pytest.mark.parametrize("lane", range(16))
def test_a_need_past_int16_that_potions_bring_back_down(lane):
    arrays = np.zeros((16, 1, 8), np.int16)
    arrays[lane] = [30_000, 0, 0, 0, 0, 0, -20_000, -20_000]
    assert solved(arrays) == [10_001 if k == lane else 1 for k in range(16)]


@pytest.mark.parametrize("count", [1, 8, 16])
def test_int16_cells_can_pass_int32_too(count):
    assert solved([np.full((1, 2**16), -(2**15), np.int16)] * count) == [2**31 + 1] * count
