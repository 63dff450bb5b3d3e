"""Outputs that release 1.0 sealed over a misread. It made those in tests/stored/spoiled: never make them again."""

import json
import os
import re
import shutil

import pyarrow.parquet as pq
import pytest
from support.files import ROOT, parts, read, receipt, results

import dungeon_batch as db

STORED = ROOT / "tests/stored/spoiled"


@pytest.fixture
def released(tmp_path):
    """Copy an output and its inputs, as if it had been solved here. Its paths were long, to leave room for these."""

    def copy(name, inputs=None):
        out, inputs = shutil.copytree(STORED / "out" / name, tmp_path / "out"), inputs or name
        if (STORED / "in" / inputs).exists():
            shutil.copytree(STORED / "in" / inputs, tmp_path / "in" / inputs)
        for path in out.glob("*.parquet"):
            old = pq.read_metadata(path).metadata[b"dungeon_batch"]
            new = re.sub(rb'/[^"]*x{160}', os.fsencode(tmp_path), old)
            assert len(new) <= len(old)
            path.write_bytes(path.read_bytes().replace(old, new.ljust(len(old))))
            for source in json.loads(new).get("inputs", []):
                if os.path.exists(source["path"]):
                    os.utime(source["path"], ns=(int(source["version"]),) * 2)
        return out

    return copy


def problems(out, client):
    """With no sample at all, since a misread may be rare."""
    with pytest.raises(db.VerificationError) as caught:
        db.verify(out, sample=0, client=client)
    return "\n".join(caught.value.result.problems)


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("semicolons", "row 2500: it says 15, and the reference gives 7"),
        ("two_grids", "row 1: it says 22, but the row is unparsable"),
        ("size_line", "taken for cells (see `header`)"),
        ("size_or_cells", 'Pass `header="size"` or `header="none"`'),
        ("labels", 'Pass `header="labels"` or `header="none"`'),
        ("old_pages", "row 0: it says 629754500, and the reference gives 356387804"),
        ("page_header", "is damaged"),
    ],
)
def test_the_part_alone_shows_the_misread(released, client, tmp_path, name, says):
    out = released(name)
    shutil.rmtree(tmp_path / "in", ignore_errors=True)
    text = problems(out, client)
    assert says in text
    assert "again into a new `output`" in text


@pytest.mark.parametrize(
    ("name", "inputs", "says"),
    [
        ("semicolons_dropped", "semicolons", "row 2500: it says 15"),
        ("size_or_cells", None, "`header="),
        ("letter_case", None, '"ID" and "id" should be one'),
        ("interval", None, 'column "t", which has lost the Parquet type'),
    ],
)
def test_the_input_shows_the_misread(released, client, name, inputs, says):
    text = problems(released(name, inputs), client)
    assert says in text
    assert "again into a new `output`" in text


def test_lost_rows_are_damage_that_no_rerun_seals_again(released, client, tmp_path):
    out = released("lost_rows")
    assert "21 values for 17 rows" in problems(out, client)
    with pytest.raises(db.DungeonBatchError, match=r"a\.parquet is damaged"):
        db.solve(tmp_path / "in", out, no_timing=True, client=client)


@pytest.mark.parametrize("name", ["sound", "namesake", "copied_interval", "generated"])
def test_what_was_right_still_passes(released, client, name):
    result = db.verify(released(name), client=client)
    assert result.rows_checked == result.rows > 0


def test_a_rerun_does_not_hide_the_misread_and_a_new_output_mends_it(released, client, tmp_path):
    out = released("semicolons")
    assert db.solve(tmp_path / "in", out, no_timing=True, client=client).rows_reused == 3000
    assert "row 2500" in problems(out, client)
    db.solve(out, tmp_path / "new", drop="min_hp,error", client=client)
    assert results(read(tmp_path / "new"))[2500] == 7


@pytest.mark.parametrize("on_missing", ["drop", "keep"])
def test_rows_that_a_moved_input_doubled(released, client, tmp_path, on_missing):
    out = released("moved")
    assert "holds rows twice" in problems(out, client)
    if on_missing == "keep":  # the remedy that spares other archived inputs
        (out / "seal.parquet").unlink()
        next(part for part in parts(out) if not os.path.exists(receipt(part)["source"]["path"])).unlink()
    db.solve(tmp_path / "in", out, on_missing=on_missing, no_timing=True, client=client)
    assert db.verify(out, client=client).rows == 3


def delta_log(table, live):
    column = {"name": "id", "type": "long", "nullable": True, "metadata": {}}
    actions = [
        {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}},
        {
            "metaData": {
                "id": "0",
                "format": {"provider": "parquet", "options": {}},
                "schemaString": json.dumps({"type": "struct", "fields": [column]}),
                "partitionColumns": [],
                "configuration": {},
            }
        },
        *(
            {
                "add": {
                    "path": name,
                    "partitionValues": {},
                    "size": 1,
                    "modificationTime": 0,
                    "dataChange": True,
                }
            }
            for name in live
        ),
    ]
    (table / "_delta_log").mkdir(exist_ok=True)
    (table / f"_delta_log/{0:020}.json").write_text("\n".join(map(json.dumps, actions)))


def spark_log(table, live):
    (table / "_spark_metadata").mkdir(exist_ok=True)
    lines = [json.dumps({"path": f"file://{table}/{name}", "action": "add"}) for name in live]
    (table / "_spark_metadata/0").write_text("\n".join(["v1", *lines]))


@pytest.mark.parametrize(("log", "title"), [(delta_log, "Delta"), (spark_log, "Spark")])
def test_dead_files_of_a_table(released, client, tmp_path, log, title):
    out = released("sound")
    log(tmp_path / "in/sound", ["a.parquet", "b.parquet"])
    assert db.verify(out, client=client).notes == []
    log(tmp_path / "in/sound", ["a.parquet"])
    assert re.search(rf"again into a new `output`.*{title}.*b\.parquet", problems(out, client))


def test_an_unfinished_input(released, client, tmp_path):
    out = released("generated")
    (tmp_path / "in/generated/_SUCCESS").unlink()
    (tmp_path / "in/generated/seal.parquet").rename(tmp_path / f"in/generated/.run-{0:032}")
    assert re.search("again into a new `output`.*in/generated is unfinished", problems(out, client))


def test_an_input_whose_parts_were_archived_since(released, client, tmp_path):
    out = released("generated")
    parts(tmp_path / "in/generated")[0].unlink()
    assert "is gone" in db.verify(out, client=client).notes[0]


def test_files_that_were_passed_over_are_named(released, client, tmp_path):
    out, inputs = released("sound"), tmp_path / "in/sound"
    for name in ("000000_0", "c.parquet.snappy", "added_since.parquet"):
        shutil.copy(inputs / "a.parquet", inputs / name)
    (inputs / "notes").write_text("not Parquet")
    (note,) = db.verify(out, client=client).notes
    assert f"such: {inputs}/000000_0, {inputs}/c.parquet.snappy. If" in note
