"""Apache Hudi. Of each group of files the newest committed one is live."""

import re
from dataclasses import dataclass, field

import msgspec

from dungeon_batch.inputs.tables.table import NotPlainFiles, Snapshot, TableFormat
from dungeon_batch.inputs.tree import Tree
from dungeon_batch.stores.paths import parent

_LOG = ".hoodie"
_ARCHIVES = ("archived", "timeline/history")
_INSTANT = re.compile(r"(\d+)(?:_\d+)?\.(.+)")
_COMMITS = ("commit", "deltacommit", "replacecommit")
_BASE_FILE = re.compile(r"([^.].*)_[\d-]+_(\d+)\.parquet")  # group, writer, instant
_CHANGE_LOG = re.compile(r"\..+_\d+\.log\.\d+.*")

Group = tuple[str, str]  # a partition's path, and the group's id


class _Replacement(msgspec.Struct, rename="camel"):
    partition_to_replace_file_ids: dict[str, list[str]]


@dataclass(slots=True)
class _Timeline:
    completed: set[str] = field(default_factory=set)
    begun: set[str] = field(default_factory=set)
    replaced: set[Group] = field(default_factory=set)
    archived_before: str = ""

    def has_committed(self, instant: str) -> bool:
        return instant in self.completed or (instant < self.archived_before and instant not in self.begun)


def snapshot(tree: Tree, root: str) -> Snapshot:
    timeline = _timeline(tree, f"{root}/{_LOG}")
    newest: dict[Group, tuple[str, str]] = {}
    for name, entry in tree.files_below(root):
        if _CHANGE_LOG.fullmatch(entry.name):
            raise NotPlainFiles(f"it keeps changes to its rows in log files, such as {name}")
        if match := _BASE_FILE.fullmatch(entry.name):
            group, instant = (parent(name), match[1]), match[2]
            if timeline.has_committed(instant) and group not in timeline.replaced:
                newest[group] = max(newest.get(group, ("", "")), (instant, name))
    return Snapshot({name: () for _, name in newest.values()})


def _timeline(tree: Tree, log: str) -> _Timeline:
    timeline = _Timeline()
    for entry in [*tree.children(log), *tree.children(f"{log}/timeline")]:  # the second since Hudi 1.0
        if match := _INSTANT.fullmatch(entry.name):
            instant, action = match.groups()
            (timeline.completed if action in _COMMITS else timeline.begun).add(instant)
            if action == "replacecommit":
                timeline.replaced |= _replaced(tree.contents(entry))
    if any(tree.children(f"{log}/{archive}") for archive in _ARCHIVES):
        timeline.archived_before = min(timeline.completed, default="")
    return timeline


def _replaced(commit: bytes) -> set[Group]:
    try:
        replaced = msgspec.json.decode(commit, type=_Replacement).partition_to_replace_file_ids
    except msgspec.DecodeError:  # Hudi 1.0 writes Avro
        raise NotPlainFiles("some of its files were replaced, by an overwrite or by clustering") from None
    return {(partition, group) for partition, groups in replaced.items() for group in groups}


FORMAT = TableFormat("a Hudi table", _LOG, snapshot)
