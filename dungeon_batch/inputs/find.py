"""Expand the user's files, directories and globs into the list of files to read.

An input may be an earlier output. It is then checked, so that an incomplete one is not taken for complete.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from urllib.parse import unquote
from uuid import uuid4

from dungeon_batch.engine.progress import Progress
from dungeon_batch.engine.storage.failures import DeniedError, special_file
from dungeon_batch.engine.storage.paths import base_name, is_web, is_within, parent, require_utf8, split_token
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.engine.storage.store import Entry
from dungeon_batch.engine.storage.versions import UNKNOWN, WHOLE_READ_LIMIT
from dungeon_batch.errors import DungeonBatchError, StorageError, counted, listed, option, printable
from dungeon_batch.file_formats import PARQUET
from dungeon_batch.inputs import format_choice
from dungeon_batch.inputs.describe import describe_all
from dungeon_batch.inputs.files import InputFile, Listed, unify_column_case
from dungeon_batch.inputs.formats.format import Hints
from dungeon_batch.inputs.matching import Matches, Tree, input_in_output, search
from dungeon_batch.inputs.table_logs import TableLogs
from dungeon_batch.outputs.contents import Contents, inspect
from dungeon_batch.outputs.names import DRAFT, JOURNAL, MARKER, PART, SEAL, Keys, hive_keys
from dungeon_batch.outputs.output import RESUME, Output, find_output

_LISTED_PATHS = 5  # how many paths a warning lists
_ANY_PART = f"part-dungeons-{0:016}-{0:015}.parquet"  # a part's name, to try a glob on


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


def open_files(
    stores: Stores,
    paths: Sequence[str],
    *,
    format: str | None = None,
    as_files: bool = False,
    unfinished: bool = False,
    header: str = "auto",
    column: str | None = None,
) -> list[InputFile]:
    """Find and describe the files at these paths, or fail if any is unreadable. An output gives its parts."""
    found: list[Listed] = []
    for path in paths:
        directory = stores.resolve(path)
        if not as_files and (output := find_output(stores.of(directory), directory)):
            found += _files_of(output, unfinished)
        else:
            listing = find(stores, [path], format=format, as_files=as_files)
            for warning in listing.warnings:
                Progress(quiet=True).warn(warning)
            found += listing.files
    found = list({file.entry.path: file for file in found}.values())
    files, failures = describe_all(stores, found, Hints(header, column))
    if failures:
        raise DungeonBatchError(listed((failure.message for failure in failures), between="\n"))
    return unify_column_case(files)


def _files_of(output: Output, unfinished: bool) -> list[Listed]:
    """Return an output's parts. If it has none, return its seal, which has the schema."""
    if not unfinished:
        output.require_finished("`unfinished=True` reads the parts that exist.")
    if not output.parts and output.contents.seal_file:
        return [Listed(output.contents.seal_file.entry, ())]
    return [Listed(part.file.entry, part.file.keys) for part in output.parts]


class _Finder:
    """Collects the files of the inputs, one input at a time."""

    def __init__(
        self, tree: Tree, format: str | None, as_files: bool, solved_paths: Callable[[], Collection[str]]
    ) -> None:
        self._tree, self._format, self._as_files, self._solved_paths = tree, format, as_files, solved_paths
        self._outputs, self._tables = _EarlierOutputs(tree), TableLogs(tree)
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
        live = self._live(matches, format, entries)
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
        if self._as_files:
            return {entry.path: () for entry in entries}
        if not matches.is_file:
            self._outputs.refuse_unlisted(entries)
        live = self._tables.live(matches, format, entries, self._outputs.holds)
        if matches.is_file and not live:
            self._named_but_dead.add(matches.root)
        return live

    def _take(self, entry: Entry, format: str, directory_keys: Keys, logged_keys: Keys) -> None:
        """Add a file under its real path, unless it was added already. Refuse one that cannot be read."""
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
        """Return the result, after the last input has been added."""
        self._tables.refuse_missing()
        dead = self._tables.left_out()
        is_emptied_table = self._tree.output is not None and not self._named_but_dead
        if dead and not self._files and not is_emptied_table:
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


class _EarlierOutputs:
    """Finds the outputs among the input directories, and checks each one once."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._checked: set[str] = set()
        self._of_named_parts: set[str] = set()  # the directories of parts that the user has named
        self._sealed: dict[str, Collection[str]] = {}  # by directory, the names that a seal lists there
        self._unsealed: set[str] = set()

    def holds(self, directory: str) -> bool:
        """Return True if the directory belongs to an output that `check` has seen."""
        return directory in self._sealed or directory in self._unsealed

    @property
    def notes(self) -> list[str]:
        if not self._unsealed:
            return []
        directories = listed(sorted(self._unsealed), most=3)
        return [f"There is no {SEAL} in {directories}, so nothing shows that all the parts are there."]

    def check(self, matches: Matches) -> None:
        """Refuse the input if it matches an output that is unfinished or disagrees with its seal."""
        if matches.is_file:
            self._note_named(matches.explicit_files[0])
            return
        matched = {parent(entry.path) for entry in (*matches.explicit_files, *matches.discovered_files)}
        # Also check where the glob would match parts, since a run there may have written none yet.
        matched |= {
            directory for directory, names in matches.searched.items() if fnmatchcase(_ANY_PART, names)
        }
        for directory in sorted(matched.union(matches.walked.values())):
            if directory not in self._checked and any(map(_may_be_ours, self._tree.children(directory))):
                self._check(*self._output_at_or_above(directory))

    def refuse_unlisted(self, entries: Sequence[Entry]) -> None:
        """Refuse a file in a sealed output that the seal does not list, such as a copy of a part."""
        for entry in entries if self._sealed else ():
            names = self._sealed.get(parent(entry.path))
            if names is not None and entry.name != SEAL and entry.name not in names:
                raise _disagrees(parent(entry.path), [f"{entry.path} is not in the seal."], "Move it away.")

    def _note_named(self, entry: Entry) -> None:
        """Record the directory of a part that the user has named, if it has no seal."""
        directory = parent(entry.path)
        if PART.fullmatch(entry.name) and directory not in self._of_named_parts:
            self._of_named_parts.add(directory)
            try:
                seal = self._tree.stores.stat(f"{directory}/{SEAL}")
            except DeniedError:
                seal = None
            if seal is None and "=" not in base_name(directory):  # a partition's seal may lie in another
                self._unsealed.add(directory)

    def _output_at_or_above(self, directory: str) -> tuple[str, Contents]:
        """Return the output's directory and contents, climbing out of key=value directories."""
        while True:
            contents = inspect(self._tree.stores.of(directory), directory or "/")
            self._checked.add(directory)
            if not contents.is_empty or contents.leftovers or "=" not in base_name(directory):
                return directory, contents
            directory = parent(directory)
            if directory in self._checked:
                return directory, Contents()

    def _check(self, directory: str, contents: Contents) -> None:
        output = Output(directory, contents)
        # A temporary file without parts need not mean a run: `report` writes one beside its page.
        run_leftovers = [name for name in contents.leftovers if contents.parts or not DRAFT.fullmatch(name)]
        if run_leftovers and not output.finished:
            raise DungeonBatchError(
                f"{directory} is unfinished: its run was killed, has failed or is still going. {RESUME} "
                f"Or pass {option('as_files', True)} to take the parts that are there."
            )
        if faults := output.faults():
            raise _disagrees(directory, faults, RESUME)
        if contents.parts and (damage := output.damaged_seal()):
            raise _disagrees(directory, [damage], RESUME)
        by_directory: dict[str, set[str]] = defaultdict(set)
        for name in contents.seal.parts if contents.seal else contents.parts:
            by_directory[parent(f"{directory}/{name}")].add(base_name(name))
        self._checked.update(by_directory)
        if contents.seal:
            self._sealed |= {directory: (), **by_directory}
        else:
            self._unsealed.update(by_directory)


def _may_be_ours(entry: Entry) -> bool:
    name = entry.name
    return name in (SEAL, JOURNAL) or bool(MARKER.fullmatch(name) or PART.fullmatch(name))


def _disagrees(directory: str, faults: Sequence[str], remedy: str) -> DungeonBatchError:
    causes = listed(faults, most=5, between="\n")
    return DungeonBatchError(
        f"{causes}\n{directory} disagrees with its seal. {remedy} "
        f"Or pass {option('as_files', True)} to take the files that are there."
    )
