"""The errors that users see, and how their messages name options. Each error survives pickling."""

import json
import shlex
from collections.abc import Iterable
from contextvars import ContextVar

# True while a command runs. Messages then name flags instead of Python keywords.
in_command: ContextVar[bool] = ContextVar("in_command", default=False)


class DungeonBatchError(Exception):
    """The job failed or was refused."""


class UsageError(DungeonBatchError):
    """An option has an invalid value, or conflicts with another."""


class StorageError(DungeonBatchError):
    """A file could not be reached. This says nothing about its contents."""


class PassingStorageError(StorageError):
    """A temporary storage error, which is worth a retry."""


class DiskFullError(StorageError):
    """The disk is full. The task is not retried, and no more tasks are started."""


class DamagedFileError(DungeonBatchError):
    """A file was reached, but its bytes are not what its format allows."""


class FatalError(DungeonBatchError):
    """A task failed for a reason that would fail every task, so the job stops."""


def quoted(name: object) -> str:
    """Return a user's name or value as JSON, so that it stands out in a message."""
    return json.dumps(name, ensure_ascii=False, default=str)


def counted(how_many: int, noun: str) -> str:
    """Return a number with its noun, as in "1 file" or "1,200 files"."""
    return f"{how_many:,} {noun}{'s' * (how_many != 1)}"


def listed(items: Iterable[str], most: int = 10, between: str = ", ") -> str:
    """Join the first `most` items, and say how many more there are."""
    every = list(items)
    rest = [f"and {len(every) - most:,} more"] if len(every) > most else []
    return between.join(every[:most] + rest)


def printable(text: str) -> str:
    """Escape control characters, so that a file or column name cannot send commands to the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def missing_extra(what: str, extra: str) -> DungeonBatchError:
    """Return the error for a feature whose optional dependency is not installed."""
    return DungeonBatchError(
        f"{what} needs the {extra} extra. In a clone of dungeon-batch, run: pip install '.[{extra}]'"
    )


def flag_of(keyword: str) -> str:
    return "--with" if keyword == "extras" else "--" + keyword.replace("_", "-")  # Python reserves `with`


def option(keyword: str, value: object = None) -> str:
    """Return an option as the caller would type it, with its value if one is given. Pass True for a switch."""
    if in_command.get():
        flag = flag_of(keyword)
        return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"
    if value is None:
        return f"`{keyword}`"
    return f"`{keyword}={json.dumps(value, ensure_ascii=False) if isinstance(value, str) else value}`"
