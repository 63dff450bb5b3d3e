"""Delta Lake. The `deltalake` package says which files are live."""

import json
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from dungeon_batch.errors import missing_extra
from dungeon_batch.inputs.searching import Tree
from dungeon_batch.inputs.tables.table import NotPlainFiles, Snapshot, TableFormat

LOG, CHANGES = "_delta_log", "_change_data"
# Reader features that are safe for reading live files directly. The first two are safe only while unused.
_KNOWN_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
}


def snapshot(tree: Tree, root: str) -> Snapshot:
    """Return the live files. deltalake reads a copy of the log, so it needs no credentials on any store."""
    if find_spec("deltalake") is None:
        raise NotPlainFiles(
            "only its log says which files are live", str(missing_extra("Reading it", "delta"))
        )
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    with tempfile.TemporaryDirectory() as copy:
        _copy_log(tree, f"{root}/{LOG}", Path(copy, LOG))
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
    if unknown := features - _KNOWN_FEATURES:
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
            (key, value or None) for key, value in zip(keys, own, strict=True)
        )
        for path, *own in zip(added["path"].to_pylist(), *values, strict=True)
    }
    return Snapshot(files, skips_dead=True)


def _within(root: str, path: str) -> str:
    """Return a file's path relative to the table's root. A log may hold absolute addresses."""
    for prefix in (root, f"file:{root}", f"file://{root}", root.replace("s3:", "s3a:", 1)):
        if path.startswith(f"{prefix}/"):
            return path[len(prefix) + 1 :]
    return path


FORMAT = TableFormat("a Delta table", LOG, snapshot)
