"""Real faults in a running job: signals, full disks, and processes that die or do not fit."""

import json
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support.clusters import ProcessCluster, Processes, free_port, wait_until
from support.faulty import fault, open_gate
from support.files import COMMAND, assert_solved, cli, parts, random_table, read, receipt, snapshot, write

import dungeon_batch as db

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


def assert_resumes(command, client, out):
    """Run the job again, and check that it completes and reuses every part that was there."""
    before = {name: state for name, state in snapshot(out).items() if name.startswith("part-")}
    assert all(len(read(out / name)) for name in before)
    assert command[1](client=client).partitions_reused >= len(before)
    assert before.items() <= snapshot(out).items()
    assert_solved(out, ROWS)


def test_the_client_is_killed_while_its_tasks_go_on(command, cluster, process_client, tmp_path):
    open_gate(tmp_path / "out", parts=4)
    try:
        with Processes() as own:
            own.start([*COMMAND, *command[0], "--scheduler-file", cluster.file])
            wait_until(lambda: len(parts(tmp_path / "out")) > 3)
    finally:
        open_gate(tmp_path / "out")
    assert not (tmp_path / "out/_SUCCESS").exists()
    assert_resumes(command, process_client, tmp_path / "out")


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
    assert_resumes(command, client, tmp_path / "out")


def test_a_write_that_finds_no_space_leaves_no_output(command, client, tmp_path):
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))  # noqa: E731
    assert "Free some space" in cli(*command[0], status=1, preexec_fn=limit).stderr
    assert not (tmp_path / "out").exists()
    command[1](client=client)
    assert_solved(tmp_path / "out", ROWS)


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
    assert_resumes(command, client, out)


def test_a_missing_scheduler_is_reported_with_how_to_start_one(tmp_path):
    for options in (
        {"scheduler": f"tcp://127.0.0.1:{free_port()}"},
        {"scheduler_file": tmp_path / "none.json"},
    ):
        with pytest.raises(db.DungeonBatchError, match="dask scheduler"):
            db.generate(tmp_path / "out", 1, wait=1, **options)


def test_no_workers_then_one_of_another_version_then_a_partition_that_kills_workers(tmp_path):
    own = [write(tmp_path / f"in/{k}.parquet", random_table(10, first=10 * k)) for k in range(4)]
    url, out = f"faulty://{tmp_path}/in", tmp_path / "out"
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
        with cluster.client() as observer:
            wait_until(lambda: len(observer.nthreads()) == 1)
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
