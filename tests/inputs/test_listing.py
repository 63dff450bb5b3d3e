"""Finding files."""

import gzip
import os
from pathlib import Path

import pytest
from support.files import random_table, results, write

import dungeon_batch as db
from dungeon_batch.engine.storage.local import LocalStore
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.inputs.find import find


def lay(folder, *names):
    """A name that ends in ! holds Parquet, and any other holds text."""
    for name in names:
        path = write(folder / name.removesuffix("!"), random_table(1))
        if not name.endswith("!"):
            path.write_text("[[1, 2]]")
    return folder


def listing(*inputs, **options):
    return find(Stores(), list(map(str, inputs)), **options)


def formats(*inputs, **options):
    return {file.entry.name: file.format for file in listing(*inputs, **options).files}


def test_finding_files(solve, tmp_path):
    folder = tmp_path / "données [1] *"
    for k, name in enumerate(
        ["a b.parquet", "deep/er/é.Parquet", "_tmp/x.parquet", ".x.parquet", "named.bin"]
    ):
        write(folder / name, random_table(1, first=k))
    write(folder / "none.parquet", random_table(0))
    for name in ("_SUCCESS", ".a.crc", "notes.txt"):
        (folder / name).write_text("x")
    (folder / "again.parquet").symlink_to(folder / "a b.parquet")
    (folder / "deep/circle").symlink_to(folder)
    (folder / "deep/er/circle").symlink_to(folder)
    assert solve(folder, folder / "named.bin", folder / "a b.parquet").sort_by("id")["id"].to_pylist() == [
        0,
        1,
        4,
    ]
    assert solve(f"{folder}/**/*.[pP]arquet", on_missing="drop").sort_by("id")["id"].to_pylist() == [0, 1]
    assert solve(f"{folder}/_t*/x.*", on_missing="drop")["id"].to_pylist() == [2]
    assert solve(f"{folder}/d*/er/**", on_missing="drop").sort_by("id")["id"].to_pylist() == [0, 1]


def test_hive_keys_keep_their_text_and_can_give_the_shape(solve, tmp_path):
    for tier in ("01", "a%2Fb%20c", "__HIVE_DEFAULT_PARTITION__"):
        write(
            tmp_path / f"in/tier={tier}/rows=2/ID=9/x.parquet",
            {"id": [1], "grid": [[-2, -3, -5, 10]], "cols": [2]},
        )
    expanded = sorted((tmp_path / "in").rglob("*.parquet"))
    for inputs in ([tmp_path / "in"], expanded):
        table = solve(*inputs)
        assert sorted(table["tier"].to_pylist(), key=str) == ["01", None, "a/b c"]
        assert (results(table), table["id"].to_pylist(), "ID" in table.column_names) == (
            [6] * 3,
            [1] * 3,
            False,
        )
    assert solve.summary.rows_reused == 3


@pytest.mark.parametrize(
    ("names", "target", "format", "expected"),
    [
        (["a.parquet!", "b.csv", "c.jsonl"], "", "csv", {"b.csv": "csv"}),
        (
            ["a.csv", "x/b.TSV.gz", "README.txt", "LICENSE", "run.py"],
            "",
            None,
            {"a.csv": "csv", "b.TSV.gz": "csv"},
        ),
        (["d.arrow", "cache-1f.arrow", "dataset_info.json"], "", None, {"d.arrow": "arrow"}),
        (["state.json"], "", None, {"state.json": "json"}),
        (["part-0.json", "_SUCCESS"], "", "jsonl", {"part-0.json": "jsonl"}),
        (["a.csv", "b.jsonl"], "*.csv", None, {"a.csv": "csv"}),
        (["a.data!", "b.csv"], "*.data", None, {"a.data": "parquet"}),
        (["a.csv!"], "a.csv", None, {"a.csv": "parquet"}),
        (["a.csv!"], "*.csv", None, {"a.csv": "parquet"}),
        (["a.parquet"], "a.parquet", "text", {"a.parquet": "text"}),
    ],
)
def test_an_input_yields_one_format(tmp_path, names, target, format, expected):
    assert formats(lay(tmp_path, *names) / target, format=format) == expected


def test_several_formats_or_none_are_refused(tmp_path):
    with pytest.raises(db.DungeonBatchError, match=r"csv \(a.csv\), jsonl \(b.jsonl\).*`format`"):
        listing(lay(tmp_path, "a.csv", "b.jsonl"))
    with pytest.raises(db.DungeonBatchError, match=r"no file to read.*a\.csv"):
        listing(tmp_path, format="npy")


SIDECARS = {
    "config.json": '{"level": "info", "cells": "-15:5", "size": [16, 16]}',
    "broken.json": "{ // a comment",
    "scores.csv": "id,score\n1,7\n2,9\n",
    "version.txt": "3\n",
    "todo.txt": "see [1]\nand more\n",
}


@pytest.mark.parametrize("data", ["a.parquet!", "a.jsonl"])
def test_sidecars_are_passed_over_and_dungeons_in_another_format_are_not(tmp_path, data):
    lay(tmp_path, data)
    for name, text in SIDECARS.items():
        (tmp_path / name).write_text(text)
    if data == "a.jsonl":
        write(tmp_path / "stats.parquet", {"mean": [0.5]})
    assert list(formats(tmp_path)) == [data.removesuffix("!")]
    for name, text in {"b.csv": "1,-2\n3,4", "b.json": '{"map": [[1]]}', "b.txt": "2 2\n1 2\n3 4"}.items():
        (tmp_path / name).write_text(text)
        with pytest.raises(db.DungeonBatchError, match=rf"several formats.*\({name}\).*`format`"):
            listing(tmp_path)
        (tmp_path / name).unlink()


def test_parquet_is_known_by_its_bytes_where_the_name_leaves_doubt(tmp_path):
    taken = ["000000_0", "000001_0.gz", "a.parquet.snappy", "b.PARQUET.gzip", "c.pq.zst", "part-0.c000"]
    others = ["a.parquet.bak", "a.parquet.1", "000000_0~"]
    lay(tmp_path, *(f"{name}!" for name in taken + others), "Makefile")
    (tmp_path / "whole.parquet.gz").write_bytes(gzip.compress((tmp_path / "000000_0").read_bytes()))
    assert formats(tmp_path) == dict.fromkeys(taken, "parquet")
    assert listing(tmp_path).warnings[0].startswith("Passed over 5 paths")


def test_what_is_left_out_is_counted_and_sampled(tmp_path):
    lay(tmp_path, "in/a.parquet!", "in/_SUCCESS", "in/.a.parquet.crc", "in/._a.parquet", "in/.git/config")
    assert listing(tmp_path / "in", tmp_path / "in/a.parquet", tmp_path / "in/*").warnings == []

    lay(
        tmp_path / "in",
        "_b.parquet!",
        "_temporary/c.parquet!",
        "named.bin!",
        *(f"z{k}.bak" for k in range(9)),
    )
    (tmp_path / "in/b.parquet").symlink_to("a.parquet")
    (tmp_path / "in/circle").symlink_to(".")
    passed, links = listing(tmp_path / "in", tmp_path / "in/named.bin").warnings
    assert all(words in passed for words in ("11 paths", "_b.parquet", "_temporary", "z0.bak", "and 6 more"))
    assert all(words in links for words in ("2 second links", "in/b.parquet", "in/circle"))


@pytest.mark.timeout(60)
def test_a_pipe_is_never_opened(solve, tmp_path):
    folder = lay(tmp_path / "in", "a.parquet!")
    os.mkfifo(folder / "pipe")
    assert "in/pipe" in listing(folder).warnings[0]
    os.mkfifo(folder / "seal.parquet")
    for target in (folder, folder / "pipe", Path(os.devnull)):
        with pytest.raises(db.DungeonBatchError, match="is a pipe, a device or a socket"):
            solve(target, skip_unreadable=True)
    with pytest.raises(db.DungeonBatchError, match="is a pipe"):
        Stores().of("/").open(str(folder / "pipe"), 0)


def test_a_name_that_is_not_utf8_is_refused(tmp_path):
    good = write(tmp_path / "a.parquet", random_table(1))
    with pytest.raises(db.DungeonBatchError, match=r"out\\udcff.*not UTF-8"):
        db.solve(good, tmp_path / "out\udcff")
    good.rename(tmp_path / "\udcff.parquet")
    with pytest.raises(db.DungeonBatchError, match="not UTF-8"):
        listing(tmp_path)


def test_the_requests_to_a_store_do_not_grow_with_a_directory_s_files(tmp_path):
    requests = []

    class Recording(LocalStore):
        def real(self, path):
            requests.append(path)
            return super().real(path)

        def stat(self, path):
            requests.append(path)
            return super().stat(path)

    class RecordingStores(Stores):
        def of(self, path):
            return Recording()

    def requests_for(files):
        for k in range(files):
            (tmp_path / f"{k}.parquet").touch()
        requests.clear()
        assert len(find(RecordingStores(), [str(tmp_path)]).files) == files
        return len(requests)

    assert 0 < requests_for(2) == requests_for(200)
