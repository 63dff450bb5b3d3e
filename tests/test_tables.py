"""Tables whose logs say which files count. Delta's are written by deltalake, the others by their layouts."""

import gzip
import json
import sys
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from support.files import random_table, write

import dungeon_batch as db
from dungeon_batch.inputs.listing import find
from dungeon_batch.stores.registry import Stores


def listing(*inputs, **options):
    return find(Stores(), list(map(str, inputs)), **options)


def ids(*inputs, **options):
    files = listing(*inputs, **options).files
    return sorted(k for file in files for k in pq.ParquetFile(file.entry.path).read()["id"].to_pylist())


def refused(message, *inputs):
    with pytest.raises(db.DungeonBatchError, match=f"(?s){message}.*as_files"):
        listing(*inputs)


def ways_into(table):
    """From above, at the root, inside, by globs, and as a shell expands one."""
    globs = [[table / "*"], [table.parent / "**/day=1/*.parquet"]]
    return [[table.parent], [table], [table / "day=1"], *globs, sorted(table.glob("day=1/*.parquet"))]


@pytest.fixture
def table(tmp_path):
    return tmp_path / "lake/levels"


@pytest.fixture(params=["with deltalake", "without"])
def has_deltalake(request, monkeypatch):
    """Call it once the table is written."""

    def settle():
        if request.param == "without":
            monkeypatch.setitem(sys.modules, "deltalake", None)
        return request.param != "without"

    return settle


def commit_rows(table, first, mode="append", day="1"):
    rows = random_table(1, first).append_column("day", pa.array([day], pa.string()))
    write_deltalake(table, rows, mode=mode, partition_by=["day"])


def commit_actions(table, *actions):
    version = 1 + max(int(path.stem) for path in table.glob("_delta_log/*.json"))
    (table / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def first_action(table, kind):
    actions = map(json.loads, (table / f"_delta_log/{0:020}.json").read_text().splitlines())
    return next(action[kind] for action in actions if kind in action)


def keep_only_a_checkpoint(table):
    DeltaTable(table).create_checkpoint()
    for path in sorted(table.glob("_delta_log/*.json"))[:-1]:
        path.unlink()


@pytest.mark.parametrize("death", ["overwritten", "behind a checkpoint", "uncommitted"])
def test_dead_delta_files_are_left_out_or_refused(table, has_deltalake, death):
    if death == "uncommitted":
        write(table / "day=1/part-orphan.parquet", random_table(1))
    else:
        commit_rows(table, 0)
    commit_rows(table, 1, "overwrite")
    if death == "behind a checkpoint":
        keep_only_a_checkpoint(table)
    commit_rows(table, 2)
    can_skip = has_deltalake()
    for inputs in ways_into(table):
        assert ids(*inputs, as_files=True) == [0, 1, 2]
        if can_skip:
            assert ids(*inputs) == [1, 2]
            assert "left out 1 of its files" in listing(*inputs).notes[0]
        else:
            refused(r"Delta.*\.\[delta\]", *inputs)


def test_a_delta_table_that_was_only_appended_to_needs_no_package(table, has_deltalake):
    days = ["a b/%c", None, "01"]
    for k, day in enumerate(days):
        commit_rows(table, k, day=day)
        if k == 1:
            keep_only_a_checkpoint(table)
    has_deltalake()
    found = listing(table)
    assert {file.keys for file in found.files} == {(("day", day),) for day in days}
    assert (found.notes, found.warnings) == ([], [])


def test_partition_values_come_from_the_log(table, solve):
    commit_rows(table, 0)
    added = write(table / "Xy/random prefix.parquet", random_table(1, first=1))
    add = {
        "path": "Xy/random%20prefix.parquet",
        "partitionValues": {"day": "7"},
        "size": added.stat().st_size,
    }
    commit_actions(table, {"add": first_action(table, "add") | add})
    assert solve(table).sort_by("id")["day"].to_pylist() == ["1", "7"]


def test_links_to_a_tables_files_are_held_against_its_log(table, tmp_path):
    commit_rows(table, 0)
    commit_rows(table, 1, mode="overwrite")
    (tmp_path / "links").mkdir()
    for path in table.glob("*/*.parquet"):
        (tmp_path / "links" / path.name).symlink_to(path)
    assert ids(tmp_path / "links") == [1]
    assert ids(tmp_path / "links", as_files=True) == [0, 1]


def test_a_rerun_follows_the_table(table, solve):
    commit_rows(table, 0)
    solve(table)
    (old,) = table.glob("day=1/*")
    commit_rows(table, 1, "overwrite")
    with pytest.raises(DungeonBatchError, match=f"{old.name}, no longer live in the table.*by-directory"):
        solve(table, on_missing="keep")
    assert solve(table, on_missing="by-directory")["id"].to_pylist() == [1]
    refused("No file is left", old)
    assert str(old) in listing(*table.glob("day=1/*")).warnings[0]


def test_a_delta_table_in_another_store(table):
    commit_rows(table, 0)
    commit_rows(table, 1, "overwrite")
    memory = fsspec.filesystem("memory")
    memory.put(str(table), "/lake-of-delta", recursive=True)
    (live,) = listing("memory://lake-of-delta/day=1").files
    memory.rm("/lake-of-delta", recursive=True)
    assert live.entry.name == Path(DeltaTable(table).file_uris()[0]).name


def allow(*features):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": versions | {"readerFeatures": features, "writerFeatures": features}}


@pytest.mark.parametrize("checkpoint", [False, True])
def test_deletion_vectors_are_refused_only_where_a_file_has_one(table, checkpoint):
    commit_rows(table, 0)
    commit_actions(table, allow("deletionVectors"))
    assert ids(table) == [0]
    add = first_action(table, "add")
    vector = {
        "storageType": "u",
        "pathOrInlineDv": "0" * 20,
        "offset": 1,
        "sizeInBytes": 34,
        "cardinality": 1,
    }
    commit_actions(
        table,
        {"add": add | {"deletionVector": vector}},
        {"remove": {"path": add["path"], "dataChange": True}},
    )
    if checkpoint:
        keep_only_a_checkpoint(table)
    refused("deletion vectors", table)


def test_delta_logs_that_do_not_come_down_to_files(table, has_deltalake):
    commit_rows(table, 0)
    commit_rows(table, 1)
    has_deltalake()
    next(table.glob("day=1/*")).unlink()
    refused("lists files that were not found", table)
    commit_actions(table, allow("teleporting"))
    refused("teleporting", table)
    mapped = {"configuration": {"delta.columnMapping.mode": "name"}}
    commit_actions(table, {"metaData": first_action(table, "metaData") | mapped})
    refused("column mapping", table)
    (table / f"_delta_log/{1:020}.json").write_text('{"add": {"pa')
    refused("log cannot be read", table)
    (table / f"_delta_log/{1:020}.json").unlink()
    refused("lacks version 1", table)


def test_a_checkpoint_with_a_sidecar(table, has_deltalake):
    commit_rows(table, 0)
    metadata, log = first_action(table, "metaData"), table / "_delta_log"
    commit_actions(table, allow("v2Checkpoint"))
    keep_only_a_checkpoint(table)
    for path in [*log.glob("*.checkpoint.*"), *log.glob("_sidecars/*"), log / "_last_checkpoint"]:
        path.unlink()
    (data,) = table.glob("day=1/*")
    fields = {"path": pa.string(), "partitionValues": pa.map_(pa.string(), pa.string()), "size": pa.int64()}
    kind = pa.struct(fields | {"modificationTime": pa.int64(), "dataChange": pa.bool_()})
    add = (f"day=1/{data.name}", [("day", "1")], data.stat().st_size, 0, True)
    sidecar = write(log / "_sidecars/files.parquet", {"add": pa.array([add], kind)})
    actions = [
        {"checkpointMetadata": {"version": 1}},
        {"metaData": metadata},
        allow("v2Checkpoint"),
        {"sidecar": {"path": sidecar.name, "sizeInBytes": sidecar.stat().st_size, "modificationTime": 0}},
    ]
    name = f"{1:020}.checkpoint.00000000-0000-4000-8000-000000000000.json"
    (log / name).write_text("\n".join(map(json.dumps, actions)))
    has_deltalake()
    assert ids(table) == [0]


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def iceberg(table, live, names=("id",), **totals):
    summary = {"total-data-files": len(live), "total-files-size": sum(path.stat().st_size for path in live)}
    snapshot = {"snapshot-id": 5, "summary": {name: str(total) for name, total in (summary | totals).items()}}
    schemas = [{"fields": [{"id": 1, "name": name}]} for name in names]
    put(table / "metadata/v9.metadata.json", "{}")
    metadata = json.dumps({"current-snapshot-id": 5, "snapshots": [snapshot], "schemas": schemas})
    (table / "metadata/v10.gz.metadata.json").write_bytes(gzip.compress(metadata.encode()))


def hudi(table, live):
    for path in live:
        put(table / f".hoodie/{path.stem.rpartition('_')[2]}.commit", "{}")


def spark(table, live):
    lines = [json.dumps({"path": f"hdfs://old/place/{path.relative_to(table)}"}) for path in live]
    put(table / "_spark_metadata/8", 'v1\n{"path": "hdfs://old/place/expired.parquet"}')
    put(table / "_spark_metadata/9.compact", "\n".join(["v1", *lines[:1]]))
    put(table / "_spark_metadata/10", "\n".join(["v1", *lines[1:]]))


def data_file(table, k, group=None):
    return write(table / f"day=1/{group or f'g{k}'}_0-1-1_2026010{k}.parquet", random_table(1, first=k))


@pytest.mark.parametrize("log", [iceberg, hudi, spark])
def test_other_tables_are_taken_only_while_no_file_is_dead(table, log):
    log(table, [data_file(table, 1), data_file(table, 2)])
    for inputs in ways_into(table):
        assert ids(*inputs) == [1, 2]
    assert listing(table).warnings == []
    data_file(table, 0)
    for inputs in ways_into(table):
        refused(log.__name__.title(), *inputs)
        assert ids(*inputs, as_files=True) == [0, 1, 2]


def test_icebergs_other_ways_to_change_rows(table):
    live = [data_file(table, 1)]
    iceberg(table, live, **{"total-delete-files": 1})
    refused("delete files", table)
    iceberg(table, live, names=("id", "old_id"))
    refused("renamed", table)
    iceberg(table, live, **{"total-files-size": 1})
    refused("current snapshot", table)


def test_a_directory_named_metadata_makes_no_table(table):
    write(table / "metadata/a.parquet", random_table(1))
    put(table / "metadata/levels.metadata.json", "{}")
    assert ids(table) == [0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("day=1/.g1_20260101.log.1_0-1-1", ""),
        (".hoodie/20260103.replacecommit", '{"partitionToReplaceFileIds": {"day=1": ["g1"]}}'),
        (".hoodie/timeline/20260103_20260104.replacecommit", "Obj\x01"),
    ],
)
def test_hudis_other_ways_to_change_rows(table, name, text):
    hudi(table, [data_file(table, 1), data_file(table, 2)])
    put(table / name, text)
    refused("Hudi", table)


def test_hudis_archived_commits_and_superseded_files(table):
    data_file(table, 1)
    hudi(table, [data_file(table, 2)])
    put(table / ".hoodie/archived/.commits_.archive.1_1-0-1")
    assert ids(table) == [1, 2]
    hudi(table, [data_file(table, 3, group="g2")])
    refused("g2_0-1-1_20260102", table)


def test_what_lies_in_a_table_and_is_no_part_of_it(table, client):
    spark(table, [data_file(table, 1)])
    write(table / "_exports/a.parquet", random_table(1))
    assert ids(table / "_exports") == [0]
    for _ in range(2):
        assert db.solve(table, table / "solved", client=client).rows == 1
    assert len(listing(table / "solved").files) == 2
