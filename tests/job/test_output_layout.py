"""Outputs as analysts meet them: partition directories, and parts that small files share."""

import datetime
import shutil
from urllib.parse import quote

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.files import ANSWERS, GRIDS, parts, random_table, read, receipt, results, write

import dungeon_batch as db
from dungeon_batch.verification.reference import plain_dp


def answers_since(out, day):
    """The answers by id from that day of December on, as each reader gives them when it filters by the key."""
    date, text = datetime.date(2026, 12, day), f"2026-12-{day:02d}"
    query = f"SELECT id, min_hp FROM '{out}/**/*.parquet' WHERE date >= DATE '{text}'"
    options = {"columns": ["id", "min_hp"], "filters": [("date", ">=", text)]}
    frames = [
        duckdb.sql(query).df(),
        pl.scan_parquet(out).filter(pl.col("date") >= date).select("id", "min_hp").collect(),
        pq.read_table(out, **options).to_pydict(),
        pd.read_parquet(out, **options),
        dd.read_parquet(out, **options).compute(scheduler="sync"),
        db.read(out, **options).compute(scheduler="sync"),
    ]
    return [sorted(zip(frame["id"], frame["min_hp"], strict=True)) for frame in frames]


def test_a_week_of_a_landing_zone(client, tmp_path):
    zone, out, rows = tmp_path / "zone", tmp_path / "out", {}

    def arrive(day, name, count, **columns):
        table = random_table(count, first=len(rows))
        rows.update((row["id"], (day, plain_dp.min_hp(row["dungeon"]))) for row in table.to_pylist())
        write(zone / f"date=2026-12-{day:02d}/{name}.parquet", table.to_pydict() | columns)

    def night(new_rows, **options):
        summary = db.solve(
            zone, out, partition_by="date", on_missing="by-directory", client=client, **options
        )
        assert summary.rows - summary.rows_reused == new_rows
        for since in (1, 2):
            expected = sorted((id, answer) for id, (day, answer) in rows.items() if day >= since)
            assert answers_since(out, since) == [expected] * 6
        assert db.verify(out, client=client).rows_checked == db.status(out).rows_done == len(rows)
        return summary

    arrive(1, "a", 5), arrive(1, "b", 6), arrive(2, "a", 7)
    night(18)
    arrive(3, "a", 4), arrive(2, "late", 3)
    night(7)
    small = sorted(zone.glob("date=2026-12-02/*"))
    write(small[0].with_name("all.parquet"), pa.concat_tables(map(read, small)))
    [path.unlink() for path in small]
    assert "(rows 10, in 2 parts) whose input is gone" in night(10).notes[0]
    shutil.rmtree(zone / "date=2026-12-01")
    night(0)
    arrive(1, "very_late", 2)
    night(2)
    arrive(4, "a", 2, author=["x", "y"])
    night(18, overwrite=True)
    assert pq.read_table(out)["author"].null_count == len(rows) - 2
    shutil.rmtree(zone), zone.mkdir()
    night(0)

    groups = db.report(out, by="date", client=client).groups
    assert [(group["key"]["date"][-1], group["rows"]) for group in groups] == [
        ("1", 13),
        ("2", 10),
        ("3", 4),
        ("4", 2),
    ]
    assert db.show(out, id=20).min_hp == rows[20][1]
    assert db.solve(
        out, tmp_path / "again", keep="id,dungeon", partition_by="date", client=client
    ).rows == len(rows)
    assert answers_since(tmp_path / "again", 3) == answers_since(out, 3)


def test_any_value_stays_a_value_inside_the_output(client, tmp_path):
    values = ["a/b", "..", "../../x", "two words", "100%", "%2F", "é=1", "", None]
    for id, value in enumerate(values):
        name = "__HIVE_DEFAULT_PARTITION__" if value is None else quote(value, safe="")
        write(tmp_path / f"in/tier={name}/n=1/a.parquet", random_table(1, first=id))
    db.solve(tmp_path / "in", out := tmp_path / "deep/out", partition_by="n,tier", client=client)
    assert {path.relative_to(tmp_path).parts[:3] for path in (tmp_path / "deep").rglob("*.parquet")} == {
        ("deep", "out", "n=1")
    }
    assert [
        row["tier"] for row in sorted(pq.read_table(out).to_pylist(), key=lambda row: row["id"])
    ] == values
    assert [
        tier for (tier,) in duckdb.sql(f"SELECT tier FROM '{out}/**/*.parquet' ORDER BY id").fetchall()
    ] == values
    ours = db.read(out).compute(scheduler="sync").sort_values("id")["tier"]
    assert pa.array(ours).to_pylist() == values
    assert {receipt(part)["writer"] for part in out.rglob("part-*")} == {"copy"}
    assert "tier" not in pq.read_schema(next(out.rglob("part-*"))).names


def test_a_column_that_is_no_key_is_refused_with_a_line_that_does_it(solve, tmp_path, monkeypatch):
    path = write(tmp_path / "in/day=1/a.parquet", {"tier": [1, 1, 2, 2], "dungeon": GRIDS})
    with pytest.raises(db.DungeonBatchError, match=r'"dya" is not one of them. The input has: day'):
        solve(path, partition_by="dya")
    with pytest.raises(db.DungeonBatchError, match=r'"tier" is a column of') as refusal:
        solve(path, partition_by="tier")
    solve(path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").rename("solved")
    duckdb.connect().execute(str(refusal.value).splitlines()[-1])
    assert results(pq.read_table("partitioned/tier=2")) == ANSWERS[2:]


def test_a_key_that_is_stored_as_a_column_too_must_agree_with_its_directory(client, tmp_path):
    days = [datetime.date(2026, 12, day) for day in (1, 1, 2, 2)]
    pl.DataFrame({"date": days, "id": range(4), "dungeon": GRIDS}).write_parquet(
        tmp_path / "in", partition_by="date"
    )
    db.solve(tmp_path / "in", tmp_path / "out", partition_by="date", client=client)
    assert answers_since(tmp_path / "out", 2) == [[(2, ANSWERS[2]), (3, ANSWERS[3])]] * 6
    (tmp_path / "in/date=2026-12-02").rename(tmp_path / "in/date=2026-12-03")
    with pytest.raises(db.DungeonBatchError, match='stores other values in its column "date"'):
        db.solve(tmp_path / "in", tmp_path / "other", partition_by="date", client=client)


def test_an_unfinished_partitioned_output_is_no_input_even_in_part(client, tmp_path):
    for day in (1, 2):
        write(tmp_path / f"in/day={day}/a.parquet", random_table(2, first=2 * day))
    db.solve(tmp_path / "in", out := tmp_path / "out", partition_by="day", client=client)
    again = {"output": tmp_path / "again", "prefix": "x_", "dry_run": True}
    assert db.solve(out / "day=2", **again).rows == 2
    shutil.rmtree(out / "day=2")
    for way in (out, out / "day=1", f"{out}/*/*.parquet"):
        with pytest.raises(db.DungeonBatchError, match="is missing"):
            db.solve(way, **again)
    assert db.solve(tmp_path / "in", out, partition_by="day", client=client).rows_reused == 2


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "npy"])
def test_small_files_share_one_row_group_in_order(solve, tmp_path, suffix):
    (tmp_path / "in").mkdir()
    for k in range(60):
        table, path = random_table(5, first=5 * k), tmp_path / f"in/{k:02d}.{suffix}"
        if suffix == "npy":
            np.save(path, table["dungeon"].to_pylist())
        else:
            write(path, table) if suffix == "parquet" else pl.DataFrame(table).write_ndjson(path)
    table = solve(tmp_path / "in", extras="source")
    assert [pq.read_metadata(part).num_row_groups for part in parts(tmp_path / "out")] == [1]
    assert table["source_file"].to_pylist() == [
        str(path) for path in sorted(tmp_path.glob("in/*")) for _ in range(5)
    ]
    assert table["source_row"].to_pylist() == [*range(5)] * 60
    grids = [grid for k in range(60) for grid in random_table(5, first=5 * k)["dungeon"].to_pylist()]
    assert results(table) == list(map(plain_dp.min_hp, grids))


def test_each_file_of_a_shared_part_keeps_its_own_rejects_and_its_own_fate(solve, client, tmp_path):
    tables = [{"id": [2 * k, 2 * k + 1], "dungeon": [GRIDS[k], None if k == 2 else [[-k]]]} for k in range(4)]
    job = {"drop": "dungeon", "on_missing": "keep", "on_changed": "replace"}
    before = solve(*tables, **job)
    assert [(each["file"][-9:], each["row"]) for each in solve.summary.examples] == [("2.parquet", 1)]
    assert db.show(tmp_path / "out", id=3).cells.tolist() == [[-1]]
    for k in (0, 2):
        (tmp_path / f"in/{k}.parquet").unlink()
    write(tmp_path / "in/1.parquet", {"id": [9], "dungeon": [[[-8]]]})
    after = solve(tmp_path / "in", **job).sort_by("id")
    assert (after[:6], results(after)[6:]) == (before.take([0, 1, 4, 5, 6, 7]), [9])
    assert (solve.summary.rows_reused, solve.summary.errors) == (6, {"missing": 1})
    assert db.verify(tmp_path / "out", client=client).rows_checked == 3


def test_files_share_a_part_whatever_their_dictionaries_and_times(solve, tmp_path):
    times = [datetime.datetime(2026, 1, 1), datetime.datetime(9999, 1, 1), datetime.datetime(2026, 1, 2)]
    for k, time in enumerate(times):
        names = (
            pa.array([f"{k}-{n}" for n in range(100)])
            .dictionary_encode()
            .cast(pa.dictionary(pa.int8(), pa.string()))
        )
        table = random_table(100, first=100 * k).to_pydict() | {"name": names, "at": [time] * 100}
        write(tmp_path / f"in/{k}.parquet", table, use_deprecated_int96_timestamps=True)
    db.solve(tmp_path / "in", tmp_path / "out", threads=1)
    (part,) = parts(tmp_path / "out")
    found = duckdb.sql(f"""SELECT name, "at" FROM '{part}' WHERE id % 100 = 0""").fetchall()
    assert found == [(f"{k}-0", time) for k, time in enumerate(times)]
    names = [f"{k}-{n}" for k in range(3) for n in range(100)]
    assert pq.read_table(tmp_path / "out")["name"].to_pylist() == names


def test_small_files_with_the_same_categories_share_a_row_group(solve, tmp_path):
    for k in range(3):
        names = (
            pa.array(list(map(str, range(100))))
            .dictionary_encode()
            .cast(pa.dictionary(pa.int8(), pa.string()))
        )
        write(tmp_path / f"in/{k}.parquet", random_table(100, first=100 * k).to_pydict() | {"name": names})
    solve(tmp_path / "in")
    assert [pq.read_metadata(part).num_row_groups for part in parts(tmp_path / "out")] == [1]


@pytest.mark.parametrize(
    "key", [pd.array([1, 2], "Int64"), pd.Categorical(["1", "2"])], ids=["nullable", "category"]
)
def test_keys_that_pandas_wrote_are_described_as_the_text_that_they_now_are(solve, tmp_path, key):
    pd.DataFrame({"grid": [[[-1]], [[-2]]], "key": key}).to_parquet(tmp_path / "in", partition_cols=["key"])
    solve(tmp_path / "in")
    for frame in (
        pd.read_parquet(tmp_path / "out"),
        dd.read_parquet(tmp_path / "out").compute(scheduler="sync"),
    ):
        assert dict(zip(frame["key"], frame["min_hp"], strict=True)) == {"1": 2, "2": 3}
