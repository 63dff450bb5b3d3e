"""What earlier releases stored still opens. Never make the files in tests/stored again."""

import shutil

import pytest
from support.files import ANSWERS, ROOT, read, results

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


def test_a_solved_output_is_verified_and_added_to(stored, client):
    out = stored / "solved"
    assert db.verify(out, all=True, client=client).rows_checked == 5
    db.solve(stored / "new.parquet", out, extras="route", on_missing="keep", client=client)
    assert results(read(out)) == [*ANSWERS, "ragged", *ANSWERS]
