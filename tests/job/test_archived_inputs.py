"""Results whose input is gone or has moved."""

import json
import os
import shutil

import pyarrow as pa
import pytest
from support.files import (
    ANSWERS,
    GRIDS,
    assert_solved,
    flip,
    parts,
    random_table,
    read,
    results,
    snapshot,
    write,
)

import dungeon_batch as db


@pytest.fixture
def night(solve, tmp_path):
    """Run the job on tmp_path/in, as the nightly config does. The first night's file is solved and archived."""

    def run(**options):
        return solve(tmp_path / "in", **{"on_missing": "keep", "partition_size": 1} | options).sort_by("id")

    def first(**options):
        path = write(
            tmp_path / "in/day1.parquet",
            random_table(30).append_column("old", [["x"] * 30]),
            row_group_size=10,
        )
        run(**options)
        path.unlink()
        write(tmp_path / "in/day2.parquet", random_table(5, first=30).append_column("author", [["a"] * 5]))

    run.first = first
    return run


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ({}, {"old", "author"}),
        ({"drop": "author"}, {"old"}),
        ({"keep": "id,dungeon", "extras": "route"}, {"route"}),
        (
            {"column": "dungeon", "header": "none", "extras": "source"},
            {"old", "author", "source_file", "source_row"},
        ),
    ],
)
def test_overwrite_carries_archived_results_over(night, solve, client, tmp_path, options, columns):
    night.first(extras="greedy")
    table = night(overwrite=True, no_timing=True, **options)
    assert set(table.column_names) == {"id", "dungeon", "min_hp", "error"} | columns
    assert_solved(tmp_path / "out", 35)
    assert "(rows 30, in 3 parts) of other settings, which are made anew" in solve.summary.notes[1]
    if "source_row" in columns:
        assert table["old"].to_pylist() == ["x"] * 30 + [None] * 5
        assert table["source_row"].to_pylist() == [*range(30), *range(5)]
        assert table["source_file"][0].as_py() == str(tmp_path / "in/day1.parquet")
    assert db.verify(tmp_path / "out", all=True, client=client).rows_checked == 35
    night(no_timing=True, **options)
    assert solve.summary.rows_reused == 35


@pytest.mark.parametrize("options", [{}, {"prefix": "x_"}], ids=["wider schema", "other settings"])
@pytest.mark.parametrize("then", [{}, {"extras": "hash"}], ids=["resumed", "changed again"])
def test_a_run_that_stops_while_it_carries_loses_nothing(night, tmp_path, options, then):
    night.first()
    out = tmp_path / "out"
    last = parts(out)[-1]
    whole, stamp = last.read_bytes(), last.stat().st_mtime_ns
    flip(last, 60)  # so that one old part stays beside the new ones
    with pytest.raises(db.DungeonBatchError, match=r"is altered.*\n.*holds 20 of the 30 rows"):
        night(overwrite=True, skip_unreadable=True, **options)
    last.write_bytes(whole)
    os.utime(last, ns=(stamp, stamp))
    table = night(overwrite=True, **options, **then)
    assert table["id"].to_pylist() == list(range(35))
    assert table[options.get("prefix", "") + "min_hp"].to_pylist() == list(
        map(db.min_hp, table["dungeon"].to_pylist())
    )


def test_results_without_their_dungeons_get_a_wider_schema_but_no_new_labels(night, tmp_path):
    night.first(drop="dungeon")
    before, answers = snapshot(tmp_path / "out"), results(read(tmp_path / "out"))
    with pytest.raises(
        db.DungeonBatchError, match=r'day1.parquet .* cannot be carried over.*without "dungeon"'
    ):
        night(overwrite=True, drop="dungeon", extras="hash")
    assert snapshot(tmp_path / "out") == before
    table = night(overwrite=True, drop="dungeon")
    assert (results(table)[:30], table["author"].to_pylist()) == (answers, [None] * 30 + ["a"] * 5)


@pytest.mark.parametrize(("early", "late"), [(1, "n/a"), ("3", 3), ({"a": [1.5]}, True)])
def test_archived_json_values_become_json_text_with_the_others(solve, client, tmp_path, early, late):
    def arrive(name, value):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps({"id": name, "x": value, "grid": [[-ord(name)]]}))
        return tmp_path / f"{name}.jsonl"

    archived, staying = arrive("a", early), arrive("b", early)
    solve(archived, staying)
    archived.unlink()
    with pytest.raises(db.DungeonBatchError, match=r'several types in "x".*overwrite'):
        solve(staying, arrive("c", late), on_missing="keep")
    for overwrite in (True, False):
        solved = solve(staying, tmp_path / "c.jsonl", on_missing="keep", overwrite=overwrite)
        assert solved["x"].type == pa.json_()
        assert {row["id"]: json.loads(row["x"]) for row in solved.to_pylist()} == {
            "a": early,
            "b": early,
            "c": late,
        }
    assert db.verify(tmp_path / "out", client=client).rows_checked == 3


def test_other_files_columns_do_not_change_how_a_carried_part_is_read(solve, tmp_path):
    solve({"cells": [[-1, -2]], "height": [1], "width": [2]}, {"cells": [[-5]], "rows": [1], "cols": [1]})
    table = solve(tmp_path / "in/1.parquet", on_missing="keep", overwrite=True, header="none")
    assert results(table) == [4, 6]


def test_a_carried_part_follows_the_choice_of_column(solve, tmp_path):
    both = {"dungeon": [[[-1]]], "other": [[[-7]]]}
    assert results(solve(both, both, {"other": [[[-3]]]}, column="other", extras="table")) == [8, 8, 4]
    assert sorted(results(solve(tmp_path / "in/1.parquet", on_missing="keep", overwrite=True))) == [2, 2, 4]


@pytest.mark.parametrize(
    ("flag", "says"),
    [({"header": "size"}, "would reject 1 of its 1 solved rows"), ({"column": "other"}, 'no column "other"')],
)
def test_a_flag_for_newer_files_does_not_turn_history_into_rejects(solve, tmp_path, flag, says):
    solve({"dungeon": ["-1 -2\n-3 -4"]}, {"dungeon": ["[[-1]]"], "other": ["[[-2]]"]})
    rerun = {"on_missing": "keep", "overwrite": True}
    with pytest.raises(db.DungeonBatchError, match=says):
        solve(tmp_path / "in/1.parquet", **rerun, **flag)
    assert results(solve(tmp_path / "in/1.parquet", **rerun)) == [8, 2]


def test_a_lost_part_of_archived_results_is_noticed_after_a_failed_run(night, tmp_path):
    night.first()
    write(tmp_path / "in/day2.parquet", {"id": [30], "dungeon": [[[1], []]]})
    with pytest.raises(db.DungeonBatchError, match="ragged"):
        night(on_error="fail")
    for part in parts(tmp_path / "out"):
        part.write_bytes(b"PAR1")
    with pytest.raises(db.DungeonBatchError, match="holds 0 of the 30 rows"):
        night(overwrite=True)


def test_a_damaged_stub_in_an_archived_files_place_costs_no_results(night, solve, tmp_path):
    night.first()
    (tmp_path / "in/day1.parquet").write_bytes(b"")
    for _ in range(2):
        assert len(night(skip_unreadable=True, overwrite=True, extras="hash")) == 35
        assert len(solve.summary.skipped) == 1


def test_the_summary_and_the_log_state_every_removal(solve, tmp_path):
    for k, name in enumerate("abcd"):
        write(tmp_path / f"in/{name}.parquet", random_table(k + 1))
    solve(tmp_path / "in", partition_size=1)
    (tmp_path / "in/a.parquet").unlink()
    write(tmp_path / "in/b.parquet", random_table(9))
    parts(tmp_path / "out")[2].write_bytes(b"")
    solve(tmp_path / "in", overwrite=True, on_missing="drop", prefix="x_", log=tmp_path / "log")
    assert [note.partition(":")[0] for note in solve.summary.notes] == [
        "Removed 1 part, damaged or altered",
        "Removed the results (rows 1, in 1 part) whose input is gone or no longer named",
        "Removed the results (rows 2, in 1 part) whose input has changed",
        "Removed the results (rows 4, in 1 part) of other settings, which are made anew",
    ]
    events = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert [(event["source"], event["rows"]) for event in events if event["event"] == "removal"] == [
        (None, None),
        *((str(tmp_path / f"in/{name}.parquet"), rows) for name, rows in zip("abd", (1, 2, 4), strict=True)),
    ]


@pytest.mark.parametrize("options", [{"on_missing": "keep"}, {"keep": "id"}])
def test_a_moved_input_keeps_its_parts(solve, client, tmp_path, options):
    for k in range(2):
        table = random_table(20, first=20 * k).append_column("x", [[float("nan")] * 20])
        write(tmp_path / f"mnt0/day={k}/a.parquet", table, row_group_size=10)
    solve(tmp_path / "mnt0", partition_size=1, **options)
    made = {part: part.stat().st_ino for part in parts(tmp_path / "out")}
    for old, new in [("mnt0", "mnt1"), ("mnt1", "mnt2"), ("mnt2", "mnt0"), ("mnt0", "mnt1")]:
        (tmp_path / old).rename(tmp_path / new)
        assert len(solve(tmp_path / new, **options)) == solve.summary.rows_reused == 40
        assert (solve.summary.warnings, solve.summary.notes) == ([], [])
    assert {part: part.stat().st_ino for part in parts(tmp_path / "out")} == made
    checked = db.verify(tmp_path / "out", client=client)
    assert (checked.rows_checked, checked.notes) == (40, [])
    assert db.show(tmp_path / "out", row=0).min_hp == results(read(tmp_path / "out"))[0]
    write(tmp_path / "mnt1/day=0/a.parquet", random_table(3).append_column("x", [[1.0] * 3]))
    assert len(solve(tmp_path / "mnt1", on_changed="replace", **options)) == 23


def test_a_move_with_a_lost_part_and_then_other_settings(solve, tmp_path):
    write(tmp_path / "old/a.parquet", random_table(30), row_group_size=10)
    solve(tmp_path / "old", partition_size=1)
    parts(tmp_path / "out")[1].unlink()
    (tmp_path / "old").rename(tmp_path / "new")
    solve(tmp_path / "new", on_missing="keep")
    assert solve.summary.rows_reused == 20
    assert_solved(tmp_path / "out", 30)
    (tmp_path / "new").rename(tmp_path / "newer")
    solve(tmp_path / "newer", on_missing="keep", overwrite=True, extras="hash")
    assert_solved(tmp_path / "out", 30)


@pytest.mark.parametrize("keep", [None, []])
def test_a_namesake_of_the_same_size_and_time_is_a_new_file(solve, tmp_path, keep):
    old = write(tmp_path / "old/a.parquet", {"dungeon": ["[[-1]]"] * 9})
    solve(old, keep=keep)
    new = write(tmp_path / "new/a.parquet", {"dungeon": ["[[-2]]"] * 9})
    shutil.copystat(old, new)
    assert old.stat().st_size == new.stat().st_size
    old.unlink()
    assert sorted(results(solve(new, keep=keep, on_missing="keep"))) == [2] * 9 + [3] * 9


def test_identical_files_are_two_inputs_while_both_are_named_or_their_keys_differ(solve, tmp_path):
    first = write(tmp_path / "in/day=1/a.parquet", random_table(4))
    solve(tmp_path / "in")
    shutil.copy(first, second := first.with_name("b.parquet"))
    assert len(solve(tmp_path / "in", on_missing="keep")) == 8
    second.unlink()
    first.parent.rename(tmp_path / "in/day=2")
    assert sorted(solve(tmp_path / "in", on_missing="keep")["day"].to_pylist()) == ["1"] * 8 + ["2"] * 4


def test_many_files_of_one_name_size_and_time_move_together(solve, tmp_path):
    for k in range(12):
        os.utime(write(tmp_path / f"old/{k}/a.parquet", {"id": [k], "dungeon": ["[[-1]]"]}), (1, 1))
    solve(tmp_path / "old")
    (tmp_path / "old").rename(tmp_path / "new")
    assert len(solve(tmp_path / "new", on_missing="keep")) == solve.summary.rows_reused == 12


def test_a_link_left_at_the_old_path_doubles_no_rows(solve, tmp_path):
    solve(random_table(4))
    (tmp_path / "in").rename(tmp_path / "big_disk")
    (tmp_path / "in").symlink_to("big_disk")
    for _ in range(2):
        assert len(solve(tmp_path / "in", on_missing="keep")) == solve.summary.rows_reused == 4
        assert solve.summary.warnings == []


@pytest.mark.parametrize("place", ["in", "archive"])
def test_an_input_that_comes_back_gives_the_columns_that_were_not_carried(solve, tmp_path, place):
    solve({"grid": GRIDS[:1], "x": [5]}, {"grid": GRIDS[1:2], "x": [6]}, drop="x")
    away, stays = (tmp_path / "in/0.parquet").rename(tmp_path / "0.parquet"), tmp_path / "in/1.parquet"
    for overwrite in (True, False):
        assert solve(stays, on_missing="keep", overwrite=overwrite)["x"].to_pylist() == [None, 6]
    (tmp_path / place).mkdir(exist_ok=True)
    back = away.rename(tmp_path / place / "0.parquet")
    for reused in (1, 2):
        assert solve(back, stays, on_missing="keep")["x"].to_pylist() == [5, 6]
        assert solve.summary.rows_reused == reused


@pytest.mark.parametrize("options", [{}, {"keep": "ID"}, {"column": "grid"}])
def test_letter_case_makes_no_second_column(solve, client, tmp_path, options):
    table = solve(
        {"id": [1], "grid": GRIDS[:1]}, {"ID": pa.array([2], pa.int8()), "Grid": GRIDS[1:2]}, **options
    )
    name = options.get("keep", "id")
    assert (table[name].to_pylist(), results(table)) == ([1, 2], ANSWERS[:2])
    assert len({name.lower() for name in table.column_names}) == table.num_columns
    assert db.verify(tmp_path / "out", client=client).rows_checked == 2
    assert db.read(tmp_path / "in")["id"].compute(scheduler="sync").tolist() == [1, 2]
    write(tmp_path / "in/+first.parquet", {"Id": [3], "GRID": GRIDS[2:3]})
    assert sorted(solve(tmp_path / "in", **options)[name].to_pylist()) == [1, 2, 3]


def test_two_spellings_in_one_file_stay_two_columns(solve):
    table = solve({"x": [1], "X": [2], "grid": GRIDS[:1]}, {"X": [3], "grid": GRIDS[:1]})
    assert (table["x"].to_pylist(), table["X"].to_pylist()) == ([1, None], [2, 3])
