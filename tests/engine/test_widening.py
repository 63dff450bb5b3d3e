"""Inputs whose columns differ get one schema that loses nothing, or are refused."""

import datetime as dt
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support.files import ANSWERS, GRIDS, results

import dungeon_batch as db

MOMENT = dt.datetime(2024, 3, 1, 12, 30, 0, 123456)


@pytest.mark.parametrize(
    ("first", "second", "wide"),
    [
        (pa.array([1], pa.int8()), pa.array([2**40]), pa.int64()),
        (pa.array([255], pa.uint8()), pa.array([-1], pa.int8()), pa.int16()),
        (pa.array([1]), pa.array([0.5]), pa.float64()),
        (pa.array([2**63 - 1]), pa.array([Decimal("0.5")]), pa.decimal128(21, 1)),
        (pa.nulls(1), pa.array(["a"]), pa.string()),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.large_string()), pa.string()),
        (
            pa.array([MOMENT.replace(microsecond=0)], pa.timestamp("ms")),
            pa.array([MOMENT]),
            pa.timestamp("us"),
        ),
        (
            pa.array([[1]], pa.list_(pa.int8(), 1)),
            pa.array([[1, 300]], pa.large_list(pa.int64())),
            pa.list_(pa.int64()),
        ),
        (
            pa.array([{"a": 1}], pa.struct({"a": pa.int8()})),
            pa.array([{"a": 300}]),
            pa.struct({"a": pa.int64()}),
        ),
    ],
)
def test_types_widen_and_missing_columns_are_null(solve, tmp_path, first, second, wide):
    table = solve(
        {"x": first, "dungeon": GRIDS[:1]}, {"dungeon": GRIDS[1:2], "x": second}, {"dungeon": GRIDS[2:3]}
    )
    assert (table["x"].to_pylist(), table["x"].type) == (
        [*first.to_pylist(), *second.to_pylist(), None],
        wide,
    )
    assert pl.read_parquet(tmp_path / "out")["min_hp"].to_list() == ANSWERS[:3]


@pytest.mark.parametrize("second", [pa.array(["1"]), pa.array([1], pa.uint64())])
def test_a_real_conflict_names_both_files(solve, second):
    tables = {"x": [1], "dungeon": GRIDS[:1]}, {"x": second, "dungeon": GRIDS[:1]}
    with pytest.raises(
        db.DungeonBatchError, match=r'"x" is int64 in .*0.parquet but .* in .*1.parquet.*`drop`'
    ):
        solve(*tables)
    assert results(solve(*tables, drop="x")) == [7, 7]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("later", [False, True], ids=["together", "a later file"])
def test_polars_enums_of_other_values_lose_none(solve, tmp_path, nested, later):
    def save(name, values):
        column = pl.Series(values, dtype=pl.Enum(values))
        frame = pl.DataFrame({"kind": column, "dungeon": GRIDS[:2]})
        frame.with_columns(kind=pl.concat_list(pl.struct("kind")) if nested else "kind").write_parquet(
            tmp_path / name
        )
        return tmp_path / name

    files = save("a.parquet", ["x", "y"]), save("b.parquet", ["z", "x"])
    if later:
        solve(files[0])
        assert pl.read_parquet(tmp_path / "out")["kind"].dtype == pl.read_parquet(files[0])["kind"].dtype
        with pytest.raises(db.DungeonBatchError, match=r"an Enum of other values.*overwrite"):
            solve(*files)
    solve(*files, overwrite=later)
    expected = [[{"kind": value}] if nested else value for value in "xyzx"]
    assert pl.read_parquet(tmp_path / "out")["kind"].to_list() == expected
    solve(*files)
    assert solve.summary.rows_reused == 4


def test_periods_of_two_frequencies_are_a_conflict(solve, tmp_path):
    for name, frequency in {"a": "M", "b": "M", "c": "D"}.items():
        frame = pd.DataFrame(
            {"when": pd.period_range("2020", periods=1, freq=frequency), "dungeon": GRIDS[:1]}
        )
        frame.to_parquet(tmp_path / f"{name}.parquet")
    solve(tmp_path / "[ab].parquet")
    assert pd.read_parquet(tmp_path / "out")["when"].tolist() == [pd.Period("2020-01")] * 2
    with pytest.raises(
        db.DungeonBatchError, match=r'"when" is pandas.period .*"M".* but pandas.period .*"D"'
    ):
        solve(tmp_path / "*.parquet", overwrite=True)


def test_widening_never_rounds(solve):
    with pytest.raises(db.DungeonBatchError, match=r'"x" cannot become double'):
        solve({"x": [2**62 + 1], "dungeon": GRIDS[:1]}, {"x": [0.5], "dungeon": GRIDS[:1]})
