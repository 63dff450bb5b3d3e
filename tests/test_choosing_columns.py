"""One rule chooses the column of dungeons, in every format and frame."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather
from support.files import write
from support.formats import grids_of, opened, saved

import dungeon_batch as db

GRID, PATH, ANSWER = [[-2, -3], [-5, 10]], [[0, 0], [0, 1], [1, 1]], 6
FLAT = {"tiles": [-2, -3, -5, 10], "rows": 2, "cols": 2}


def from_file(name, save):
    def answers(folder, record, **options):
        save(folder / name, record)
        return list(map(db.min_hp, grids_of(folder / name, **options)))

    return answers


def from_frame(make):
    return lambda _, record, **options: list(np.array(db.solve_frame(make([record]), **options)["min_hp"]))


@pytest.fixture(
    params={
        "parquet": from_file("a.parquet", lambda path, record: write(path, pa.Table.from_pylist([record]))),
        "arrow": from_file(
            "a.arrow", lambda path, record: feather.write_feather(pa.Table.from_pylist([record]), path)
        ),
        "jsonl": from_file("a.jsonl", lambda path, record: saved(path, json.dumps(record))),
        "table": from_frame(pa.Table.from_pylist),
        "pandas": from_frame(pd.DataFrame),
        "polars": from_frame(pl.DataFrame),
    }.items(),
    ids=lambda door: door[0],
)
def answers(request, tmp_path):
    return lambda record, **options: request.param[1](tmp_path, record, **options)


@pytest.mark.parametrize(
    "record",
    [
        {"path": PATH, "Grid": f"grid = {GRID}"},
        {"path": PATH, "level": "-2 -3\n-5 10"},
        {"level": "easy", "map": GRID},
        {"board": "A1", "grid": GRID},
        {"name": "cave 3", "map": str(GRID), "day": "2024-01-01"},
        {"id": 1, "metadata": {"index": 0, "matrix": GRID}},
        FLAT,
    ],
    ids=str,
)
def test_a_usual_name_or_the_only_candidate_is_taken(answers, record):
    assert answers(record) == [ANSWER]


@pytest.mark.parametrize(
    ("record", "column"),
    [
        ({"map": str(GRID), "path": PATH}, "MAP"),
        ({"map": "-2 -3; -5 10", "path": PATH}, "map"),
        ({"map": "-5 0", "path": PATH}, "map"),
        ({**FLAT, "path": PATH}, "tiles"),
        ({"metadata": {"index": 0, "matrix": GRID}, "path": PATH}, "Metadata.Matrix"),
        ({"task": {"before": GRID, "after": PATH}}, "task.before"),
    ],
    ids=str,
)
def test_with_a_rival_the_job_asks(answers, record, column):
    with pytest.raises(db.DungeonBatchError, match=f'Several columns.*"{column.lower()}".*`column`'):
        answers(record)
    assert answers(record, column=column) == [ANSWER]


def test_a_text_that_only_could_be_a_grid_is_not_taken(answers):
    with pytest.raises(db.DungeonBatchError, match='No column looks like dungeons, unless "position" does'):
        answers({"name": "cave", "position": "3,4"})


def test_arrays_follow_the_same_rule(tmp_path):
    np.savez(tmp_path / "a.npz", Map=[GRID], path=[PATH])
    with pytest.raises(db.DungeonBatchError, match="Several arrays"):
        grids_of(tmp_path / "a.npz")
    assert grids_of(tmp_path / "a.npz", column="mAP") == [GRID]


@pytest.mark.parametrize(
    ("record", "description"),
    [
        ({"grid": GRID}, '"grid" as nested lists'),
        ({"task": FLAT}, '"task.tiles" as flat lists, shaped by "rows" and "cols"'),
        ({"grid": "1 3\n1 2 3"}, '"grid" as text that begins with its size'),
    ],
)
def test_a_layout_says_what_is_read(tmp_path, record, description):
    path = write(tmp_path / "a.parquet", pa.Table.from_pylist([record]))
    assert opened(path, column=next(iter(record))).layout.describe() == description
