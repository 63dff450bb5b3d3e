"""The training config, and the examples of docs/datasets.md that are not run as plain Python."""

import os
import re
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec

import duckdb
import pandas as pd
import pytest
from support.files import ROOT

import dungeon_batch as db
from dungeon_batch.cli.config import Config

PAGE = (ROOT / "docs/datasets.md").read_text()


@pytest.fixture
def benchmark(client, tmp_path, monkeypatch):
    """The first rows of the training config, where the page's examples look for them."""

    def make(**changes):
        options = Config([str(ROOT / "configs/training.toml")]).keywords("generate")
        db.generate(**options | {"output": "benchmark", "count": 500, "client": client} | changes)
        return pd.read_parquet("benchmark")

    monkeypatch.chdir(tmp_path)
    return make


def test_the_training_config_is_balanced(benchmark):
    frame = benchmark()
    assert Counter(frame["min_hp"]) == dict.fromkeys(range(1, 101), 5)
    assert set(frame["split"]) == {"train", "validation", "test"}


def test_the_duckdb_lines(benchmark):
    frame = benchmark(size=2, cells="-2:1", target_hp="1:7")  # small grids repeat
    with duckdb.connect() as connection:
        for statement in re.findall(r"```sql\n(.*?)```", PAGE, re.S):
            connection.execute(statement)
    firsts = frame.drop_duplicates("grid_hash")["id"].tolist()
    assert sorted(pd.read_parquet("unique.parquet")["id"]) == firsts
    assert len(firsts) < len(frame)
    hardest = frame.sort_values(["min_hp", "id"], ascending=[False, True])[:100]
    assert pd.read_csv("hardest.csv")["id"].tolist() == hardest["id"].tolist()
    for side, rows in frame.groupby("split"):
        assert sorted(pd.read_parquet(f"by_split/split={side}")["id"]) == rows["id"].tolist()


@pytest.mark.skipif(not find_spec("datasets"), reason="needs: pip install datasets")
def test_the_hugging_face_example(benchmark, tmp_path):
    counts = Counter(benchmark()["split"])
    (example,) = re.findall(r"```py\n(.*?)```", PAGE, re.S)
    check = (
        f"assert sides.num_rows == {dict(counts)}\nassert len(sides['test'][0]['dungeon'][0]) in (8, 12, 16)"
    )
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", example + check], env=offline, check=True, timeout=120)
