import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from uuid import uuid4

import aiohttp
import fsspec
import pytest
from support import s3, servers

from dungeon_batch.engine.storage.registry import Stores

_clock = count(1_000_000_000, 10)  # HTTP and FTP tell the time in seconds


@dataclass
class Place:
    url: str
    put: Callable[[str, bytes], None]
    options: dict
    manners: servers.Manners | None = None

    @property
    def store(self):
        return Stores(self.options).of(self.url)


@pytest.fixture(scope="module")
def s3_options():
    with s3.moto_server() as options:
        fsspec.filesystem("s3", **options).mkdir("stores")
        yield options


@pytest.fixture
def place(request, tmp_path):
    kind, served = getattr(request, "param", "http"), tmp_path / "served"
    served.mkdir()

    def put(name, data):
        (served / name).parent.mkdir(parents=True, exist_ok=True)
        (served / name).write_bytes(data)
        os.utime(served / name, (next(_clock),) * 2)

    with ExitStack() as stack:
        if kind == "local":
            yield Place(str(served), put, {})
        elif kind in ("memory", "s3"):
            options = request.getfixturevalue("s3_options") if kind == "s3" else {}
            url, system = f"{kind}://stores/{uuid4().hex}", fsspec.filesystem(kind, **options)
            yield Place(url, lambda name, data: system.pipe_file(f"{url}/{name}", data), {kind: options})
        elif kind == "ftp":
            url, login = stack.enter_context(servers.ftp_server(served))
            yield Place(url, put, {"ftp": login})
        else:
            pem = tmp_path / "server.pem" if kind == "https" else None
            options = {"https": {"ssl": aiohttp.Fingerprint(servers.self_signed(pem))}} if pem else {}
            url, manners = stack.enter_context(servers.web_server(served, pem))
            yield Place(url, put, options, manners)


@pytest.fixture
def job(place, client, tmp_path):
    """The options of a run on this place. What only this process can reach is solved here."""
    is_private = place.url.startswith("memory")
    return {"storage_options": place.options, "quiet": True} | ({} if is_private else {"client": client})
