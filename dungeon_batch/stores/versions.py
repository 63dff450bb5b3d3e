"""What shows that a remote file has changed. Receipts store it, so it must stay as releases have written it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from dungeon_batch.errors import StorageError
from dungeon_batch.stores.store import Entry

WHOLE_READ_LIMIT = 2**28  # of a file that has to be fetched whole to be checked, or to be read at all
UNKNOWN = "unknown-"  # begins a version that is made to equal no other

# The first that a file system gives. New ones go at the end.
_KEYS = (
    *("ETag", "etag", "generation", "mtime", "LastModified"),
    *(
        "blob_id",
        "sha",
        "modificationTime",
        "last_modified",
        "modified",
        "Content-MD5",
        "Digest",
        "Last-Modified",
    ),
)


def version_of(info: Mapping[str, Any], protocol: str) -> str:
    """Empty if fsspec's description of the file has none."""
    if protocol == "memory":  # each write creates the file anew; a listing gives a number, `info` a datetime
        created = info.get("created") or ""
        return str(created.timestamp() if isinstance(created, datetime) else created)
    if protocol == "ftp":  # a server without MLSD gives a date for people, to the minute at best
        modified = str(info.get("modify", ""))
        return modified if modified[:14].isdigit() else ""
    return str(next(filter(None, map(info.get, _KEYS)), "")).strip('"')


def require_version(entry: Entry) -> None:
    if entry.version.startswith(UNKNOWN):
        raise StorageError(
            f"The store of {entry.path} gives no size or no version, and the file is over "
            f"{WHOLE_READ_LIMIT >> 20} MiB, too large to fetch for every check. Download it first."
        )
