"""Whole jobs on the formats that have no footer."""

import gzip
import json
import shutil

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.files import files_opened, parts, receipt, results, snapshot
from support.formats import grids_of, opened, saved

import dungeon_batch as db
from dungeon_batch.verification.reference import plain_dp

STACK = np.random.default_rng(0).integers(-20, 10, (600, 6, 6))
GRIDS = STACK.tolist()
ANSWERS = list(map(plain_dp.min_hp, GRIDS))
RECORDS = [{"id": k, "map": grid} for k, grid in enumerate(GRIDS)]
NOWHERE = {"scheduler_file": "/nonexistent/scheduler.json", "wait": 1}  # a run that needs a cluster fails


def as_lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


WRITERS = {
    "a.jsonl": lambda path: saved(path, as_lines(RECORDS)),
    "a.json.zst": lambda path: saved(path, pa.compress(json.dumps(RECORDS).encode(), "zstd", asbytes=True)),
    "a.csv.gz": lambda path: pd.DataFrame(RECORDS).to_csv(path),
    "a.txt": lambda path: saved(path, as_lines(GRIDS)),
    "a.npy": lambda path: np.save(path, STACK),
    "a.npz": lambda path: np.savez_compressed(path, maps=STACK, id=np.arange(len(STACK))),
    "a.feather": lambda path: pd.DataFrame(RECORDS).to_feather(path, chunksize=100),
}


@pytest.mark.parametrize("name", WRITERS)
def test_solve_verify_show_and_read(solve, client, tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    grids, out = opened(path).layout.column, tmp_path / "out"
    assert results(solve(path, drop=[grids], partition_size=2**16)) == ANSWERS
    assert db.verify(out, all=True, client=client).rows_checked == len(GRIDS)
    for shown in (out, path):
        assert db.show(str(shown), row=599).cells.tolist() == GRIDS[599]
    assert len(db.read(path).compute(scheduler="sync")) == len(GRIDS)


@pytest.mark.parametrize("name", WRITERS)
def test_a_remote_store(tmp_path, name):
    WRITERS[name](tmp_path / name)
    system, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}/{name}"
    system.pipe(url, (tmp_path / name).read_bytes())
    try:
        assert grids_of(url) == GRIDS
    finally:
        system.rm(url)


def test_a_large_file_is_cut_resumed_and_not_read_again(solve, tmp_path):
    path, out = saved(tmp_path / "in/a.jsonl", as_lines(RECORDS) * 12), tmp_path / "out"
    assert path.stat().st_size > 2**20  # so that the workers make the first pass
    assert results(solve(path, partition_size=2**18)) == ANSWERS * 12
    made = parts(out)
    assert len(made) > 3
    assert len(json.dumps(receipt(made[0]))) < 2000

    for lost in (made[1], out / "seal.parquet", out / "_SUCCESS"):
        lost.unlink()
    assert results(solve(path, partition_size=2**16)) == ANSWERS * 12
    assert solve.summary.partitions_reused == len(made) - 1

    before = snapshot(out)
    with files_opened() as opened:
        assert db.solve(path.parent, out, **NOWHERE).rows_reused == len(GRIDS) * 12
    assert (str(path) in opened, snapshot(out)) == (False, before)
    path.touch()
    with files_opened() as opened:
        assert len(solve(path)) == solve.summary.rows_reused
    assert str(path) in opened


def test_a_dry_run_needs_no_cluster(tmp_path):
    np.save(tmp_path / "a.npy", np.tile(STACK, (8, 1, 1)))
    summary = db.solve(tmp_path / "a.npy", tmp_path / "out", dry_run=True, **NOWHERE)
    assert summary.rows == 8 * len(STACK)
    assert summary.partitions > 1


def test_only_new_files_are_solved_and_damaged_ones_can_be_skipped(solve, tmp_path):
    saved(tmp_path / "in/a.jsonl", as_lines(RECORDS[:2]))
    saved(tmp_path / "in/blank.jsonl", "\n")
    solve(tmp_path / "in")
    saved(tmp_path / "in/b.jsonl", as_lines(RECORDS[2:4]))
    saved(tmp_path / "in/c.jsonl", as_lines(RECORDS[4:6])[:-9])
    with pytest.raises(db.DungeonBatchError, match=r"c.jsonl is damaged: line 2(.|\n)*skip_unreadable"):
        solve(tmp_path / "in")
    assert results(solve(tmp_path / "in", skip_unreadable=True)) == ANSWERS[:4]
    assert solve.summary.rows_reused == 4


def test_another_header_reads_the_file_again(solve, tmp_path):
    path = saved(tmp_path / "a.txt", "2 2\n-1 -2\n-3 -4\n")
    assert results(solve(path, header="size")) == [8]
    assert results(solve(path, header="none", overwrite=True)) == [3]


@pytest.mark.parametrize("extras", [[], ["source"]])
def test_bare_grids_say_where_they_came_from(solve, tmp_path, extras):
    path = saved(tmp_path / "in/tier=1/a.txt", as_lines(GRIDS[:2]))
    table = solve(tmp_path / "in", extras=extras)
    assert table.select(["tier", "source_file", "source_row"]).to_pylist() == [
        {"tier": "1", "source_file": str(path), "source_row": row} for row in (0, 1)
    ]


def test_moved_bare_grids_keep_their_parts(solve, tmp_path):
    saved(tmp_path / "in/a.txt", as_lines(GRIDS[:2]))
    solve(tmp_path / "in")
    shutil.move(tmp_path / "in", tmp_path / "moved")
    assert results(solve(tmp_path / "moved", on_missing="keep")) == ANSWERS[:2]


def test_a_field_of_mixed_types_reaches_the_output(solve, tmp_path):
    path = saved(tmp_path / "a.jsonl", as_lines({"grid": [[1]], "x": x} for x in (1, "a", None)))
    assert solve(path)["x"].to_pylist() == ["1", '"a"', None]
    assert len(db.read(tmp_path / "out").compute(scheduler="sync")) == 3


@pytest.mark.parametrize(("name", "most"), [("a.json", 128), ("a.txt", 32)])
def test_what_is_held_whole_has_a_limit(tmp_path, name, most):
    with (tmp_path / name).open("wb") as file:
        file.truncate(most * 2**20 + 1)
    with pytest.raises(db.DungeonBatchError, match=f"at most {most} MiB.*(jsonl|JSON Lines)"):
        opened(tmp_path / name)


def test_the_limit_counts_decompressed_bytes(tmp_path):
    with pytest.raises(db.DungeonBatchError, match="at most 32 MiB"):
        opened(saved(tmp_path / "a.txt.gz", gzip.compress(b"1 " * 2**20, 1) * 17))


@pytest.mark.parametrize("name", WRITERS)
def test_a_git_lfs_pointer_is_not_skipped_as_damage(tmp_path, name):
    path = saved(tmp_path / name, "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(db.DungeonBatchError, match="Git LFS pointer"):
        db.solve(path, tmp_path / "out", skip_unreadable=True, **NOWHERE)


def test_an_arrow_file_s_metadata_reaches_the_output(solve, tmp_path):
    table = pa.table({"id": [0], "grid": [[[1]]]}, metadata={"huggingface": "{}"})
    with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    assert solve(tmp_path / "a.arrow").schema.metadata[b"huggingface"] == b"{}"
