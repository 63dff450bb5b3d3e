"""What earlier releases stored still opens. Never make the files in tests/stored again."""

import shutil

import pyarrow.parquet as pq
import pytest
from support.files import (
    ANSWERS,
    GRIDS,
    ROOT,
    assert_solved,
    parts,
    random_table,
    read,
    receipt,
    results,
    write,
)
from support.footers import as_format_2

import dungeon_batch as db


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "stored")


def test_a_generated_output_is_extended(stored, client):
    recipe = {"seed": 5, "rows": "2:4", "cols": 3, "traps": "0.3,0.6", "potions": 0.2, "min_hp": "2:30"}
    out = stored / "generated"
    assert (
        db.generate(
            out, 30, **recipe, encoding="packed", solve=True, extras="hash", client=client
        ).rows_reused
        == 20
    )
    assert db.verify(out, all=True, client=client).rows_checked == 30


@pytest.mark.parametrize("sealed", [True, False])
@pytest.mark.parametrize("job", [{"extras": "route"}, {"extras": "hash", "overwrite": True}])
def test_a_solved_output_is_verified_and_added_to(stored, client, sealed, job):
    out, new = stored / "solved", write(stored / "other.parquet", {"dungeon": [[[-29]]]})
    assert db.verify(out, client=client).rows_checked == 5
    for name in () if sealed else ("seal.parquet", "_SUCCESS"):
        (out / name).unlink()
    with pytest.raises(db.DungeonBatchError, match=r"first.parquet.*come again in .*new.parquet"):
        db.solve(stored / "new.parquet", out, on_missing="keep", client=client, **job)
    db.solve(new, out, on_missing="keep", client=client, **job)
    assert results(read(out)) == [*ANSWERS, "ragged", 30]
    assert db.verify(out, client=client).rows_checked == 6


@pytest.mark.parametrize("on_missing", ["refuse", "keep", "by-directory"])
def test_parts_without_a_digest_are_made_again_once(solve, tmp_path, on_missing):
    solve(random_table(3), random_table(4, first=3), partition_size=1)
    as_format_2(tmp_path / "out")
    kept = parts(tmp_path / "out")[:1] if on_missing != "refuse" else []
    if kept:
        (tmp_path / "in/0.parquet").unlink()
    for reused in (3 * len(kept), 7):
        solve(tmp_path / "in", on_missing=on_missing)
        assert solve.summary.rows_reused == reused
        assert_solved(tmp_path / "out", 7)
    assert [part for part in parts(tmp_path / "out") if receipt(part)["format"] == 2] == kept


@pytest.mark.parametrize("keep", [None, "id", []])
def test_a_file_that_was_renamed_before_it_had_a_digest_is_not_doubled(solve, tmp_path, keep):
    solve(random_table(30), keep=keep)
    as_format_2(tmp_path / "out")
    (tmp_path / "in/0.parquet").rename(new := tmp_path / "in/new.parquet")
    if keep != []:  # with nothing but answers kept, only the file's size and time can tell
        write(new, random_table(30).take(list(range(29, -1, -1))))
    with pytest.raises(db.DungeonBatchError, match=r"0.parquet.*come again in .*new.parquet"):
        solve(new, keep=keep, on_missing="keep")
    write(new, random_table(30, first=30))
    assert len(solve(new, keep=keep, on_missing="keep")) == 60


def test_a_dry_run_names_the_parts_that_the_workers_make(stored, solve, client, tmp_path):
    plan = db.solve(stored / "new.parquet", tmp_path / "out", dry_run=True, client=client).plan
    solve(stored / "new.parquet")
    assert [part.name for part in parts(tmp_path / "out")] == [planned["part"] for planned in plan]


@pytest.fixture
def format_2(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/format-2", tmp_path / "stored")


DESIGNED = {"seed": 5, "size": "2,4", "split": "train=0.8,test=0.2", "extras": "hash,forward"}
GRIDLESS = {"seed": 6, "size": "5,7", "cells": "-9:6", "traps": 0.6, "potions": 0.3, "hard": "greedy"}
GRIDLESS |= {"extras": "hash", "drop": "dungeon", "no_timing": True}


@pytest.mark.parametrize(
    ("name", "options", "hashes"),  # the sum of the hashes of the 30 dungeons that release 1.1 draws
    [("generated", DESIGNED, -2014204340560901092), ("gridless", GRIDLESS, -2437022744619153961)],
)
def test_targets_of_format_2_grow_with_the_dungeons_that_they_had(
    format_2, client, tmp_path, name, options, hashes
):
    job, out = {**options, "target_hp": "3:12", "solve": True, "client": client}, format_2 / name
    assert db.verify(out, all=True, client=client).rows_checked == 20
    grown = db.generate(out, 30, **job)
    assert (grown.rows_reused, "gives the answers away" in grown.warnings[0]) == (20, True)
    assert db.verify(out, all=True, client=client).rows_checked == 30
    assert read(out)["grid_hash"].to_numpy().sum() == hashes
    assert not db.generate(tmp_path / "new", 30, **job).warnings
    assert read(tmp_path / "new")["grid_hash"].to_numpy().sum() != hashes


def test_json_lines_of_format_2_that_were_moved_or_carried_are_kept(format_2, client):
    out, new = format_2 / "solved", format_2 / "new.jsonl"
    new.write_text('{"id": 7, "dungeon": [[-29]]}')
    assert db.verify(out, all=True, client=client).rows_checked == 7
    assert db.solve(new, out, extras="route", on_missing="keep", client=client).rows_reused == 7
    db.solve(new, out, extras="hash", on_missing="keep", overwrite=True, client=client)
    assert results(read(out).sort_by("id")) == [*ANSWERS, "ragged", 10, 20, 30]


def test_an_output_of_format_3_keeps_its_history_and_knows_its_inputs(client, tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/format-3", tmp_path / "stored")
    out, job = (
        stored / "solved",
        {"partition_by": "day", "extras": "source", "on_missing": "keep", "client": client},
    )
    assert db.verify(out, client=client).rows_checked == 6
    with pytest.raises(db.DungeonBatchError, match="come again"):
        db.solve(
            write(tmp_path / "new/day=1/all.parquet", {"id": [2, 1, 0], "dungeon": GRIDS[2::-1]}), out, **job
        )
    assert db.solve(stored / "in", out, **job).rows_reused == 6
    table = pq.read_table(out).sort_by("id")
    assert (results(table), table["day"].to_pylist()) == ([*ANSWERS, "ragged", 10], [1, 1, 1, 2, 2, 2])
    assert table["source_file"][5].as_py() == str(stored / "in/day=2/d.parquet")
    assert db.generate(stored / "generated", 30, size=3, solve=True, client=client).rows_reused == 20
    assert db.verify(stored / "generated", client=client).rows_checked == 30
