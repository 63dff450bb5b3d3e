"""The directories that one listing looks at, each asked about once."""

from dungeon_batch.stores.paths import is_chained, is_within
from dungeon_batch.stores.registry import Stores
from dungeon_batch.stores.store import DeniedError, Entry, Store


def is_hidden(name: str) -> bool:
    """Dot and underscore names are writers' bookkeeping, unless they are hive keys."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


class Tree:
    def __init__(self, stores: Stores, output: str | None) -> None:
        self.stores, self.output = stores, output
        self._children: dict[str, list[Entry]] = {}
        self._real: dict[str, str] = {}

    def children(self, directory: str) -> list[Entry]:
        if directory not in self._children:
            self._children[directory] = self.stores.of(directory).list(directory or "/")
        return self._children[directory]

    def real(self, directory: str) -> str:
        """The local root is "", as `parent` gives it."""
        if directory not in self._real:
            self._real[directory] = self._store_below(directory).real(directory) if directory else ""
        return self._real[directory]

    def _store_below(self, directory: str) -> Store:
        """The parent of memory://a.parquet is memory:/, which alone would pass for a local path."""
        return self.stores.of(f"{directory}/")

    def real_file(self, entry: Entry) -> str:
        """Resolves a directory once for all its files, which is most of the cost of a long listing."""
        if entry.is_link:
            return self.stores.of(entry.path).real(entry.path)
        directory, _, name = entry.path.rpartition("/")
        return f"{self.real(directory)}/{name}"

    def is_output(self, directory: str) -> bool:
        """Whether the directory is the job's output, or lies in it."""
        return is_within(self.real(directory), self.output)

    def among(self, directory: str, names: list[str]) -> dict[str, Entry]:
        """Those of these names that it has. A directory above an input may be huge, or closed to the user."""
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
