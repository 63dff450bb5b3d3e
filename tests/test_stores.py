"""One suite for every file system that the docs call tested, and then what is particular to each."""

import gzip
import io
import json
import os
import tarfile
import zipfile
from base64 import b64encode
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from uuid import uuid4

import aiohttp
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import s3, servers
from support.files import parts, read

import dungeon_batch as db
from dungeon_batch.errors import StorageError
from dungeon_batch.inputs.listing import find
from dungeon_batch.stores import remote_reader, retries, web
from dungeon_batch.stores.paths import locate
from dungeon_batch.stores.registry import Stores

WRITABLE = ["local", "memory", "s3", "ftp"]
READABLE = [*WRITABLE, "http", "https"]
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


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", (0, 0, 0))


def one_cell(cell):
    """Files of one size, whatever the cell."""
    pq.write_table(pa.table({"dungeon": [[[cell]]]}), stream := io.BytesIO(), compression="none")
    return stream.getvalue()


@pytest.mark.parametrize("place", READABLE, indirect=True)
def test_listing_and_reading(place):
    for name in ("in/a b+é.bin", "in/empty", "in/deep/c"):
        place.put(name, b"" if name == "in/empty" else b"0123456789")
    store, folder = place.store, f"{place.url}/in"
    file, directory, empty = store.list(folder)
    assert (file.path, file.size, file.is_dir) == (f"{folder}/a b+é.bin", 10, False)
    assert (directory.path, directory.is_dir, empty.size) == (f"{folder}/deep", True, 0)
    assert store.stat(file.path) == file
    assert store.stat(folder).is_dir
    assert (store.stat(f"{folder}/none"), store.list(f"{folder}/none")) == (None, [])
    assert [store.read(file.path, *span) for span in ((0, 4), (3, 2), (7, 3))] == [b"0123", b"34", b"789"]
    with store.open(file.path, 10) as stream:
        assert stream.read_at(5, 5) == b"56789"
    with pytest.raises(StorageError):
        store.open(f"{folder}/none", 0)
    place.put("in/a b+é.bin", b"9876543210")
    assert store.stat(file.path).version not in ("", file.version)


@pytest.mark.parametrize("place", WRITABLE, indirect=True)
def test_writing(place):
    store, folder = place.store, f"{place.url}/out/deep"
    for data in (b"first", b"later"):
        store.write_whole(f"{folder}/a", data)
    assert [entry.name for entry in store.list(folder)] == ["a"]
    assert store.read(f"{folder}/a", 0, 5) == b"later"
    for _ in range(2):
        store.remove(f"{folder}/a")
    assert store.list(folder) == []


@pytest.mark.parametrize("place", READABLE, indirect=True)
def test_a_changed_input_is_solved_again(place, job, tmp_path):
    place.put("in/tier=a%2Fb/a.parquet", one_cell(-5))
    place.put("in/tier=2/b.parquet", one_cell(-1))
    out = tmp_path / "out"
    db.solve(f"{place.url}/in/", out, **job)
    place.put("in/tier=a%2Fb/a.parquet", one_cell(-8))
    with pytest.raises(db.DungeonBatchError, match="changed"):
        db.verify(out, **job)
    assert db.solve(f"{place.url}/in/*/*.parquet", out, **job).partitions_reused == 1
    assert read(out).sort_by("min_hp").select(["tier", "min_hp"]).to_pydict() == {
        "tier": ["2", "a/b"],
        "min_hp": [2, 9],
    }


@pytest.mark.parametrize("place", WRITABLE, indirect=True)
def test_an_output(place, job):
    out = f"{place.url}/made"
    db.generate(out, 10, solve=True, **job)
    assert db.generate(out, 10, solve=True, **job).partitions_reused == 1
    assert db.verify(out, **job).rows_checked == 10
    assert len(db.read(out, storage_options=place.options).compute(scheduler="sync")) == 10


@pytest.mark.parametrize("omitted", [("Last-Modified",), ("Last-Modified", "Content-Length")])
def test_with_no_version_or_size_the_bytes_decide(place, job, tmp_path, omitted):
    place.manners.omitted, place.manners.ranges = omitted, False
    place.put("v@2/a.parquet", one_cell(-5))
    out, url = tmp_path / "out", f"{place.url}/v@2/*.parquet"
    db.solve(url, out, **job)
    assert db.solve(url, out, skip_unreadable=True, **job).partitions_reused == 1
    place.put("v@2/a.parquet", one_cell(-8))
    with pytest.raises(db.DungeonBatchError, match="changed"):
        db.verify(out, **job)
    db.solve(url, out, **job)
    assert read(out)["min_hp"].to_pylist() == [9]


def test_what_has_to_be_fetched_whole_has_a_limit(place, monkeypatch):
    for module in (remote_reader, web):
        monkeypatch.setattr(module, "WHOLE_READ_LIMIT", 100)
    place.put("a.parquet", one_cell(-5))
    url, place.manners.ranges = f"{place.url}/a.parquet", False
    with pytest.raises(StorageError, match="only whole files"):
        place.store.read(url, 200, 8)
    place.manners.omitted = ("Last-Modified",)
    assert place.store.stat(url) != place.store.stat(url)
    with pytest.raises(StorageError, match="no size or no version"):
        find(Stores(), [url])


@pytest.mark.usefixtures("no_pauses")
def test_an_outage_is_no_absence(place, job, tmp_path):
    place.put("a.parquet", one_cell(-5))
    url, seen = f"{place.url}/a.parquet", []
    place.manners.failures = [503, 429, 500, 502]
    token = retries.retried_errors.set(seen)
    assert place.store.stat(url).size == len(one_cell(-5))
    retries.retried_errors.reset(token)
    assert len(seen) == 2  # a HEAD and a GET each
    db.solve(url, tmp_path / "out", **job)
    place.manners.failures = [503] * 100
    with pytest.raises(StorageError, match=r"503.*reachable"):
        db.solve(url, tmp_path / "out", skip_unreadable=True, on_missing="drop", **job)
    assert len(parts(tmp_path / "out")) == 1


def test_options_by_protocol_beside_flat_ones(place, client, s3_options):
    place.put("a.parquet", one_cell(-5))
    place.manners.token = "Bearer test-token-4711"
    url, out, web_options = (
        f"{place.url}/a.parquet",
        f"s3://stores/{uuid4().hex}",
        {"Authorization": "wrong-4711"},
    )
    with pytest.raises(StorageError, match=r"401.*credentials") as error:
        find(Stores({"headers": web_options, "client_kwargs": {"region_name": "x"}}), [url])
    assert "4711" not in str(error.value).replace(url, "")
    by_protocol = {"http": {"headers": {"Authorization": place.manners.token}}}
    for options in (s3_options | by_protocol, {"s3": s3_options} | by_protocol):
        assert db.solve(url, out, client=client, storage_options=options).rows == 1
    system = fsspec.filesystem("s3", **s3_options)
    assert not any(b"test-token" in data for data in system.cat(system.find(out)).values())


@pytest.mark.parametrize("place", ["s3"], indirect=True)
def test_no_key_of_an_object_store_is_lost(place):
    keys = ["in///d.parquet", "in//b.parquet", "in//deep/c.parquet", "in/a.parquet"]
    for key in [*keys, "in//_tmp/x.parquet"]:
        place.put(key, one_cell(-5))
    system = fsspec.filesystem("s3", **place.options["s3"])
    for marker in ("in/", "in/deep/", "in/deep_$folder$"):
        system.call_s3(
            "put_object", Bucket="stores", Key=f"{place.url.removeprefix('s3://stores/')}/{marker}"
        )
    stores = Stores(place.options)
    found = find(stores, [f"{place.url}/in"])
    assert [file.entry.path for file in found.files] == [f"{place.url}/{key}" for key in keys]
    assert all(stores.stat(file.entry.path) == file.entry for file in found.files)
    assert found.warnings[0].startswith("Passed over 1 path,")
    assert len(find(stores, [f"{place.url}/in/*.parquet"]).files) == 3
    assert found.files[0].entry.version == system.info(f"{place.url}/{keys[0]}")["ETag"].strip('"')


def test_a_store_that_cannot_publish_is_refused_before_any_work(place, tmp_path):
    with pytest.raises(StorageError, match="safely"):
        db.solve(tmp_path / "not even listed", f"{place.url}/out")
    with pytest.raises(StorageError, match="safely"):
        db.generate(f"{place.url}/out", 1)


@pytest.mark.parametrize(
    "url",
    [
        "http://SECRET@127.0.0.1/a",
        "HTTPS://127.0.0.1/a?SECRET",
        "https://127.0.0.1/a#SEC/RET",
        "https://127.0.0.1/a;session=SECRET",
        "ftp://knight:SECRET@127.0.0.1/a",
        "s3://key:SEC/RET@bucket/a",
        "s3://key:7/SECRET@bucket/a",
        "s3://SECRET@bucket/a",
        "s3://bucket/a?X-Amz-Signature=SECRET",
        "az://container/a?sv=1&sig=SECRET",
        "simplecache::https://SECRET@127.0.0.1/a",
        "zip://a.parquet::https://127.0.0.1/x.zip?SECRET",
        "zip://a.parquet::ftp://knight:SECRET@127.0.0.1/x.zip",
        "zip::s3://bucket/SECRET.zip",
    ],
)
def test_credentials_are_refused_without_an_echo(url):
    with pytest.raises(db.UsageError, match=r"credentials|chained") as error:
        locate(url)
    assert "SEC" not in str(error.value)


@pytest.mark.parametrize(
    "path",
    [
        "http://127.0.0.1:80/v@2/a",
        "http://[::1]:80/v@2/a",
        "abfs://container@account.example/a",
        "sftp://knight@127.0.0.1:22/a",
        "s3://bucket/day=?/tier=1/a?.parquet",
        "s3://bucket/a.parquet?versionId=3",
        "s3://bucket/run;v=2/R&D=1/a#b=1/what?x=1/a::b",
        "gs://bucket/run;v=2/R&D=1",
        "http://127.0.0.1/run;v=2/R&D=1",
        "/data/a::b",
    ],
)
def test_what_only_looks_like_them_is_not(path):
    assert locate(path) == path


@pytest.mark.parametrize("place", ["memory", "s3", "http"], indirect=True)
def test_signs_in_a_name_are_no_query_and_no_chain(place, job, tmp_path):
    name = "a" if place.url.startswith("memory") else "a::b"  # fsspec cannot store the second in memory
    place.put(f"run;v=2/R&D=1/{name}.parquet", one_cell(-5))
    db.solve(f"{place.url}/run;v=2", tmp_path / "out", **job)
    assert read(tmp_path / "out").select(["R&D", "min_hp"]).to_pylist() == [{"R&D": "1", "min_hp": 6}]


@pytest.mark.parametrize("slashes", ["//", "///"])
def test_a_file_at_the_top_of_a_store_is_no_local_path(slashes, tmp_path):
    url = f"memory:{slashes}{uuid4().hex}.parquet"
    fsspec.filesystem("memory").pipe_file(url, one_cell(-5))
    db.solve(url, tmp_path / "out", quiet=True)
    assert read(tmp_path / "out")["min_hp"].to_pylist() == [6]
    assert db.verify(tmp_path / "out", quiet=True).rows_checked == 1


@pytest.mark.parametrize("name", ["x.tar.gz", "x.tgz"])
def test_a_compressed_tar_is_read(name, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(archive("tar", {"a": b"0123"})))
    url = locate(f"tar://a::{tmp_path}/{name}")
    assert Stores().of(url).read(url, 1, 2) == b"12"


def archive(kind, members):
    """Its members have no date, as in a reproducible build."""
    stream = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(stream, "w") as file:
            for name, data in members.items():
                file.writestr(zipfile.ZipInfo(name), data)
    else:
        with tarfile.open(fileobj=stream, mode="w") as file:
            for name, data in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                file.addfile(member, io.BytesIO(data))
    return stream.getvalue()


@pytest.mark.parametrize(
    ("place", "kind"), [("local", "tar"), *((place, "zip") for place in READABLE[:-1])], indirect=["place"]
)
def test_a_file_in_an_archive_changes_with_it(place, kind, job, tmp_path):
    out = tmp_path / "out"
    urls = [f"{kind}://in/{name}::{place.url}/day=1/x.{kind}" for name in ("a.parquet", "b.parquet")]
    for cell in (-5, -8):
        members = {"in/a.parquet": one_cell(cell), "in/b.parquet": one_cell(-1)}
        place.put(f"day=1/x.{kind}", archive(kind, members))
        db.solve(urls, out, **job)
        assert read(out).select(["day", "min_hp"]).to_pydict() == {"day": ["1"] * 2, "min_hp": [1 - cell, 2]}
    assert db.solve(urls, out, **job).partitions_reused == 2
    assert db.verify(out, **job).rows_checked == 2


def test_a_reference_changes_with_what_it_points_at(tmp_path):
    (tmp_path / "refs.json").write_text(json.dumps({"a.parquet": [str(tmp_path / "a")]}))
    url, versions = f"reference://a.parquet::{tmp_path}/refs.json", set()
    for cell in (-5, -8, -8):
        (tmp_path / "a").write_bytes(one_cell(cell))
        versions.add(find(Stores(), [url]).files[0].entry.version)
    assert len(versions) == 2


def test_what_a_chained_url_cannot_be(tmp_path):
    (tmp_path / "x.zip").write_bytes(archive("zip", {"in/a.parquet": one_cell(-5)}))
    (tmp_path / "half.zip").write_bytes(b"PK")
    for member, name, cause in [
        ("in", "x.zip", "not one file"),
        ("in/*", "x.zip", "not one file"),
        ("b.parquet", "x.zip", "does not exist"),
        ("in/a.parquet", "y.zip", "does not exist"),
        ("in/a.parquet", "half.zip", "archive is whole"),
    ]:
        with pytest.raises(db.DungeonBatchError, match=cause):
            find(Stores(), [f"zip://{member}::{tmp_path}/{name}"])
    with pytest.raises(StorageError, match="only be an input"):
        db.generate(f"zip://out::{tmp_path}/x.zip", 1)


@pytest.mark.parametrize(
    ("given", "located"),
    [
        ("simplecache::s3://bucket/a", "s3://bucket/a"),
        ("filecache://::file:///a", "/a"),
        ("zip://a::blockcache::s3a://bucket/x.zip", "zip://a::s3://bucket/x.zip"),
        ("zip://a::/data/./x%20.zip", "zip://a::file:///data/x%20.zip"),
        ("https://127.0.0.1/a#SECRET", "https://127.0.0.1/a"),
    ],
)
def test_a_url_has_one_spelling(given, located):
    assert locate(given) == locate(located) == located


def test_a_token_in_a_web_url_is_sent_and_never_recorded(place, job, tmp_path):
    place.put("in/a.parquet", one_cell(-5))
    place.put("x.zip", archive("zip", {"b.parquet": one_cell(-8)}))
    place.manners.token = f"Basic {b64encode(b'SECRET:').decode()}"
    url, out = place.url.replace("://", "://SECRET@"), tmp_path / "out"
    db.solve([f"{url}/in/*.parquet", f"zip://b.parquet::{url}/x.zip"], out, log=tmp_path / "log", **job)
    assert read(out)["min_hp"].to_pylist() == [6, 9]
    assert not any(b"SECRET" in file.read_bytes() for file in [*out.iterdir(), tmp_path / "log"])
    drawing = str(db.show(f"{url}/in/a.parquet"))
    assert "in/a.parquet" in drawing and "SECRET" not in drawing
    for name in ("none", "in/*.csv"):
        with pytest.raises(db.DungeonBatchError, match=r"not exist|no file") as error:
            db.solve(f"{url}/{name}", out, **job)
        assert "SECRET" not in str(error.value)
    with pytest.raises(StorageError, match="401"):
        find(Stores(), [f"{url}/in", f"{place.url}/x.zip"])


def test_a_token_that_release_1_0_recorded_leaves_with_the_next_run(place, job, tmp_path):
    place.put("a.parquet", one_cell(-5))
    url, out = place.url.replace("://", "://SECRET@") + "/a.parquet", tmp_path / "out"
    as_long = f"{place.url}/./././/a.parquet"
    db.solve(as_long, out, **job)
    (part,) = parts(out)
    part.write_bytes(part.read_bytes().replace(as_long.encode(), url.encode()))
    assert b"SECRET" in part.read_bytes()
    for name in ("seal.parquet", "_SUCCESS"):
        (out / name).unlink()
    place.manners.token = f"Basic {b64encode(b'SECRET:').decode()}"
    assert "SECRET" not in repr(db.solve(url, out, on_missing="keep", **job))
    assert read(out)["min_hp"].to_pylist() == [6]
    assert not any(b"SECRET" in file.read_bytes() for file in out.iterdir())


@pytest.mark.parametrize("url", [" http://SECRET@127.0.0.1/a", "https:/SECRET@127.0.0.1/a", "s3:/bucket/out"])
def test_a_spoiled_url_is_no_local_path_unless_it_is_there(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(db.UsageError, match="looks like a URL") as error:
        db.generate(url, 1)
    assert "SECRET" not in str(error.value)
    (tmp_path / url.partition("/")[0]).mkdir()
    assert locate(url).startswith(str(tmp_path))


def test_only_memory_is_private():
    assert [Stores().is_private(path) for path in ("memory://a", "s3://a", "/a")] == [True, False, False]
