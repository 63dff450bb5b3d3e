"""Tables whose logs say which files count. Delta's are written by deltalake, the others by their layouts."""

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
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.inputs.find import find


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
def test_dead_delta_files_are_left_out(table, death):
    if death == "uncommitted":
        write(table / "day=1/part-orphan.parquet", random_table(1))
    else:
        commit_rows(table, 0)
    commit_rows(table, 1, "overwrite")
    if death == "behind a checkpoint":
        keep_only_a_checkpoint(table)
    commit_rows(table, 2)
    for inputs in ways_into(table):
        assert ids(*inputs, as_files=True) == [0, 1, 2]
        assert ids(*inputs) == [1, 2]
        assert "left out 1 of its files" in listing(*inputs).notes[0]


def test_a_delta_table_needs_its_extra(table, monkeypatch):
    commit_rows(table, 0)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    for inputs in ways_into(table):
        refused(r"Delta.*\.\[delta\]", *inputs)


def test_change_data_and_checkpoints_named_outright_are_no_rows(table):
    write_deltalake(table, random_table(3), configuration={"delta.enableChangeDataFeed": "true"})
    DeltaTable(table).delete("id = 1")
    DeltaTable(table).create_checkpoint()
    assert list(table.glob("_change_data/*.parquet"))
    assert ids(*table.rglob("*.parquet")) == [0, 2]


def test_a_log_that_lacks_its_last_checkpoint_is_refused(table):
    commit_rows(table, 0)
    commit_rows(table, 1, "overwrite")
    DeltaTable(table).create_checkpoint()
    for path in table.glob(f"_delta_log/{1:020}.*"):
        path.unlink()
    refused("log cannot be read", table)


def test_partition_values_may_be_null_or_escaped(table):
    days = ["a b/%c", None, "01"]
    for k, day in enumerate(days):
        commit_rows(table, k, day=day)
        if k == 1:
            keep_only_a_checkpoint(table)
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
    with pytest.raises(db.DungeonBatchError, match=f"{old.name}, no longer live in the table.*by-directory"):
        solve(table, on_missing="keep")
    assert solve(table, on_missing="by-directory")["id"].to_pylist() == [1]
    refused("No file is left", old)
    assert str(old) in listing(*table.glob("day=1/*")).warnings[0]


def test_an_output_follows_a_delta_table_that_is_emptied_and_filled_again(solve, table):
    commit_rows(table, 0)
    solve(table)
    DeltaTable(table).delete()
    assert len(solve(table, on_missing="drop")) == 0
    commit_rows(table, 1)
    assert solve(table, on_missing="drop")["id"].to_pylist() == [1]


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


def test_delta_logs_that_do_not_come_down_to_files(table):
    commit_rows(table, 0)
    commit_rows(table, 1)
    next(table.glob("day=1/*")).unlink()
    refused("lists files that were not found", table)
    commit_actions(table, allow("teleporting"))
    refused("teleporting", table)
    (table / f"_delta_log/{1:020}.json").write_text('{"add": {"pa')
    refused("log cannot be read", table)
    (table / f"_delta_log/{1:020}.json").unlink()
    refused("log cannot be read", table)


def test_column_mapping_is_refused(table):
    write_deltalake(table, random_table(1).select(["id"]))
    metadata = first_action(table, "metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"][0]["metadata"] = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "id"}
    mapped = {"configuration": {"delta.columnMapping.mode": "name"}, "schemaString": json.dumps(schema)}
    commit_actions(table, allow("columnMapping"), {"metaData": metadata | mapped})
    refused("column mapping", table)


def test_a_checkpoint_with_a_sidecar(table):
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
    assert ids(table) == [0]


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def spark(table, live):
    lines = [json.dumps({"path": f"hdfs://old/place/{path.relative_to(table)}"}) for path in live]
    put(table / "_spark_metadata/8", 'v1\n{"path": "hdfs://old/place/expired.parquet"}')
    put(table / "_spark_metadata/9.compact", "\n".join(["v1", *lines[:1]]))
    put(table / "_spark_metadata/10", "\n".join(["v1", *lines[1:]]))


def data_file(table, k):
    return write(table / f"day=1/{k}.parquet", random_table(1, first=k))


def test_a_streaming_sink_is_taken_only_while_no_file_is_dead(table):
    spark(table, [data_file(table, 1), data_file(table, 2)])
    for inputs in ways_into(table):
        assert ids(*inputs) == [1, 2]
    assert listing(table).warnings == []
    data_file(table, 0)
    for inputs in ways_into(table):
        refused("Spark", *inputs)
        assert ids(*inputs, as_files=True) == [0, 1, 2]


@pytest.mark.parametrize(
    ("marker", "title"),
    [
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("metadata/f6a1c0de.gz.metadata.json", "Iceberg"),
        ("metadata/2.metadata.json.gz", "Iceberg"),
    ],
)
def test_iceberg_and_hudi_are_refused_on_sight(table, marker, title):
    data_file(table, 1)
    put(table / marker)
    for inputs in ways_into(table):
        refused(f"{title}.*Export", *inputs)
        assert ids(*inputs, as_files=True) == [1]


def test_a_directory_named_metadata_makes_no_table(table):
    write(table / "metadata/a.parquet", random_table(1))
    put(table / "metadata/levels.json", "{}")
    assert ids(table) == [0]


def test_databricks_counts_only_committed_files(table):
    def written(id, write_id):
        return write(table / f"day=1/part-{id}-tid-{write_id}-6a1c-1-c000.parquet", random_table(1, id)).name

    vacuumed, overwritten, failed, retried, current = map(written, range(5), [10, 11, 12, 13, 13])
    for write_id in (11, 12, 13):
        put(table / f"day=1/_started_{write_id}")
    put(table / "day=1/_committed_11", json.dumps({"added": [overwritten], "removed": []}))
    put(table / "day=1/_committed_13", json.dumps({"added": [current], "removed": [overwritten]}))
    for inputs in ways_into(table):
        assert ids(*inputs) == [0, 4]
    dead = [listing(table).tables.is_dead(f"{table}/day=1/{name}") for name in (failed, retried, vacuumed)]
    assert dead == [True, True, False]


def test_what_lies_in_a_table_and_is_no_part_of_it(table, client):
    spark(table, [data_file(table, 1)])
    write(table / "_exports/a.parquet", random_table(1))
    assert ids(table / "_exports") == [0]
    for _ in range(2):
        assert db.solve(table, table / "solved", client=client).rows == 1
    assert len(listing(table / "solved").files) == 2
