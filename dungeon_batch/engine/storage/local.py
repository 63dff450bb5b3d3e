"""The local file system, including mounts. fsspec is not used, since it neither calls fsync nor shows links."""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO

import pyarrow as pa

from dungeon_batch.engine.storage.failures import classified, ended_early, retrying, special_file
from dungeon_batch.engine.storage.store import Entry, Store
from dungeon_batch.engine.storage.versions import local_stamp
from dungeon_batch.errors import StorageError

_LEADS_NOWHERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


@dataclass(frozen=True)
class LocalStore(Store):
    """The store of local paths."""

    is_remote = False
    least_read = 2**16
    poll_seconds = 0.2
    parallel_calls = 2
    calls_per_batch = 64

    def translate(self, error: Exception, path: str, verb: str = "read") -> StorageError:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else f"{type(error).__name__}: {error}"
        return classified(error, f"Cannot {verb} {path}: {cause.rstrip('.')}.", "its permissions")

    @contextmanager
    def _translating(self, path: str, verb: str = "read") -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self.translate(error, path, verb) from None

    def real(self, path: str) -> str:
        return os.path.realpath(path)

    @retrying
    def stat(self, path: str) -> Entry | None:
        with self._translating(path), suppress(FileNotFoundError, NotADirectoryError):
            return _entry(path, os.stat(path), os.path.islink(path))
        return None

    @retrying
    def list(self, directory: str) -> list[Entry]:
        entries = []
        with self._translating(directory), suppress(FileNotFoundError), os.scandir(directory) as children:
            for child in children:
                try:
                    entries.append(_entry(child.path, child.stat(), child.is_symlink()))
                except OSError as error:
                    if error.errno not in _LEADS_NOWHERE:
                        raise self.translate(error, child.path) from None
                    # A broken link is still an entry: the error comes when it is opened.
                    if child.is_symlink():
                        entries.append(Entry(child.path, 0, "", False, is_link=True))
        return sorted(entries, key=lambda entry: entry.path)

    @retrying
    def read(self, path: str, start: int, count: int) -> bytes:
        with self._translating(path), open(_regular(path), "rb") as file:
            file.seek(start)
            data = file.read(count)
        if len(data) != count:
            raise ended_early(path)
        return data

    @retrying
    def open(self, path: str, size: int) -> pa.NativeFile:
        with self._translating(path):
            return pa.OSFile(_regular(path))

    def open_fetched(self, path: str, size: int, spans: Sequence[range]) -> pa.NativeFile:
        """Open the file. Nothing is copied, since the system caches local files."""
        return self.open(path, size)

    @retrying
    def _new_file(self, path: str) -> IO[bytes]:
        with self._translating(path, "write"):
            return open(path, "xb")

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        file = self._new_file(path)
        try:
            with self._translating(path, "write"):
                yield file
                file.flush()
                os.fsync(file.fileno())
        finally:
            with suppress(OSError):  # it would only repeat the error of a write
                file.close()

    @retrying
    def rename(self, old: str, new: str) -> None:
        with self._translating(new, "write"):
            os.replace(old, new)

    @retrying
    def remove(self, path: str) -> None:
        with self._translating(path, "remove"), suppress(FileNotFoundError):
            os.unlink(path)

    @retrying
    def make_directory(self, path: str) -> None:
        with self._translating(path, "create"):
            os.makedirs(path, exist_ok=True)

    def require_publishing(self, path: str) -> None:
        """Accept any path, since a local rename is atomic."""

    def remove_if_empty(self, directory: str) -> None:
        with suppress(OSError):
            os.rmdir(directory)

    def sync(self, directory: str) -> None:
        with suppress(OSError):
            handle = os.open(directory, os.O_RDONLY)
            try:
                os.fsync(handle)
            finally:
                os.close(handle)


def _entry(path: str, status: os.stat_result, is_link: bool) -> Entry:
    is_dir = stat.S_ISDIR(status.st_mode)
    is_special = not (is_dir or stat.S_ISREG(status.st_mode))
    stamp = local_stamp(status.st_ctime_ns, status.st_ino)
    return Entry(path, status.st_size, str(status.st_mtime_ns), is_dir, is_special, is_link, stamp)


def _regular(path: str) -> str:
    """Return the path, or refuse a special file. Opening a pipe would wait for its writer."""
    if _entry(path, os.stat(path), False).is_special:
        raise special_file(path)
    return path
