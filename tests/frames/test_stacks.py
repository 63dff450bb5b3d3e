"""`solve_array` and `to_numpy`."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.files import GRIDS

import dungeon_batch as db
from dungeon_batch.verification.reference import plain_dp

STACK = np.random.default_rng(0).integers(-20, 10, (30, 4, 6))


def answers(stack):
    return [plain_dp.min_hp(grid) for grid in stack.astype(int).tolist()]


@pytest.mark.parametrize(
    "stack",
    [
        *(STACK.astype(dtype) for dtype in ("i1", ">i4", "i8", "f2", "f8", "u1")),
        STACK * 100_000_000,
        np.asfortranarray(STACK),
        STACK[::-2, ::-1].transpose(0, 2, 1),
        np.ma.array(STACK),
        STACK[:0],
    ],
)
def test_numpy_arrays_of_any_type_and_order(stack):
    solved = db.solve_array(stack)
    assert (type(solved), solved.dtype, solved.tolist()) == (np.ndarray, np.int64, answers(stack))


def test_a_stack_of_many_batches_counts_its_grids_through_them():
    stack = np.tile(STACK, (2000, 1, 1)).astype(float)
    assert db.solve_array(stack).tolist() == answers(STACK) * 2000
    stack[59_998, 3, 5] = np.nan
    with pytest.raises(db.DungeonBatchError, match="Grid 59998: not_integer"):
        db.solve_array(stack)


@pytest.mark.parametrize("chunks", [-1, (7, -1, -1), (11, 3, 4), ((0, 30), (4,), (1, 5))])
def test_dask_arrays_of_any_chunking(chunks):
    stack = da.from_array(STACK, chunks)
    lazy = db.solve_array(stack)
    assert (lazy.shape, lazy.dtype, lazy.compute().tolist()) == ((30,), np.int64, answers(STACK))
    assert lazy[9:20].compute().tolist() == answers(STACK[9:20])
    assert db.solve_array(stack[stack[:, 0, 0] < 0]).compute().tolist() == answers(STACK[STACK[:, 0, 0] < 0])


def test_a_dask_array_on_a_cluster(client):
    assert client.compute(db.solve_array(da.from_array(STACK, 9))).result().tolist() == answers(STACK)


@pytest.mark.parametrize(
    ("cell", "code"), [(0.5, "not_integer"), (2**31, "out_of_range"), (np.ma.masked, "null_cell")]
)
def test_an_invalid_grid_is_named(cell, code):
    stack = np.ma.array(STACK, float)
    stack[17, 3, 5] = cell
    with pytest.raises(db.DungeonBatchError, match=f"Grid 17: {code}"):
        db.solve_array(stack)
    chunked = da.from_array(stack, (5, -1, -1), asarray=False)
    selected = chunked[da.ones(30, dtype=bool, chunks=5)]
    for lazy, place in [(chunked, "17"), (chunked.rechunk(3), "17"), (selected, "2 of chunk 3")]:
        solved = db.solve_array(lazy)
        with pytest.raises(db.DungeonBatchError, match=f"Grid {place}: {code}"):
            solved.compute()


@pytest.mark.parametrize(
    ("stack", "message"),
    [
        (STACK[0], "use min_hp"),
        (STACK[None], r"not \(1, 30, 4, 6\)"),
        (STACK > 0, "not bool"),
        (STACK.tolist(), "not list"),
        (STACK[:, :0], "Grid 0: empty"),
        (np.broadcast_to(0, (2, 10**6, 10**6)), "Grid 0: too_large"),
    ],
)
def test_what_is_no_stack_is_refused(stack, message):
    with pytest.raises(db.DungeonBatchError, match=message):
        db.solve_array(stack)


@pytest.mark.parametrize("encoding", ["nested", "packed", "json"])
def test_to_numpy_of_every_encoding_and_frame(encoding, client, tmp_path):
    db.generate(tmp_path, 50, rows=3, cols=5, encoding=encoding, solve=True, client=client)
    table = pq.read_table(sorted(tmp_path.glob("part-*")))
    stack = db.to_numpy(table)
    assert (stack.shape, stack.dtype, answers(stack)) == ((50, 3, 5), np.int32, table["min_hp"].to_pylist())
    for frame in (table.to_pandas(), pl.DataFrame(table), pl.LazyFrame(table), db.read(tmp_path)):
        assert np.array_equal(db.to_numpy(frame), stack)
    assert np.array_equal(db.to_numpy(table[7:].to_batches()[0])[0], stack[7])
    assert db.to_numpy(table[:0]).shape == (0, 0, 0)


def test_to_numpy_of_tensors_and_of_a_named_column():
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(STACK)
    assert np.array_equal(db.to_numpy(pa.table({"grid": STACK[::-1].tolist(), "b": tensors}), "b"), STACK)
    assert np.array_equal(db.to_numpy(pl.DataFrame({"grid": STACK})), STACK)
    assert np.array_equal(db.to_numpy(pd.DataFrame({"grid": list(STACK)})), STACK)


def test_to_numpy_needs_pad_for_mixed_shapes_and_refuses_invalid_grids():
    frame = pd.DataFrame({"grid": list(map(str, GRIDS))})
    padded = [
        np.pad(grid, [(0, 3 - len(grid)), (0, 3 - len(grid[0]))], constant_values=999) for grid in GRIDS
    ]
    for given in (frame, dd.from_pandas(frame, npartitions=4)):
        assert np.array_equal(db.to_numpy(given, pad=999), padded)
        with pytest.raises(db.DungeonBatchError, match=r"Row 0 is 3 x 3, and row 1 is 2 x 2.*`pad`"):
            db.to_numpy(given)
    with pytest.raises(db.DungeonBatchError, match="`pad` takes a whole number"):
        db.to_numpy(frame, pad=0.5)
    frame.loc[3, "grid"] = "[[1], [2, 3]]"
    with pytest.raises(db.DungeonBatchError, match="Row 3: ragged"):
        db.to_numpy(dd.from_pandas(frame, npartitions=2), pad=0)
