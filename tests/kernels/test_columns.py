from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.strategies import decoded, grids, int32s, small, unpacked

from dungeon_batch.grids import objects
from dungeon_batch.grids.plain_text import judged

FLAVOURS = st.sampled_from([pa.list_, pa.large_list, pa.list_view, pa.large_list_view])
CELLS = {
    pa.int8(): st.integers(-128, 127),
    pa.uint8(): st.integers(0, 255),
    pa.uint16(): st.integers(0, 2**16 - 1),
    pa.int32(): int32s,
    pa.uint32(): st.integers(0, 2**32 - 1),
    pa.int64(): int32s | st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.sampled_from([0, 5, 2**31 - 1, 2**31, 2**64 - 1]),
    pa.float32(): small.map(float) | st.floats(width=32) | st.just(2.0**31),
    pa.float64(): int32s.map(float) | st.floats(),
    pa.decimal128(38, 2): (int32s | st.sampled_from([2**64, "0.01", "2147483647.01"])).map(Decimal),
}
GRID = [[1, -2, 3], [4, 5, -6]]
FLAT = [1, -2, 3, 4, 5, -6]


@given(st.data(), st.sampled_from(list(CELLS)), FLAVOURS, FLAVOURS)
def test_lists_of_every_flavour_and_python_objects(data, kind, outer, inner):
    messy = st.lists(st.none() | st.lists(st.none() | CELLS[kind], max_size=2), max_size=2)
    values = data.draw(st.lists(grids(CELLS[kind], side=3) | messy | st.none(), min_size=1, max_size=6))
    right = ["missing" if value is None else judged(value) for value in values]
    assert decoded(pa.array(values, outer(inner(kind)))) == right
    assert unpacked(objects.decode(values)) == right


def test_fixed_size_lists_and_lists_of_nothing():
    assert decoded(pa.array([GRID, None, GRID], pa.list_(pa.list_(pa.int16(), 3), 2))) == [
        GRID,
        "missing",
        GRID,
    ]
    assert decoded(pa.array([[], None, [None]])) == ["empty", "missing", "null_cell"]
    assert decoded(pa.array([[[]], [[None]]])) == ["empty", "null_cell"]
    assert decoded(pa.nulls(2)) == ["missing"] * 2


@pytest.mark.parametrize("permutation", [None, [0, 1], [1, 0]])
def test_tensors_honour_their_permutation(permutation):
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3], permutation=permutation)
    column = pa.ExtensionArray.from_storage(kind, pa.array([FLAT, FLAT[::-1]], kind.storage_type))
    assert decoded(column) == column.to_numpy_ndarray().tolist()


@pytest.mark.parametrize(("height", "width"), [("rows", "cols"), ("Height", "WIDTH"), ("n_rows", "n_cols")])
def test_flat_lists_with_shapes(height, width):
    rows, cols = [2, 3, None, -2, 2**40, 2**32, 0], [3, 3, 3, -3, 2**40, 2**32, 0]
    mismatches = ["shape_mismatch"] * 3
    found = decoded([FLAT] * 6 + [[]], **{height: rows, width: cols})
    assert found == [GRID, *mismatches, "too_large", "too_large", "empty"]


@pytest.mark.parametrize("rows", [["2", "x"], [2.0, 2.5], [Decimal(2), None], pa.array([2, 7], pa.uint8())])
def test_shape_columns_of_other_types(rows):
    assert decoded([FLAT] * 2, rows=rows, cols=pa.array([3, 3], pa.uint64())) == [GRID, "shape_mismatch"]


def test_structs():
    assert decoded([{"rows": 2, "cols": 3, "cells": FLAT}, None]) == [GRID, "missing"]
    assert decoded([{"shape": [2, 3], "data": FLAT}, {"shape": [6], "data": FLAT}]) == [
        GRID,
        "shape_mismatch",
    ]


packed_rows = st.tuples(
    st.none() | st.binary(max_size=8),
    st.integers(-1, 2),
    st.integers(0, 2),
    st.sampled_from(["int8", "int16", "uint32", "int64", "float32", "bool", None]),
)


@given(st.lists(packed_rows, min_size=1, max_size=8))
def test_any_raw_bytes_give_what_numpy_reads_or_a_code(values):
    def right(data, rows, cols, name):
        if data is None or name == "bool":
            return "missing" if data is None else "unparsable"
        dtype = np.dtype(name or "uint8")
        if rows < 0 or rows * cols * dtype.itemsize != len(data):
            return "shape_mismatch"
        return judged(np.frombuffer(data, dtype).reshape(rows, cols).tolist())

    data, rows, cols, names = zip(*values, strict=True)
    table = {
        "dungeon": pa.array(data, pa.binary()),
        "rows": rows,
        "cols": cols,
        "cell_type": pa.array(names, pa.string()),
    }
    assert decoded(table.pop("dungeon"), "uint8", table) == [right(*value) for value in values]


def test_a_grid_past_the_limit():
    count = 2**24 + 1
    line = pa.ListArray.from_arrays([0, count], pa.array(np.zeros(count, np.int8)))
    assert decoded(pa.ListArray.from_arrays([0, 1], line)) == ["too_large"]
