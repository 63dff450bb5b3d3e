from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.files import read

import dungeon_batch as db

SHARES = {"train": 0.7, "validation": 0.1, "test": 0.2}


def sides(grids, split=SHARES):
    return db.solve_frame(pa.table({"dungeon": grids}), split=split)["split"].to_pylist()


def test_shares_are_met_and_twins_stay_together():
    grids = np.random.default_rng(0).integers(-9, 9, (5000, 2, 3))
    upright = sides(grids.tolist())
    assert upright == sides(grids.transpose(0, 2, 1).tolist(), "test=.2, validation = 0.1,train=0.7,none=0")
    assert {name: rows / 5000 for name, rows in Counter(upright).items()} == pytest.approx(SHARES, abs=0.02)


def test_the_side_of_a_grid_never_changes():
    """Their hashes are at 0.10, 0.68, 0.15 and 0.42 of the way to 2^64."""
    grids = [[[0]], [[0, 0]], [[-2, -3], [-5, 10]], [[-(2**31), 1, 2]], [[1], []]]
    assert sides(grids, "b=0.3,c=0.58,a=0.12") == ["a", "c", "b", "c", None]


def test_generate_solve_and_solve_frame_agree(client, solve, tmp_path):
    db.generate(tmp_path / "made", 200, size=2, solve=True, split=SHARES, client=client)
    made = read(tmp_path / "made")
    solved = solve(made.select(["dungeon"]), split=SHARES, prefix="new_")
    frame = db.solve_frame(pd.DataFrame({"dungeon": made["dungeon"].to_pylist()}), split=SHARES)
    assert made["split"].to_pylist() == solved["new_split"].to_pylist() == frame["split"].tolist()
    assert "grid_hash" not in made.column_names
    with pytest.raises(db.DungeonBatchError, match=r'another job \(made with `split=.*, not `split="a=1.0"`'):
        db.generate(tmp_path / "made", 200, size=2, solve=True, split="a=1", client=client)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("train=0.8,test=0.1", "add up to 0.9"),
        ("train=80,test=20", "shares from 0 to 1"),
        ("a=0.5,a=0.5", "each name once"),
        *(
            (split, "such as train=0.9")
            for split in ["", "a", "=1", "a=b=1", "a=nan", 0.5, {1: 1}, {"a": None}]
        ),
    ],
)
def test_bad_splits(split, message):
    with pytest.raises(db.DungeonBatchError, match=message):
        sides([[[0]]], split)
