"""One small interface over local directories and fsspec's object stores."""

import errno
import io
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, TypeVar
from urllib.parse import unquote
from uuid import uuid4

import pyarrow as pa

from dungeon_batch.errors import (
    DungeonBatchError,
    PassingStorageError,
    StorageError,
    UsageError,
    missing_extra,
)

T = TypeVar("T")
R = TypeVar("R")

PAUSES = (0.5, 1.0, 2.0)  # seconds before each retry
_URL = re.compile(r"[A-Za-z][\w+.-]*://")
_LASTING = (PermissionError, FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class DiskFullError(StorageError):
    """Worth no retry, and no further task."""


@dataclass(frozen=True, slots=True)
class Entry:
    path: str
    size: int
    version: str  # the modification time or ETag
    is_dir: bool

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def locate(text: str) -> str:
    """A user's path or URL in a form that means the same on a worker with another working directory."""
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://"))
    if not is_url(text):
        # Not abspath, which would cancel `link/..` before following the link.
        path = os.path.join(os.getcwd(), os.path.expanduser(text))
        return os.path.realpath(path) if ".." in path.split("/") else os.path.normpath(path)
    if re.search(r"://[^/]*:[^@]*@", text) or (text.startswith("http") and "?" in text):
        raise UsageError(
            "A URL must not hold credentials, since receipts record it. Put them in storage_options."
        )
    return re.sub("^s3a://", "s3://", text).rstrip("/")


def real(path: str) -> str:
    """The one name of a located path."""
    return path if is_url(path) else os.path.realpath(path)


def retried(action: Callable[[], R]) -> R:
    for pause in PAUSES:
        with suppress(PassingStorageError):
            return action()
        time.sleep(pause)
    return action()


def in_parallel(function: Callable[[T], R], items: Iterable[T], remote: bool) -> list[R]:
    """Map with retries, on threads: many where the network is the wait, few where Python is."""
    every, threads = list(items), 32 if remote else 2
    step = 1 if remote else 64
    pool = ThreadPoolExecutor(threads)

    def run(first: int) -> list[R]:
        return [retried(lambda: function(item)) for item in every[first : first + step]]  # noqa: B023

    try:
        return [result for results in pool.map(run, range(0, len(every), step)) for result in results]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Store:
    """Every method raises StorageError for a path that it cannot reach."""

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        if not isinstance(options, Mapping | None):
            raise UsageError("storage_options takes a table of the file system's options.")
        self._options = dict(options or {})

    def __eq__(self, other: object) -> bool:  # each task brings its own copy, and caches go by it
        return isinstance(other, Store) and other._options == self._options

    def __hash__(self) -> int:
        return hash(tuple(self._options))

    @contextmanager
    def reaching(self, path: str, verb: str = "read") -> Iterator[None]:
        """Translate what the operating system, or a remote file system's own library, raises."""
        try:
            yield
        except DungeonBatchError:
            raise
        except Exception as error:
            if not isinstance(error, OSError) and not is_url(path):
                raise
            raise self.translate(error, path, verb) from None

    def translate(self, error: Exception, path: str, verb: str = "read") -> StorageError:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number and not is_url(path) else f"{type(error).__name__}: {error}"
        for secret in [*_secrets(self._options), *filter(None, map(os.environ.get, _SECRET_VARIABLES))]:
            cause = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", cause)
        message = f"Cannot {verb} {path}: {cause.rstrip('.')}."
        if number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return DiskFullError(f"{message} Free some space and run the same command again.")
        if isinstance(error, (*_LASTING, TypeError)) or number == errno.EROFS or "Credentials" in cause:
            access = (
                "the credentials in the environment or storage_options" if is_url(path) else "its permissions"
            )
            return StorageError(f"{message} Check the path and {access}.")
        return PassingStorageError(
            f"{message} Check that the storage is reachable, and run the command again."
        )

    def _remote(self, url: str) -> tuple[Any, str]:
        from fsspec.core import url_to_fs

        try:
            system, path = url_to_fs(url, **{"use_listings_cache": False, **self._options})
        except ImportError as error:
            raise (
                missing_extra(url, "s3") if url.startswith("s3:") else StorageError(f"{url}: {error}")
            ) from None
        except ValueError as error:
            raise StorageError(str(self.translate(error, url))) from None
        return system, path

    def stat(self, path: str) -> Entry | None:
        with self.reaching(path), suppress(FileNotFoundError, NotADirectoryError):
            if not is_url(path):
                return _local_entry(path, os.stat(path))
            system, inner = self._remote(path)
            return _remote_entry(path, inner, system.info(inner))
        return None

    def list(self, directory: str) -> list[Entry]:
        """What a directory holds, by name; nothing if it does not exist."""
        entries = []
        with self.reaching(directory), suppress(FileNotFoundError):
            if is_url(directory):
                system, inner = self._remote(directory)
                entries = [_remote_entry(directory, inner, info) for info in system.ls(inner, detail=True)]
            else:
                paths = (os.path.join(directory, name) for name in os.listdir(directory))
                entries = [entry for path in paths if (entry := self._listed(path))]
        return sorted((entry for entry in entries if entry.path != directory), key=lambda entry: entry.path)

    def _listed(self, path: str) -> Entry | None:
        # A broken link is still an entry: whoever opens it will say so.
        return self.stat(path) or (Entry(path, 0, "", False) if os.path.islink(path) else None)

    def open(self, path: str, size: int) -> pa.NativeFile:
        with self.reaching(path):
            return pa.PythonFile(_Ranges(self, path, size), "r") if is_url(path) else pa.OSFile(path)

    def read_range(self, url: str, start: int, end: int) -> bytes:
        with self.reaching(url):
            system, inner = self._remote(url)
            data: bytes = system.cat_file(inner, start=start, end=end)
        if len(data) != end - start:
            raise PassingStorageError(f"Cannot read {url}: it ended early. Run the command again.")
        return data

    def make_directory(self, path: str) -> None:
        with self.reaching(path, "create"):
            if not is_url(path):
                os.makedirs(path, exist_ok=True)
            elif not path.startswith("s3:"):  # there, this would create a misspelt bucket
                system, inner = self._remote(path)
                system.makedirs(inner, exist_ok=True)

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        """A new file that is on the disk, or uploaded, when the block ends."""
        with self.reaching(path, "write"):
            # A stream to an object store would be committed even after an error, so the upload comes last.
            file = tempfile.TemporaryFile() if is_url(path) else open(path, "xb")  # noqa: SIM115
        try:
            yield file
            with self.reaching(path, "write"):
                file.flush()
                if is_url(path):
                    file.seek(0)
                    system, inner = self._remote(path)
                    with system.open(inner, "wb") as upload:
                        shutil.copyfileobj(file, upload, 2**23)
                else:
                    os.fsync(file.fileno())
        finally:
            with suppress(OSError):  # it would only repeat the error of a write
                file.close()

    def write_whole(self, path: str, data: bytes) -> None:
        """Create or replace a small file in one step."""
        directory = path.rpartition("/")[0]
        draft = f"{directory}/.draft-{uuid4().hex}"
        self.make_directory(directory or "/")
        try:
            with self.create(draft) as file, self.reaching(path, "write"):
                file.write(data)
            self.rename(draft, path)
        finally:
            self.remove(draft)

    def rename(self, old: str, new: str) -> None:
        """`new` appears whole or not at all."""
        with self.reaching(new, "write"):
            if is_url(old):
                system, inner = self._remote(old)
                system.cp_file(inner, self._remote(new)[1])
                self.remove(old)
            else:
                os.replace(old, new)

    def remove(self, path: str) -> None:
        with self.reaching(path, "remove"), suppress(FileNotFoundError):
            if is_url(path):
                system, inner = self._remote(path)
                system.rm_file(inner)
            else:
                os.unlink(path)

    def sync(self, directory: str) -> None:
        """Make renames and removals outlast a power cut, where the file system can."""
        if not is_url(directory):
            with suppress(OSError):
                handle = os.open(directory, os.O_RDONLY)
                try:
                    os.fsync(handle)
                finally:
                    os.close(handle)


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and value and not re.search("endpoint|region|host", name):
            yield value


def _local_entry(path: str, status: os.stat_result) -> Entry:
    return Entry(path, status.st_size, str(status.st_mtime_ns), stat.S_ISDIR(status.st_mode))


def _remote_entry(url: str, inner: str, info: Mapping[str, Any]) -> Entry:
    """`inner` is the file system's name for `url`, and `info` describes it or something below it."""
    below = info["name"].rstrip("/").removeprefix(inner.rstrip("/"))
    stamps = (info.get(key) for key in ("ETag", "etag", "generation", "mtime", "LastModified", "created"))
    version = str(next(filter(None, stamps), "")).strip('"')
    return Entry(url + below, info.get("size") or 0, version, info["type"] == "directory")


class _Ranges(io.RawIOBase):
    """A remote file whose every read is one request, and whose errors are never mistaken for damage."""

    def __init__(self, store: Store, url: str, size: int) -> None:
        self._store, self._url, self._size, self._at = store, url, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        start, end = self._at, self._size if size < 0 else min(self._at + size, self._size)
        self._at = max(start, end)
        return self._store.read_range(self._url, start, end) if start < end else b""
