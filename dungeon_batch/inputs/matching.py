"""Search the file system for what one input matches: a file, everything below a directory, or a glob."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from dungeon_batch.engine.storage.failures import DeniedError
from dungeon_batch.engine.storage.paths import base_name, is_chained, is_web, is_within, parent, split_token
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.engine.storage.store import Entry, Store
from dungeon_batch.engine.storage.web import no_listing
from dungeon_batch.errors import DungeonBatchError, option

_WILDCARD = re.compile(r"[*?\[]")


def is_hidden(name: str) -> bool:
    """Return True for a name that begins with a dot or an underscore, unless it is a hive key."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


class Tree:
    """A cached view of the file system, so that each directory is listed and resolved only once."""

    def __init__(self, stores: Stores, output: str | None) -> None:
        self.stores, self.output = stores, output
        self._children: dict[str, list[Entry]] = {}
        self._real: dict[str, str] = {}

    def children(self, directory: str) -> list[Entry]:
        if directory not in self._children:
            self._children[directory] = self.stores.of(directory).list(directory or "/")
        return self._children[directory]

    def real(self, directory: str) -> str:
        """Return the directory with links resolved. The local root is "", as `parent` returns it."""
        if directory not in self._real:
            self._real[directory] = self._store_below(directory).real(directory) if directory else ""
        return self._real[directory]

    def _store_below(self, directory: str) -> Store:
        """Return a directory's store. Without the added slash, `memory:/` would look like a local path."""
        return self.stores.of(f"{directory}/")

    def real_file(self, entry: Entry) -> str:
        """Return a file's real path. Its directory is resolved only once, which keeps long listings fast."""
        if entry.is_link:
            return self.stores.of(entry.path).real(entry.path)
        directory, _, name = entry.path.rpartition("/")
        return f"{self.real(directory)}/{name}"

    def is_output(self, directory: str) -> bool:
        """Return True if the directory is the job's output, or is inside it."""
        return is_within(self.real(directory), self.output)

    def entries_named(self, directory: str, names: list[str]) -> dict[str, Entry]:
        """Return the directory's entries with these names, without listing it: it may be huge or forbidden."""
        if directory in self._children or is_chained(directory):
            return {child.name: child for child in self.children(directory) if child.name in names}
        store = self._store_below(directory)

        def entry_of(name: str) -> Entry | None:
            try:
                return store.stat(f"{directory}/{name}")
            except DeniedError:
                return None

        entries = store.in_parallel(entry_of, names)
        return {name: entry for name, entry in zip(names, entries, strict=True) if entry}

    def contents(self, entry: Entry) -> bytes:
        return self.stores.of(entry.path).read(entry.path, 0, entry.size)


@dataclass(slots=True)
class Matches:
    """What one input matches, before files are chosen by their format."""

    root: str  # the input up to its first wildcard
    is_file: bool = False
    explicit_files: list[Entry] = field(default_factory=list)  # named, or matched by a glob like *.data
    discovered_files: list[Entry] = field(default_factory=list)  # the other visible files
    hidden: list[Entry] = field(default_factory=list)  # files and directories
    walked: dict[str, str] = field(default_factory=dict)  # directories read whole, by their real path
    second_links: list[str] = field(default_factory=list)  # further links to those directories
    searched: dict[str, str] = field(default_factory=dict)  # a glob's file pattern, by directory


def search(tree: Tree, given: str) -> Matches:
    path, (given, _) = tree.stores.locate(given), split_token(given)
    _refuse_output(tree, path)
    entry = tree.stores.stat(path)  # first, since a real name may hold brackets
    if entry and not entry.is_dir:
        return Matches(path, is_file=True, explicit_files=[entry])
    if is_chained(path) and (entry or _WILDCARD.search(path)):
        raise DungeonBatchError(
            f"{path} is not one file, and a chained URL cannot be a directory or a glob. "
            "Name each file, or unpack the archive."
        )
    if is_web(path) and (entry or given.endswith("/") or _WILDCARD.search(path.split("/", 3)[-1])):
        raise no_listing(path)
    if entry:
        matches = Matches(path)
        _walk(tree, path, matches)
        return matches
    if not _WILDCARD.search(given):
        raise DungeonBatchError(f"{given} does not exist. Check the path, or make dungeons with generate.")
    root, pattern = _split_glob(tree, path)
    _refuse_output(tree, root)
    matches = Matches(root)
    # A pattern with a suffix, such as *.data, selects its files as explicitly as their names would.
    files = matches.discovered_files if pattern[-1].endswith("*") else matches.explicit_files
    for match in _glob(tree, root, pattern, matches, set()):
        if match.is_dir:
            _walk(tree, match.path, matches)
        elif not tree.is_output(parent(match.path)):
            files.append(match)
    return matches


def input_in_output(tree: Tree, path: str) -> DungeonBatchError:
    return DungeonBatchError(
        f"The output {tree.output} is or holds the input {path}. "
        f"Choose a separate directory for {option('output')}."
    )


def _refuse_output(tree: Tree, path: str) -> None:
    if tree.is_output(path):
        raise input_in_output(tree, path)


def _walk(tree: Tree, directory: str, matches: Matches) -> None:
    if tree.is_output(directory) or is_iceberg_log(tree, directory):
        return
    if (real := tree.real(directory)) in matches.walked:  # links can form a cycle
        if matches.walked[real] != directory:
            matches.second_links.append(directory)
        return
    matches.walked[real] = directory
    for child in tree.children(directory):
        if is_hidden(child.name):
            matches.hidden.append(child)
        elif child.is_dir:
            _walk(tree, child.path, matches)
        else:
            matches.discovered_files.append(child)


def _split_glob(tree: Tree, path: str) -> tuple[str, list[str]]:
    """Split a glob into its deepest literal directory and the pattern below it."""
    parts = path.split("/")
    for depth in range(1, len(parts)):
        if _WILDCARD.search(parts[depth]) and not tree.stores.stat("/".join(parts[: depth + 1])):
            break
    return "/".join(parts[:depth]), parts[depth:]


def _glob(
    tree: Tree, directory: str, pattern: list[str], matches: Matches, entered: set[tuple[str, ...]]
) -> Iterator[Entry]:
    """Yield a glob's matches. Unlike `glob.glob`, this stops at link cycles and reports unreadable directories."""
    if (key := (tree.real(directory), *pattern)) in entered:
        return
    entered.add(key)
    first, *rest = pattern
    if first == "**":
        yield from _glob(tree, directory, rest or ["*"], matches, entered)
        rest = pattern
    if not rest and not tree.is_output(directory):
        matches.searched[directory] = first
    for child in tree.children(directory):
        if child.is_dir and not child.name:  # between the slashes of an object's key, as in a//b
            yield from _glob(tree, child.path, pattern, matches, entered)
        elif not fnmatchcase(child.name, first) or (rest and not child.is_dir):
            continue
        elif is_hidden(child.name) and not first.startswith((".", "_")):
            matches.hidden.append(child)
        elif rest:
            yield from _glob(tree, child.path, rest, matches, entered)
        else:
            yield child


def is_iceberg_log(tree: Tree, directory: str) -> bool:
    """Return True if this is Iceberg's `metadata` directory, and not just one of that name."""
    try:
        names = (
            (entry.name for entry in tree.children(directory)) if base_name(directory) == "metadata" else ()
        )
        return any(name.removesuffix(".gz").endswith(".metadata.json") for name in names)
    except DeniedError:
        return False
