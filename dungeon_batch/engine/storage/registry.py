"""Choose the store for a path. A file in an archive is read through the store of its archive."""

import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from dungeon_batch.engine.storage.local import LocalStore
from dungeon_batch.engine.storage.paths import (
    is_chained,
    is_url,
    is_web,
    locate,
    protocol_of,
    require_utf8,
    split_token,
    without_caches,
)
from dungeon_batch.engine.storage.store import Entry, Store, split_options
from dungeon_batch.engine.storage.web import WebStore
from dungeon_batch.errors import StorageError

_ARCHIVES = {"zip", "tar", "libarchive"}  # these hold their members' bytes; a reference only points at them
_BAD_ARCHIVE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError)
# The modules of the file systems that keep their files outside the process, and have no state but their settings.
_PORTABLE = (
    "fsspec.implementations.local",
    "fsspec.implementations.http",
    "s3fs.core",
    "gcsfs.core",
    "gcsfs.extended_gcsfs",
    "adlfs.spec",
)


class Stores:
    """The user's `storage_options`, and the stores that they open."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        options = dict(options or {})
        self._local, self._remote, self._web = LocalStore(), Store(options), WebStore(options)
        self._chained = ChainedStore(options, remote=self._remote, web=self._web)

    def of(self, path: str) -> Store:
        if not is_url(path):
            return self._local
        if is_chained(path):
            return self._chained
        return self._web if is_web(path) else self._remote

    def most_concurrent(self, paths: Iterable[str]) -> Store:
        """Return the store of these paths that allows the most parallel requests."""
        return max(map(self.of, paths), key=lambda store: store.parallel_calls, default=self._local)

    def locate(self, given: str) -> str:
        """Return the absolute path or URL. A token in a URL is moved to the web store, so that no path holds it."""
        text, token = split_token(given)
        path = locate(text)
        if token:
            self._web.log_in(_archive_of(path) if is_chained(path) else path, token)
        return path

    def resolve(self, given: str) -> str:
        """Return the canonical name of a path or URL that the user gave, with links followed."""
        path = self.locate(given)
        path = self.of(path).real(path)
        require_utf8(path)
        return path

    def stat(self, path: str) -> Entry | None:
        return self.of(path).stat(path)


def _links(url: str) -> list[str]:
    """Return the protocols of a chained URL but the last, which only locates the outermost archive."""
    return [protocol_of(link) for link in url.split("::")[:-1]]


def _archive_of(url: str) -> str:
    """Return the path or URL of the outermost archive."""
    return url.rpartition("::")[2].removeprefix("file://")


@dataclass(frozen=True, kw_only=True)
class ChainedStore(Store):
    """Reads files within others, by fsspec's chained URLs such as zip://a.parquet::s3://bucket/x.zip."""

    remote: Store
    web: WebStore

    def _remote_of(self, archive: str) -> Store:
        return self.web if is_web(archive) else self.remote

    def translate(self, error: Exception, path: str, verb: str = "read") -> StorageError:
        if isinstance(error, _BAD_ARCHIVE):
            return StorageError(f"Cannot {verb} {path}: {error}. Check that the archive is whole.")
        return self._remote_of(_archive_of(path)).translate(error, path, verb)

    def _resolve(self, url: str) -> tuple[Any, str]:
        """Open the archive anew on each call, so that no call sees the index of an older archive."""
        url, archive = without_caches(url), _archive_of(url)
        options: dict[str, Any] = {
            protocol: split_options(self.options, protocol)[1] for protocol in _links(url)
        }
        if _links(url)[-1:] == ["tar"] and archive.endswith(".tgz"):  # fsspec knows only .tar.gz
            options["tar"].setdefault("compression", "gzip")
        if is_url(archive):
            options[protocol_of(archive)] = self._remote_of(archive).options_for(archive)
        flat, _ = split_options(self.options, protocol_of(url))
        return self._url_to_fs(url, url, {**flat, **options, "skip_instance_cache": True})

    def stat(self, path: str) -> Entry | None:
        """Return a member's entry with its archive's version, since a member's own date may be made up."""
        archive = _archive_of(path)
        outer = (self._remote_of(archive) if is_url(archive) else LocalStore()).stat(archive)
        if outer is None:
            return None
        if outer.is_special:
            return Entry(path, 0, "", False, is_special=True)
        links = set(_links(without_caches(path))) - {"dir"}
        if not links:  # no archive is involved
            return super().stat(path)
        if (info := self._info(path)) is None:
            return None
        if info["type"] == "directory":
            return Entry(path, 0, "", True)
        if outer.is_dir or not links <= _ARCHIVES:
            return self._entry_from_content(path, info.get("size"))
        return Entry(path, info["size"], f"{outer.version}-{outer.size}", False, stamp=outer.stamp)

    def list(self, directory: str) -> list[Entry]:
        """Return nothing, since a chained URL names one file."""
        return []

    def require_publishing(self, path: str) -> None:
        raise StorageError(f"Cannot write {path} safely: a chained URL can only be an input.")


def protocols_in_use() -> set[str]:
    """Return the protocols that this process has opened or registered so far."""
    return set(sys.modules["fsspec"].registry) if "fsspec" in sys.modules else set()


def are_portable(protocols: Iterable[str]) -> bool:
    """Return True if a new process on this machine would reach these file systems just as this one does.

    That is false for memory://, a class that the caller has registered, or settings made in code.
    """
    return all(map(_is_portable, protocols))


def _is_portable(protocol: str) -> bool:
    from fsspec import config, registry

    stored: dict[str, Any] = {}
    config.set_conf_files(config.conf_dir, stored)
    config.set_conf_env(stored)
    return config.conf == stored and getattr(registry.get(protocol), "__module__", None) in _PORTABLE
