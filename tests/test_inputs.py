"""Finding files, finding their dungeons, and what becomes of bad input."""

import json
import os
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as pe
import pytest
from support.files import ANSWERS, GRIDS, flip, parts, random_table, receipt, results, write

from dungeon_batch import DungeonBatchError, reference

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


def test_finding_files(solve, tmp_path):
    folder = tmp_path / "données [1] *"
    for k, name in enumerate(
        ["a b.parquet", "deep/er/é.Parquet", "_tmp/x.parquet", ".x.parquet", "named.bin"]
    ):
        write(folder / name, random_table(1, first=k))
    write(folder / "none.parquet", random_table(0))
    for name in ("_SUCCESS", ".a.crc", "notes.txt"):
        (folder / name).write_text("x")
    (folder / "again.parquet").symlink_to(folder / "a b.parquet")
    (folder / "deep/circle").symlink_to(folder)
    (folder / "deep/er/circle").symlink_to(folder)
    assert solve(folder, folder / "named.bin", folder / "a b.parquet").sort_by("id")["id"].to_pylist() == [
        0,
        1,
        4,
    ]
    assert solve(f"{folder}/**/*.[pP]arquet", overwrite=True).sort_by("id")["id"].to_pylist() == [0, 1]
    assert solve(f"{folder}/_t*/x.*", overwrite=True)["id"].to_pylist() == [2]
    assert solve(f"{folder}/d*/er/**", overwrite=True).sort_by("id")["id"].to_pylist() == [0, 1]


def test_no_rows_at_all_still_give_a_readable_output(solve, tmp_path):
    assert solve(pa.table({"id": [1], "dungeon": GRIDS[:1]})[:0], no_timing=True).column_names == [
        "id",
        "dungeon",
        "min_hp",
        "error",
    ]
    assert len(pl.read_parquet(tmp_path / "out")) == len(pd.read_parquet(tmp_path / "out")) == 0


def test_hive_keys_keep_their_text_and_can_give_the_shape(solve, tmp_path):
    for tier in ("01", "a%2Fb%20c", "__HIVE_DEFAULT_PARTITION__"):
        write(
            tmp_path / f"in/tier={tier}/rows=2/ID=9/x.parquet",
            {"id": [1], "grid": [[-2, -3, -5, 10]], "cols": [2]},
        )
    expanded = sorted((tmp_path / "in").rglob("*.parquet"))
    for inputs in ([tmp_path / "in"], expanded):
        table = solve(*inputs)
        assert sorted(table["tier"].to_pylist(), key=str) == ["01", None, "a/b c"]
        assert (results(table), table["id"].to_pylist(), "ID" in table.column_names) == (
            [6] * 3,
            [1] * 3,
            False,
        )
    assert solve.summary.partitions_reused == 3


@pytest.mark.parametrize(
    ("name", "content", "target", "message"),
    [
        ("a.csv", "id,grid\n1,2\n", "a.csv", "looks like CSV"),
        ("a.csv", "id,grid\n1,2\n", "", "a.csv.*CSV"),
        ("a.parquet", '{"grid": [[1]]}', "", "looks like JSON"),
        ("a.parquet", "", "", "it is empty"),
        ("a.parquet", "", "*.pq", r"\*.pq has no file"),
        ("a.parquet", "", "b.parquet", "does not exist"),
    ],
)
def test_what_is_not_parquet_is_named(solve, tmp_path, name, content, target, message):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / name).write_text(content)
    with pytest.raises(DungeonBatchError, match=message):
        solve(tmp_path / "in" / target)


class OpenKeys(pe.KmsClient):
    def wrap_key(self, key, _):
        return key.hex()


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_encrypted_files(solve, tmp_path, plaintext_footer):
    how = pe.EncryptionConfiguration(
        "a", column_keys={"b": ["grid"]}, plaintext_footer=plaintext_footer, double_wrapping=False
    )
    keys = pe.CryptoFactory(lambda _: OpenKeys()).file_encryption_properties(pe.KmsConnectionConfig(), how)
    with pytest.raises(DungeonBatchError, match="is encrypted"):
        solve(write(tmp_path / "secret.parquet", {"grid": ["[[1]]"]}, encryption_properties=keys))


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


@pytest.mark.parametrize("column", [None, 0, 1], ids=["footer", "passed through", "dungeons"])
def test_a_damaged_file_is_named_and_the_rest_finish(solve, tmp_path, column):
    write(tmp_path / "in/good.parquet", random_table(5))
    options = {
        "row_group_size": 1500,
        "write_page_checksum": True,
        "compression": "none",
        "use_dictionary": False,
    }
    bad = write(tmp_path / "in/bad.parquet", random_table(3000, first=5), **options)
    if column is None:
        os.truncate(bad, 5000)
    else:
        flip(bad, pq.read_metadata(bad).row_group(1).column(column).data_page_offset + 9000)
    with pytest.raises(DungeonBatchError, match=r"(?s)bad.parquet is damaged.*`skip_unreadable=True`"):
        solve(tmp_path / "in")
    assert not (tmp_path / "out/_SUCCESS").exists()
    assert any("good" in part.name for part in parts(tmp_path / "out"))
    assert solve(tmp_path / "in", skip_unreadable=True)["id"].to_pylist() == list(range(5))
    assert [each["path"] for each in solve.summary.skipped] == [str(bad)]
    assert [each["path"] for each in receipt(tmp_path / "out/seal.parquet")["skipped"]] == [str(bad)]


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("keep", [None, []])
def test_pyarrow_takes_over_in_the_middle_of_a_large_chunk(solve, tmp_path, as_text, keep):
    grids = random_table(97, side=64)["dungeon"].to_pylist()
    values = pa.array(list(map(json.dumps, grids)) if as_text else grids)
    column = pa.concat_arrays([*[values] * 7, pa.nulls(1, values.type), values])
    path = write(
        tmp_path / "a.parquet", {"id": np.arange(len(column)), "dungeon": column}, max_rows_per_page=50
    )
    right = list(map(reference.min_hp, grids))
    assert results(solve(path, keep=keep)) == [*right * 7, "missing", *right]
