"""What earlier releases stored still opens. Never make the files in tests/stored again."""

import json
import pickle
import shutil

import pyarrow.parquet as pq
import pytest
from support.files import ANSWERS, ROOT, parts, read, receipt, results

import dungeon_batch as db
from dungeon_batch.outputs import receipts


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


def test_a_solved_output_is_verified_and_added_to(stored, client):
    out = stored / "solved"
    assert db.verify(out, all=True, client=client).rows_checked == 5
    for is_first in (True, False):
        summary = db.solve(stored / "new.parquet", out, extras="route", on_missing="keep", client=client)
        assert any("Run verify" in warning for warning in summary.warnings) == is_first
    assert results(read(out)) == [*ANSWERS, "ragged", *ANSWERS]


def test_even_a_quiet_run_over_an_unfinished_output_advises_verify(stored, client, capsys):
    out = stored / "solved"
    for name in ("seal.parquet", "_SUCCESS"):
        (out / name).unlink()
    db.solve(stored / "new.parquet", out, extras="route", on_missing="keep", quiet=True, client=client)
    assert "Run verify" in capsys.readouterr().err


def test_a_job_with_no_new_option_names_its_parts_as_release_1_0_did(stored):
    (part,) = parts(stored / "solved")
    record = receipts.decode(pq.read_metadata(part).metadata, str(part))
    on_a_worker = pickle.loads(pickle.dumps(record))
    assert receipts.solved_part_name(on_a_worker.settings, on_a_worker.source, 0) == part.name
    assert json.loads(receipts.encode(on_a_worker)[receipts.KEY]) == receipt(part)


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
    assert db.generate(out, 30, **job).rows_reused == 20
    assert db.verify(out, all=True, client=client).rows_checked == 30
    assert read(out)["grid_hash"].to_numpy().sum() == hashes
    db.generate(tmp_path / "new", 30, **job)
    assert read(tmp_path / "new")["grid_hash"].to_numpy().sum() != hashes


def test_json_lines_of_format_2_that_were_moved_or_carried_are_kept(format_2, client):
    out, new = format_2 / "solved", format_2 / "new.jsonl"
    new.write_text('{"id": 7, "dungeon": [[-29]]}')
    assert db.verify(out, all=True, client=client).rows_checked == 7
    assert db.solve(new, out, extras="route", on_missing="keep", client=client).rows_reused == 7
    db.solve(new, out, extras="hash", on_missing="keep", overwrite=True, client=client)
    assert results(read(out).sort_by("id")) == [*ANSWERS, "ragged", 10, 20, 30]
