import json
import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from support.files import flip, parts, random_table, receipt, write

import dungeon_batch as db


@pytest.fixture
def out(solve, tmp_path):
    table = random_table(40)
    solve(write(tmp_path / "a.parquet", table, row_group_size=10), {"dungeon": [[[1], []]]}, partition_size=1)
    return tmp_path / "out"


def rewrite(part, column, values):
    """Change a column and make the receipt fit, as a fault in the solver would have."""
    table, own = pq.ParquetFile(part).read().replace_schema_metadata(), receipt(part)
    table = table.set_column(
        table.schema.get_field_index(column), column, pa.array(values, table[column].type)
    )
    for _ in range(2):
        write(part, table.replace_schema_metadata({"dungeon_batch": json.dumps(own)}))
        data = part.read_bytes()
        own["digest"] = xxhash.xxh3_64_hexdigest(data[: -8 - int.from_bytes(data[-8:-4], "little")])


def test_a_good_output(out, client):
    assert db.verify(out, sample=7, client=client).rows_checked == 7
    found = db.verify(shutil.copytree(out, out.with_name("copy")), all=True, client=client)
    assert (found.parts, found.rows, found.rows_checked, found.notes) == (5, 41, 41, [])


@pytest.mark.parametrize(
    ("harm", "word"),
    [
        (lambda part: part.unlink(), "missing"),
        (lambda part: os.truncate(part, 100), "damaged"),
        (lambda part: flip(part, 60), "altered"),
        (lambda part: write(part, random_table(10)), "altered"),
        (lambda part: shutil.copy(part, f"{part}.bak"), "extra"),
        (lambda part: rewrite(part, "id", range(10)) or rewrite(part, "min_hp", [999] * 10), "says 999"),
    ],
)
def test_a_harmed_part_is_named(out, client, harm, word):
    harm(part := parts(out)[2])
    with pytest.raises(db.DungeonBatchError, match=f"{part.name}.* {word}"):
        db.verify(out, client=client)


def test_a_generated_dungeon_that_is_not_the_recipes(client, tmp_path):
    db.generate(tmp_path, 1, encoding="json", client=client)
    rewrite(parts(tmp_path)[0], "dungeon", ["[[1]]"])
    with pytest.raises(db.DungeonBatchError, match="not what the recipe gives"):
        db.verify(tmp_path, client=client)


def test_unfinished_and_stale(out, client, tmp_path):
    (out / "_SUCCESS").unlink()
    write(tmp_path / "a.parquet", random_table(3))
    with pytest.raises(db.DungeonBatchError, match=r"(?s)unfinished.*stale: .*a.parquet has changed"):
        db.verify(out, client=client)


def test_dropped_dungeons_are_checked_from_the_input_while_it_lasts(solve, client, tmp_path):
    solve(
        path := write(tmp_path / "a.parquet", random_table(40), row_group_size=10),
        keep="id",
        partition_size=1,
    )
    assert db.verify(tmp_path / "out", client=client).rows_checked == 40
    path.unlink()
    found = db.verify(tmp_path / "out", client=client)
    assert found.rows_checked == 0
    assert "could not be checked" in found.notes[0]
