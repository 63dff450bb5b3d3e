"""Delta Lake. Dead files are left out only where the `deltalake` package confirms which are live."""

import tempfile
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from dungeon_batch.errors import missing_extra
from dungeon_batch.inputs.tables.delta_log import LOG, File, Log, replay
from dungeon_batch.inputs.tables.table import Keys, NotPlainFiles, Snapshot, TableFormat
from dungeon_batch.inputs.tree import Tree

_NEWEST_READER = 3
# With these a live file still means what it holds. The first two may be allowed and not in use.
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}


def snapshot(tree: Tree, root: str) -> Snapshot:
    log = replay(tree, root)
    if not log.sources:
        raise NotPlainFiles("nothing has been committed to it")
    _require_plain_files(log)
    files = {_within(root, path): _keys(log, file) for path, file in log.files.items()}
    if find_spec("deltalake") is None:
        return Snapshot(files, remedy=str(missing_extra("Leaving them out", "delta")))
    if _live_by_deltalake(log) != log.files.keys():
        raise NotPlainFiles("deltalake reads its log otherwise than dungeon-batch does")
    return Snapshot(files, skips_dead=True)


def _require_plain_files(log: Log) -> None:
    if any(file.deletion_vector for file in log.files.values()):
        raise NotPlainFiles("it has deletion vectors, so its files hold deleted rows")
    if (log.metadata.configuration or {}).get("delta.columnMapping.mode", "none") != "none":
        raise NotPlainFiles("it uses column mapping, so its files do not name their columns")
    if log.protocol.min_reader_version > _NEWEST_READER:
        raise NotPlainFiles(f"it needs a reader of version {log.protocol.min_reader_version}")
    if unknown := set(log.protocol.reader_features or ()) - _KNOWN_FEATURES:
        raise NotPlainFiles(f"it uses {', '.join(sorted(unknown))}, which dungeon-batch does not know")


def _within(root: str, path: str) -> str:
    """A log may spell out a file's whole address."""
    for prefix in (root, f"file:{root}", f"file://{root}", root.replace("s3:", "s3a:", 1)):
        if path.startswith(f"{prefix}/"):
            return path[len(prefix) + 1 :]
    return path


def _keys(log: Log, file: File) -> Keys:
    """The directories need not show them. An empty text stands for null."""
    values = file.partition_values or {}
    return tuple((name, values.get(name) or None) for name in log.metadata.partition_columns)


def _live_by_deltalake(log: Log) -> set[str]:
    """It gets a copy of the log, so it needs no credentials, and sees the same version on any store."""
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    with tempfile.TemporaryDirectory() as copy:
        for name, data in log.sources.items():
            path = Path(copy, LOG, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        try:
            table = DeltaTable(copy)
            paths = pa.table(table.get_add_actions())["path"].to_pylist() if table.file_uris() else []
        except DeltaError as error:
            raise NotPlainFiles(f"deltalake cannot read its log ({str(error).strip()[:200]})") from None
    return set(map(unquote, paths))


FORMAT = TableFormat("a Delta table", LOG, snapshot)
