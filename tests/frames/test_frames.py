from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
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


def test_2d_arrays_become_arrow_lists_that_pandas_writes_and_reads(tmp_path):
    arrays = [np.array(GRIDS[0], np.int8), np.asfortranarray(GRIDS[1]), None, np.array(GRIDS[3], ">i4")]
    frame = pd.DataFrame({"grid": pd.Series(arrays, dtype=object), "name": list("abcd")})
    solved, lists = db.solve_frame(frame), [GRIDS[0], GRIDS[1], None, GRIDS[3]]
    assert all(kept is given for kept, given in zip(frame["grid"], arrays, strict=True))
    assert (type(solved), solved["grid"].iloc[0]) == (pd.DataFrame, GRIDS[0])
    assert solved["grid"].dropna().list.len().tolist() == [3, 2, 1]
    shuffled = pd.concat([solved, solved]).sort_values("name", ascending=False).iloc[::2]
    shuffled.to_parquet(tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet")["grid"].to_pylist() == lists[::-1]
    for again in (solved, pd.read_parquet(tmp_path / "a.parquet")):
        again = db.solve_frame(again, prefix="new_")
        assert again["new_min_hp"].equals(again["min_hp"])


def test_pandas_converts_only_the_objects_that_are_grids_or_that_it_cannot_write():
    frame = pd.DataFrame({"grid": GRIDS[:1], "mask": [np.eye(2, dtype=bool)], "path": [[(0, 0), (0, 1)]]})
    solved = db.solve_frame(frame)
    assert [isinstance(solved[name].dtype, pd.ArrowDtype) for name in frame] == [True, True, False]
    assert solved["mask"][0] == [[True, False], [False, True]]


def test_grids_that_fit_no_arrow_type_stay_objects_and_are_solved():
    frame = pd.DataFrame({"grid": [[[-1]], [[2**70]], "-3"]})
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(frame, npartitions=3)
    for solved in (db.solve_frame(frame), db.solve_frame(lazy).compute()):
        assert solved["grid"].tolist() == frame["grid"].tolist()
        assert solved["min_hp"].tolist() == [2, pd.NA, 4]


@pytest.mark.parametrize("form", [list, np.array])
def test_a_boolean_beside_floats_does_not_become_a_cell(form):
    frame = pd.DataFrame({"grid": [form([[-1.0]]), form([[True]])]})
    for solved in (db.solve_frame(frame), db.solve_frame(dd.from_pandas(frame, 1)).compute()):
        assert solved["min_hp"].tolist() == [2, pd.NA]
        assert "True" in str(solved["grid"][1])


def test_results_with_cells_of_different_types_concatenate_to_the_wider():
    narrow, wide = (pd.DataFrame({"grid": [grid]}) for grid in (np.int8([[-7]]), np.int32([[-70_000]])))
    both = pd.concat([db.solve_frame(narrow), db.solve_frame(wide)])
    assert isinstance(both["grid"].dtype, pd.ArrowDtype)
    assert grids_written(both).to_pylist() == [[[-7]], [[-70_000]]]


def test_arrays_beside_lists_and_masked_cells_are_written_as_they_are():
    grids = [np.ma.array([[1, 2]], mask=[[0, 1]]), [[3]], np.array([[4.5]]), np.nan]
    solved = db.solve_frame(pd.DataFrame({"grid": pd.Series(grids, dtype=object)}))
    assert grids_written(solved).to_pylist() == [[[1, None]], [[3]], [[4.5]], None]


def test_arrays_of_one_type_are_written_in_it():
    grids = [np.asfortranarray(GRIDS[0], np.int8), None, np.array(GRIDS[1], np.int8)[::-1, ::-1]]
    written = grids_written(db.solve_frame(pd.DataFrame({"grid": pd.Series(grids, dtype=object)})))
    assert written.to_pylist() == [GRIDS[0], None, grids[2].tolist()]
    assert written.type.value_type.value_type == pa.int8()


def test_a_dask_result_with_2d_arrays_can_be_written(client, tmp_path):
    arrays = [None, None, np.array(GRIDS[0], np.int8), None, np.array([[-70_000]]), np.array(GRIDS[3])]
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(pd.DataFrame({"grid": pd.Series(arrays, dtype=object)}), npartitions=3)
    solved = db.solve_frame(frame)
    solved.to_parquet(tmp_path, compute_kwargs={"scheduler": client})
    assert {
        str(pq.read_schema(path).field("grid").type.value_type.value_type) for path in tmp_path.iterdir()
    } == {"int64"}
    assert pq.read_table(tmp_path)["grid"].to_pylist() == [None, None, GRIDS[0], None, [[-70_000]], GRIDS[3]]
    assert pd.read_parquet(tmp_path)["min_hp"].dropna().to_dict() == {2: ANSWERS[0], 4: 70_001, 5: ANSWERS[3]}


@pytest.mark.parametrize("step", [lambda frame: frame, lambda frame: frame.persist()])
@pytest.mark.parametrize("last", [[[-1.5]], [[-300]]])
def test_a_dask_result_is_written_in_types_that_hold_every_partition(tmp_path, last, step):
    objects = {"grid": [np.array([[-7]], np.int8), last], "note": [None, "deep"]}
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_pandas(pd.DataFrame(objects, dtype=object), npartitions=2)
    db.solve_frame(step(frame)).to_parquet(tmp_path, compute_kwargs={"scheduler": "sync"})
    written = pq.read_table(tmp_path, columns=list(objects))
    assert written.to_pydict() == {"grid": [[[-7]], last], "note": [None, "deep"]}


def grids_written(frame):
    return pq.read_table(pa.BufferReader(frame.to_parquet()))["grid"]


@pytest.mark.parametrize(
    "column",
    [
        pl.Series([*GRIDS, None]),
        pl.Series([*map(str, GRIDS), None]),
        pl.Series([*map(str, GRIDS), None], dtype=pl.Categorical),
        pl.Series([*map(np.array, GRIDS), None], dtype=pl.Object),
    ],
    ids=lambda column: str(column.dtype),
)
def test_polars_gives_the_same_kind(column):
    frame = pl.DataFrame({"grid": column, "^.*$": pl.Series(range(5), dtype=pl.Int128), "old": 0})
    solved = db.solve_frame(frame, drop="old", no_timing=True)
    assert solved.schema == {**frame.drop("old").schema, "min_hp": pl.Int64, "error": pl.String}
    assert (solved["min_hp"].to_list(), solved["error"][-1]) == ([*ANSWERS, None], "missing")
    assert len(db.solve_frame(frame.clear())) == 0


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_lazy_polars_stays_lazy_under_later_steps(engine, tmp_path):
    pl.DataFrame({"grid": [*GRIDS, None], "moves": "RRDD"}).write_parquet(tmp_path / "a.parquet")
    frame = pl.scan_parquet(tmp_path / "a.parquet")
    lazy = db.solve_frame(frame, extras="table", route_column="moves")
    assert lazy.collect(engine=engine).schema == lazy.collect_schema()
    hard = lazy.filter(pl.col("min_hp") > 1).select("min_hp").head(2)
    assert hard.collect(engine=engine)["min_hp"].to_list() == ANSWERS[:2]
    failing = db.solve_frame(frame, on_error="fail")
    with pytest.raises(db.DungeonBatchError, match="Row 4: missing"):
        failing.collect(engine=engine)


def test_what_is_no_frame_is_refused():
    for function in (db.solve_frame, db.to_numpy):
        with pytest.raises(db.DungeonBatchError, match="or an Arrow table, not list"):
            function(GRIDS)


@pytest.mark.parametrize("make", [pa.table, pd.DataFrame, partial(pd.DataFrame, dtype=object), pl.DataFrame])
def test_the_header_is_decided_once_for_a_frame_or_stated(make):
    both_ways, sized = "2 2\n-1 -2\n-3 -4", "1 3\n-1 -2 -3"
    frame = make({"grid": [both_ways]})
    with pytest.raises(db.DungeonBatchError, match='`header="size"`'):
        db.solve_frame(frame)
    for header, answer, shape in [("size", 8, (1, 2, 2)), ("none", 3, (1, 3, 2))]:
        assert list(np.array(db.solve_frame(frame, header=header)["min_hp"])) == [answer]
        assert db.to_numpy(frame, header=header).shape == shape
    solved = db.solve_frame(make({"grid": [sized] + [both_ways] * 1500}))
    assert list(np.array(solved["min_hp"])) == [7] + [8] * 1500


def test_the_header_is_decided_across_chunks():
    table = pa.table({"grid": pa.chunked_array([[], ["2 2\n-1 -2\n-3 -4"], ["1 3\n-1 -2 -3"]], pa.string())})
    assert results(db.solve_frame(table)) == [8, 7]


@pytest.mark.parametrize("dtype", ["string", object])
def test_a_frame_with_a_row_for_each_cell_is_refused(dtype):
    ids = pd.Series(["7", "7"], dtype=dtype)
    with pytest.raises(db.DungeonBatchError, match="If each row is one cell"):
        db.solve_frame(pd.DataFrame({"dungeon": ids, "row": 0, "col": [0, 1], "value": [-1, -2]}))


def test_a_failure_says_where_in_the_text_the_fault_is():
    frame = pa.table({"grid": ["1 2 3\n4 5 6\n7"]})
    for function in (partial(db.solve_frame, on_error="fail"), db.to_numpy):
        with pytest.raises(db.DungeonBatchError, match=r"Row 0: ragged \(line 3"):
            function(frame, header="none")


@pytest.mark.parametrize("options", [{}, {"drop": "grid", "extras": "route"}, {"route_column": "moves"}])
@pytest.mark.parametrize("form", [list, lambda grids: list(map(str, grids))])
def test_every_projection_of_a_dask_frame_equals_that_of_pandas(tmp_path, options, form):
    for name, grids in {"a": GRIDS * 5000, "b": [[[-(2**20)]], [[1], [2, 3]]]}.items():
        table = pa.table({"id": range(len(grids)), "grid": form(grids), "moves": ["RD"] * len(grids)})
        pq.write_table(table, tmp_path / f"{name}.parquet", use_dictionary=False)
    frame = db.read(tmp_path, filters=[("id", "!=", 2)])
    expected = db.solve_frame(frame.compute(), no_timing=True, **options)
    for given in (frame, frame[frame["id"] >= 0]):  # solved as it is read, and afterwards
        lazy = db.solve_frame(given, no_timing=True, **options)
        assert lazy.dtypes.equals(expected.dtypes)
        for names in (list(expected.columns), ["error", "id", "min_hp"], ["moves"], []):
            pd.testing.assert_frame_equal(lazy[names].compute(), expected[names], check_column_type=False)
        assert (len(lazy), len(lazy.partitions[1])) == (len(expected), 2)
        assert lazy[lazy["min_hp"] > 99]["min_hp"].compute().tolist() == [2**20 + 1]


def test_a_dask_frame_keeps_an_index_with_twins_and_labels_that_are_not_text():
    frame = pd.DataFrame({7: 0, "grid": list(map(str, GRIDS))}, index=[5, 5, 3, 3])
    solved = db.solve_frame(dd.from_pandas(frame, npartitions=2, sort=False), no_timing=True).compute()
    assert (list(solved.columns), list(solved.index)) == ([7, "grid", "min_hp", "error"], [5, 5, 3, 3])
    assert solved["min_hp"].tolist() == ANSWERS


def test_read_takes_the_column_of_a_file_with_two_stacks(tmp_path):
    np.savez(tmp_path / "a.npz", first=np.zeros((2, 1, 1), int), second=np.ones((3, 1, 2), int))
    assert len(db.read(tmp_path / "a.npz", column="second")) == 3


def test_values_can_be_replaced_in_a_solved_frame():
    solved = db.solve_frame(pd.DataFrame({"name": ["a", "b"], "grid": [[[-1, 2]], [[-2], [3]]]}))
    replaced = solved.replace("a", "z")
    assert (replaced["name"].tolist(), replaced["grid"].tolist()) == (["z", "b"], [[[-1, 2]], [[-2], [3]]])
