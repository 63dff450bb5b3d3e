"""Read named files over HTTP and HTTPS. fsspec alone would report every failure as "not found"."""

import inspect
from base64 import b64encode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from dungeon_batch.engine.storage.failures import DeniedError
from dungeon_batch.engine.storage.store import CHUNK, Entry, Store
from dungeon_batch.engine.storage.versions import WHOLE_READ_LIMIT
from dungeon_batch.errors import StorageError

_ABSENT = (404, 410)
_PASSING = (408, 425, 429)  # statuses that are worth a retry, as are all from 500
_REQUEST_OPTIONS = {
    *("allow_redirects", "auth", "cookies", "headers", "max_redirects", "params", "timeout"),
    *("proxy", "proxy_auth", "proxy_headers", "server_hostname", "ssl", "ssl_context", "verify_ssl"),
}


def no_listing(url: str) -> DeniedError:
    return DeniedError(
        f"{url} is not one file, and HTTP has no reliable way to list a directory. "
        "Name each file, or download the directory."
    )


@dataclass(frozen=True)
class WebStore(Store):
    """The store of http:// and https:// URLs."""

    _logins: dict[str, str] = field(default_factory=dict, hash=False, repr=False)  # headers, by URL

    def log_in(self, url: str, token: str) -> None:
        """Send the token of https://TOKEN@host/path with every request for that URL."""
        self._logins[url] = f"Basic {b64encode(f'{token}:'.encode()).decode()}"

    def options_for(self, url: str) -> dict[str, Any]:
        options = super().options_for(url)
        # A server that compresses its answer would send a range of the compressed bytes.
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
        if url in self._logins:
            options["headers"]["Authorization"] = self._logins[url]
        return options

    def _accepted_options(self, flat: dict[str, Any], kind: type[Any]) -> dict[str, Any]:
        """Return only the options that aiohttp knows. It fails on others, which may be meant for another store."""
        from aiohttp import ClientSession

        names = _REQUEST_OPTIONS.union(inspect.signature(kind.__init__).parameters)
        usable = {name: value for name, value in flat.items() if name in names}
        if session := usable.get("client_kwargs"):
            known = inspect.signature(ClientSession.__init__).parameters
            usable["client_kwargs"] = {name: value for name, value in session.items() if name in known}
        return usable

    def translate(self, error: Exception, path: str, verb: str = "read") -> StorageError:
        cause = _cause(error)
        status = getattr(cause, "status", 0)
        if 400 <= status < 500 and status not in _PASSING:
            return DeniedError(
                f"Cannot {verb} {path}: the server answers {status}. "
                "Check the path and the credentials in storage_options."
            )
        return super().translate(cause, path, verb)

    def _is_absence(self, error: Exception) -> bool:
        return error.__cause__ is None or getattr(error.__cause__, "status", 0) in _ABSENT

    def _is_directory(self, url: str, info: Mapping[str, Any]) -> bool:
        """Return True for an index page. Servers redirect to its address with a final slash."""
        return info.get("mimetype") == "text/html" and str(info.get("url", "")).endswith("/")

    def list(self, directory: str) -> list[Entry]:
        if self.stat(directory):
            raise no_listing(directory)
        return []

    def _chunks(self, system: Any, inner: str) -> Iterator[bytes]:
        with system.open(inner, "rb", block_size=0, size=1) as stream:  # any size spares a request for it
            while chunk := stream.read(CHUNK):
                yield chunk

    def _range(self, system: Any, inner: str, start: int, count: int) -> bytes:
        try:
            with system.open(inner, "rb", cache_type="none", size=start + count) as file:
                file.seek(start)
                data: bytes = file.read(count)
                return data
        except ValueError:  # the server sends only whole files
            return self._range_of_whole(system, inner, start, start + count)

    def _range_of_whole(self, system: Any, url: str, start: int, stop: int) -> bytes:
        """Return a range of bytes by reading the file from its start."""
        if stop > WHOLE_READ_LIMIT:
            raise StorageError(
                f"Cannot read {url}: its server sends only whole files, and this one is over "
                f"{WHOLE_READ_LIMIT >> 20} MiB. Download it first."
            )
        pieces, at = [], 0
        for chunk in self._chunks(system, url):
            pieces.append(chunk[max(start - at, 0) : stop - at])
            at += len(chunk)
            if at >= stop:
                break
        return b"".join(pieces)


def _cause(error: Exception) -> Exception:
    """Return the real error behind one that fsspec reports as "not found"."""
    cause = error.__cause__
    return cause if isinstance(error, FileNotFoundError) and isinstance(cause, Exception) else error
