"""Table formats, such as Delta Lake, whose logs say which files in a directory are current ("live")."""

import json
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
import pyarrow as pa

from dungeon_batch.engine.storage.paths import is_top, parent
from dungeon_batch.engine.storage.store import Entry
from dungeon_batch.errors import missing_extra
from dungeon_batch.file_formats import PARQUET
from dungeon_batch.inputs.matching import Tree, is_iceberg_log
from dungeon_batch.outputs.names import Keys

_SINK_LOG = "_spark_metadata"
_SINK_BATCH = re.compile(r"(\d+)(\.compact)?")  # a compact log file includes all earlier ones
TRANSACTION = re.compile(r"-tid-(\d+)-")  # in the name of a file that Databricks wrote
_STATE, _INFO, _SPLITS = "state.json", "dataset_info.json", "dataset_dict.json"  # Hugging Face's
_HUGGING_FACE_EXTRA = re.compile(r"(state|dataset_info|dataset_dict)\.json|cache-.*\.arrow")
# The hidden directories that belong to the table above them. Any other hidden one does not.
OWN_DIRECTORIES = ("_delta_log", "_change_data", "_sidecars", ".hoodie")
_DELTA_LOG = "_delta_log"
# Delta's reader features that are safe for reading live files directly. The first two are safe only while unused.
_DELTA_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
}


class NotPlainFiles(Exception):
    """The table cannot be read by reading a list of its files.

    The arguments are the cause, worded to follow "X is a table, and", and optionally a remedy.
    """


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A table's live files."""

    files: dict[str, Keys]  # by path from the root, with the partition values that the log gives
    skips_dead: bool = False  # True to leave out files that are not live, False to refuse them
    lists_files: bool = True  # False if `files` comes from a listing, and so cannot show missing ones


@dataclass(frozen=True, slots=True)
class TableFormat:
    """A kind of table, and how to find its live files."""

    title: str
    snapshot: Callable[[Tree, str], Snapshot]  # given the table's root; may raise NotPlainFiles
    data_format: str | None = PARQUET  # files of other formats are no part of the table; None for any


def format_at(tree: Tree, directory: str, data_format: str) -> TableFormat | None:
    """Return the format of the table whose root is this directory, or None if it is no table's root."""
    if data_format == _HUGGING_FACE.data_format and _is_hugging_face_root(tree, directory):
        return _HUGGING_FACE
    found = tree.entries_named(directory, list(_BY_LOG))
    # In an object store, an empty object may stand for the directory of its name.
    logs = {name for name, entry in found.items() if entry.is_dir or not entry.size}
    if "metadata" in logs and not is_iceberg_log(tree, f"{directory}/metadata"):
        logs.remove("metadata")
    return next((format for log, format in _BY_LOG.items() if log in logs), None)


def _refuse(_tree: Tree, _root: str) -> Snapshot:
    raise NotPlainFiles("only its own engine can tell which of its files and rows are current")


# Spark and Databricks


class _SinkFile(msgspec.Struct):
    path: str
    action: str = "add"


class _Commit(msgspec.Struct):
    added: list[str] = []
    removed: list[str] = []


def _sink_files(tree: Tree, root: str) -> Snapshot:
    """Return the files that a Spark streaming sink committed. A retried write leaves uncommitted duplicates."""
    batches, first = {}, 0
    for entry in tree.children(f"{root}/{_SINK_LOG}"):
        if match := _SINK_BATCH.fullmatch(entry.name):
            batches[int(match[1])] = entry
            if match[2]:
                first = max(first, int(match[1]))
    current = [batches[number] for number in sorted(batches) if number >= first]
    files: dict[str, Keys] = {}
    for text in tree.stores.of(root).in_parallel(tree.contents, current):
        version, _, lines = text.partition(b"\n")
        if version.strip() != b"v1":
            raise NotPlainFiles("its log is not of version 1")
        for file in msgspec.json.Decoder(_SinkFile).decode_lines(lines):
            if file.action == "add":
                files[_from_root(file.path, root)] = ()
            else:
                files.pop(_from_root(file.path, root), None)
    return Snapshot(files)


def _from_root(uri: str, root: str) -> str:
    """Return a logged file's path relative to the root. The table may have moved since it was logged."""
    *directories, name = unquote(uri).split("/")
    while directories and "=" in directories[-1] and not root.endswith(f"/{directories[-1]}"):
        name = f"{directories.pop()}/{name}"
    return name


def _databricks_files(tree: Tree, directory: str) -> Snapshot:
    """Return the live files of a Databricks directory. A file whose commit markers were vacuumed is live."""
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


# Hugging Face


class _Shard(msgspec.Struct):
    filename: str


class _State(msgspec.Struct):
    shards: list[_Shard] = msgspec.field(name="_data_files")


class _Splits(msgspec.Struct):
    splits: list[str]


def hugging_face_extras(entries: Sequence[Entry]) -> set[str]:
    """Return the paths of the metadata and cache files that Hugging Face's `save_to_disk` writes."""
    saved_datasets = {parent(entry.path) for entry in entries if entry.name in (_INFO, _SPLITS)}
    return {
        entry.path
        for entry in entries
        if _HUGGING_FACE_EXTRA.fullmatch(entry.name) and parent(entry.path) in saved_datasets
    }


def _is_hugging_face_root(tree: Tree, directory: str) -> bool:
    """Return True for the top folder of a saved dataset. One split of a dataset is not a root."""
    if not _is_dataset(tree, directory):
        return _has_splits(tree, directory)
    return is_top(directory) or not _has_splits(tree, parent(directory))


def _is_dataset(tree: Tree, directory: str) -> bool:
    return tree.entries_named(directory, [_STATE, _INFO]).keys() == {_STATE, _INFO}


def _has_splits(tree: Tree, directory: str) -> bool:
    return bool(tree.entries_named(directory, [_SPLITS]))


def _hugging_face_files(tree: Tree, root: str) -> Snapshot:
    """Return the shards that `save_to_disk` lists. Saving over a folder leaves old shards and splits behind."""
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


# Delta Lake


def _delta_files(tree: Tree, root: str) -> Snapshot:
    """Return the live files. deltalake reads a local copy of the log, so it needs no credentials."""
    if find_spec("deltalake") is None:
        raise NotPlainFiles(
            "only its log says which files are live", str(missing_extra("Reading it", "delta"))
        )
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    with tempfile.TemporaryDirectory() as copy:
        _copy_log(tree, f"{root}/{_DELTA_LOG}", Path(copy, _DELTA_LOG))
        try:
            table = DeltaTable(copy)
            _require_plain_files(table)
            return _live_files(table, root)
        except DeltaError as error:
            raise ValueError(str(error).replace(copy, root)) from None


def _copy_log(tree: Tree, log: str, copy: Path) -> None:
    """Copy the log from its last checkpoint on."""
    entries = [entry for entry in tree.children(log) if not entry.is_dir and entry.path.startswith(f"{log}/")]
    for pointer in [entry for entry in entries if entry.name == "_last_checkpoint"]:
        first = str(json.loads(tree.contents(pointer)).get("version", 0)).zfill(20)
        entries = [entry for entry in entries if entry.name >= first]
    entries += tree.children(f"{log}/_sidecars")
    (copy / "_sidecars").mkdir(parents=True)
    tree.stores.of(log).in_parallel(
        lambda entry: (copy / entry.path[len(log) + 1 :]).write_bytes(tree.contents(entry)), entries
    )


def _require_plain_files(table: Any) -> None:
    """Raise NotPlainFiles if reading the live files as plain Parquet would give the wrong rows."""
    from deltalake.exceptions import DeltaError

    features = set(table.protocol().reader_features or ())
    if unknown := features - _DELTA_FEATURES:
        raise NotPlainFiles(f"it uses {', '.join(sorted(unknown))}, which dungeon-batch does not know")
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        raise NotPlainFiles("it uses column mapping, so its files do not name their columns")
    try:
        has_vectors = "deletionVectors" in features and len(pa.table(table.deletion_vectors())) > 0
    except (DeltaError, OSError, pa.ArrowException):  # the copy of the log lacks the vectors' own files
        has_vectors = True
    if has_vectors:
        raise NotPlainFiles("it has deletion vectors, so its files hold deleted rows")


def _live_files(table: Any, root: str) -> Snapshot:
    if not table.file_uris():
        return Snapshot({}, skips_dead=True)
    added, keys = pa.table(table.get_add_actions(flatten=True)), table.metadata().partition_columns
    values = [added[f"partition.{key}"].cast(pa.string()).to_pylist() for key in keys]
    files = {
        _within(root, unquote(path)): tuple(
            (key, value or None) for key, value in zip(keys, row, strict=True)
        )
        for path, *row in zip(added["path"].to_pylist(), *values, strict=True)
    }
    return Snapshot(files, skips_dead=True)


def _within(root: str, path: str) -> str:
    """Return a file's path relative to the table's root. A log may hold absolute addresses."""
    for prefix in (root, f"file:{root}", f"file://{root}", root.replace("s3:", "s3a:", 1)):
        if path.startswith(f"{prefix}/"):
            return path[len(prefix) + 1 :]
    return path


# The formats by the name of their log's directory. Delta is first, since its table may have other logs too.
_BY_LOG = {
    _DELTA_LOG: TableFormat("a Delta table", _delta_files),
    ".hoodie": TableFormat("a Hudi table", _refuse),
    _SINK_LOG: TableFormat("a Spark streaming sink", _sink_files, data_format=None),
    "metadata": TableFormat("an Iceberg table", _refuse),
}
_HUGGING_FACE = TableFormat("a Hugging Face dataset", _hugging_face_files, data_format="arrow")
DATABRICKS = TableFormat("a Databricks folder", _databricks_files, data_format=None)  # known by TRANSACTION
