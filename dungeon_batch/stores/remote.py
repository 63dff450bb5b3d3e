"""Object stores and whatever else fsspec reaches by URL."""

import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any

import pyarrow as pa

from dungeon_batch.errors import DungeonBatchError, StorageError, missing_extra
from dungeon_batch.stores.retries import retrying
from dungeon_batch.stores.store import Entry, Store, classified, ended_early

_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "created")


@dataclass(frozen=True)
class RemoteStore(Store):
    options: Mapping[str, Any] = field(hash=False, repr=False)

    least_read = 2**23
    poll_seconds = 3.0
    parallel_calls = 32
    calls_per_turn = 1

    def translate(self, error: Exception, path: str, verb: str = "read") -> StorageError:
        cause = f"{type(error).__name__}: {error}"
        for secret in [*_secrets(self.options), *filter(None, map(os.environ.get, _SECRET_VARIABLES))]:
            cause = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", cause)
        access = "the credentials in the environment or storage_options"
        return classified(error, f"Cannot {verb} {path}: {cause.rstrip('.')}.", access)

    @contextmanager
    def _reaching(self, url: str, verb: str = "read") -> Iterator[tuple[Any, str]]:
        """Yield the file system and its name for the URL. Each one's library raises errors of its own."""
        try:
            yield self._resolve(url)
        except DungeonBatchError:
            raise
        except Exception as error:
            raise self.translate(error, url, verb) from None

    def _resolve(self, url: str) -> tuple[Any, str]:
        from fsspec.core import url_to_fs

        try:
            system, inner = url_to_fs(url, **{"use_listings_cache": False, **self.options})
        except ImportError as error:
            if url.startswith("s3:"):
                raise missing_extra(url, "s3") from None
            raise StorageError(f"{url}: {error}") from None
        except ValueError as error:
            raise StorageError(str(self.translate(error, url))) from None
        return system, inner

    def real(self, path: str) -> str:
        return path

    def is_private(self, path: str) -> bool:
        return any(link.startswith("memory://") for link in path.split("::"))

    @retrying
    def stat(self, path: str) -> Entry | None:
        with self._reaching(path) as (system, inner), suppress(FileNotFoundError, NotADirectoryError):
            return _entry(path, inner, system.info(inner))
        return None

    @retrying
    def list(self, directory: str) -> list[Entry]:
        entries = []
        with self._reaching(directory) as (system, inner), suppress(FileNotFoundError):
            entries = [_entry(directory, inner, info) for info in system.ls(inner, detail=True)]
        return sorted((entry for entry in entries if entry.path != directory), key=lambda entry: entry.path)

    @retrying
    def read(self, path: str, start: int, count: int) -> bytes:
        with self._reaching(path) as (system, inner):
            data: bytes = system.cat_file(inner, start=start, end=start + count) if count else b""
        if len(data) != count:
            raise ended_early(path)
        return data

    def open(self, path: str, size: int) -> pa.NativeFile:
        return pa.PythonFile(_Ranges(self, path, size), "r")

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        # A stream to an object store would be committed even after an error, so the upload comes last.
        try:
            with tempfile.TemporaryFile() as file:
                yield file
                self._upload(file, path)
        except OSError as error:
            raise self.translate(error, path, "write") from None

    @retrying
    def _upload(self, file: IO[bytes], url: str) -> None:
        with self._reaching(url, "write") as (system, inner):
            file.seek(0)
            with system.open(inner, "wb") as upload:
                shutil.copyfileobj(file, upload, 2**23)

    def rename(self, old: str, new: str) -> None:
        self._copy(old, new)
        self.remove(old)

    @retrying
    def _copy(self, old: str, new: str) -> None:
        with self._reaching(new, "write") as (system, inner):
            system.cp_file(self._resolve(old)[1], inner)

    @retrying
    def remove(self, path: str) -> None:
        with self._reaching(path, "remove") as (system, inner), suppress(FileNotFoundError):
            system.rm_file(inner)

    @retrying
    def make_directory(self, path: str) -> None:
        if not path.startswith("s3:"):  # there, this would create a misspelt bucket
            with self._reaching(path, "create") as (system, inner):
                system.makedirs(inner, exist_ok=True)

    def remove_if_empty(self, directory: str) -> None:
        """An object store's directory is gone with its last file."""

    def sync(self, directory: str) -> None:
        """What the server has acknowledged, it keeps."""


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and value and not re.search("endpoint|region|host", name):
            yield value


def _entry(url: str, inner: str, info: Mapping[str, Any]) -> Entry:
    """`inner` is the file system's name for `url`, and `info` describes it or something below it."""
    below = info["name"].rstrip("/").removeprefix(inner.rstrip("/"))
    version = str(next(filter(None, map(info.get, _VERSION_KEYS)), "")).strip('"')
    return Entry(url + below, info.get("size") or 0, version, info["type"] == "directory")


class _Ranges(io.RawIOBase):
    """A remote file whose every read is one request, and whose errors are never mistaken for damage."""

    def __init__(self, store: RemoteStore, url: str, size: int) -> None:
        self._store, self._url, self._size, self._at = store, url, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._at, 0)
        data = self._store.read(self._url, self._at, left if size < 0 else min(size, left))
        self._at += len(data)
        return data
