"""Apache Iceberg. The current snapshot's totals show whether the files that lie there are just its own."""

import gzip
import re

import msgspec

from dungeon_batch.file_formats import format_by_suffix
from dungeon_batch.inputs.tables.table import NotPlainFiles, Snapshot, TableFormat
from dungeon_batch.inputs.tree import Tree, is_hidden
from dungeon_batch.stores.paths import base_name
from dungeon_batch.stores.store import DeniedError

_LOG = "metadata"
_METADATA = re.compile(r"(?:v(\d+)|(\d+)-[0-9a-f-]+)(?:\.gz)?\.metadata\.json(?:\.gz)?")


class _Snapshot(msgspec.Struct, rename="kebab"):
    snapshot_id: int
    summary: dict[str, str] = {}


class _Column(msgspec.Struct):
    id: int
    name: str


class _Schema(msgspec.Struct):
    fields: list[_Column]


class _Metadata(msgspec.Struct, rename="kebab"):
    last_updated_ms: int = 0
    current_snapshot_id: int | None = None
    snapshots: list[_Snapshot] = []
    schemas: list[_Schema] = []


def is_log(tree: Tree, directory: str) -> bool:
    """Anyone may call a directory "metadata"."""
    try:
        return base_name(directory) == _LOG and bool(_versions(tree, directory))
    except DeniedError:
        return False


def snapshot(tree: Tree, root: str) -> Snapshot:
    metadata = _current_metadata(tree, f"{root}/{_LOG}")
    summaries = {snapshot.snapshot_id: snapshot.summary for snapshot in metadata.snapshots}
    if metadata.current_snapshot_id not in summaries:
        raise NotPlainFiles("nothing has been committed to it")
    summary = summaries[metadata.current_snapshot_id]
    if "total-data-files" not in summary:
        raise NotPlainFiles("its log does not say how many files are current")
    if int(summary.get("total-delete-files", 0)):
        raise NotPlainFiles("it has delete files, so its data files hold deleted rows")
    _refuse_renamed_columns(metadata)
    sizes = {
        name: entry.size
        for name, entry in tree.files_below(root)
        if format_by_suffix(name) == "parquet"
        and not is_hidden(entry.name)
        and not name.startswith(f"{_LOG}/")
    }
    count, size = int(summary["total-data-files"]), sum(sizes.values())
    if count != len(sizes) or int(summary.get("total-files-size", size)) != size:
        raise NotPlainFiles(
            f"its {len(sizes):,} Parquet files are not just the {count:,} of its current snapshot: "
            "some are deleted, superseded, never committed or missing"
        )
    return Snapshot(dict.fromkeys(sizes, ()))


def _versions(tree: Tree, log: str) -> dict[str, int]:
    matches = (_METADATA.fullmatch(entry.name) for entry in tree.children(log))
    return {match[0]: int(match[1] or match[2]) for match in matches if match}


def _current_metadata(tree: Tree, log: str) -> _Metadata:
    """Some catalogs give every version the same number."""
    versions = _versions(tree, log)
    newest, candidates = max(versions.values()), []
    for entry in tree.children(log):
        if versions.get(entry.name) == newest:
            text = gzip.decompress(tree.contents(entry)) if ".gz" in entry.name else tree.contents(entry)
            candidates.append(msgspec.json.decode(text, type=_Metadata))
    return max(candidates, key=lambda metadata: metadata.last_updated_ms)


def _refuse_renamed_columns(metadata: _Metadata) -> None:
    """Iceberg knows a column by its number, and leaves the old name in the old files."""
    columns = {(column.id, column.name) for schema in metadata.schemas for column in schema.fields}
    if not len(columns) == len({number for number, _ in columns}) == len({name for _, name in columns}):
        raise NotPlainFiles("a column was renamed or replaced, so its files disagree on what a name means")


FORMAT = TableFormat("an Iceberg table", _LOG, snapshot)
