"""Real faults in a running job: signals, dying processes, failing reads and rival runs."""

import json
import os
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support.clusters import ProcessCluster, Processes, free_port, wait_until
from support.faulty import fault, open_gate
from support.files import COMMAND, assert_solved, cli, parts, random_table, read, receipt, snapshot, write
from support.tasks import planned_task

import dungeon_batch as db
from dungeon_batch.engine.storage.local import LocalStore
from dungeon_batch.job.task import make_parts
from dungeon_batch.outputs.contents import inspect
from dungeon_batch.outputs.lock import OutputLock, Superseded

pytestmark = pytest.mark.faults

ROWS = 2400


@pytest.fixture(params=["solve", "generate"])
def command(request, tmp_path):
    """A job of about 120 partitions, as arguments and as a function."""
    out = tmp_path / "out"
    if request.param == "solve":
        path = write(tmp_path / "a.parquet", random_table(ROWS), row_group_size=20)
        return ["solve", path, "--output", out, "--partition-size", 1], lambda **more: db.solve(
            path, out, **more
        )
    flags = ["--count", ROWS, "--rows", 4, "--cols", 4, "--solve", "--partition-size", 620]
    return ["generate", "--output", out, *flags], lambda **more: db.generate(
        out, ROWS, rows=4, cols=4, solve=True, **more
    )


@pytest.fixture
def files(tmp_path):
    """Four files of ten rows, and their directory as a faulty:// URL."""
    own = [write(tmp_path / f"in/{k}.parquet", random_table(10, first=10 * k)) for k in range(4)]
    return own, f"faulty://{tmp_path}/in"


def finishes(command, client, out):
    """The same job completes, and every part that was there is whole and is reused."""
    before = {name: state for name, state in snapshot(out).items() if name.startswith("part-")}
    assert all(len(read(out / name)) for name in before)
    assert command[1](client=client).partitions_reused >= len(before)
    assert before.items() <= snapshot(out).items()
    assert_solved(out, ROWS)


def test_the_client_is_killed_while_its_tasks_go_on(command, cluster, client, tmp_path):
    open_gate(tmp_path / "out", parts=4)
    try:
        with Processes() as own:
            own.start([*COMMAND, *command[0], "--scheduler-file", cluster.file])
            wait_until(lambda: len(parts(tmp_path / "out")) > 3)
    finally:
        open_gate(tmp_path / "out")
    assert not (tmp_path / "out/_SUCCESS").exists()
    finishes(command, client, tmp_path / "out")


@pytest.mark.parametrize(
    ("command", "sent", "flags"),
    [("solve", signal.SIGINT, ["--workers", 1]), ("generate", signal.SIGTERM, [])],
    indirect=["command"],
)
def test_an_interrupt_stops_everything_and_says_how_to_resume(command, sent, flags, client, tmp_path):
    open_gate(tmp_path / "out", parts=1)
    gated = {"DASK_DISTRIBUTED__WORKER__PRELOAD": "['support.faulty']"}
    with Processes() as own:
        job = own.start([*COMMAND, *command[0], *flags], gated, stderr=subprocess.PIPE)
        wait_until(lambda: parts(tmp_path / "out"))
        family = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
        listening = {c.laddr.ip for each in family for c in each.net_connections() if c.status == "LISTEN"}
        for each in family:  # as a terminal does
            each.send_signal(sent)
        open_gate(tmp_path / "out")
        lines = job.communicate(timeout=60)[1].splitlines()
        said = [line for line in lines if line and "dungeons," not in line and "Dashboard" not in line]
        wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in family), 10)
    assert (job.returncode, said) == (
        130,
        ["Interrupted. Finished parts are kept: run the same command again to resume."],
    )
    assert listening == {"127.0.0.1"}
    finishes(command, client, tmp_path / "out")


def test_a_disk_that_takes_no_more(command, client, tmp_path):
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))  # noqa: E731
    assert "Free some space" in cli(*command[0], status=1, preexec_fn=limit).stderr
    assert not (tmp_path / "out").exists()
    command[1](client=client)
    assert_solved(tmp_path / "out", ROWS)


def test_a_task_that_starts_after_its_run_has_ended_makes_no_draft(files, tmp_path):
    out = tmp_path / "out"
    with planned_task(files[0][0], out) as task:
        task.lock.withdraw()
        os.utime(out, (0, 0))
        with pytest.raises(Superseded):
            make_parts(task)
        assert out.stat().st_mtime == 0


def test_workers_die_and_join_and_then_the_scheduler_dies(command, client, tmp_path):
    out = tmp_path / "out"
    size = command[0][command[0].index("--partition-size") + 1]
    open_gate(out, parts=1)
    with ThreadPoolExecutor() as threads, ProcessCluster(tmp_path, workers=1) as own:
        job = threads.submit(command[1], scheduler=own.address, wait=100, partition_size=size)
        wait_until(lambda: parts(out))
        own.kill(own.workers[0])
        own.add_worker("late")
        open_gate(out, parts=3)
        wait_until(lambda: len(parts(out)) == 3)
        assert {receipt(part)["worker"] for part in parts(out)} == {"w0", "late"}
        own.kill(own.scheduler)
        with pytest.raises(db.DungeonBatchError, match="scheduler is lost"):
            job.result(timeout=30)
    open_gate(out)
    finishes(command, client, out)


def test_every_worker_gets_work(files, process_client, tmp_path):
    own, url = files
    for path in own:
        fault(path, "held").touch()

    def waiting_workers():
        return {note.read_text() for note in (tmp_path / "in").glob(".*.waiting")}

    with ThreadPoolExecutor() as threads:
        job = threads.submit(db.solve, url, tmp_path / "out", partition_size=1, client=process_client)
        try:
            wait_until(lambda: waiting_workers() == {"w0", "w1"})
        finally:
            for path in own:
                fault(path, "held").unlink()
        job.result(timeout=60)
    assert set(read(tmp_path / "out")["worker"].to_pylist()) == {"w0", "w1"}


def test_no_scheduler(tmp_path):
    for options in (
        {"scheduler": f"tcp://127.0.0.1:{free_port()}"},
        {"scheduler_file": tmp_path / "none.json"},
    ):
        with pytest.raises(db.DungeonBatchError, match="dask scheduler"):
            db.generate(tmp_path / "out", 1, wait=1, **options)


def test_passing_errors_are_retried_and_a_lasting_one_is_named(files, client, tmp_path):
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


def test_a_cluster_with_no_workers_an_unfit_late_one_and_a_deadly_partition(files, tmp_path):
    (own, url), out = files, tmp_path / "out"
    with ProcessCluster(tmp_path, workers=0) as cluster, ThreadPoolExecutor() as threads:
        with pytest.raises(db.DungeonBatchError, match="no workers for 1 s"):
            db.solve(url, out, scheduler=cluster.address, wait=1)
        cluster.add_worker("fit", nanny=True)
        fault(own[3], "held").touch()
        job = threads.submit(db.solve, url, out, scheduler=cluster.address, wait=100)
        wait_until(fault(own[3], "waiting").exists)
        old = cluster.add_worker(
            "old", "--preload", "import dungeon_batch.version as v; v.__version__ = '0.1'"
        )
        with pytest.raises(db.DungeonBatchError, match=r"Worker old .*dungeon-batch 0.1, not"):
            job.result(timeout=100)
        cluster.kill(old)
        fault(own[3], "held").unlink()
        fault(own[0], "deadly").touch()
        with pytest.raises(
            db.DungeonBatchError, match=r"^\S*/0.parquet, row groups 0 to 0: .*died.*\nThe rest is done"
        ):
            db.solve(
                url,
                tmp_path / "other",
                partition_size=1,
                log=tmp_path / "log",
                scheduler=cluster.address,
                wait=100,
            )
        assert [part.name[5] for part in parts(tmp_path / "other")] == ["1", "2", "3"]
        events = map(json.loads, (tmp_path / "log").read_text().splitlines())
        assert {event["worker"] for event in events if event["event"] == "worker_lost"} == {"fit"}


def test_workers_that_see_other_files_are_named_before_anything_changes(
    process_client, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.parquet", random_table(3))
    with pytest.raises(db.DungeonBatchError, match=r"Worker w\d .*cannot see the output"):
        db.solve("a.parquet", "memory://only/here", client=process_client)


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


@pytest.mark.parametrize("meddle", ["part", "input"])
def test_a_change_during_the_run_is_never_sealed(files, client, tmp_path, meddle):
    (own, url), out = files, tmp_path / "out"
    db.solve(f"{url}/3.parquet", out, client=client)
    fault(own[0], "held").touch()
    with ThreadPoolExecutor() as threads:
        job = threads.submit(db.solve, url, out, client=client)
        wait_until(fault(own[0], "waiting").exists)
        withdrawn = not (out / "seal.parquet").exists()
        parts(out)[-1].unlink() if meddle == "part" else write(own[0], random_table(10, first=99))
        fault(own[0], "held").unlink()
        with pytest.raises(
            db.DungeonBatchError, match="does not match the plan" if meddle == "part" else "has changed"
        ):
            job.result(timeout=60)
    assert withdrawn
    assert not (out / "_SUCCESS").exists()
