"""Users' paths and URLs, in a form that means the same on every worker."""

import os
import re
from urllib.parse import unquote

from dungeon_batch.errors import DungeonBatchError, UsageError, printable, quoted

_URL = re.compile(r"[A-Za-z][\w+.-]*://")
_NOT_UTF8 = re.compile("[\ud800-\udfff]")
_CHAIN = re.compile(r"(simple|file|block)cache::|([\w+.-]+::)+[\w+.-]+://|[\w+.-]+://(?!\[).*::")
_PASSWORD = re.compile(r"(\[[^\]/]*\]|[^/:\[]*):(?!\d+/)[^@]*@")  # a secret key may hold slashes
_QUERY = re.compile(r"[?#;&](?!versionId=[^&]*$)[\w.%-]+=")  # a lone ? is a glob's
# What stands before @ there is a login name or a container. Elsewhere it is a token.
_NAME_BEFORE_AT = {
    "abfs",
    "abfss",
    "az",
    "wasb",
    "wasbs",
    "oci",
    "ftp",
    "sftp",
    "ssh",
    "smb",
    "hdfs",
    "webhdfs",
}


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def protocol_of(url: str) -> str:
    return url.partition("://")[0]


def is_web(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def locate(text: str) -> str:
    """An absolute path or a URL. Workers have working directories of their own.

    No refusal repeats the text, which may hold a secret.
    """
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://"))
    if _CHAIN.match(text):
        raise UsageError(
            "Chained URLs (with ::) are not supported, since a cache or an archive hides when a file changes. "
            "Name the store itself, or unpack the archive first."
        )
    if not is_url(text):
        # Not abspath, which would cancel `link/..` before following the link.
        path = os.path.join(os.getcwd(), os.path.expanduser(text))
        return os.path.realpath(path) if ".." in path.split("/") else os.path.normpath(path)
    protocol, _, rest = text.partition("://")
    protocol = "s3" if protocol.lower() == "s3a" else protocol.lower()
    if _may_hold_credentials(protocol, rest):
        raise UsageError(
            "A URL must not hold credentials or a query, since receipts record it. Put them in storage_options."
        )
    return f"{protocol}://{rest.rstrip('/')}"


def _may_hold_credentials(protocol: str, rest: str) -> bool:
    if protocol in ("http", "https") and re.search("[?#]", rest):
        return True
    has_user = "@" in rest.partition("/")[0] and protocol not in _NAME_BEFORE_AT
    return has_user or bool(_PASSWORD.match(rest) or _QUERY.search(rest))


def require_utf8(path: str) -> None:
    """Receipts, pyarrow and Dask all take paths as UTF-8."""
    if not path.isascii() and _NOT_UTF8.search(path):
        raise DungeonBatchError(f"The name of {printable(quoted(path))} is not UTF-8. Rename it.")


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def base_name(path: str) -> str:
    return path.rpartition("/")[2]


def is_top(directory: str) -> bool:
    """Whether nothing lies above it: the local root, a bucket or a host."""
    return "/" not in (directory.partition("://")[2].lstrip("/") if is_url(directory) else directory)


def is_within(path: str, directory: str | None) -> bool:
    return directory is not None and (path + "/").startswith(directory.rstrip("/") + "/")
