"""Finding a file's dungeons, and what becomes of bad rows."""

import re
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.files import ANSWERS, GRIDS, results, write

from dungeon_batch import DungeonBatchError, verify
from dungeon_batch.grids.headers import SAMPLE_ROWS
from dungeon_batch.grids.layout import CELLS_SQL

SHAPES = {"rows": [len(grid) for grid in GRIDS], "cols": [len(grid[0]) for grid in GRIDS]}
RAW = {"grid": [np.array(grid, np.int32).tobytes() for grid in GRIDS], **SHAPES}


def test_each_file_has_its_own_layout_and_writer(solve, tmp_path):
    (folder := tmp_path / "in").mkdir()
    pd.DataFrame({"Board": GRIDS, "level": "easy"}).to_parquet(folder / "a.parquet")
    pl.DataFrame({"grid": list(map(str, GRIDS))}).write_parquet(folder / "b.PQ")
    duckdb.from_arrow(pa.table({"dungeon": GRIDS})).write_parquet(str(folder / "c.parq"))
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


def test_long_bad_values_do_not_make_later_text_pass_for_raw_bytes(solve):
    texts = [b"x" * 4000] * 700 + [b"[[-1,-2]]".ljust(4000)] * 300
    table = {"grid": texts, "rows": [1] * 1000, "cols": [2] * 1000}
    assert results(solve(table)) == ["unparsable"] * 700 + [4] * 300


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


def test_a_rejected_text_is_explained_by_line_and_column(solve, tmp_path):
    path = write(tmp_path / "a.parquet", {"dungeon": ["5 6\n7 x", None]})
    with pytest.raises(DungeonBatchError, match=r"row 0: unparsable \(line 2, column 3: "):
        solve(path, on_error="fail")
    for _ in range(2):  # the second time from the receipt
        solve(path)
        first, second = (example["explanation"] for example in solve.summary.examples)
        assert (first[:17], second) == ("line 2, column 3:", "the dungeon is null")
    with pytest.raises(DungeonBatchError, match=r"row 0: unparsable \(line 2, column 3: "):
        solve(path, on_error="fail")


def test_files_of_one_schema_each_have_their_own_header(solve, client, tmp_path):
    both_ways = "2 2\n-3 5\n-10 -6"
    sized, bare = {"grid": [both_ways, "1 3\n-1 -1 -1"]}, {"grid": [both_ways, "-1 -1 -1"]}
    assert results(solve(sized, bare)) == [5, 4, 1, 4]
    assert verify(tmp_path / "out", all=True, client=client).rows_checked == 4
    with pytest.raises(DungeonBatchError, match=r'2.parquet: .*`header="size"` or `header="none"`'):
        solve(sized, bare, {"grid": [both_ways]})
    assert results(solve(sized, bare, header="size", overwrite=True)) == [5, 4, 5, "shape_mismatch"]


def test_the_sample_spans_row_groups_with_their_own_dictionaries(solve, tmp_path):
    schema = pa.schema({"grid": pa.dictionary(pa.int8(), pa.string())})
    with pq.ParquetWriter(tmp_path / "a.parquet", schema) as writer:
        for start in ("1 2\n-1", "1 3\n-1 0"):
            writer.write_table(pa.table({"grid": [f"{start} {cell}" for cell in range(100)]}, schema))
    assert results(solve(tmp_path / "a.parquet", keep=[])) == [2] * 200


def test_rows_past_the_sample_that_contradict_it_get_a_code(solve):
    late = ["2 2 -3 5 -10 -6", "1 2 3\n4 5 6", "0 1\n-2 -3"]
    firsts = ("[[-1]]", "1 1\n-1", ",0\n0,-1")
    answers = results(solve(*({"grid": [first] * SAMPLE_ROWS + late} for first in firsts)))
    assert [answer for answer in answers if answer != 2] == [
        *("unparsable", 1, "unparsable"),
        *(5, "ragged", "shape_mismatch"),
        *("unparsable", "unparsable", 6),
    ]


def test_exports_keep_their_meaning_in_the_output(solve, client, tmp_path):
    def tensors(shape):
        ray = {"ARROW:extension:name": "ray.data.arrow_tensor", "ARROW:extension:metadata": shape}
        return pa.table(
            [[[0, -9, 0, -1, -1, -1]]], pa.schema([pa.field("grid", pa.list_(pa.int8()), True, ray)])
        )

    matrix = {
        "type": 1,
        "numRows": 2,
        "numCols": 3,
        "values": [0.0, -1, -9, -1, 0, -1],
        "isTransposed": False,
    }
    bigquery = [[{"row": row} for row in grid] for grid in GRIDS]
    tables = tensors("[2, 3]"), {"matrix": [matrix]}, {"board": bigquery}
    assert results(solve(*tables)) == [4, 4, *ANSWERS]
    assert verify(tmp_path / "out", all=True, client=client).rows_checked == 2 + len(GRIDS)
    with pytest.raises(DungeonBatchError, match=r"of shape \(2, 3\) in .* of shape \(1, 6\)"):
        solve(tensors("[2, 3]"), tensors("[1, 6]"), *tables[1:], overwrite=True)


def test_the_recipe_for_a_table_of_cells(solve, tmp_path, monkeypatch):
    cells = [
        {"id": id, "row": i + 1, "col": j + 1, "value": value}
        for id, grid in enumerate([*GRIDS, [[1, 2], [3]]])
        for i, row in enumerate(grid)
        for j, value in enumerate(row)
    ]
    for id, first_place in [(10, (2, 2)), (11, (None, 1))]:  # four cells each, but none at (1, 1)
        places = [first_place, (1, 2), (2, 1), (2, 2)]
        cells += [{"id": id, "row": row, "col": col, "value": -1} for row, col in places]
    table = pa.Table.from_pylist(cells[::-1])
    for refused in (table, table.append_column("dungeon", table["id"].cast("string"))):
        with pytest.raises(DungeonBatchError, match=re.escape(CELLS_SQL)):
            solve(refused)
    manual = (Path(__file__).parents[2] / "docs/how-to/own-files.md").read_text()
    assert CELLS_SQL in " ".join(manual.split())
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "cells.parquet", table)
    duckdb.sql(CELLS_SQL)
    rejects = ["shape_mismatch", "missing", "missing"]
    assert results(solve(tmp_path / "grids.parquet").sort_by("id")) == [*ANSWERS, *rejects]
