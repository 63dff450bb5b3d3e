"""Turn users' paths and URLs into a form that means the same on every worker."""

import os
import re
from urllib.parse import unquote

from dungeon_batch.errors import DungeonBatchError, UsageError, printable, quoted

_URL = re.compile(r"[A-Za-z][\w+.-]*://")
_MANGLED_URL = re.compile(r"(\s+[A-Za-z][\w+.-]*:(?=//)|(s3a?|gc?s|az|abfss?|hf|https?|s?ftp|memory):(?=/))")
_NOT_UTF8 = re.compile("[\ud800-\udfff]")
_CACHE = re.compile(r"(?:^|(?<=::))(?:(?:simple|file|block)cache|cached)(?:://)?::")
# Outside these patterns, :: is part of a name, or of an IPv6 address.
_CHAIN = re.compile(r"(zip|tar|libarchive|dir|reference)://.*::|[\w+.-]+(://.*|(::[\w+.-]+)*)::[\w+.-]+://")
_PASSWORD = re.compile(r"(\[[^\]/]*\]|[^/:\[]*):(?!\d+/)[^@]*@")  # a secret key may hold slashes
_WEB_TOKEN = re.compile(r"(?:^|(?<=::))(https?://)([^/:@?#]+)@", re.I)
_SECRET = r"(?i:[\w.%-]*(sig|signature|token|secret|password|credential|session|auth|key)(_?id)?=)"
# A query in a URL. This does not match a lone ?, which is a glob, nor a name such as run;v=2 or R&D=1.
_QUERY = re.compile(rf"\?(?!(versionId|versionid|generation)=[^&]*$)[\w.%-]+=|[#;&]{_SECRET}")
_SIGNED_KEY = re.compile(rf"\?(.*&)?{_SECRET}")
_LITERAL_KEYS = ("s3", "memory")  # these protocols parse no query, so any character may be part of a name
# For these protocols, the text before @ is a login name or a container. For others it is a token.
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


def is_chained(path: str) -> bool:
    """Return True for a URL of a file within another, such as zip://a.parquet::s3://bucket/x.zip."""
    return "::" in path and _CHAIN.match(path) is not None


def without_caches(url: str) -> str:
    """Return the URL without fsspec's cache prefixes, since a cache would hide a change to the file."""
    return _CACHE.sub("", url) if _CACHE.match(url) or is_chained(url) else url


def split_token(text: str) -> tuple[str, str | None]:
    """Return the text without the token of https://TOKEN@host, and that token or None."""
    match = _WEB_TOKEN.search(text)
    return (text[: match.end(1)] + text[match.end() :], unquote(match[2])) if match else (text, None)


def locate(text: str) -> str:
    """Return an absolute path or a normalised URL, since workers have working directories of their own.

    No error repeats the text, which may hold a secret.
    """
    text = without_caches(text)
    if is_chained(text):
        return _locate_chain(text)
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://"))
    if not is_url(text):
        if (start := _MANGLED_URL.match(text)) and not os.path.isdir(start[0]):
            raise UsageError(
                f"A path that begins with {quoted(start[0])} looks like a URL, but has a space before it or lacks "
                "a slash, as pathlib leaves it. Give the URL as a plain string, or put ./ before a local path."
            )
        # Not abspath, which would cancel `link/..` before following the link.
        path = os.path.join(os.getcwd(), os.path.expanduser(text))
        return os.path.realpath(path) if ".." in path.split("/") else os.path.normpath(path)
    protocol, _, rest = text.partition("://")
    protocol = "s3" if protocol.lower() == "s3a" else protocol.lower()
    if protocol in ("http", "https"):
        rest = re.sub("#[^/]*$", "", rest)  # a fragment is never sent
    _refuse_credentials(protocol, rest)
    return f"{protocol}://{rest.rstrip('/')}"


def _locate_chain(text: str) -> str:
    """Return a chained URL with its outermost archive located."""
    *links, last = text.split("::")
    if not all(map(is_url, links)):
        raise UsageError(
            "A chained URL must name a file in its archive, as zip://a.parquet::/data/x.zip does."
        )
    for link in links:
        if _QUERY.search(link) or _PASSWORD.match(link.partition("://")[2]):
            raise _holds_credentials()
    archive = locate(last.removeprefix("file://"))  # fsspec takes a % here as it stands
    return "::".join([*links, archive if is_url(archive) else f"file://{archive}"])


def _refuse_credentials(protocol: str, rest: str) -> None:
    has_user = "@" in rest.partition("/")[0] and protocol not in _NAME_BEFORE_AT
    has_query = (_SIGNED_KEY if protocol in _LITERAL_KEYS else _QUERY).search(rest)
    has_web_query = protocol in ("http", "https") and re.search("[?#]", rest)
    has_keys = protocol == "s3" and re.match("[^/]*:.*@", rest)  # a bucket has no port
    if has_user or has_query or has_web_query or has_keys or _PASSWORD.match(rest):
        raise _holds_credentials()


def _holds_credentials() -> UsageError:
    return UsageError(
        "A URL must not hold credentials or a query, since the output records it. Put them in storage_options."
    )


def require_utf8(path: str) -> None:
    """Refuse a path that is not UTF-8, which JSON, pyarrow and Dask all need."""
    if not path.isascii() and _NOT_UTF8.search(path):
        raise DungeonBatchError(f"The name of {printable(quoted(path))} is not UTF-8. Rename it.")


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def base_name(path: str) -> str:
    return (path.partition("::")[0] if is_chained(path) else path).rpartition("/")[2]


def is_top(directory: str) -> bool:
    """Return True if the directory has no parent: the local root, a bucket, a host or an archive."""
    if is_chained(directory):
        return True
    return "/" not in (directory.partition("://")[2].lstrip("/") if is_url(directory) else directory)


def is_within(path: str, directory: str | None) -> bool:
    return directory is not None and (path + "/").startswith(directory.rstrip("/") + "/")
