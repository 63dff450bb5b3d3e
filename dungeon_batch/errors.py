"""The errors that users see, and how their messages name options. Each error survives pickling."""

import json
import shlex
from collections.abc import Iterable
from contextvars import ContextVar


class DungeonBatchError(Exception):
    """The job failed or was refused."""


class UsageError(DungeonBatchError):
    """An option has a value that makes no sense."""


class StorageError(DungeonBatchError):
    """A file could not be reached. This says nothing about its contents."""


class PassingStorageError(StorageError):
    """A storage error that may be gone on the next try."""


class DiskFullError(StorageError):
    """Worth no retry, and no further task."""


class DamagedFileError(DungeonBatchError):
    """A file was reached, but its bytes are not what its format allows."""


class FatalError(DungeonBatchError):
    """A task met something that would stop every other task too."""


def quoted(name: object) -> str:
    """A user's name or value, set off from the message around it."""
    return json.dumps(name, ensure_ascii=False, default=str)


def counted(how_many: int, noun: str) -> str:
    """Return a number with its noun, as in "1 file" or "1,200 files"."""
    return f"{how_many:,} {noun}{'s' * (how_many != 1)}"


def listed(items: Iterable[str], most: int = 10, between: str = ", ") -> str:
    """The first few items, and how many more there are."""
    every = list(items)
    rest = [f"and {len(every) - most:,} more"] if len(every) > most else []
    return between.join(every[:most] + rest)


def printable(text: str) -> str:
    """Spell out control characters, so that a file or column name cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def missing_extra(what: str, extra: str) -> DungeonBatchError:
    return DungeonBatchError(
        f"{what} needs the {extra} extra. In a clone of dungeon-batch, run: pip install '.[{extra}]'"
    )


in_command: ContextVar[bool] = ContextVar("in_command", default=False)


def flag_of(keyword: str) -> str:
    return "--with" if keyword == "extras" else "--" + keyword.replace("_", "-")  # `with` is Python's word


def option(keyword: str, value: object = None) -> str:
    """The option as the caller would type it, with its value if one is given. True stands for a switch."""
    if in_command.get():
        flag = flag_of(keyword)
        return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"
    if value is None:
        return f"`{keyword}`"
    return f"`{keyword}={json.dumps(value, ensure_ascii=False) if isinstance(value, str) else value}`"
