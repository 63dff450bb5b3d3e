"""`make test-bounds` really checks bounds, also in the loads that Numba does not generate itself."""

import numpy as np
import pytest

from dungeon_batch.solver import dp


@pytest.mark.bounds
def test_bounds_checking_covers_the_vector_loads():
    one_short = np.zeros(63, np.int16)
    one_short.flags.writeable = False
    with pytest.raises(IndexError, match="out of bounds"):
        dp.solve(one_short, np.arange(8) * 8, np.full(8, 1), np.full(8, 8))
