"""The versions and stamps that show whether a file has changed. Receipts store them, so their form is fixed."""

import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

WHOLE_READ_LIMIT = 2**28  # of a file that has to be fetched whole to be checked, or to be read at all
UNKNOWN = "unknown-"  # begins a version or a stamp that is random, so that it equals no other

# A file's version is the first of these that its file system gives. Add new keys at the end.
_KEYS = (
    *("ETag", "etag", "generation", "mtime", "LastModified"),
    *("blob_id", "sha", "modificationTime", "last_modified", "modified"),
    *("Content-MD5", "Digest", "Last-Modified"),
)
_TIMES = {"mtime", "LastModified", "modificationTime", "last_modified", "modified", "Last-Modified"}
_COARSEST_CLOCK = 2  # seconds, as on FAT


def version_of(info: Mapping[str, Any], protocol: str) -> str:
    """Return the version in fsspec's description of a file, or an empty text if it has none."""
    if protocol == "memory":  # each write creates the file anew; a listing gives a number, `info` a datetime
        created = info.get("created") or ""
        return str(created.timestamp() if isinstance(created, datetime) else created)
    if protocol == "ftp":  # a server without MLSD gives a date for people, to the minute at best
        modified = str(info.get("modify", ""))
        return modified if modified[:14].isdigit() else ""
    return str(next(filter(None, map(info.get, _KEYS)), "")).strip('"')


def local_stamp(changed_ns: int, inode: int) -> str:
    """Return the time of a file's last change of any kind, which no program can set, and its inode."""
    if changed_ns % 10**9 == 0 and abs(time.time() - changed_ns // 10**9) < _COARSEST_CLOCK:
        return ""  # a further change could get the same time
    return f"{changed_ns}@{inode}"


def stamp_of(info: Mapping[str, Any], protocol: str) -> str:
    """Return a text that changes whenever the file's bytes may have.

    It is empty if fsspec's description has only a modification time, which a replacement can keep.
    """
    if "ino" in info and isinstance(info.get("created"), float):
        return local_stamp(int(info["created"] * 10**9), info["ino"])
    is_time = protocol == "ftp" or next(filter(info.get, _KEYS), None) in _TIMES
    return "" if is_time else version_of(info, protocol)


def stamps_differ(planned: str, seen: str) -> bool:
    """Return True if two hosts see different files. Inodes are ignored, since some mounts give each host its own."""
    return (
        bool(planned and seen)
        and not planned.startswith(UNKNOWN)
        and planned.split("@")[0] != seen.split("@")[0]
    )
