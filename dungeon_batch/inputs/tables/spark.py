"""The file sink of Spark's structured streaming. A batch that was tried twice leaves its rows twice."""

import re
from urllib.parse import unquote

import msgspec

from dungeon_batch.inputs.tables.table import Keys, NotPlainFiles, Snapshot, TableFormat
from dungeon_batch.inputs.tree import Tree

_LOG = "_spark_metadata"
_BATCH = re.compile(r"(\d+)(\.compact)?")  # a compact one repeats all before it


class _File(msgspec.Struct):
    path: str
    action: str = "add"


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


FORMAT = TableFormat("a Spark streaming sink", _LOG, snapshot, holds=None)
