"""Which store a path belongs to."""

from collections.abc import Iterable, Mapping
from typing import Any

from dungeon_batch.stores.chained import ChainedStore, holder_of
from dungeon_batch.stores.local import LocalStore
from dungeon_batch.stores.paths import is_chained, is_url, is_web, locate, require_utf8, split_token
from dungeon_batch.stores.remote import RemoteStore
from dungeon_batch.stores.store import Entry, Store
from dungeon_batch.stores.web import WebStore


class Stores:
    """The user's `storage_options`, and the stores that they open."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        options = dict(options or {})
        self._local, self._remote, self._web = LocalStore(), RemoteStore(options), WebStore(options)
        self._chained = ChainedStore(options, self._remote, self._web)

    def of(self, path: str) -> Store:
        if not is_url(path):
            return self._local
        if is_chained(path):
            return self._chained
        return self._web if is_web(path) else self._remote

    def farthest(self, paths: Iterable[str]) -> Store:
        """Return the store of these paths that allows the most parallel requests."""
        return max(map(self.of, paths), key=lambda store: store.parallel_calls, default=self._local)

    def locate(self, given: str) -> str:
        """A token in the URL stays with the store, so that no path holds it."""
        text, token = split_token(given)
        path = locate(text)
        if token:
            self._web.log_in(holder_of(path) if is_chained(path) else path, token)
        return path

    def resolve(self, given: str) -> str:
        """The one name of a path or URL as the user gave it."""
        path = self.locate(given)
        path = self.of(path).real(path)
        require_utf8(path)
        return path

    def stat(self, path: str) -> Entry | None:
        return self.of(path).stat(path)
