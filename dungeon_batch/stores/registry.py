"""Which store a path belongs to."""

from collections.abc import Iterable, Mapping
from typing import Any

from dungeon_batch.stores.local import LocalStore
from dungeon_batch.stores.paths import is_url, locate
from dungeon_batch.stores.remote import RemoteStore
from dungeon_batch.stores.store import Entry, Store


class Stores:
    """The user's `storage_options`, and the stores that they open."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self._local, self._remote = LocalStore(), RemoteStore(dict(options or {}))

    def of(self, path: str) -> Store:
        return self._remote if is_url(path) else self._local

    def farthest(self, paths: Iterable[str]) -> Store:
        """The store that sets the pace of work on all these paths."""
        return max(map(self.of, paths), key=lambda store: store.parallel_calls, default=self._local)

    def resolve(self, given: str) -> str:
        """The one name of a path or URL as the user gave it."""
        path = locate(given)
        return self.of(path).real(path)

    def stat(self, path: str) -> Entry | None:
        return self.of(path).stat(path)

    def is_private(self, path: str) -> bool:
        """Whether the path lives in this process alone, as memory:// does."""
        return self.of(path).is_private(path)
