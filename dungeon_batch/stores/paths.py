"""Users' paths and URLs, in a form that means the same on every worker."""

import os
import re
from urllib.parse import unquote

from dungeon_batch.errors import UsageError

_URL = re.compile(r"[A-Za-z][\w+.-]*://")


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def locate(text: str) -> str:
    """An absolute path or a URL. Workers have working directories of their own."""
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://"))
    if not is_url(text):
        # Not abspath, which would cancel `link/..` before following the link.
        path = os.path.join(os.getcwd(), os.path.expanduser(text))
        return os.path.realpath(path) if ".." in path.split("/") else os.path.normpath(path)
    if re.search(r"://[^/]*:[^@]*@", text) or (text.startswith("http") and "?" in text):
        raise UsageError(
            "A URL must not hold credentials, since receipts record it. Put them in storage_options."
        )
    return re.sub("^s3a://", "s3://", text).rstrip("/")


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def is_within(path: str, directory: str | None) -> bool:
    return directory is not None and (path + "/").startswith(directory.rstrip("/") + "/")
