"""From the user's files, directories and globs to a list of files."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

from dungeon_batch.errors import DungeonBatchError, listed, printable
from dungeon_batch.inputs import choosing
from dungeon_batch.inputs.earlier_outputs import EarlierOutputs
from dungeon_batch.inputs.searching import Reach, holds_the_input, search
from dungeon_batch.inputs.tables.logs import TableLogs
from dungeon_batch.inputs.tables.table import Keys
from dungeon_batch.inputs.tree import Tree
from dungeon_batch.spelling import option
from dungeon_batch.stores.paths import is_web, parent, require_utf8, split_token
from dungeon_batch.stores.registry import Stores
from dungeon_batch.stores.store import Entry, special_file
from dungeon_batch.stores.versions import require_version

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_SAMPLES = 5  # the paths that a warning names


@dataclass(frozen=True, slots=True)
class Listed:
    entry: Entry  # under its real path
    keys: Keys  # from the hive directories above it, or its table's log
    format: str = "parquet"


@dataclass(frozen=True, slots=True)
class Listing:
    files: list[Listed]
    warnings: list[str]  # what may be missing from the job; shown even when quiet
    notes: list[str]
    tables: TableLogs

    def warnings_for_keeping(self, earlier_inputs: Iterable[str]) -> list[str]:
        """A table that compacts or updates a file writes its rows again, so keeping its results doubles them."""
        if not (dead := set(filter(self.tables.is_dead, earlier_inputs))):
            return []
        return [
            f"Keeping the results of {_counted(dead, 'file')} no longer live in the table: {_sample(dead)}. "
            f"Their rows may be deleted or doubled. Pass {option('on_missing', 'drop')} to follow the table."
        ]


def find(
    stores: Stores,
    inputs: Sequence[str],
    output: str | None = None,
    format: str | None = None,
    as_files: bool = False,
) -> Listing:
    """Each matching file once, in path order. Whatever lies in `output` is not an input."""
    if output:
        stores.of(output).require_publishing(output)  # before the inputs, whose listing may take minutes
    finder = _Finder(Tree(stores, output), format, as_files)
    for given in inputs:
        finder.add(given)
    return finder.listing()


class _Finder:
    def __init__(self, tree: Tree, format: str | None, as_files: bool) -> None:
        self._tree, self._format, self._as_files = tree, format, as_files
        self._outputs, self._tables = EarlierOutputs(tree), TableLogs(tree)
        self._files: dict[str, Listed] = {}  # by real path
        self._taken: set[str] = set()  # the paths that they were first reached by
        self._passed_over: set[str] = set()
        self._second_links: set[str] = set()
        self._named_but_dead: set[str] = set()

    def add(self, given: str) -> None:
        reach = search(self._tree, given)
        given, _ = split_token(given)  # for messages
        if not self._as_files and self._format in (None, "parquet"):
            self._outputs.check(reach)
        format, entries = choosing.choose(self._tree.stores, given, reach, self._format)
        passed_over = choosing.passed_over(reach, format, entries)
        live = {entry.path: () for entry in entries} if self._as_files else self._live(reach, format, entries)
        if not entries:
            others = f" Passed over: {_sample(passed_over)}." if passed_over else ""
            raise DungeonBatchError(
                f"{given} has no file to read.{others} Check the path, name the files, or pass {option('format')}."
            )
        for entry in entries:
            if entry.path in live:
                self._take(entry, format, _hive_keys(parent(entry.path), reach.root), live[entry.path])
        self._passed_over.update(passed_over)
        self._second_links.update(reach.second_links)

    def _live(self, reach: Reach, format: str, entries: list[Entry]) -> dict[str, Keys]:
        if not reach.is_file:
            self._outputs.refuse_unlisted(entries)
        live = self._tables.live(reach, format, entries, self._outputs.holds)
        if reach.is_file and not live:
            self._named_but_dead.add(reach.root)
        return live

    def _take(self, entry: Entry, format: str, hive_keys: Keys, logged_keys: Keys) -> None:
        path = self._tree.real_file(entry)
        if path in self._files:
            self._second_links.add(entry.path)
            return
        if entry.is_link and self._tree.is_output(path):
            raise holds_the_input(self._tree, entry.path)
        require_utf8(entry.path)
        require_utf8(path)
        if entry.is_special:
            raise special_file(entry.path)
        require_version(entry)
        keys = tuple((dict(hive_keys) | dict(logged_keys)).items()) if logged_keys else hive_keys
        real_entry = Entry(path, entry.size, entry.version, False) if path != entry.path else entry
        self._files[path] = Listed(real_entry, keys, format)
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
                f"Left out {_counted(named, 'named file')}, not live in the table: {_sample(named)}."
            )
        if passed_over := self._passed_over - self._taken:
            warnings.append(
                f"Passed over {_counted(passed_over, 'path')}, hidden or not of the input's format: "
                f"{_sample(passed_over)}. Name any that holds dungeons as an input."
            )
        if links := self._second_links - self._taken:
            warnings.append(
                f"Left out {_counted(links, 'second link')} to what is read already: {_sample(links)}."
            )
        files = [self._files[path] for path in sorted(self._files)]
        return Listing(files, warnings, self._outputs.notes + dead, self._tables)


def _counted(items: Collection[str], noun: str) -> str:
    return f"{len(items):,} {noun}{'s' * (len(items) != 1)}"


def _sample(paths: Collection[str]) -> str:
    return printable(listed(sorted(paths), most=_SAMPLES))


@lru_cache(16)  # the files of a directory come together
def _hive_keys(directory: str, root: str) -> Keys:
    """Every key=value below the root, and the unbroken run of them that the root itself ends in.

    The second part keeps the keys when a shell has expanded a glob, or one partition is named.
    """
    parts = directory.split("/")
    if is_web(directory):
        parts = list(map(unquote, parts))
    first = min(len(root.split("/")), len(parts))
    while first > 0 and parts[first - 1].find("=") > 0:
        first -= 1
    pairs = (part.split("=", 1) for part in parts[first:] if part.find("=") > 0)
    return tuple({unquote(k): None if v == _NULL_PARTITION else unquote(v) for k, v in pairs}.items())
