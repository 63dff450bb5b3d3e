"""Folders as `save_to_disk` leaves them."""

import json

import pyarrow as pa
import pytest
from support.files import random_table, read

import dungeon_batch as db


def save(folder, shards, first=0):
    """Two rows a shard. What the folder held stays, as it does with the library."""
    folder.mkdir(parents=True, exist_ok=True)
    names = [f"data-{k:05}-of-{shards:05}.arrow" for k in range(shards)]
    for k, name in enumerate(names):
        table = random_table(2, first=first + 2 * k)
        with pa.ipc.new_stream(folder / name, table.schema) as writer:
            writer.write(table)
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in names]}))
    (folder / "dataset_info.json").write_text("{}")
    return folder


def list_splits(folder, *splits):
    (folder / "dataset_dict.json").write_text(json.dumps({"splits": splits}))
    return folder


def ids(path, **options):
    return db.read(path, **options)["id"].compute(scheduler="sync").tolist()


@pytest.mark.parametrize("way", ["", "saved", "saved/*", "saved/*.arrow"])
def test_shards_of_an_earlier_save_are_left_out(tmp_path, client, way):
    save(tmp_path / "in/saved", 3, first=100)
    save(tmp_path / "in/saved", 2)
    summary = db.solve(tmp_path / "in" / way, tmp_path / "out", client=client)
    assert read(tmp_path / "out")["id"].to_pylist() == [0, 1, 2, 3]
    assert "Hugging Face dataset: left out 3 of its files" in " ".join(summary.notes)
    assert len(ids(tmp_path / "in" / way, as_files=True)) == 10


def test_only_the_listed_splits_count(tmp_path):
    for k, split in enumerate(["old", "test", "train"]):
        save(tmp_path / split, 1, first=2 * k)
    assert ids(list_splits(tmp_path, "train", "test")) == [2, 3, 4, 5]
    assert ids(tmp_path / "train") == [4, 5]
    with pytest.raises(db.DungeonBatchError, match="both with splits and without"):
        ids(save(tmp_path, 1))


def test_a_missing_shard_or_split_is_refused(tmp_path):
    (save(tmp_path / "train", 2) / "data-00001-of-00002.arrow").unlink()
    with pytest.raises(db.DungeonBatchError, match="not found in it: data-00001-of-00002"):
        ids(tmp_path / "train")
    assert ids(tmp_path / "train/data-00000-of-00002.arrow") == [0, 1]
    with pytest.raises(db.DungeonBatchError, match=r"test/state\.json is missing"):
        ids(list_splits(tmp_path, "train", "test"))


def test_a_damaged_list_of_shards_is_refused(tmp_path):
    (save(tmp_path, 1) / "state.json").write_text("{}")
    with pytest.raises(db.DungeonBatchError, match=r"cannot be read.*_data_files"):
        ids(tmp_path)
