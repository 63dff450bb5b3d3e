"""Which parts a run plans to reuse, make and remove."""

import shutil
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.faulty import fault
from support.files import parts, random_table, read, write
from support.tasks import plan, planned_task, run_task, task_sizes

import dungeon_batch as db

FEWER = settings(max_examples=settings().max_examples // 3)  # each example writes parts


def input_file(tmp_path, name, first=0):
    """Write a file of three row groups, of ten rows each."""
    return write(tmp_path / f"in/{name}.parquet", random_table(30, first), row_group_size=10)


@pytest.fixture
def solved(solve, tmp_path):
    """The input directory and the output, once the files a and b are solved into three parts each."""
    solve(input_file(tmp_path, "a"), input_file(tmp_path, "b", 30), partition_size=1)
    return tmp_path / "in", tmp_path / "out"


@FEWER
@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=12).filter(any),
    st.integers(1, 3000),
    st.integers(1, 3000),
    st.data(),
)
def test_a_resumed_solve_covers_each_row_and_byte_once_at_any_partition_size(groups, size, next_size, data):
    with tempfile.TemporaryDirectory() as directory:
        path, out, table = Path(directory, "a.parquet"), Path(directory, "out"), random_table(sum(groups) + 1)
        with pq.ParquetWriter(path, table.schema) as writer:
            for k, rows in enumerate(groups):
                writer.write_table(table.slice(sum(groups[:k]), rows))
        with planned_task(path, out, lambda _: data.draw(st.booleans()), partition_size=size) as first:
            run_task(first)
        assert len(plan(path, out, partition_size=next_size).reused) == len(first.partitions)
        with planned_task(path, out, partition_size=next_size) as second:
            run_task(second)
        assert [id for part in parts(out) for id in read(part)["id"].to_pylist()] == list(range(sum(groups)))
        digested = [piece.digested for each in first.partitions + second.partitions for piece in each.pieces]
        assert sorted(byte for span in digested for byte in span) == list(range(path.stat().st_size))


@FEWER
@given(st.integers(0, 300), st.integers(0, 300), st.integers(2000, 5000), st.integers(1, 3000), st.data())
def test_a_resumed_generate_covers_each_id_once(client, count, more, size, next_size, data):
    with tempfile.TemporaryDirectory() as directory:
        out, recipe = Path(directory), {"seed": 0, "size": 4, "quiet": True}
        db.generate(out, count, partition_size=size, client=client, **recipe)
        for part in parts(out):
            if data.draw(st.booleans()):
                part.unlink()
        second = db.generate(out, count + more, partition_size=next_size, dry_run=True, **recipe)
        ids = [id for part in parts(out) for id in read(part)["id"].to_pylist()]
        ids += [id for each in second.plan for id in range(each["start"], each["stop"])]
        assert (second.partitions_reused, sorted(ids)) == (len(parts(out)), list(range(count + more)))


def test_generated_parts_are_named_as_in_every_release_so_that_ids_ascend(tmp_path):
    (planned,) = db.generate(tmp_path, 1, seed=0, rows=4, cols=4, solve=True, dry_run=True).plan
    assert planned["part"] == "part-dungeons-d483379a00daacd9-000000000000000.parquet"


def test_only_the_parts_of_a_changed_file_wait_to_be_swapped_in(solved, tmp_path):
    input_file(tmp_path, "b", 100), input_file(tmp_path, "c", 200)
    planned = plan(*solved, partition_size=1)
    assert {(each.name[:7], each.waits) for each in planned.partitions} == {
        ("part-b-", True),
        ("part-c-", False),
    }
    assert [part.name[:7] for part in planned.reused] == ["part-a-"] * 3
    assert (
        db.solve(*solved, dry_run=True).notes[0].startswith("Would remove the results (rows 30, in 3 parts)")
    )


def test_under_other_settings_every_part_waits_to_be_swapped_in(solved):
    planned = plan(*solved, prefix="x", overwrite=True, partition_size=1)
    assert (planned.reused, [each.waits for each in planned.partitions]) == ([], [True] * 6)


def test_under_a_wider_schema_every_part_waits_to_be_swapped_in(solved):
    write(solved[0] / "c.parquet", random_table(1, first=60).append_column("note", [["x"]]))
    planned = plan(*solved, overwrite=True, partition_size=1)
    assert (planned.reused, [each.waits for each in planned.partitions]) == ([], [True] * 7)


@pytest.mark.parametrize("overwrite", [False, True])
def test_on_missing_decides_about_a_file_that_is_gone_even_with_overwrite(solved, overwrite):
    (solved[0] / "b.parquet").unlink()
    with pytest.raises(db.DungeonBatchError, match=r"/in/b.parquet, now gone"):
        db.solve(*solved, overwrite=overwrite, dry_run=True)
    for on_missing, expected in {"keep": (6, 60), "drop": (3, 30)}.items():
        summary = db.solve(*solved, on_missing=on_missing, overwrite=overwrite, dry_run=True)
        assert (summary.partitions_reused, summary.rows) == expected


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_file_that_cannot_be_read_keeps_its_parts(solve, tmp_path, is_damaged):
    input_file(tmp_path, "a")
    path, url = input_file(tmp_path, "b", 30), f"faulty://{tmp_path}/in"
    solve(url, partition_size=1)
    path.write_bytes(b"PAR1") if is_damaged else fault(path, "forbidden").touch()
    summary = db.solve(url, tmp_path / "out", skip_unreadable=True, on_missing="drop", dry_run=True)
    assert (summary.partitions_reused, len(summary.skipped)) == (6, 1)


def test_overlapping_parts_as_after_merging_two_outputs_count_once(solve, client, tmp_path):
    path, out = input_file(tmp_path, "a"), tmp_path / "out"
    solve(path, partition_size=1)
    db.solve(path, tmp_path / "whole", client=client)
    (whole,) = parts(tmp_path / "whole")
    shutil.copy(whole, out)
    for name in ("seal.parquet", "_SUCCESS"):
        (out / name).unlink()
    assert sum(len(read(part)) for part in parts(out)) > 30
    summary = db.solve(path, out, dry_run=True)
    assert (summary.rows, summary.rows_reused, summary.plan) == (30, 30, [])


def small_files(directory, count):
    first = write(directory / "small0000.parquet", random_table(1))
    for k in range(1, count):
        shutil.copy(first, directory / f"small{k:04d}.parquet")


def test_small_files_share_a_task_and_pieces_of_a_file_do_not(tmp_path):
    input_file(tmp_path, "cut")
    small_files(tmp_path / "in", 160)
    sizes = task_sizes(plan(tmp_path / "in", tmp_path / "out", partition_size=1), cores=2)
    assert (sizes[:3], sum(sizes), max(sizes)) == ([1, 1, 1], 163, 10)


def test_small_files_share_parts_of_about_the_partition_size(tmp_path):
    small_files(tmp_path / "in", 1000)

    def partitions(size):
        return plan(tmp_path / "in", tmp_path / "out", cores=2, partition_size=size).partitions

    assert len(partitions(None)) == 4
    file_size = partitions(1)[0].size
    assert [len(each.pieces) for each in partitions(300 * file_size)] == [300, 300, 300, 100]
