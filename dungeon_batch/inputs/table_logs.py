"""Find the Delta or similar table that input files belong to, and leave out those that its log says are not live."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import msgspec
import pyarrow as pa

from dungeon_batch.engine.storage.failures import DeniedError
from dungeon_batch.engine.storage.paths import base_name, is_top, is_web, is_within, parent
from dungeon_batch.engine.storage.store import Entry
from dungeon_batch.errors import DungeonBatchError, listed, option
from dungeon_batch.inputs.matching import Matches, Tree, is_hidden
from dungeon_batch.inputs.table_formats import (
    DATABRICKS,
    OWN_DIRECTORIES,
    TRANSACTION,
    NotPlainFiles,
    Snapshot,
    TableFormat,
    format_at,
)
from dungeon_batch.outputs.names import Keys

_UNREADABLE_LOG = (DeniedError, ValueError, msgspec.DecodeError, pa.ArrowException, OSError, EOFError)


@dataclass(frozen=True, slots=True)
class _Table:
    """A table that some inputs belong to."""

    format: TableFormat
    root: str

    def refusal(self, cause: object, remedy: str = "") -> DungeonBatchError:
        remedy = remedy or "Export the table's rows to plain Parquet with the engine that wrote it"
        return DungeonBatchError(
            f"{self.root} is {self.format.title}, and {cause}.\n{remedy}. "
            f"Or pass {option('as_files', True)} to take all its files, whether or not their rows are current."
        )


class TableLogs:
    """The logs of the tables that the inputs belong to. Each log is read once."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._owners: dict[tuple[str, str], _Table | None] = {}  # by directory and format
        self._snapshots: dict[_Table, Snapshot] = {}
        self._dead: dict[_Table, set[str]] = defaultdict(set)
        self._found: dict[str, set[str]] = defaultdict(set)  # the names in each table, by its real root
        self._walked: set[str] = set()  # the real directories that were read whole

    def live(
        self, matches: Matches, format: str, entries: Sequence[Entry], is_ours: Callable[[str], bool]
    ) -> dict[str, Keys]:
        """Return the paths of the live entries, with the partition keys from the log.

        A file outside any table is live, and so is one in a directory that `is_ours` accepts as our own output.
        """
        # A directory without entries is looked at too, since it may lack the files that its log lists.
        by_directory: dict[str, list[tuple[str, str]]] = {each: [] for each in matches.walked.values()}
        for entry in entries:
            path = entry.path
            if entry.is_link and not self._table_of(parent(path), format)[0]:  # it may lead into a table
                path = self._tree.real_file(entry)
            by_directory.setdefault(parent(path), []).append((base_name(path), entry.path))
        live: dict[str, Keys] = {}
        by_table: dict[_Table, dict[str, str]] = defaultdict(dict)
        for directory, files in by_directory.items():
            table, below = (None, "") if is_ours(directory) else self._table_of(directory, format)
            if table and table.format.data_format in (format, None):
                by_table[table].update((below + name, path) for name, path in files)
            elif any(TRANSACTION.search(name) for name, _ in files) and not is_web(directory):
                by_table[_Table(DATABRICKS, directory)].update(files)
            else:
                live.update((path, ()) for _, path in files)
        for table, paths in by_table.items():
            live |= self._live_in(table, paths)
        self._walked.update(matches.walked)
        return live

    def refuse_missing(self) -> None:
        """Refuse a directory that lacks live files of its table. Call this after the last input."""
        for table, snapshot in self._snapshots.items():
            root = self._tree.real(table.root)
            unseen = sorted(snapshot.files.keys() - self._found[root]) if snapshot.lists_files else []
            if missing := [name for name in unseen if _is_below(root, name, self._walked)]:
                raise table.refusal(
                    f"its log lists files that were not found in it: {listed(missing, most=3)}"
                )

    def is_dead(self, path: str) -> bool:
        """Return True if this real path is inside a table that was read, and is not a live file of it."""
        if base_name(path) in self._dead.get(_Table(DATABRICKS, parent(path)), ()):
            return True
        for table, snapshot in self._snapshots.items():
            if is_within(path, root := self._tree.real(table.root)) and snapshot.lists_files:
                return path[len(root) + 1 :] not in snapshot.files
        return False

    def left_out(self) -> list[str]:
        """Return a note for each table of which files were left out."""
        return [
            f"{table.root} is {table.format.title}: left out {len(paths):,} of its files as deleted, "
            f"superseded or never committed ({listed(sorted(paths), most=3)})."
            for table, paths in self._dead.items()
        ]

    def _table_of(self, directory: str, format: str) -> tuple[_Table | None, str]:
        """Return the directory's table and its path within it, trying the path as given and then resolved."""
        for path in (directory, self._tree.real(directory)):
            if table := self._owner(path, format):
                return table, f"{path}/"[len(table.root) + 1 :]
        return None, ""

    def _owner(self, directory: str, format: str) -> _Table | None:
        """Return the table whose root is at or above the directory."""
        if (directory, format) not in self._owners:
            table, name = None, base_name(directory)
            if table_format := format_at(self._tree, directory, format):
                table = _Table(table_format, directory)
            elif not is_top(directory) and (not is_hidden(name) or name in OWN_DIRECTORIES):
                table = self._owner(parent(directory), format)
            self._owners[directory, format] = table
        return self._owners[directory, format]

    def _snapshot(self, table: _Table) -> Snapshot:
        if table not in self._snapshots:
            try:
                self._snapshots[table] = table.format.snapshot(self._tree, table.root)
            except NotPlainFiles as error:
                raise table.refusal(*error.args) from None
            except _UNREADABLE_LOG as error:
                raise table.refusal(f"its log cannot be read ({str(error).strip()[:200]})") from None
        return self._snapshots[table]

    def _live_in(self, table: _Table, paths: dict[str, str]) -> dict[str, Keys]:
        """Return the live ones of `paths`, which maps names within the table to the paths that were found."""
        snapshot = self._snapshot(table)
        dead = sorted(name for name in paths if name not in snapshot.files)
        if dead and not snapshot.skips_dead:
            raise table.refusal(
                f"its log shows files to be deleted, superseded or never committed: {listed(dead, most=3)}"
            )
        if dead:
            self._dead[table].update(dead)
        self._found[self._tree.real(table.root)].update(paths)
        return {path: snapshot.files[name] for name, path in paths.items() if name in snapshot.files}


def _is_below(root: str, name: str, directories: Collection[str]) -> bool:
    """Return True if the table's file of this name is anywhere below one of the directories."""
    while name:
        name = parent(name)
        if (f"{root}/{name}" if name else root) in directories:
            return True
    return False
