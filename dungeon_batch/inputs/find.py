"""Expand the user's files, directories and globs into the list of files to read."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from urllib.parse import unquote
from uuid import uuid4

from dungeon_batch.engine.storage.failures import special_file
from dungeon_batch.engine.storage.paths import is_web, is_within, parent, require_utf8, split_token
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.engine.storage.store import Entry
from dungeon_batch.engine.storage.versions import UNKNOWN, WHOLE_READ_LIMIT
from dungeon_batch.errors import DungeonBatchError, StorageError, counted, listed, option, printable
from dungeon_batch.file_formats import PARQUET
from dungeon_batch.inputs import format_choice
from dungeon_batch.inputs.earlier_outputs import EarlierOutputs
from dungeon_batch.inputs.searching import Matches, Tree, input_in_output, search
from dungeon_batch.inputs.tables.logs import TableLogs
from dungeon_batch.outputs.names import Keys, hive_keys

_LISTED_PATHS = 5  # how many paths a warning lists


@dataclass(frozen=True, slots=True)
class Listed:
    """A file to read."""

    entry: Entry  # under its real path
    keys: Keys  # from the hive directories above it, or its table's log
    format: str = PARQUET


@dataclass(frozen=True, slots=True)
class Listing:
    """The files that the inputs expand to, and what to tell the user about those that were left out."""

    files: list[Listed]
    warnings: list[str]  # what may be missing from the job; shown even when quiet
    notes: list[str]
    tables: TableLogs


def find(
    stores: Stores,
    inputs: Sequence[str],
    output: str | None = None,
    format: str | None = None,
    as_files: bool = False,
    solved_paths: Callable[[], Collection[str]] = tuple,
) -> Listing:
    """Return each matching file once, in path order. Files inside `output` are left out.

    An input that matches no file is refused, unless it once held some of the `solved_paths`.
    """
    if output:
        stores.of(output).require_publishing(output)  # before the inputs, whose listing may take minutes
    finder = _Finder(Tree(stores, output), format, as_files, cache(solved_paths))
    for given in inputs:
        finder.add(given)
    return finder.listing()


class _Finder:
    def __init__(
        self, tree: Tree, format: str | None, as_files: bool, solved_paths: Callable[[], Collection[str]]
    ) -> None:
        self._tree, self._format, self._as_files, self._solved_paths = tree, format, as_files, solved_paths
        self._outputs, self._tables = EarlierOutputs(tree), TableLogs(tree)
        self._files: dict[str, Listed] = {}  # by real path
        self._taken: set[str] = set()  # the paths by which those files were first found
        self._passed_over: set[str] = set()
        self._second_links: set[str] = set()
        self._named_but_dead: set[str] = set()

    def add(self, given: str) -> None:
        stores = self._tree.stores
        if not stores.stat(path := stores.locate(given)) and self._is_archived(path):
            return  # on an object store, a directory vanishes with its last file
        matches = search(self._tree, given)
        given, _ = split_token(given)  # for messages
        if not self._as_files and self._format in (None, PARQUET):
            self._outputs.check(matches)
        format, entries = format_choice.choose(self._tree.stores, given, matches, self._format)
        passed_over = format_choice.passed_over(matches, format, entries)
        live = (
            {entry.path: () for entry in entries} if self._as_files else self._live(matches, format, entries)
        )
        if not entries and not self._is_archived(matches.root):
            others = f" Passed over: {_some_paths(passed_over)}." if passed_over else ""
            raise DungeonBatchError(
                f"{given} has no file to read.{others} Check the path, name the files, or pass {option('format')}."
            )
        for entry in entries:
            if entry.path in live:
                self._take(entry, format, _hive_keys(parent(entry.path), matches.root), live[entry.path])
        self._passed_over.update(passed_over)
        self._second_links.update(matches.second_links)

    def _is_archived(self, path: str) -> bool:
        """Return True if files that were solved earlier lay at or below this path."""
        real = self._tree.real(path)
        return any(is_within(solved, real) for solved in self._solved_paths())

    def _live(self, matches: Matches, format: str, entries: list[Entry]) -> dict[str, Keys]:
        """Return the paths that are current data, with the partition keys that a table's log gives them."""
        if not matches.is_file:
            self._outputs.refuse_unlisted(entries)
        live = self._tables.live(matches, format, entries, self._outputs.holds)
        if matches.is_file and not live:
            self._named_but_dead.add(matches.root)
        return live

    def _take(self, entry: Entry, format: str, directory_keys: Keys, logged_keys: Keys) -> None:
        path = self._tree.real_file(entry)
        if path in self._files:
            self._second_links.add(entry.path)
            return
        if entry.is_link and self._tree.is_output(path):
            raise input_in_output(self._tree, entry.path)
        require_utf8(entry.path)
        require_utf8(path)
        if entry.is_special:
            raise special_file(entry.path)
        if entry.version.startswith(UNKNOWN):
            raise StorageError(
                f"The store of {entry.path} gives no size or no version, and the file is over "
                f"{WHOLE_READ_LIMIT >> 20} MiB, too large to fetch for every check. Download it first."
            )
        keys = tuple((dict(directory_keys) | dict(logged_keys)).items()) if logged_keys else directory_keys
        stamp = entry.stamp or UNKNOWN + uuid4().hex  # a new stamp makes each run compare the bytes
        self._files[path] = Listed(Entry(path, entry.size, entry.version, False, stamp=stamp), keys, format)
        self._taken.add(entry.path)

    def listing(self) -> Listing:
        self._tables.refuse_missing()
        dead = self._tables.left_out()
        if dead and not self._files:
            raise DungeonBatchError(
                f"{' '.join(dead)} No file is left. Name the table, or pass {option('as_files', True)}."
            )
        warnings = []
        if named := self._named_but_dead:
            warnings.append(
                f"Left out {counted(len(named), 'named file')}, not live in the table: {_some_paths(named)}."
            )
        if passed_over := self._passed_over - self._taken:
            warnings.append(
                f"Passed over {counted(len(passed_over), 'path')}, hidden or not of the input's format: "
                f"{_some_paths(passed_over)}. Name any that holds dungeons as an input."
            )
        if links := self._second_links - self._taken:
            warnings.append(
                f"Left out {counted(len(links), 'second link')} to what is read already: {_some_paths(links)}."
            )
        files = [self._files[path] for path in sorted(self._files)]
        return Listing(files, warnings, self._outputs.notes + dead, self._tables)


def _some_paths(paths: Collection[str]) -> str:
    return printable(listed(sorted(paths), most=_LISTED_PATHS))


@lru_cache(16)  # the files of a directory are listed consecutively
def _hive_keys(directory: str, root: str) -> Keys:
    """Return every key=value directory below the root, and those that the root's own path ends in.

    The latter keep the keys when a shell has expanded a glob, or when the user names one partition.
    """
    parts = directory.split("/")
    if is_web(directory):
        parts = list(map(unquote, parts))
    first = min(len(root.split("/")), len(parts))
    while first > 0 and parts[first - 1].find("=") > 0:
        first -= 1
    return hive_keys(parts[first:])
