"""Every kind of work on worker processes, which share no memory and no working directory with the caller.

The other tests' workers are threads, where a task could come to depend on the caller's state unnoticed.
"""

import json

import dask.array as da
import numpy as np
import polars as pl
import pytest
from support import s3
from support.files import assert_solved, random_table, read, results, write

import dungeon_batch as db
from dungeon_batch.verification.reference import plain_dp

WORKERS = {"w0", "w1"}


@pytest.fixture(autouse=True)
def _relative_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def answers(table):
    return list(map(plain_dp.min_hp, table["dungeon"].to_pylist()))


@pytest.mark.parametrize(
    "recipe",
    [
        {"size": "3,5", "traps": 0.6, "target_hp": "3:12", "split": "train=0.8,test=0.2"},
        {"generator": lambda rng, count: rng.integers(-9, 5, (count, 3, 4))},
    ],
    ids=["built in", "a user's function"],
)
def test_generate_verify_and_report(process_client, tmp_path, recipe):
    db.generate("out", 200, solve=True, extras="route,hash", client=process_client, **recipe)
    assert_solved(tmp_path / "out", 200)
    assert set(read("out")["worker"].to_pylist()) <= WORKERS
    assert db.verify("out", all=True, client=process_client).rows_checked == 200
    assert db.report("out", html="report.html", client=process_client).solved == 200


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "jsonl", "csv", "npy"])
def test_solve_then_solve_the_parts_of_an_archived_input_again(process_client, tmp_path, suffix):
    table, path = random_table(1100), tmp_path / f"a.{suffix}"
    grids = table["dungeon"].to_pylist()
    # Text files are over 1 MiB, so that the workers also count their rows.
    texts = pl.DataFrame({"dungeon": list(map(json.dumps, grids)), "note": "x" * 1000})
    writers = {"arrow": texts.write_ipc, "jsonl": texts.write_ndjson, "csv": texts.write_csv}
    writers |= {"parquet": lambda path: write(path, table), "npy": lambda path: np.save(path, grids)}
    writers[suffix](path)
    db.solve(path.name, "out", client=process_client)
    assert results(read("out")) == answers(table)
    assert db.verify("out", client=process_client).rows_checked == 1100
    path.unlink()
    db.solve(path.name, "out", on_missing="keep", overwrite=True, extras="route", client=process_client)
    assert (results(read("out")), read("out")["route"].null_count) == (answers(table), 0)


def test_dask_frames_and_arrays(process_client, tmp_path):
    write(tmp_path / "a.parquet", table := random_table(30), row_group_size=10)
    frame = db.solve_frame(db.read("a.parquet"), extras="route")
    solved = process_client.compute(frame).result()
    assert (solved["min_hp"].tolist(), set(solved["worker"]) <= WORKERS) == (answers(table), True)
    frame.shuffle("id").to_parquet(tmp_path / "out", compute_kwargs={"scheduler": process_client})
    assert results(read("out").sort_by("id")) == answers(table)
    stack = da.from_array(np.array(table["dungeon"].to_pylist()), 9)
    assert process_client.compute(db.solve_array(stack)).result().tolist() == answers(table)


def test_storage_options_reach_the_workers(process_client):
    with s3.moto_server() as options:
        s3.exercise(options, process_client)
