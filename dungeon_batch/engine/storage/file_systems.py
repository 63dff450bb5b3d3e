"""Facts about fsspec's file systems: their options, whether they can take an output, and who can reach them."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

_OTHER_NAME = {"s3": "s3a", "https": "http", "gs": "gcs", "gcs": "gs", "az": "abfs", "abfs": "az"}
# These can copy a file, but not safely enough to publish one.
_UNSAFE = {
    **dict.fromkeys(("abfs", "abfss", "az"), "its library does not wait for a copy to finish"),
    "hf": "its library does not show one process what another has written",
}
# These keep their files outside the process, and are set up by options, files and the environment alone.
_PORTABLE = (
    "fsspec.implementations.local",
    "fsspec.implementations.http",
    "s3fs.core",
    "gcsfs.core",
    "gcsfs.extended_gcsfs",
    "adlfs.spec",
)


def split_options(options: Mapping[str, Any], protocol: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the options that apply to every protocol, and those that are given under this protocol's name."""
    from fsspec import available_protocols, registry

    protocols = {*available_protocols(), *registry}
    tables = {
        name: value for name, value in options.items() if name in protocols and isinstance(value, Mapping)
    }
    flat = {name: value for name, value in options.items() if name not in tables}
    return flat, dict(tables.get(protocol, tables.get(_OTHER_NAME.get(protocol, ""), {})))


def copies_in_one_step(kind: type[Any]) -> bool:
    """Return True for an object store, whose copy makes a file appear whole or not at all."""
    from fsspec.implementations.local import LocalFileSystem

    return (_defines(kind, "cp_file") or _defines(kind, "_cp_file")) and not issubclass(kind, LocalFileSystem)


def why_unwritable(protocol: str, kind: type[Any]) -> str | None:
    """Return why no output can be written to this file system, if none can."""
    can_publish = copies_in_one_step(kind) or _defines(kind, "mv")
    return _UNSAFE.get(protocol) or (None if can_publish else "it cannot rename or copy a file")


def _defines(kind: type[Any], method: str) -> bool:
    """Return True if a file system implements a method itself. fsspec's base classes have every method."""
    from fsspec import AbstractFileSystem
    from fsspec.asyn import AsyncFileSystem

    return any(
        method in vars(base) for base in kind.__mro__ if base not in (AbstractFileSystem, AsyncFileSystem)
    )


def protocols_in_use() -> set[str]:
    """Return the protocols that this process has opened or registered so far."""
    return set(sys.modules["fsspec"].registry) if "fsspec" in sys.modules else set()


def are_portable(protocols: Iterable[str]) -> bool:
    """Return True if a new process on this machine would reach these file systems just as this one does.

    That is false for memory://, a class that the caller has registered, or settings made in code.
    """
    return all(map(_is_portable, protocols))


def _is_portable(protocol: str) -> bool:
    from fsspec import config, registry

    stored: dict[str, Any] = {}
    config.set_conf_files(config.conf_dir, stored)
    config.set_conf_env(stored)
    return config.conf == stored and getattr(registry.get(protocol), "__module__", None) in _PORTABLE
