"""One suite for every file system that the docs call tested, and then what is particular to each."""

from uuid import uuid4

import fsspec
import pytest
from support.files import parts, read
from support.stores import READABLE, WRITABLE, one_cell

import dungeon_batch as db
from dungeon_batch.engine.storage import failures
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import StorageError
from dungeon_batch.inputs.find import find


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(failures, "PAUSES", (0, 0, 0))


@pytest.mark.parametrize("place", WRITABLE, indirect=True)
def test_listing(place):
    for name in ("in/a b+é.bin", "in/empty", "in/deep/c"):
        place.put(name, b"" if name == "in/empty" else b"0123456789")
    store, folder = place.store, f"{place.url}/in"
    file, directory, empty = store.list(folder)
    assert (file.path, file.size, file.is_dir) == (f"{folder}/a b+é.bin", 10, False)
    assert (directory.path, directory.is_dir, empty.size) == (f"{folder}/deep", True, 0)
    assert store.stat(file.path) == file
    assert store.stat(folder).is_dir
    assert (store.stat(f"{folder}/none"), store.list(f"{folder}/none")) == (None, [])


@pytest.mark.parametrize("place", READABLE, indirect=True)
def test_reading(place):
    place.put("in/a b+é.bin", b"0123456789")
    store, folder = place.store, f"{place.url}/in"
    file = store.stat(f"{folder}/a b+é.bin")
    assert (file.size, store.stat(f"{folder}/none")) == (10, None)
    assert [store.read(file.path, *span) for span in ((0, 4), (3, 2), (7, 3))] == [b"0123", b"34", b"789"]
    with store.open(file.path, 10) as stream:
        assert stream.read_at(5, 5) == b"56789"
    with pytest.raises(StorageError, match=r"Cannot read .*/none: .*Check the path"):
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


@pytest.mark.parametrize("name", ["in", "in/", "in/*.parquet", "unlisted/"])
def test_a_web_directory_is_refused(place, name):
    place.put("in/a.parquet", one_cell(-5))
    with pytest.raises(StorageError, match="Name each file"):
        find(Stores(), [f"{place.url}/{name}"])


def test_web_files_are_asked_for_uncompressed(place, job, tmp_path):
    place.put("tier=2/a.parquet", one_cell(-5))
    db.solve(f"{place.url}/tier=2/a.parquet", tmp_path / "out", **job)
    assert read(tmp_path / "out")["tier"].to_pylist() == ["2"]
    assert place.manners.encodings == {"identity"}


@pytest.mark.parametrize("place", ["s3"], indirect=True)
def test_an_empty_object_beside_a_log_does_not_hide_the_table(place):
    for name in ("t/.hoodie", "t/.hoodie/hoodie.properties", "t/day=1/a.parquet"):
        place.put(name, b"")
    with pytest.raises(db.DungeonBatchError, match="Hudi"):
        find(Stores(place.options), [f"{place.url}/t/day=1"])


@pytest.mark.parametrize("place", WRITABLE, indirect=True)
def test_a_changed_input_is_solved_again(place, job, tmp_path):
    place.put("in/tier=a%2Fb/a.parquet", one_cell(-5))
    place.put("in/tier=2/b.parquet", one_cell(-1))
    out = tmp_path / "out"
    db.solve(f"{place.url}/in/", out, **job)
    place.put("in/tier=a%2Fb/a.parquet", one_cell(-8))
    with pytest.raises(db.DungeonBatchError, match="changed"):
        db.verify(out, **job)
    assert db.solve(f"{place.url}/in/*/*.parquet", out, **job).rows_reused == 1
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
    out, url = tmp_path / "out", f"{place.url}/v@2/a.parquet"
    db.solve(url, out, **job)
    assert db.solve(url, out, skip_unreadable=True, **job).partitions_reused == 1
    place.put("v@2/a.parquet", one_cell(-8))
    with pytest.raises(db.DungeonBatchError, match="changed"):
        db.verify(out, **job)
    db.solve(url, out, **job)
    assert read(out)["min_hp"].to_pylist() == [9]


def test_what_has_to_be_fetched_whole_has_a_limit(place, monkeypatch):
    for module in ("store", "web"):
        monkeypatch.setattr(f"dungeon_batch.engine.storage.{module}.WHOLE_READ_LIMIT", 100)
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
    token = failures.retried_errors.set(seen)
    assert place.store.stat(url).size == len(one_cell(-5))
    failures.retried_errors.reset(token)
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


@pytest.mark.slow
def test_a_store_that_cannot_publish_is_refused_before_any_work(place, tmp_path):
    with pytest.raises(StorageError, match="safely"):
        db.solve(tmp_path / "not even listed", f"{place.url}/out")
    with pytest.raises(StorageError, match="safely"):
        db.generate(f"{place.url}/out", 1)
