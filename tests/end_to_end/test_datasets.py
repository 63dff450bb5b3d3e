"""The example configs, and what the examples of docs/how-to/training-set.md make."""

import json
import re
from collections import Counter
from itertools import product
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from support.files import ROOT
from support.manual import example

import dungeon_batch as db
from dungeon_batch.cli.config import Config
from dungeon_batch.solver.labels.catalogue import SHORTCUTS
from dungeon_batch.verification.reference import plain_dp

PAGE = "docs/how-to/training-set.md"


def generate_training_set(output, client, **changes):
    options = Config([str(ROOT / "configs/training.toml")]).keywords("generate")
    db.generate(**options | {"output": output, "count": 300, "client": client} | changes)
    return pd.read_parquet(output)


@pytest.fixture(autouse=True)
def _relative_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def training_set(client, tmp_path_factory):
    """The directory and the frame of the training config's first rows."""
    output = tmp_path_factory.mktemp("training")
    return output, generate_training_set(output, client)


@pytest.fixture
def benchmark(training_set):
    """The frame of those rows, which also lie where the page's examples look for them."""
    Path("benchmark").symlink_to(training_set[0])
    return training_set[1]


def run_example(heading, replacements=None):
    """Run the example under a heading, with some patterns replaced, and return its variables."""
    code = example(PAGE, heading)
    for pattern, new in (replacements or {}).items():
        (old,) = re.findall(pattern, code)
        code = code.replace(old, new)
    exec(code, variables := {"db": db, "np": np})  # the imports of the earlier examples
    return variables


def test_the_training_config_is_balanced_and_defeats_every_shortcut(benchmark):
    assert Counter(benchmark["min_hp"]) == dict.fromkeys(range(101, 201), 3)
    assert set(benchmark["split"]) == {"train", "validation", "test"}
    assert not any((benchmark[f"{name}_hp"] == benchmark["min_hp"]).any() for name in SHORTCUTS)


def test_the_page_begins_with_the_training_config(training_set):
    run_example("A balanced benchmark", {"count=1_000": "count=50"})
    assert pd.read_parquet("benchmark")["grid_hash"].tolist() == training_set[1]["grid_hash"].tolist()[:50]


def test_the_sweep_config_has_a_group_for_each_mix(client):
    config = Config([str(ROOT / "configs/sweep.toml")])
    made = db.generate(**config.keywords("generate") | {"count": 2000, "client": client})
    groups = db.report(made.output, **config.keywords("report"), client=client).groups
    assert len(groups) == Path("data/sweep.html").read_text().count("<path") == 27


def test_the_numpy_example_marks_each_dungeons_own_cells(benchmark):
    run_example("To NumPy")
    with np.load("train.npz") as saved:
        grids, masks, answers = saved["grids"], saved["mask"], saved["answers"]
    own = [grid[mask].reshape(mask[:, 0].sum(), -1).tolist() for grid, mask in zip(grids, masks, strict=True)]
    assert list(map(plain_dp.min_hp, own)) == answers.tolist()
    assert {len(grid) for grid in own} == {12, 16, 20}


def test_each_prompt_holds_the_grid_of_its_answer(benchmark):
    run_example("Prompts and answers as JSON Lines")
    for side, rows in benchmark.groupby("split"):
        records = list(map(json.loads, Path(f"{side}.jsonl").read_text().splitlines()))
        assert [record["id"] for record in records] == rows["id"].tolist()
        for record in records:
            assert plain_dp.min_hp(json.loads(record["prompt"].splitlines()[-1])) == record["answer"]


def test_scoring_counts_right_replies_by_difficulty(benchmark):
    frame = benchmark.query("split == 'test'")
    numbers = [str(answer) if answer <= 150 else "no idea" for answer in frame["min_hp"]]
    steps = [" ".join(row.route.lower()) + "\n" if row.rows == 12 else "left" for row in frame.itertuples()]
    replies = {'"150"': repr(numbers), r'\["r, d, ".*': repr(steps)}
    scores = run_example("Score numbers and routes by difficulty", replies)["scores"]
    assert len(scores) > 8
    for (rows, difficulty), score in scores.iterrows():
        assert (score["number"], score["route"]) == (difficulty.right <= 150, rows == 12)


def test_the_larger_test_grids_have_the_same_answers():
    run_example("Larger grids for the test", {"count=200": "count=100", "count=1_000": "count=200"})
    train, test = pd.read_parquet("small_train"), pd.read_parquet("large_test")
    assert train["rows"].max() < test["rows"].min()
    assert Counter(train["min_hp"]) == Counter(test["min_hp"].tolist() * 2)


def test_the_judges_files_agree():
    run_example("Test files for a judge")
    cases = list(Path("judge").glob("*.in"))
    assert len(cases) == 20
    for case in cases:
        shape, *grid = (list(map(int, line.split())) for line in case.read_text().splitlines())
        assert list(np.shape(grid)) == shape
        assert case.with_suffix(".out").read_text() == f"{plain_dp.min_hp(grid)}\n"


@pytest.mark.parametrize("level", [[[-2, -1], [1, -2]], [[2, -1], [1, 0]], [[-3, 4], [0, -4]]])
def test_no_edit_is_smaller_than_the_examples(level):
    with_answer = run_example("The smallest edit that gives a level an answer")["with_answer"]
    least = {}
    for changes in sorted(product(range(-5, 6), repeat=4), key=lambda each: sum(map(abs, each))):
        edited = (level + np.reshape(changes, (2, 2))).tolist()
        least.setdefault(plain_dp.min_hp(edited), sum(map(abs, changes)))
    for target in range(1, 5):
        edited = with_answer(level, target)
        assert (plain_dp.min_hp(edited), abs(np.subtract(edited, level)).sum()) == (target, least[target])


def test_the_duckdb_lines(client):
    repeating = {"size": 2, "cells": "-2:1", "target_hp": "1:7", "hard": None}
    frame = generate_training_set("benchmark", client, **repeating)
    with duckdb.connect() as connection:
        connection.execute(example(PAGE, "With DuckDB"))
    firsts = frame.drop_duplicates("grid_hash")["id"].tolist()
    assert sorted(pd.read_parquet("unique.parquet")["id"]) == firsts
    assert len(firsts) < len(frame)
    hardest = frame.sort_values(["min_hp", "id"], ascending=[False, True])[:100]
    assert pd.read_csv("hardest.csv")["id"].tolist() == hardest["id"].tolist()
    for side, rows in frame.groupby("split"):
        assert sorted(pd.read_parquet(f"by_split/split={side}")["id"]) == rows["id"].tolist()
