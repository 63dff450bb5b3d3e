import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.files import ANSWERS, GRIDS, parts, random_table, read, results, write
from test_passthrough import COLUMNS

import dungeon_batch as db


def test_min_hp():
    grid = [[-2, -3], [-5, 10]]
    forms = [grid, tuple(map(tuple, grid)), np.array(grid, np.int8), np.array(grid, float).T, "-2 -3\n-5 10"]
    assert [db.min_hp(form) for form in forms] == [6] * 5
    assert type(db.min_hp(grid)) is int


@pytest.mark.parametrize(
    ("grid", "code"),
    [
        ([[1], [2, 3]], "ragged"),
        ([[2**70]], "out_of_range"),
        ([[True]], "unparsable"),
        ([["1"]], "unparsable"),
        ([1, 2], "unparsable"),
        (np.zeros((2, 2, 2)), "unparsable"),
        (np.ma.array([[1, 2]], mask=[[0, 1]]), "null_cell"),
        (None, "missing"),
    ],
)
def test_min_hp_refuses(grid, code):
    with pytest.raises(db.DungeonBatchError, match=code):
        db.min_hp(grid)


@pytest.mark.parametrize("form", [list, np.array, str, lambda grid: list(np.array(grid))])
def test_pandas_keeps_its_index_and_is_not_changed(form):
    frame = pd.DataFrame({"grid": [*map(form, GRIDS), None], 7: object()}, index=[5, 5, 3, 2, 1])
    solved = db.solve_frame(frame)
    assert solved["min_hp"].tolist() == [*ANSWERS, pd.NA]
    assert solved["error"].iloc[-1] == "missing"
    assert (solved.index.tolist(), list(frame.columns)) == ([5, 5, 3, 2, 1], ["grid", 7])
    with pytest.raises(db.DungeonBatchError, match="Row 4: missing"):
        db.solve_frame(frame, on_error="fail")


def test_pandas_with_flat_arrays():
    frame = pd.DataFrame({"cells": list(map(np.ravel, GRIDS)), "rows": [3, 2, 1, 1], "cols": [3, 2, 1, 3]})
    assert db.solve_frame(frame)["min_hp"].tolist() == ANSWERS


def test_arrow_gives_the_same_kind():
    table = pa.concat_tables([pa.table({"dungeon": GRIDS})] * 2)[1:]
    assert results(db.solve_frame(table)) == (ANSWERS * 2)[1:]
    assert isinstance(db.solve_frame(table.to_batches()[0]), pa.RecordBatch)
    assert len(db.solve_frame(table[:0])) == 0


def test_dask_is_lazy_and_its_meta_is_right(client):
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(
            pd.DataFrame({"map": list(map(np.array, GRIDS))}, index=[2, 4, 6, 8]), npartitions=2
        )
    lazy = db.solve_frame(frame.loc[5:], extras="table,route")
    solved = client.compute(lazy).result()
    assert solved["min_hp"].to_dict() == {6: 1, 8: 7}
    assert solved.dtypes.to_dict() == lazy.dtypes.to_dict()
    assert set(solved["worker"]) <= {"w0", "w1"}
    with pytest.raises(db.DungeonBatchError, match="`column`"):
        db.solve_frame(frame, column="nope")


def test_read_solve_and_write_with_nested_lists(tmp_path):
    table = pa.table({"dungeon": GRIDS, **COLUMNS})
    write(tmp_path / "in/tier=01/a.parquet", table)
    db.solve_frame(db.read(tmp_path / "in")).to_parquet(tmp_path / "out")
    found = read(tmp_path / "out")
    assert found.select(table.column_names).to_pydict() == table.to_pydict()
    assert (results(found), found["tier"].to_pylist()) == (ANSWERS, ["01"] * 4)
    assert db.read(tmp_path / "out")["min_hp"].sum().compute() == sum(ANSWERS)
    assert pd.read_parquet(tmp_path / "out", dtype_backend="pyarrow")["min_hp"].tolist() == ANSWERS


def test_read_gives_tensors_and_views_in_types_that_dask_can_write(tmp_path):
    kind = pa.fixed_shape_tensor(pa.int8(), [3, 2], permutation=[1, 0])
    tensors = pa.ExtensionArray.from_storage(kind, pa.array([[1, 2, 3, 4, 5, 6]], kind.storage_type))
    path = write(tmp_path / "a.parquet", {"grid": tensors, "name": pa.array(["a"], pa.string_view())})
    db.solve_frame(db.read(path)).to_parquet(tmp_path / "out")
    assert read(tmp_path / "out").select(["grid", "name"]).to_pylist() == [
        {"grid": [[1, 3, 5], [2, 4, 6]], "name": "a"}
    ]


def test_read_goes_by_the_seal(solve, tmp_path):
    solve(random_table(3), random_table(4))
    write(tmp_path / "out/stray.parquet", random_table(1))
    assert len(db.read(tmp_path / "out")) == 7
    parts(tmp_path / "out")[0].unlink()
    with pytest.raises(db.DungeonBatchError, match="is missing"):
        db.read(tmp_path / "out")
