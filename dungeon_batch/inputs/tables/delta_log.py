"""The files of a Delta log, and what their actions add up to."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from dungeon_batch.inputs.tables.table import NotPlainFiles
from dungeon_batch.inputs.tree import Tree
from dungeon_batch.stores.paths import base_name

LOG = "_delta_log"
SIDECARS = "_sidecars"
_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10})|(\.[\w-]+))?\.(?:parquet|json)")
_CHECKPOINT_COLUMNS = [
    "add.path", "add.partitionValues", "add.deletionVector", "metaData", "protocol", "sidecar.path"
]  # fmt: skip


class File(msgspec.Struct, rename="camel"):
    path: str  # a URI, as a rule relative to the table
    partition_values: dict[str, str | None] | None = None
    deletion_vector: Any = None


class Metadata(msgspec.Struct, rename="camel"):
    partition_columns: list[str] = []
    configuration: dict[str, str | None] | None = None


class Protocol(msgspec.Struct, rename="camel"):
    min_reader_version: int = 1
    reader_features: list[str] | None = None


class _Action(msgspec.Struct, rename="camel"):
    add: File | None = None
    remove: File | None = None
    meta_data: Metadata | None = None
    protocol: Protocol | None = None
    sidecar: File | None = None


@dataclass(slots=True)
class Log:
    """The table's newest version."""

    sources: dict[str, bytes] = field(default_factory=dict)  # the files that tell it, by path within the log
    files: dict[str, File] = field(default_factory=dict)  # the live ones
    metadata: Metadata = field(default_factory=Metadata)
    protocol: Protocol = field(default_factory=Protocol)


def replay(tree: Tree, root: str) -> Log:
    """The newest whole checkpoint, then the commits after it."""
    entries = {entry.name: entry for entry in tree.children(f"{root}/{LOG}")}
    version, checkpoint = _newest_checkpoint(list(entries))
    commits = sorted(name for name in entries if _COMMIT.fullmatch(name) and int(name[:20]) > version)
    for expected, name in enumerate(commits, version + 1):
        if int(name[:20]) != expected:
            raise NotPlainFiles(f"its log lacks version {expected}")
    names = checkpoint + commits
    contents = tree.stores.of(root).in_parallel(tree.contents, [entries[name] for name in names])
    log = Log(dict(zip(names, contents, strict=True)))
    for name in names:
        actions = list(_actions(name, log.sources[name]))
        actions += _of_sidecars(tree, root, actions, log)
        _apply(log, actions)
    return log


def _newest_checkpoint(names: list[str]) -> tuple[int, list[str]]:
    """Its version and files; -1 if there is none. A writer that was killed may leave only some of the files."""
    parts: dict[tuple[int, int, str], list[str]] = defaultdict(list)
    for name in names:
        if match := _CHECKPOINT.fullmatch(name):
            parts[int(match[1]), int(match[2] or 1), match[3] or ""].append(name)
    whole = [(version, files) for (version, count, _), files in parts.items() if len(files) == count]
    return max(whole, default=(-1, []))


def _actions(name: str, data: bytes) -> Iterator[_Action]:
    if name.endswith(".json"):
        yield from msgspec.json.Decoder(_Action).decode_lines(data)
        return
    for batch in pq.ParquetFile(pa.BufferReader(data)).iter_batches(columns=_CHECKPOINT_COLUMNS):
        yield from msgspec.convert(batch.to_pylist(maps_as_pydicts="strict"), list[_Action])


def _of_sidecars(tree: Tree, root: str, actions: list[_Action], log: Log) -> list[_Action]:
    """A checkpoint may keep its list of files in further files."""
    more: list[_Action] = []
    for name in [f"{SIDECARS}/{base_name(action.sidecar.path)}" for action in actions if action.sidecar]:
        if (entry := tree.stores.stat(f"{root}/{LOG}/{name}")) is None:
            raise NotPlainFiles(f"its log lacks {name}")
        log.sources[name] = tree.contents(entry)
        more += _actions(name, log.sources[name])
    return more


def _apply(log: Log, actions: list[_Action]) -> None:
    """A commit's actions have no order, and it removes and adds one file to change its deletion vector."""
    for action in actions:
        if action.remove:
            log.files.pop(unquote(action.remove.path), None)
    for action in actions:
        if action.add:
            log.files[unquote(action.add.path)] = action.add
        log.metadata = action.meta_data or log.metadata
        log.protocol = action.protocol or log.protocol
