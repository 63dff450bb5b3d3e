"""The errors that users see. Each holds one message with cause and remedy, and survives pickling."""

import json
from collections.abc import Iterable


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
