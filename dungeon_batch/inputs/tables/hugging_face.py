"""A folder from Hugging Face's `save_to_disk`. Saving over one leaves the shards and splits that it had."""

import msgspec

from dungeon_batch.inputs.tables.table import Keys, NotPlainFiles, Snapshot, TableFormat
from dungeon_batch.inputs.tree import Tree
from dungeon_batch.stores.paths import is_top, parent

_STATE, _INFO, _SPLITS = "state.json", "dataset_info.json", "dataset_dict.json"


class _Shard(msgspec.Struct):
    filename: str


class _State(msgspec.Struct):
    shards: list[_Shard] = msgspec.field(name="_data_files")


class _Splits(msgspec.Struct):
    splits: list[str]


def is_root(tree: Tree, directory: str) -> bool:
    """A split belongs to the folder above it, which says whether it is still one."""
    if not _is_dataset(tree, directory):
        return _has_splits(tree, directory)
    return is_top(directory) or not _has_splits(tree, parent(directory))


def _is_dataset(tree: Tree, directory: str) -> bool:
    return tree.among(directory, [_STATE, _INFO]).keys() == {_STATE, _INFO}


def _has_splits(tree: Tree, directory: str) -> bool:
    return bool(tree.among(directory, [_SPLITS]))


def snapshot(tree: Tree, root: str) -> Snapshot:
    folders = [""]
    if _has_splits(tree, root):
        if _is_dataset(tree, root):
            raise NotPlainFiles("it was saved both with splits and without, so either may be the older")
        index = msgspec.json.decode(_text(tree, root, _SPLITS), type=_Splits)
        folders = [f"{split}/" for split in index.splits]
    files: dict[str, Keys] = {}
    for folder in folders:
        state = msgspec.json.decode(_text(tree, root, folder + _STATE), type=_State)
        files.update((folder + shard.filename, ()) for shard in state.shards)
    return Snapshot(files, skips_dead=True)


def _text(tree: Tree, root: str, name: str) -> bytes:
    if (entry := tree.stores.stat(f"{root}/{name}")) is None:
        raise NotPlainFiles(f"{name} is missing")
    return tree.contents(entry)


FORMAT = TableFormat("a Hugging Face dataset", _STATE, snapshot, holds="arrow")
