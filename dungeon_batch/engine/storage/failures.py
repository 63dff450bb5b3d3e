"""The errors of reading and writing files: which kind each is, what its message says, and which are retried."""

import errno
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from dungeon_batch.errors import (
    DamagedFileError,
    DiskFullError,
    DungeonBatchError,
    PassingStorageError,
    StorageError,
)

P = ParamSpec("P")
R = TypeVar("R")

PAUSES = (0.5, 1.0, 2.0)  # seconds before each retry
# A caller that sets this to a list gets the message of each error that is retried.
retried_errors: ContextVar[list[str] | None] = ContextVar("retried_errors", default=None)
_DENIALS = ("Forbidden", "530 ", "550 ")  # how gcsfs's and FTP's errors begin
_PERMANENT = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError, TypeError)
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_URL_SECRET = re.compile(r"(?<=://)[^/\s]*(?=@)|(?<=\?)[\w.%-]+=[^\s'\"]*")
LFS_POINTER = b"version https://git-lfs.github.com/spec/"  # begins the stub that Git leaves for a large file


class DeniedError(StorageError):
    """The store refuses access to a path, so it is not known whether anything is there."""


class UnsupportedFileError(DungeonBatchError):
    """A valid file that cannot be read here. Its rows exist, so it is never skipped."""


def retrying(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function retry after a transient storage error.

    After the last try the error is raised as permanent, so that nested retries never multiply. A store's own
    methods already retry. Other code needs this only if it reads a stream, which has to start again.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        for pause in PAUSES:
            try:
                return function(*args, **kwargs)
            except PassingStorageError as error:
                if (seen := retried_errors.get()) is not None:
                    seen.append(str(error))
            time.sleep(pause)
        try:
            return function(*args, **kwargs)
        except PassingStorageError as error:
            raise StorageError(str(error)) from None

    return call


def classified(error: Exception, message: str, access: str) -> StorageError:
    """Return the StorageError for a library's error, with advice added. Its class decides whether it is retried.

    `access` names what to check if access was denied.
    """
    number = getattr(error, "errno", None)
    if number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DiskFullError(f"{message} Free some space and run the same command again.")
    if isinstance(error, PermissionError) or str(error).startswith(_DENIALS):
        return DeniedError(f"{message} Check the path and {access}.")
    if (
        isinstance(error, _PERMANENT)
        or number in (errno.EROFS, errno.ENAMETOOLONG)
        or "Credentials" in message
    ):
        return StorageError(f"{message} Check the path and {access}.")
    return PassingStorageError(f"{message} Check that the storage is reachable, and run the command again.")


def ended_early(path: str) -> PassingStorageError:
    return PassingStorageError(f"Cannot read {path}: it ended early. Run the command again.")


def special_file(path: str) -> StorageError:
    return StorageError(
        f"{path} is a pipe, a device or a socket, and an input is read more than once. "
        "Save what it gives to a regular file, or move it away."
    )


def without_secrets(text: str, options: Mapping[str, Any]) -> str:
    """Return the text with credentials masked. A library's error may quote an option or a signed URL."""
    secrets = [*_secrets(options), *filter(None, map(os.environ.get, _SECRET_VARIABLES))]
    for secret in sorted(secrets, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return _URL_SECRET.sub("***", text)


def _secrets(value: object) -> Iterator[str]:
    """Yield every text in the options, except those that only say where the store is."""
    if isinstance(value, Mapping):
        for name, inner in value.items():
            if not re.search("endpoint|region|host", str(name)):
                yield from _secrets(inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets(inner)
    elif isinstance(value, str) and value:
        yield value


def damaged(path: str, cause: object) -> DamagedFileError:
    return DamagedFileError(f"{path} is damaged: {one_line(cause)}.")


def lfs_pointer(path: str) -> UnsupportedFileError:
    return UnsupportedFileError(
        f"{path} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository."
    )


def one_line(cause: object) -> str:
    """Return a library's error as one short line, to be quoted within a sentence."""
    return " ".join(str(cause).split()).rstrip(".")[:300]
