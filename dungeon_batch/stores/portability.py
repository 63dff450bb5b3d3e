"""Whether a new process on this machine would reach a file system just as this one does."""

import sys
from collections.abc import Iterable
from typing import Any

# These keep their files outside the process, and are set up by options, files and the environment alone.
_PORTABLE = (
    "fsspec.implementations.local",
    "fsspec.implementations.http",
    "s3fs.core",
    "gcsfs.core",
    "gcsfs.extended_gcsfs",
    "adlfs.spec",
)


def protocols_in_use() -> set[str]:
    """Those that this process has opened or registered so far."""
    return set(sys.modules["fsspec"].registry) if "fsspec" in sys.modules else set()


def are_portable(protocols: Iterable[str]) -> bool:
    """Not so memory://, a class that the caller has registered, or settings made in code."""
    return all(map(_is_portable, protocols))


def _is_portable(protocol: str) -> bool:
    from fsspec import config, registry

    stored: dict[str, Any] = {}
    config.set_conf_files(config.conf_dir, stored)
    config.set_conf_env(stored)
    return config.conf == stored and getattr(registry.get(protocol), "__module__", None) in _PORTABLE
