"""Finding a file's dungeons, and what becomes of bad rows."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.files import ANSWERS, GRIDS, results, write

from dungeon_batch import DungeonBatchError

SHAPES = {"rows": [len(grid) for grid in GRIDS], "cols": [len(grid[0]) for grid in GRIDS]}
RAW = {"grid": [np.array(grid, np.int32).tobytes() for grid in GRIDS], **SHAPES}


def test_each_file_has_its_own_layout_and_writer(solve, tmp_path):
    (folder := tmp_path / "in").mkdir()
    pd.DataFrame({"Board": GRIDS, "level": "easy"}).to_parquet(folder / "a.parquet")
    pl.DataFrame({"grid": list(map(str, GRIDS))}).write_parquet(folder / "b.PQ")
    duckdb.from_arrow(pa.table({"map": GRIDS})).write_parquet(str(folder / "c.parq"))
    write(folder / "d.parquet", {"cells": [np.ravel(grid) for grid in GRIDS], **SHAPES})
    write(folder / "e.parquet", {"matrix": [str(grid).encode() for grid in GRIDS], **SHAPES})
    write(folder / "f.parquet", {"level": GRIDS}, use_compliant_nested_type=False)
    assert results(solve(folder, keep=[])) == ANSWERS * 6


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"id": [1], "v": [2]}, {}, r"No column looks.*id \(int64\), v \(int64\).*`column`"),
        ({"a": GRIDS, "b": GRIDS}, {}, "Several columns.*`column`"),
        ({"grid": GRIDS, "board": GRIDS}, {}, "Several columns.*`column`"),
        ({"grid": GRIDS}, {"column": "nope"}, 'no column "nope"'),
        ({"grid": [[[True]]]}, {"column": "grid"}, "holds no grids"),
        ({"grid": [[1, 2]]}, {}, "nothing gives their shape"),
        (RAW, {}, "`cell_type`"),
        ({"grid": [b"5"], "rows": [1], "cols": [1]}, {}, "`cell_type`"),
        ({"grid": GRIDS, "Min_HP": ANSWERS}, {}, '"Min_HP".*`drop` or `keep`.*`prefix`'),
        ({"grid": GRIDS}, {"keep": "gird"}, '"gird", which the input does not have'),
        ({"grid": GRIDS, "r": ANSWERS}, {"route_column": "r"}, "needs text"),
        (pa.table([GRIDS, ANSWERS, ANSWERS], ["grid", "x", "x"]), {}, 'two columns named "x"'),
    ],
)
def test_refusals_come_before_any_work(solve, tmp_path, table, options, message):
    with pytest.raises(DungeonBatchError, match=message):
        solve(table, **options)
    assert not (tmp_path / "out").exists()


def test_raw_bytes_with_a_cell_type(solve):
    assert results(solve(RAW, cell_type="int32")) == ANSWERS
    assert results(solve(RAW, cell_type="int64", overwrite=True)) == ["shape_mismatch"] * 4


def test_no_rows_at_all_still_give_a_readable_output(solve, tmp_path):
    assert solve(pa.table({"id": [1], "dungeon": GRIDS[:1]})[:0], no_timing=True).column_names == [
        "id",
        "dungeon",
        "min_hp",
        "error",
    ]
    assert len(pl.read_parquet(tmp_path / "out")) == len(pd.read_parquet(tmp_path / "out")) == 0


def test_a_bad_row_costs_no_other(solve):
    table = solve({"dungeon": ["[[-1]]", None, "[[1],[]]", "[[-2]]", "?", "?"]}, extras="source")
    assert results(table) == [2, "missing", "ragged", 3, "unparsable", "unparsable"]
    assert table["source_row"].to_pylist() == list(range(6))
    assert [ns is None for ns in table["solve_ns"].to_pylist()] == [False, True, True, False, True, True]
    assert (solve.summary.rejected, solve.summary.cells) == (4, 2)
    assert solve.summary.errors == {"unparsable": 2, "missing": 1, "ragged": 1}
    assert [(Path(each["file"]).name, each["row"]) for each in solve.summary.examples[:2]] == [
        ("0.parquet", 1),
        ("0.parquet", 2),
    ]


def test_on_error_fail_also_sees_rejects_in_reused_parts(solve, tmp_path):
    path = write(tmp_path / "a.parquet", {"dungeon": ["[[-1]]"] * 3 + ["[[1.5]]"]}, row_group_size=2)
    for _ in range(2):
        with pytest.raises(DungeonBatchError, match=r"a.parquet, row 3: not_integer"):
            solve(path, on_error="fail")
        assert results(solve(path))[3] == "not_integer"
