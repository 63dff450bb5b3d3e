"""Which store a path belongs to."""

from collections.abc import Iterable, Mapping
from typing import Any

from dungeon_batch.stores.local import LocalStore
from dungeon_batch.stores.paths import is_url, is_web, locate, require_utf8
from dungeon_batch.stores.remote import RemoteStore
from dungeon_batch.stores.store import Entry, Store
from dungeon_batch.stores.web import WebStore


class Stores:
    """The user's `storage_options`, and the stores that they open."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        options = dict(options or {})
        self._local, self._remote, self._web = LocalStore(), RemoteStore(options), WebStore(options)

    def of(self, path: str) -> Store:
        if not is_url(path):
            return self._local
        return self._web if is_web(path) else self._remote

    def farthest(self, paths: Iterable[str]) -> Store:
        """The store that sets the pace of work on all these paths."""
        return max(map(self.of, paths), key=lambda store: store.parallel_calls, default=self._local)

    def resolve(self, given: str) -> str:
        """The one name of a path or URL as the user gave it."""
        path = locate(given)
        path = self.of(path).real(path)
        require_utf8(path)
        return path

    def stat(self, path: str) -> Entry | None:
        return self.of(path).stat(path)

    def is_private(self, path: str) -> bool:
        """Whether the path lives in this process alone, as memory:// does."""
        return self.of(path).is_private(path)
