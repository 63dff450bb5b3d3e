import json
import os
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from support.files import GRIDS, cli, flip, parts, random_table, receipt, write

import dungeon_batch as db
from dungeon_batch.solver.labels.catalogue import LABELS
from dungeon_batch.verification.check_rows import MOST_PLAIN_CELLS


@pytest.fixture
def out(solve, tmp_path):
    table = random_table(40)
    solve(write(tmp_path / "a.parquet", table, row_group_size=10), {"dungeon": [[[1], []]]}, partition_size=1)
    return tmp_path / "out"


def forge(part, column=None, values=None, **claims):
    """Change a column or the receipt and make the digests fit, as a fault in the solver would have."""
    table, record = pq.ParquetFile(part).read().replace_schema_metadata(), receipt(part) | claims
    if column:
        table = table.set_column(
            table.schema.get_field_index(column), column, pa.array(values, table[column].type)
        )
    for _ in range(2):
        write(part, table.replace_schema_metadata({"dungeon_batch": json.dumps(record)}))
        data = part.read_bytes()
        footer = -8 - int.from_bytes(data[-8:-4], "little")
        record["digest"] = xxhash.xxh3_64_hexdigest(data[:footer])
    seal = receipt(part.with_name("seal.parquet"))
    seal["footers"][part.name] = xxhash.xxh3_64_hexdigest(data[footer:-8])
    write(
        part.with_name("seal.parquet"), table[:0].replace_schema_metadata({"dungeon_batch": json.dumps(seal)})
    )


def with_row(part, column, row, value):
    values = pq.ParquetFile(part).read()[column].to_pylist()
    forge(part, column, [*values[:row], value, *values[row + 1 :]])


def problem(out, client, **options):
    with pytest.raises(db.VerificationError, match="Verification failed") as caught:
        db.verify(out, client=client, **options)
    (only,) = caught.value.result.problems
    return only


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
        (lambda part: forge(part, "min_hp", [999] * 10), "says 999"),
    ],
)
def test_a_harmed_part_is_named(out, client, harm, word):
    harm(part := parts(out)[2])
    with pytest.raises(db.DungeonBatchError, match=f"{part.name}.* {word}"):
        db.verify(out, client=client)


def test_a_generated_dungeon_that_is_not_the_recipes(client, tmp_path):
    db.generate(tmp_path, 1, encoding="json", client=client)
    forge(parts(tmp_path)[0], "dungeon", ["[[1]]"])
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


def test_the_error_keeps_its_result_through_pickling(out, client):
    parts(out)[0].unlink()
    with pytest.raises(db.VerificationError, match="Verification failed") as caught:
        db.verify(out, client=client)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), copy.result) == (caught.type, str(caught.value), caught.value.result)
    assert "is missing" in copy.result.problems[0]


@pytest.mark.parametrize("drop", [(), "dungeon"])
def test_one_wrong_row_is_found_unless_only_a_sample_is_checked(solve, client, tmp_path, drop):
    cells = np.random.default_rng(0).integers(-20, 10, (150_000, 2)).astype(np.int8)
    texts = [f"[[{a}], [{b}]]" for a, b in cells.tolist()]
    solve(
        write(tmp_path / "a.parquet", {"dungeon": texts}, row_group_size=70_000), drop=drop, partition_size=1
    )
    out = tmp_path / "out"
    assert db.verify(out, all=True, client=client).rows_checked == 150_000
    part = parts(out)[1]
    with_row(part, "min_hp", 69_001, pq.read_table(part)["min_hp"][69_001].as_py() + 1)
    assert db.verify(out, sample=1000, client=client).rows_checked == 1000
    assert db.verify(out, sample=0, prove=parts(out)[2].name, client=client).rows_checked == 10_000
    assert f"{part} is wrong in row 69001" in problem(out, client)
    assert f"{part} is wrong in row 69001" in problem(out, client, sample=0, prove=part.name)


@pytest.mark.parametrize(
    ("column", "row", "value", "says"),
    [
        ("min_hp", 0, 6, "row 0: it says 6, and the reference gives 7"),
        ("min_hp", 0, 2**63 - 1, "and the reference gives 7"),
        ("min_hp", 0, None, "it says nothing"),
        ("error", 0, "empty", "it says 7 and empty"),
        ("min_hp", 4, 1, "it says 1 and ragged, but the row is ragged"),
        ("error", 4, "empty", "it says empty, but the row is ragged"),
        ("error", 4, "odd", "it says odd, but the row is ragged"),
    ],
)
def test_each_row_has_its_answer_or_its_code(solve, client, tmp_path, column, row, value, says):
    solve({"dungeon": [*GRIDS, [[1], []]]})
    with_row(parts(tmp_path / "out")[0], column, row, value)
    assert says in problem(tmp_path / "out", client, all=True)


def test_a_receipt_must_count_the_rejects(solve, client, tmp_path):
    solve({"dungeon": [*GRIDS, [[1], []]]})
    forge(parts(tmp_path / "out")[0], errors={})
    assert "none there, and 1 ragged in the rows" in problem(tmp_path / "out", client, sample=0)


@pytest.mark.parametrize("fault", ["lost", "doubled"])
def test_the_parts_must_hold_each_row_once(out, client, fault):
    part = next(part for part in parts(out) if receipt(part)["segments"][0]["first_row"] == 30)
    if fault == "doubled":
        forge(part, segments=[receipt(part)["segments"][0] | {"first_row": 20, "start": 2, "stop": 3}])
    else:
        seal, empty = receipt(out / "seal.parquet"), pq.ParquetFile(out / "seal.parquet").read()
        del seal["parts"][part.name]
        write(out / "seal.parquet", empty.replace_schema_metadata({"dungeon_batch": json.dumps(seal)}))
        part.unlink()
    assert problem(out, client).endswith("a.parquet exactly once.")


def test_every_label_is_recomputed(solve, client, tmp_path):
    table = solve(
        {"dungeon": [*GRIDS, None], "path": ["RRDD", "x", "", None, "R"]},
        extras=list(LABELS),
        route_column="path",
        split="train=0.8,test=0.2",
        prefix="my_",
        no_timing=True,
    )
    (part,) = parts(out := tmp_path / "out")
    for name in table.column_names[4:]:
        values = table[name].to_pylist()
        assert db.verify(out, all=True, client=client).notes == []
        wrong = {str: "wrong", list: [[0]]}.get(type(values[0]), 99)
        for row in (0, 4) if name == "my_route" else (0,):
            forge(part, name, [*values[:row], wrong, *values[row + 1 :]])
            assert f"row {row}: {name} says" in problem(out, client, all=True)
        forge(part, name, values)


def test_dropped_routes_come_from_the_input_while_it_lasts(solve, client, tmp_path):
    solve({"dungeon": GRIDS[:1], "path": ["RRDD"]}, route_column="path", drop="path")
    forge(parts(out := tmp_path / "out")[0], "route_hp", [99])
    assert "route_hp says 99, and the reference gives 7" in problem(out, client)
    shutil.rmtree(tmp_path / "in")
    assert "route_hp could not be checked" in db.verify(out, client=client).notes[0]


@pytest.mark.slow
def test_neither_the_page_reader_nor_the_backward_dp_runs(tmp_path):
    def kernels_used(*arguments):
        """Numba names the cache file of each kernel that a fresh process loads or compiles."""
        log = cli(*arguments, env=os.environ | {"NUMBA_DEBUG_CACHE": "1"}).stdout
        return {name for name in ("certificate._prove", "page_kernels.list_starts", "dp._") if name in log}

    path, out = write(tmp_path / "a.parquet", random_table(3000), use_dictionary=False), tmp_path / "out"
    assert kernels_used("solve", path, "--output", out, "--with", "route") == {
        "page_kernels.list_starts",
        "dp._",
    }
    assert kernels_used("verify", out, "--all") == {"certificate._prove"}


def test_a_huge_grid_is_proved_and_not_recomputed(solve, client, tmp_path):
    solve({"dungeon": ["-1\n" * (MOST_PLAIN_CELLS + 1)]})
    result = db.verify(out := tmp_path / "out", client=client)
    assert result.rows_checked == 1
    assert "262,144 cells: 1. Their answers were proved" in result.notes[0]
    forge(parts(out)[0], "min_hp", [MOST_PLAIN_CELLS + 1])
    assert "which is not the dungeon's answer" in problem(out, client)


def test_archived_inputs_take_one_line(solve, client, tmp_path):
    solve(*(random_table(2, first) for first in range(5)))
    shutil.rmtree(tmp_path / "in")
    result = db.verify(tmp_path / "out", client=client)
    assert result.rows_checked == 10
    (note,) = result.notes
    assert note.startswith("5 inputs (") and "and 2 more) are gone" in note


@pytest.mark.parametrize("options", [{}, {"keep": "id"}])
def test_widened_respelt_and_moved_inputs(solve, client, tmp_path, options):
    halves = pa.array([[[0.5]], [[-2.0]]])
    solve(
        {"id": [0], "Grid": [None]}, {"ID": [1], "grid": GRIDS[:1]}, {"id": [2, 3], "GRID": halves}, **options
    )
    solve((tmp_path / "in").rename(tmp_path / "moved"), on_missing="keep", **options)
    result = db.verify(tmp_path / "out", all=True, client=client)
    assert (result.rows_checked, result.notes) == (4, [])


def test_text_that_is_not_utf_8(solve, client, tmp_path):
    texts = pa.array([b"\xff", b"[[1, -3]]"]).view(pa.string())
    solve({"dungeon": texts, "path": texts.take([1, 0])}, route_column="path")
    assert db.verify(tmp_path / "out", client=client).rows_checked == 2


@pytest.mark.parametrize(
    ("column", "says"), [("min_hp", "it says 9"), ("id", "column id"), ("rows", "column rows")]
)
def test_a_users_dungeons_are_read_from_the_part(client, tmp_path, column, says):
    db.generate(
        tmp_path, 1, generator=lambda rng, count: np.full((count, 2, 3), -1), solve=True, client=client
    )
    result = db.verify(tmp_path, client=client)
    assert result.rows_checked == 1
    assert "a function that verify never runs" in result.notes[0]
    forge(parts(tmp_path)[0], column, [9])
    assert says in problem(tmp_path, client)
