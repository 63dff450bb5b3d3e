"""What every file system offers."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import copy_context
from dataclasses import dataclass
from typing import IO, ClassVar, TypeVar
from uuid import uuid4

import pyarrow as pa

from dungeon_batch.errors import DiskFullError, PassingStorageError, StorageError
from dungeon_batch.stores.paths import base_name, parent

T = TypeVar("T")
R = TypeVar("R")

_DENIALS = ("Forbidden", "530 ", "550 ")  # how gcsfs's and FTP's errors begin
_LASTING = (
    FileNotFoundError,
    FileExistsError,
    NotADirectoryError,
    IsADirectoryError,
    TypeError,
)


class DeniedError(StorageError):
    """The store answered, and will not say what is at the path."""


@dataclass(frozen=True, slots=True)
class Entry:
    """A file or a directory, as a listing shows it."""

    path: str
    size: int
    version: str  # the modification time, the ETag, or a digest where the store has neither
    is_dir: bool
    is_special: bool = False  # a pipe, a device or a socket
    is_link: bool = False  # the rest then describes what it leads to
    # Changes whenever the bytes may have, even if size and modification time do not. Not every store has one.
    stamp: str = ""

    @property
    def name(self) -> str:
        return base_name(self.path)


class Store(ABC):
    """Every method retries what may pass, and raises StorageError for a path that it cannot reach."""

    is_remote: ClassVar[bool] = False
    least_read: ClassVar[int]  # the bytes that make a read worth its cost
    poll_seconds: ClassVar[float]  # how often a task can afford to look at a file
    parallel_calls: ClassVar[int]  # many where the network is the wait, few where Python is
    calls_per_turn: ClassVar[int]  # how many of them are worth handing to a thread

    @abstractmethod
    def real(self, path: str) -> str:
        """The one name of a located path."""

    @abstractmethod
    def stat(self, path: str) -> Entry | None:
        """None if nothing is there."""

    @abstractmethod
    def list(self, directory: str) -> list[Entry]:
        """What a directory holds, by name; nothing if it does not exist."""

    @abstractmethod
    def read(self, path: str, start: int, count: int) -> bytes:
        """A range of bytes that the file is known to have."""

    @abstractmethod
    def open(self, path: str, size: int) -> pa.NativeFile:
        """The file as a stream. An OSError with a number that it raises is for `translate`."""

    def open_fetched(self, path: str, size: int, spans: Sequence[range]) -> pa.NativeFile:
        """As `open`, for a reader that needs only these spans, but more than once. The system caches local files."""
        return self.open(path, size)

    @abstractmethod
    def create(self, path: str) -> AbstractContextManager[IO[bytes]]:
        """A new file that is on the disk, or uploaded, when the block ends."""

    @abstractmethod
    def rename(self, old: str, new: str) -> None:
        """`new` appears whole or not at all."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove a file, if it is there."""

    @abstractmethod
    def make_directory(self, path: str) -> None:
        """Make it and its parents, if they are not there."""

    @abstractmethod
    def remove_if_empty(self, directory: str) -> None:
        """Never fails."""

    @abstractmethod
    def sync(self, directory: str) -> None:
        """Make renames and removals outlast a power cut, where the file system can."""

    @abstractmethod
    def require_publishing(self, path: str) -> None:
        """Refuse a place where `rename` cannot keep its promise."""

    @abstractmethod
    def translate(self, error: Exception, path: str, verb: str = "read") -> StorageError:
        """The error for users."""

    def write_whole(self, path: str, data: bytes) -> None:
        """Create or replace a small file in one step."""
        draft = f"{parent(path)}/.draft-{uuid4().hex}"
        self.make_directory(parent(path) or "/")
        try:
            with self.create(draft) as file:
                file.write(data)
            self.rename(draft, path)
        finally:
            self.remove(draft)

    def in_parallel(self, function: Callable[[T], R], items: Sequence[T]) -> Sequence[R]:
        """Map a function that mostly calls this store."""
        if len(items) <= self.calls_per_turn:
            return [function(item) for item in items]
        pool, context = ThreadPoolExecutor(self.parallel_calls), copy_context()

        def turn(first: int) -> Sequence[R]:
            return [context.copy().run(function, item) for item in items[first : first + self.calls_per_turn]]

        try:
            turns = pool.map(turn, range(0, len(items), self.calls_per_turn))
            return [result for results in turns for result in results]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def classified(error: Exception, message: str, access: str) -> StorageError:
    """The kind of error decides about retries, and the advice. `access` is what a refusal may be due to."""
    number = getattr(error, "errno", None)
    if number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DiskFullError(f"{message} Free some space and run the same command again.")
    if isinstance(error, PermissionError) or str(error).startswith(_DENIALS):
        return DeniedError(f"{message} Check the path and {access}.")
    if isinstance(error, _LASTING) or number == errno.EROFS or "Credentials" in message:
        return StorageError(f"{message} Check the path and {access}.")
    return PassingStorageError(f"{message} Check that the storage is reachable, and run the command again.")


def ended_early(path: str) -> PassingStorageError:
    return PassingStorageError(f"Cannot read {path}: it ended early. Run the command again.")


def special_file(path: str) -> StorageError:
    return StorageError(
        f"{path} is a pipe, a device or a socket, and an input is read more than once. "
        "Save what it gives to a regular file, or move it away."
    )
