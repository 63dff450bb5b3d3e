"""Running again on an output that is already there."""

import json
import re
import shutil
from contextvars import Context

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.files import assert_solved, parts, random_table, read, receipt, snapshot, write

import dungeon_batch as db
from dungeon_batch.errors import in_command


@pytest.fixture
def job(solve, tmp_path):
    """Two files of three row groups each, solved into six parts."""
    for k, name in enumerate("ab"):
        write(tmp_path / f"in/{name}.parquet", random_table(30, first=30 * k), row_group_size=10)
    solve(tmp_path / "in", partition_size=1)
    return tmp_path / "in", tmp_path / "out"


def assert_refused(solve, job, message, **options):
    before = snapshot(job[1])
    with pytest.raises(db.DungeonBatchError, match=message):
        solve(job[0], **options)
    assert snapshot(job[1]) == before


def test_parts_keep_the_input_order(job):
    assert read(job[1])["id"].to_pylist() == list(range(60))
    assert [(own["start"], own["stop"]) for part in parts(job[1]) for own in receipt(part)["segments"]] == [
        (0, 1),
        (1, 2),
        (2, 3),
    ] * 2


def test_a_finished_output_is_not_touched_even_after_a_move(solve, job, tmp_path):
    moved = job[1].rename(tmp_path / "moved")
    before = snapshot(moved)
    summary = db.solve(job[0], moved, scheduler="tcp://127.0.0.1:1")  # no cluster is needed
    assert (summary.rows, summary.cells, summary.partitions, summary.partitions_reused) == (60, 960, 6, 6)
    assert snapshot(moved) == before


def test_only_what_is_new_lost_or_damaged_is_solved(solve, job):
    source, out = job
    write(source / "c.parquet", random_table(5, first=60))
    parts(out)[1].write_bytes(b"PAR1")
    parts(out)[2].unlink()
    (out / f".draft-{'0' * 32}").write_text("half")
    (out / f".run-{'0' * 32}").touch()
    solve(source, partition_size="1GB")
    assert (solve.summary.partitions_reused, solve.summary.partitions) == (4, 6)
    assert_solved(out, 65)


def test_a_changed_file_has_its_parts_replaced(solve, job):
    write(job[0] / "b.parquet", random_table(7, first=30))
    solve(job[0])
    assert solve.summary.partitions_reused == 3
    assert_solved(job[1], 37)


def test_the_results_of_a_file_that_is_gone_are_kept_or_dropped_only_on_request(solve, job, client):
    (job[0] / "b.parquet").unlink()
    assert_refused(solve, job, "b.parquet.*`on_missing=")
    assert len(solve(job[0], on_missing="keep")) == 60
    assert "b.parquet is gone" in db.verify(job[1], client=client).notes[0]
    parts(job[1])[-1].unlink()
    assert_refused(solve, job, "20 of the 30 rows", on_missing="keep")
    solve(job[0], on_missing="drop")
    assert_solved(job[1], 30)


def test_other_settings_need_overwrite_and_a_valid_plan(solve, job):
    assert_refused(solve, job, r'another job \(made without `prefix="x_"`\).*`overwrite=True`', prefix="x_")
    assert_refused(solve, job, "no column", column="nope", overwrite=True)
    assert "x_min_hp" in solve(job[0], prefix="x_", overwrite=True).column_names
    assert len(solve(job[0], prefix="x_", overwrite=True)) == solve.summary.rows_reused == 60


def ones(rng, count):
    return [[[1]]] * count


FOUR = {"rows": 4, "cols": 4}


@pytest.mark.parametrize(
    ("command", "stored", "wanted", "said"),
    [
        ("generate", {"size": 4}, FOUR, "with --size 4, not --rows 4 --cols 4"),
        ("generate", {"rows": "4,8"}, {"rows": "4:8"}, "with --rows 4,8, not --rows 4:8"),
        (
            "generate",
            {"generator": ones},
            FOUR,
            f"with --generator {__name__}:ones, not --rows 4 --cols 4 --cells -15:5",
        ),
        (
            "generate",
            {"seed": 0, "traps": "0.1,0.3"},
            {"seed": 1},
            "with --seed 0 --traps 0.1,0.3, not --seed 1",
        ),
        ("generate", {}, {"solve": True}, "without --solve"),
        ("solve", {"extras": "route,hash", "no_timing": True}, {}, "with --with route,hash --no-timing"),
        ("solve", {"keep": []}, {"prefix": "a b"}, "with --keep '', not --prefix 'a b'"),
    ],
)
def test_the_refusal_of_another_job_names_the_flags_that_differ(
    client, tmp_path, command, stored, wanted, said
):
    path, out = write(tmp_path / "a.parquet", random_table(1)), tmp_path / "out"
    run, arguments = getattr(db, command), (path, out) if command == "solve" else (out, 1)
    run(*arguments, client=client, **stored)
    (command_line := Context()).run(in_command.set, True)
    with pytest.raises(db.DungeonBatchError, match=re.escape(f"(made {said})")):
        command_line.run(run, *arguments, client=client, **wanted)


@pytest.mark.parametrize("name", ["notes.txt", "part-0.parquet", f"part-a-{'0' * 16}-000000.parquet"])
def test_foreign_files_are_never_removed(solve, job, name):
    shutil.copy(parts(job[1])[0], job[1] / name)  # with a receipt that is not its own
    assert_refused(solve, job, f"{name}.*did not write", overwrite=True)


def test_the_first_run_fixes_the_schema(solve, job):
    narrow = random_table(1, first=60)
    write(job[0] / "c.parquet", narrow.set_column(0, "id", narrow["id"].cast(pa.int8())))
    assert solve(job[0])["id"].type == pa.int64()
    write(job[0] / "d.parquet", random_table(1, first=61).append_column("note", [["x"]]))
    assert_refused(solve, job, 'd.parquet needs the column "note".*`overwrite=True`.*`drop`')
    assert solve(job[0], overwrite=True)["note"].null_count == 61
    assert_solved(job[1], 62)


def test_an_output_may_not_be_or_hold_an_input(client, tmp_path, monkeypatch):
    path = write(tmp_path / "data/in/a.parquet", random_table(3))
    (tmp_path / "link").symlink_to(tmp_path / "data/in")
    monkeypatch.chdir(tmp_path)
    for source, out in [
        ("data/in", "link"),
        ("link/a.parquet", "./data"),
        ("link/*.parquet", "link/../in"),
        (path, path),
    ]:
        with pytest.raises(db.DungeonBatchError, match="is or holds the input"):
            db.solve(source, out, overwrite=True, client=client)
    for source in ("data/in", "link", "data/**/*.parquet"):
        assert db.solve(source, "link/solved", client=client).rows == 3


def test_a_dry_run_writes_nothing_and_warns_of_one_row_group(tmp_path):
    path = write(tmp_path / "a.parquet", random_table(100))
    summary = db.solve(path, tmp_path / "out", dry_run=True, threads=4)
    assert (summary.rows, summary.partitions, summary.plan[0]["source"]) == (100, 1, str(path))
    assert "single row group" in summary.notes[0]
    write(path, pa.concat_tables([random_table(10_000)] * 16), row_group_size=10_000)
    summary = db.solve(path, tmp_path / "out", dry_run=True, threads=4)
    assert (summary.partitions >= 4, summary.notes) == (True, [])
    assert not (tmp_path / "out").exists()


def test_a_newer_format_is_refused(solve, job):
    part = parts(job[1])[0]
    pq.write_table(
        read(part).replace_schema_metadata({"dungeon_batch": json.dumps(receipt(part) | {"format": 4})}), part
    )
    assert_refused(solve, job, "newer dungeon-batch", overwrite=True)
