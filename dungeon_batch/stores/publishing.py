"""How a remote file system can make a file appear whole or not at all."""

from enum import Enum, auto
from typing import Any

# These have a copy, but it will not do.
_UNSAFE = {
    **dict.fromkeys(("abfs", "abfss", "az"), "its library does not wait for a copy to finish"),
    "hf": "its library does not show one process what another has written",
}


class Publishing(Enum):
    COPY = auto()  # an object store's is one step
    MOVE = auto()


def publishing(kind: type[Any]) -> Publishing | None:
    """fsspec's base classes have every method, so only those that a file system defines itself count."""
    from fsspec import AbstractFileSystem
    from fsspec.asyn import AsyncFileSystem
    from fsspec.implementations.local import LocalFileSystem

    def defines(method: str) -> bool:
        return any(
            method in vars(base) for base in kind.__mro__ if base not in (AbstractFileSystem, AsyncFileSystem)
        )

    if (defines("cp_file") or defines("_cp_file")) and not issubclass(kind, LocalFileSystem):
        return Publishing.COPY
    return Publishing.MOVE if defines("mv") else None


def obstacle(protocol: str, kind: type[Any]) -> str | None:
    """Why no output can be written there, if none can."""
    return _UNSAFE.get(protocol) or (None if publishing(kind) else "it cannot rename or copy a file")
