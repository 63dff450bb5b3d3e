import json
import pickle
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.strategies import decoded, grids, int32s, small, unpacked

from dungeon_batch import DungeonBatchError
from dungeon_batch.engine.schemas import Schema, conform, unify
from dungeon_batch.grids import objects
from dungeon_batch.grids.decode import decode
from dungeon_batch.grids.grammar import validated
from dungeon_batch.grids.layout import detect
from dungeon_batch.verification.reference import plain_decoding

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
    right = ["missing" if value is None else validated(value) for value in values]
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


messy_grids = st.none() | st.lists(st.none() | st.lists(st.none() | small, max_size=2), max_size=2)


@given(st.lists(grids(small) | messy_grids, max_size=5), st.sampled_from(["rows", "cells", "lists"]))
def test_bigquery_wraps_items_in_structs(values, wrapped):
    def exported(items, depth):
        if items is None or depth == 2:
            return items
        items = [exported(item, depth + 1) for item in items]
        if depth == 0 or wrapped != "rows":
            items = [{"element": item} for item in items]
        return {"list": items} if wrapped == "lists" else items

    values.append(GRID)
    column = pa.array([exported(value, 0) for value in values])
    assert decoded(column) == ["missing" if value is None else validated(value) for value in values]
    assert detect(pa.schema({"id": pa.int8(), "any": column.type}), None, None).column == "any"


def ray_schema(shape, name="ray.data.arrow_tensor_v2", lists=pa.large_list):
    metadata = {"ARROW:extension:name": name, "ARROW:extension:metadata": shape}
    return pa.schema([pa.field("item", lists(pa.int64()), metadata=metadata)])


@pytest.mark.parametrize("version", [("ray.data.arrow_tensor", pa.list_), ()])
@pytest.mark.parametrize("shape", [json.dumps([2, 3]), pickle.dumps((2, 3), 2), pickle.dumps((2, 3), 5)])
def test_ray_tensors(shape, version):
    table = pa.record_batch([[FLAT, None, FLAT[1:]]], schema=ray_schema(shape, *version))
    assert both_decoders(table, detect(table.schema, None, None)) == [GRID, "missing", "shape_mismatch"]


@pytest.mark.parametrize("shape", ["[6]", "[1, 2, 3]", "[2, null]", "[", "", pickle.dumps((print, 3))])
def test_ray_tensors_that_are_no_grids(shape):
    with pytest.raises(DungeonBatchError, match="nothing gives their shape"):
        detect(ray_schema(shape), "item", None)


def test_spark_matrices():
    by_row = {"type": 1, "numRows": 2, "numCols": 3, "values": FLAT, "isTransposed": True}
    by_column = by_row | {"values": np.ravel(GRID, "F").astype(float).tolist(), "isTransposed": False}
    sparse = by_column | {"type": 0, "colPtrs": [0, 2, 4, 6], "rowIndices": [0, 1] * 3}
    broken = [by_column | {"numRows": 9}, by_row | {"isTransposed": None}, sparse, None]
    assert decoded([by_row, by_column, *broken]) == [
        *(GRID, GRID),
        *("shape_mismatch", "unparsable", "unparsable", "missing"),
    ]
    table = pa.record_batch({"features": [sparse]})
    assert "toDense" in decode(table, detect(table.schema, None, None)).explanation(0)


def both_decoders(table, layout):
    fast = unpacked(decode(table, layout))
    assert [plain_decoding.grid_of(row, layout, table.schema) for row in table.to_pylist()] == fast
    return fast


TENSOR = pa.fixed_shape_tensor(pa.int64(), [2, 3])
SIDES = {"rows": [2], "cols": [3]}
OTHERS = (
    [GRID],
    [FLAT],
    [{"cells": FLAT}],
    [7],
    [b"x"],
    pa.ExtensionArray.from_storage(TENSOR, pa.array([FLAT], TENSOR.storage_type)),
)


@pytest.mark.parametrize(
    ("own", "other"),
    [
        *(({"grid": [None]}, {"grid": other}) for other in OTHERS),
        *(({"grid": [[], [None]]}, {"grid": [other]}) for other in (FLAT, GRID, ["a"], [{"a": 1, "b": 2}])),
        *(({"grid": [[[]], [[None]]]}, {"grid": [[[cell]]]}) for cell in (1.5, "a", [1], True)),
        ({"grid": [GRID]}, {"grid": [[[Decimal("0.5")]]]}),
        ({"grid": [FLAT], **SIDES}, {"grid": [[0.5]], "rows": [0.5], "cols": [Decimal("0.5")]}),
        ({"grid": [FLAT], "rows": [None], "cols": [3]}, {"rows": [["a"]]}),
        ({"grid": [bytes(6)], "cell_type": [None], **SIDES}, {"cell_type": [[1]]}),
        ({"grid": [{"cells": None}, None]}, {"grid": [{"cells": GRID, "name": "a"}]}),
        ({"grid": [[{"row": [1, 2]}, None]]}, {"grid": [[{"a": 1}]]}),
        ({"grid": [[{"row": [1, 2]}]]}, {"grid": [[{"a": [3]}]]}),
        ({"grid": pa.array(["[[1]]"]).dictionary_encode()}, {"grid": pa.array(["a"], pa.large_string())}),
    ],
)
def test_columns_that_another_file_has_widened(own, other):
    table = pa.record_batch(own)
    layout = detect(table.schema, None, "int8")
    schema = unify([("other", Schema(pa.record_batch(other).schema)), ("own", Schema(table.schema))]).arrow
    assert both_decoders(conform(table, schema), layout) == both_decoders(table, layout)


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
        return validated(np.frombuffer(data, dtype).reshape(rows, cols).tolist())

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
