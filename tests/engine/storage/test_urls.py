"""What a URL may say: its spelling, its credentials, and chains into archives."""

import gzip
import io
import json
import tarfile
import zipfile
from base64 import b64encode
from uuid import uuid4

import fsspec
import pytest
from support.files import parts, read
from support.footers import as_format_2
from support.stores import READABLE, one_cell

import dungeon_batch as db
from dungeon_batch.engine.storage.paths import locate
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import StorageError
from dungeon_batch.inputs.find import find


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
    db.solve(
        f"{place.url}/run;v=2" + f"/R&D=1/{name}.parquet" * place.url.startswith("http"),
        tmp_path / "out",
        **job,
    )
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
@pytest.mark.slow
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
    db.solve([f"{url}/in/a.parquet", f"zip://b.parquet::{url}/x.zip"], out, log=tmp_path / "log", **job)
    assert read(out)["min_hp"].to_pylist() == [6, 9]
    assert not any(b"SECRET" in file.read_bytes() for file in [*out.iterdir(), tmp_path / "log"])
    drawing = str(db.show(f"{url}/in/a.parquet"))
    assert "in/a.parquet" in drawing and "SECRET" not in drawing
    for name in ("none", "in/*.csv"):
        with pytest.raises(db.DungeonBatchError, match=r"not exist|not one file|401") as error:
            db.solve(f"{url}/{name}", out, **job)
        assert "SECRET" not in str(error.value)
    with pytest.raises(StorageError, match="401"):
        find(Stores(), [f"{url}/in/a.parquet", f"{place.url}/x.zip"])


def test_a_token_that_release_1_0_recorded_leaves_with_the_next_run(place, job, tmp_path):
    place.put("a.parquet", one_cell(-5))
    url, out = place.url.replace("://", "://SECRET@") + "/a.parquet", tmp_path / "out"
    as_long = f"{place.url}/./././/a.parquet"
    db.solve(as_long, out, **job)
    as_format_2(out)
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
