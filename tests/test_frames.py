import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.files import ANSWERS, GRIDS, results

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
