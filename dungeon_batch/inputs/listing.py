"""From the user's files, directories and globs to a list of files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import unquote

from dungeon_batch.errors import DungeonBatchError, listed, quoted
from dungeon_batch.inputs import choosing
from dungeon_batch.spelling import option
from dungeon_batch.stores.paths import is_within, locate, parent
from dungeon_batch.stores.registry import Stores
from dungeon_batch.stores.store import Entry

Keys = tuple[tuple[str, str | None], ...]

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_MAGIC = re.compile(r"[*?\[]")


@dataclass(frozen=True, slots=True)
class Listed:
    entry: Entry  # under its real path
    keys: Keys  # from the hive directories above it
    format: str = "parquet"


@dataclass(frozen=True, slots=True)
class Listing:
    files: list[Listed]
    warnings: list[str]  # what may be missing from the job; shown even when quiet
    notes: list[str]


def find(
    stores: Stores,
    inputs: Sequence[str],
    output: str | None = None,
    format: str | None = None,
    as_files: bool = False,
) -> Listing:
    """Each matching file once, in path order. Whatever lies in `output` is not an input."""
    found: dict[str, Listed] = {}
    for given in inputs:
        for file in _Search(stores, given, output).files(format):
            found.setdefault(file.entry.path, file)
    return Listing([found[path] for path in sorted(found)], [], [])


class _Search:
    def __init__(self, stores: Stores, given: str, output: str | None) -> None:
        self._store, self._given, self._output = stores.of(locate(given)), given, output
        self._visited: set[str] = set()  # links can lead in a circle

    def files(self, format: str | None) -> list[Listed]:
        root, named = locate(self._given), []
        self._refuse_output(root)
        if entry := self._store.stat(root):  # first, since a real name may hold brackets
            if not entry.is_dir:
                return [self._listed(entry, root, format or choosing.format_of_named(self._store, entry))]
            met = list(self._walk(entry))
        elif _MAGIC.search(self._given):
            root, pattern = self._split(root)
            self._refuse_output(root)
            met = []
            for match in self._matches(root, pattern.split("/"), set()):
                # A pattern such as *.data asks for its suffix as plainly as a name would.
                (met if match.is_dir or pattern.endswith("*") else named).extend(self._walk(match))
        else:
            raise DungeonBatchError(
                f"{self._given} does not exist. Check the path, or make dungeons with generate."
            )
        format, entries = choosing.choose(self._store, self._given, met, named, format)
        if not entries:
            others = f" Passed over: {listed((entry.name for entry in met), most=5)}." if met else ""
            raise DungeonBatchError(
                f"{self._given} has no file to read.{others} Check the path, or name the files."
            )
        return [self._listed(entry, root, format) for entry in entries]

    def _split(self, path: str) -> tuple[str, str]:
        """The deepest directory that is meant literally, and the pattern below it."""
        parts = path.split("/")
        for depth in range(1, len(parts)):
            if _MAGIC.search(parts[depth]) and not self._store.stat("/".join(parts[: depth + 1])):
                break
        return "/".join(parts[:depth]), "/".join(parts[depth:])

    def _matches(self, directory: str, pattern: list[str], entered: set[tuple[str, ...]]) -> Iterator[Entry]:
        """Unlike the standard glob, this enters no circle of links and hides no unreadable directory."""
        if (key := (self._store.real(directory or "/"), *pattern)) in entered:
            return
        entered.add(key)
        first, *rest = pattern
        if first == "**":
            yield from self._matches(directory, rest or ["*"], entered)
            rest = pattern
        for child in self._store.list(directory or "/"):
            asked = first.startswith((".", "_"))
            if (asked or _visible(child.name)) and fnmatchcase(child.name, first):
                if not rest:
                    yield child
                elif child.is_dir:
                    yield from self._matches(child.path, rest, entered)

    def _refuse_output(self, path: str) -> None:
        if is_within(self._store.real(path), self._output):
            raise DungeonBatchError(
                f"The output {self._output} is or holds the input {path}. "
                f"Choose a separate directory for {option('output')}."
            )

    def _walk(self, entry: Entry) -> Iterator[Entry]:
        if not entry.is_dir:
            if not is_within(self._store.real(parent(entry.path)), self._output):
                yield entry
        elif (path := self._store.real(entry.path)) not in self._visited and not is_within(
            path, self._output
        ):
            self._visited.add(path)
            for child in self._store.list(entry.path):
                if _visible(child.name):
                    yield from self._walk(child)

    def _listed(self, entry: Entry, root: str, format: str) -> Listed:
        path = self._store.real(entry.path)
        if is_within(path, self._output):
            self._refuse_output(entry.path)
        if re.search("[\ud800-\udfff]", entry.path + path):
            raise DungeonBatchError(f"The name of {quoted(entry.path)} is not UTF-8. Rename it.")
        return Listed(
            Entry(path, entry.size, entry.version, False, entry.is_special),
            _hive_keys(parent(entry.path), root),
            format,
        )


def _visible(name: str) -> bool:
    """Dot and underscore names are writers' bookkeeping, unless they are hive keys."""
    return not name.startswith(".") and (not name.startswith("_") or "=" in name)


def _hive_keys(directory: str, root: str) -> Keys:
    """Every key=value below the root, and the unbroken run of them that the root itself ends in.

    The second part keeps the keys when a shell has expanded a glob, or one partition is named.
    """
    parts = directory.split("/")
    first = min(len(root.split("/")), len(parts))
    while first > 0 and parts[first - 1].find("=") > 0:
        first -= 1
    pairs = (part.split("=", 1) for part in parts[first:] if part.find("=") > 0)
    return tuple({unquote(k): None if v == _NULL_PARTITION else unquote(v) for k, v in pairs}.items())
