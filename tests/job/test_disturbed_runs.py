"""A running job meets failing reads, changing files and a newer run."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.clusters import wait_until
from support.faulty import fault
from support.files import assert_solved, parts, random_table, read, snapshot, write
from support.tasks import planned_task, run_task

import dungeon_batch as db
from dungeon_batch.engine.storage.local import LocalStore
from dungeon_batch.outputs.contents import inspect
from dungeon_batch.outputs.lock import OutputLock, Superseded


@pytest.fixture
def files(tmp_path):
    """Four files of ten rows, and their directory as a faulty:// URL."""
    own = [write(tmp_path / f"in/{k}.parquet", random_table(10, first=10 * k)) for k in range(4)]
    return own, f"faulty://{tmp_path}/in"


def test_a_task_that_starts_after_its_run_has_ended_makes_no_draft(files, tmp_path):
    out = tmp_path / "out"
    with planned_task(files[0][0], out) as task:
        task.lock.withdraw()
        os.utime(out, (0, 0))
        with pytest.raises(Superseded, match="newer run"):
            run_task(task)
        assert out.stat().st_mtime == 0


def test_every_worker_gets_work(files, client, tmp_path):
    own, url = files
    for path in own:
        fault(path, "held").touch()

    def waiting_workers():
        return {note.read_text() for note in (tmp_path / "in").glob(".*.waiting")}

    with ThreadPoolExecutor() as threads:
        job = threads.submit(db.solve, url, tmp_path / "out", partition_size=1, client=client)
        try:
            wait_until(lambda: waiting_workers() == {"w0", "w1"})
        finally:
            for path in own:
                fault(path, "held").unlink()
        job.result(timeout=60)
    assert set(read(tmp_path / "out")["worker"].to_pylist()) == {"w0", "w1"}


@pytest.mark.slow
def test_transient_errors_are_retried_and_a_lasting_one_is_named(files, client, tmp_path):
    own, url = files
    fault(own[0], "flaky").write_text("xx")
    fault(own[1], "broken").touch()
    with pytest.raises(
        db.DungeonBatchError, match=r"1.parquet, row groups 0 to 0: .*Input/output error"
    ) as error:
        db.solve(url, tmp_path / "out", client=client, skip_unreadable=True)
    assert "damaged" not in str(error.value)
    assert read(tmp_path / "out")["id"].to_pylist() == [*range(10), *range(20, 40)]
    fault(own[1], "broken").unlink()
    assert db.solve(url, tmp_path / "out", client=client).rows_reused == 30


def test_a_newer_run_wins_over_a_live_one(files, client, tmp_path):
    (own, url), out = files, tmp_path / "out"
    fault(own[0], "held").touch()
    with ThreadPoolExecutor() as threads:
        older = threads.submit(db.solve, url, out, prefix="old_", client=client)
        wait_until(fault(own[0], "waiting").exists)
        try:
            db.solve(tmp_path / "in", out, overwrite=True, on_missing="drop", threads=1)
            sealed = snapshot(out)
        finally:
            fault(own[0], "held").unlink()
        with pytest.raises(db.DungeonBatchError, match="newer run"):
            older.result(timeout=60)
    wait_until(lambda: snapshot(out) == sealed)
    assert_solved(out, 40)


def test_a_part_that_a_newer_run_has_removed_is_blamed_on_that_run(files, client, tmp_path):
    out = tmp_path / "out"
    db.solve(tmp_path / "in", out, client=client)
    older = OutputLock(LocalStore(), str(out))
    (part,) = inspect(older.store, str(out)).parts.values()
    with older.announced():
        db.solve(files[0][0], out, on_missing="drop", client=client)
        with pytest.raises(Superseded, match="newer run"), older.blaming_newer_run():
            part.is_unaltered(older.store)
    assert_solved(out, 10)


@pytest.mark.parametrize("changed", ["part", "input"])
def test_a_change_during_the_run_is_never_sealed(files, client, tmp_path, changed):
    (own, url), out = files, tmp_path / "out"
    db.solve(f"{url}/3.parquet", out, client=client)
    fault(own[0], "held").touch()
    with ThreadPoolExecutor() as threads:
        job = threads.submit(db.solve, url, out, client=client)
        wait_until(fault(own[0], "waiting").exists)
        withdrawn = not (out / "seal.parquet").exists()
        parts(out)[-1].unlink() if changed == "part" else write(own[0], random_table(10, first=99))
        fault(own[0], "held").unlink()
        with pytest.raises(
            db.DungeonBatchError, match="does not match the plan" if changed == "part" else "has changed"
        ):
            job.result(timeout=60)
    assert withdrawn
    assert not (out / "_SUCCESS").exists()
