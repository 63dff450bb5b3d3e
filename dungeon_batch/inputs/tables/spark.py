"""Spark's commit logs: the streaming sink's and Databricks'. A write that was tried twice leaves its rows twice."""

import re
from urllib.parse import unquote

import msgspec

from dungeon_batch.inputs.tables.table import Keys, NotPlainFiles, Snapshot, TableFormat
from dungeon_batch.inputs.tree import Tree

_LOG = "_spark_metadata"
_BATCH = re.compile(r"(\d+)(\.compact)?")  # a compact one repeats all before it
TRANSACTION = re.compile(r"-tid-(\d+)-")  # in the name of a file that Databricks wrote


class _File(msgspec.Struct):
    path: str
    action: str = "add"


class _Commit(msgspec.Struct):
    added: list[str] = []
    removed: list[str] = []


def snapshot(tree: Tree, root: str) -> Snapshot:
    batches, first = {}, 0
    for entry in tree.children(f"{root}/{_LOG}"):
        if match := _BATCH.fullmatch(entry.name):
            batches[int(match[1])] = entry
            if match[2]:
                first = max(first, int(match[1]))
    current = [batches[number] for number in sorted(batches) if number >= first]
    files: dict[str, Keys] = {}
    for text in tree.stores.of(root).in_parallel(tree.contents, current):
        version, _, lines = text.partition(b"\n")
        if version.strip() != b"v1":
            raise NotPlainFiles("its log is not of version 1")
        for file in msgspec.json.Decoder(_File).decode_lines(lines):
            if file.action == "add":
                files[_from_root(file.path, root)] = ()
            else:
                files.pop(_from_root(file.path, root), None)
    return Snapshot(files)


def _from_root(uri: str, root: str) -> str:
    """The log has addresses from before any move. Below the root there are only key=value directories."""
    *directories, name = unquote(uri).split("/")
    while directories and "=" in directories[-1] and not root.endswith(f"/{directories[-1]}"):
        name = f"{directories.pop()}/{name}"
    return name


def committed(tree: Tree, directory: str) -> Snapshot:
    """Return the files of one Databricks directory that count. A write whose markers were vacuumed counts."""
    entries = {entry.name: entry for entry in tree.children(directory) if not entry.is_dir}
    markers = [entry for name, entry in entries.items() if name.startswith("_committed_")]
    texts = tree.stores.of(directory).in_parallel(tree.contents, markers)
    commits = [msgspec.json.decode(text, type=_Commit) for text in texts]
    live = {name for commit in commits for name in commit.added}
    for name in entries:
        write = TRANSACTION.search(name)
        if not write or not {f"_started_{write[1]}", f"_committed_{write[1]}"} & entries.keys():
            live.add(name)
    live -= {name for commit in commits for name in commit.removed}
    return Snapshot(dict.fromkeys(live & entries.keys(), ()), skips_dead=True, lists_files=False)


FORMAT = TableFormat("a Spark streaming sink", _LOG, snapshot, holds=None)
DATABRICKS = TableFormat("a Databricks folder", "_committed_", committed, holds=None)
