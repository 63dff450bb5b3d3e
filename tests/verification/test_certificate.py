import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.oracles import all_routes, health_needed
from support.strategies import grids, small

from dungeon_batch import codes
from dungeon_batch.engine.buffers import offsets_of
from dungeon_batch.grids.batch import Batch
from dungeon_batch.verification import certificate
from dungeon_batch.verification.reference import plain_dp

ABSURD = [-(2**63), -(2**62), -1, 0, 1, codes.LARGEST_ANSWER, codes.LARGEST_ANSWER + 1, 2**62, 2**63 - 1]


def accepted(grid, answers, dtype=np.int32):
    """Those of the answers that the certificate takes for the grid's."""
    cells, count = np.asarray(grid, dtype), len(answers)
    rows, cols = (np.full(count, side) for side in cells.shape)
    batch = Batch.of(cells.ravel(), np.zeros(count, np.int64), rows, cols)
    return set(np.array(answers)[certificate.proved(*batch.grids, np.array(answers))].tolist())


@given(grids() | grids(small), st.integers(-(2**63), 2**63 - 1))
def test_only_the_answer_of_the_best_route_is_proved(grid, any_number):
    needs = [health_needed(grid, route) for route in all_routes(grid)]
    near = [need + step for need in needs for step in (-1, 0, 1)]
    assert accepted(grid, [*near, *ABSURD, any_number]) == {min(needs)}


@given(st.integers(0, 40), st.integers(1, 20), st.integers(0, 2**32))
def test_dungeons_of_one_batch_do_not_affect_each_other(count, side, seed):
    random = np.random.default_rng(seed)
    shapes = random.integers(1, side + 1, (count, 2)) * (random.random((count, 1)) < 0.9)  # some are rejected
    arrays = [random.integers(-9, 7, shape, np.int32) for shape in shapes]
    dungeons = [array.tolist() for array in arrays]
    rows, cols = (np.array([array.shape[axis] for array in arrays], np.int64) for axis in (0, 1))
    cells = np.concatenate([np.empty(0, np.int32), *(array.ravel() for array in arrays)])
    batch = Batch.of(cells, offsets_of(rows * cols)[:-1], rows, cols)
    answers = np.array([plain_dp.min_hp(grid) if grid else 1 for grid in dungeons], np.int64)
    assert certificate.proved(*batch.grids, answers).tolist() == list(map(bool, dungeons))
    assert not certificate.proved(*batch.grids, answers + 1).any()
    assert not certificate.proved(*batch.grids, answers - 1).any()


@pytest.mark.parametrize("shape", [(3, 4096), (3, 4097), (4097, 3)])
def test_long_grids(shape):
    grid = np.random.default_rng(0).integers(-9, 7, shape)
    answer = plain_dp.min_hp(grid.tolist())
    assert accepted(grid, [answer - 1, answer, answer + 1] * 2) == {answer}


@pytest.mark.parametrize(("cell", "answer"), [(codes.CELL_MIN, codes.LARGEST_ANSWER), (codes.CELL_MAX, 1)])
def test_the_longest_corridors_do_not_overflow(cell, answer):
    corridor = np.full((1, codes.MAX_CELLS), cell, np.int32)
    assert accepted(corridor, [1, codes.LARGEST_ANSWER - 1, codes.LARGEST_ANSWER]) == {answer}
