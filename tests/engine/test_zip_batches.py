"""Cutting several streams of the same rows at the same places."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dungeon_batch.engine.buffers import zip_batches

cuts = st.lists(st.integers(0, 20)).map(sorted)


@given(cuts, cuts)
def test_each_row_meets_its_own(first, second):
    arrays = np.split(np.arange(20), first)
    tables = [pa.record_batch({"row": rows}) for rows in np.split(np.arange(20), second)]
    pairs = [(array.tolist(), table["row"].to_pylist()) for array, table in zip_batches(arrays, tables)]
    assert all(left == right != [] for left, right in pairs)
    assert [row for left, _ in pairs for row in left] == list(range(20))


@pytest.mark.parametrize("rows", [2, 4])
def test_streams_of_different_lengths_are_refused(rows):
    with pytest.raises(ValueError, match="different numbers of rows"):
        list(zip_batches([range(3)], [range(rows)]))
