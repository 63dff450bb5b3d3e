"""A file within another, by one of fsspec's chained URLs: zip://a.parquet::s3://bucket/x.zip. For reading."""

import tarfile
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any

from dungeon_batch.errors import StorageError
from dungeon_batch.stores import storage_options
from dungeon_batch.stores.local import LocalStore
from dungeon_batch.stores.paths import is_url, is_web, protocol_of, without_caches
from dungeon_batch.stores.remote import RemoteStore
from dungeon_batch.stores.store import Entry
from dungeon_batch.stores.web import WebStore

_ARCHIVES = {"zip", "tar", "libarchive"}  # these hold their members' bytes; a reference only points at them
_BAD_ARCHIVE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError)


def _links(url: str) -> list[str]:
    """The protocols before the holder's."""
    return [protocol_of(link) for link in url.split("::")[:-1]]


def holder_of(url: str) -> str:
    """The path or URL of the outermost archive."""
    return url.rpartition("::")[2].removeprefix("file://")


@dataclass(frozen=True)
class ChainedStore(RemoteStore):
    remote: RemoteStore
    web: WebStore

    def _remote_of(self, holder: str) -> RemoteStore:
        return self.web if is_web(holder) else self.remote

    def translate(self, error: Exception, path: str, verb: str = "read") -> StorageError:
        if isinstance(error, _BAD_ARCHIVE):
            return StorageError(f"Cannot {verb} {path}: {error}. Check that the archive is whole.")
        return self._remote_of(holder_of(path)).translate(error, path, verb)

    def _resolve(self, url: str) -> tuple[Any, str]:
        """Each call opens the archive afresh, so that none sees an older one's index."""
        from fsspec.core import url_to_fs

        url, holder = without_caches(url), holder_of(url)
        options: dict[str, Any] = {
            protocol: storage_options.split(self.options, protocol)[1] for protocol in _links(url)
        }
        if _links(url)[-1:] == ["tar"] and holder.endswith(".tgz"):  # fsspec knows only .tar.gz
            options["tar"].setdefault("compression", "gzip")
        if is_url(holder):
            options[protocol_of(holder)] = self._remote_of(holder).options_for(holder)
        flat, _ = storage_options.split(self.options, protocol_of(url))
        try:
            system, inner = url_to_fs(url, **{**flat, **options, "skip_instance_cache": True})
        except (ImportError, ValueError) as error:
            raise StorageError(str(self.translate(error, url))) from None
        return system, inner

    def stat(self, path: str) -> Entry | None:
        """A member has its archive's version, since its own date may be made up."""
        holder = holder_of(path)
        outer = (self._remote_of(holder) if is_url(holder) else LocalStore()).stat(holder)
        if outer is None:
            return None
        if outer.is_special:
            return Entry(path, 0, "", False, is_special=True)
        links = set(_links(without_caches(path))) - {"dir"}
        if not links:  # the file is the store's own
            return super().stat(path)
        if (info := self._info(path)) is None:
            return None
        if info["type"] == "directory":
            return Entry(path, 0, "", True)
        if outer.is_dir or not links <= _ARCHIVES:
            return self._by_content(path, info.get("size"))
        return Entry(path, info["size"], f"{outer.version}-{outer.size}", False, stamp=outer.stamp)

    def list(self, directory: str) -> list[Entry]:
        """A chained URL names one file, which has no neighbours."""
        return []

    def require_publishing(self, path: str) -> None:
        raise StorageError(f"Cannot write {path} safely: a chained URL can only be an input.")
