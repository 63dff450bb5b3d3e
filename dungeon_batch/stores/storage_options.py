"""Which of the user's `storage_options` a file system gets, and keeping them out of messages."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_OTHER_NAME = {"s3": "s3a", "https": "http", "gs": "gcs", "gcs": "gs", "az": "abfs", "abfs": "az"}
_URL_SECRET = re.compile(r"(?<=://)[^/\s]*(?=@)|(?<=\?)[\w.%-]+=[^\s'\"]*")


def split(options: Mapping[str, Any], protocol: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The flat options, which are for every protocol, and the table for this one."""
    from fsspec import available_protocols, registry

    protocols = {*available_protocols(), *registry}
    tables = {
        name: value for name, value in options.items() if name in protocols and isinstance(value, Mapping)
    }
    flat = {name: value for name, value in options.items() if name not in tables}
    return flat, dict(tables.get(protocol, tables.get(_OTHER_NAME.get(protocol, ""), {})))


def without_secrets(text: str, options: Mapping[str, Any]) -> str:
    """A library's error may quote an option, or the signed URL that a request was sent on to."""
    secrets = [*_secrets(options), *filter(None, map(os.environ.get, _SECRET_VARIABLES))]
    for secret in sorted(secrets, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return _URL_SECRET.sub("***", text)


def _secrets(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            if not re.search("endpoint|region|host", str(name)):
                yield from _secrets(inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secrets(inner)
    elif isinstance(value, str) and value:
        yield value
