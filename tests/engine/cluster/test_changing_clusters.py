"""Clusters that grow, shrink, pause and are shared."""

import errno
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
from distributed import Status
from support.clusters import threaded_cluster, wait_until
from support.files import assert_solved, random_table, write

import dungeon_batch as db
from dungeon_batch.engine.cluster.connection import Cluster
from dungeon_batch.engine.cluster.pool import open_pool
from dungeon_batch.engine.progress import Progress

GATE = threading.Event()  # the workers of a threaded cluster share it


def pool_of(client, **options):
    return open_pool(Cluster(client, **options), set, Progress(quiet=True))


def at_gate(task):
    assert GATE.wait(60)
    return task


def raise_it(error):
    raise error


@pytest.fixture
def gate():
    GATE.clear()
    yield GATE
    GATE.set()


def set_status(cluster, name, status):
    worker = cluster.workers[name]
    worker.loop.add_callback(setattr, worker, "status", status)
    wait_until(lambda: cluster.scheduler.workers[worker.address].status == status)


def test_every_command_wakes_an_adaptive_cluster_and_lets_it_sleep_again(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jsonl").write_text(('{"dungeon": [[-1, 2]]}'.ljust(999) + "\n") * 1100)  # a first pass
    out = tmp_path / "out"

    def solve_moved(**options):
        (tmp_path / "in").rename(tmp_path / "moved")
        return db.solve(tmp_path / "moved", out, **options).rows_reused

    with threaded_cluster(0, memory_limit="100GB") as (cluster, client):
        cluster.adapt(minimum=0, maximum=2, interval="30ms")
        for command in (
            lambda **options: db.generate(tmp_path / "made", 1100, rows=2, cols=2, **options).rows,
            lambda **options: db.solve(tmp_path / "in", out, **options).rows,
            lambda **options: db.verify(out, **options).rows,
            lambda **options: db.report(out, **options).rows,
            solve_moved,
        ):
            assert command(client=client, wait=10, quiet=True) == 1100
            wait_until(lambda: not cluster.scheduler.workers and not cluster.scheduler.tasks, 20)


def test_an_adaptive_cluster_keeps_its_worker_while_the_client_plans():
    with threaded_cluster(0, memory_limit="100GB") as (cluster, client):
        cluster.adapt(minimum=0, maximum=2, interval="20ms")
        with pool_of(client):
            first = set(cluster.scheduler.workers)
            time.sleep(0.5)
            assert set(cluster.scheduler.workers) == first


@pytest.mark.slow
@pytest.mark.parametrize("by_address", [False, True])
def test_an_adaptive_cluster_grows_with_the_backlog_of_an_endless_job(by_address):
    with threaded_cluster(0) as (cluster, client):
        cluster.adapt(minimum=0, maximum=4, interval="100ms")
        where = Cluster(scheduler=cluster.scheduler_address) if by_address else Cluster(client)
        workers, most_tasks, deadline = set(), 0, time.monotonic() + 60
        with open_pool(where, set, Progress(quiet=True)) as pool:
            for outcome in pool.map(time.sleep, itertools.repeat(0.05)):
                workers.add(outcome.worker)
                most_tasks = max(most_tasks, len(cluster.scheduler.tasks))
                if len(workers) == 4 or time.monotonic() > deadline:
                    break
        assert len(workers) == 4
        assert most_tasks < 2500
        wait_until(lambda: not cluster.scheduler.tasks, 20)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("adaptive", "size", "window"), [(False, 1, 4), (True, 1, 2064), (True, 2**22, 16)], ids=str
)
def test_the_window_is_bounded_in_tasks_and_in_bytes(gate, adaptive, size, window):
    drawn = []

    def tasks():
        while True:
            drawn.append(None)
            yield bytes(size)

    with threaded_cluster(1) as (cluster, client), pool_of(client) as pool, ThreadPoolExecutor() as threads:
        if adaptive:
            cluster.adapt(minimum=1, maximum=1)
        outcomes = pool.map(at_gate, tasks())
        first = threads.submit(next, outcomes)
        wait_until(lambda: len(cluster.scheduler.tasks) > window, 60)  # one more is the wake-up task
        time.sleep(0.2)
        held = len(drawn)
        gate.set()
        first.result()
        outcomes.close()
    assert held == window


def test_partitions_suit_workers_that_have_yet_to_arrive(tmp_path):
    with threaded_cluster(1) as (cluster, client):
        job = {"count": 30_000, "rows": 8, "cols": 8, "encoding": "packed", "client": client, "quiet": True}
        planned = db.generate(tmp_path / "out", dry_run=True, **job).partitions
        assert db.generate(tmp_path / "out", **job).partitions == planned >= 32
        with pool_of(client) as pool:
            # Asked for, not started.
            cluster.worker_spec |= {f"queued-{k}": cluster.new_spec for k in range(99)}
            assert pool.cores == 100


def test_paused_workers_are_named_and_do_not_count(tmp_path):
    with threaded_cluster(2) as (cluster, client):
        set_status(cluster, 0, Status.paused)
        db.generate(tmp_path / "one", 100, solve=True, client=client, quiet=True)
        set_status(cluster, 1, Status.paused)
        with pytest.raises(db.DungeonBatchError, match=r"no progress for 1 s.* paused .*memory: 0, 1\."):
            db.generate(tmp_path / "none", 100, client=client, wait=1, quiet=True)
    assert not (tmp_path / "none").exists()


@pytest.mark.slow
def test_a_paused_worker_may_end_its_task_but_not_sit_on_the_last_ones(gate):
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        threaded_cluster(1) as (cluster, client),
        pool_of(client, wait=1) as pool,
        ThreadPoolExecutor() as threads,
    ):
        job = threads.submit(list, pool.map(at_gate, range(2)))
        state = cluster.workers[0].state
        wait_until(lambda: state.executing and state.ready)
        set_status(cluster, 0, Status.paused)
        cluster.scale(2)
        time.sleep(2.5)
        ended_early = job.done()
        gate.set()
        with pytest.raises(db.DungeonBatchError, match=r"paused .*memory: 0\."):
            job.result(30)
        assert not ended_early


@pytest.mark.parametrize(
    "error",
    [OSError(errno.EMFILE, "Too many open files"), TimeoutError("slow"), ConnectionResetError("gone")],
)
def test_an_os_error_of_a_task_is_not_a_lost_scheduler(error):
    with (
        threaded_cluster(1) as (_, client),
        pool_of(client) as pool,
        pytest.raises(db.DungeonBatchError) as raised,
    ):
        list(pool.results(raise_it, [error]))
    assert str(raised.value).startswith(f"A task failed on worker 0: {type(error).__name__}: {error}.")


def test_cancelled_tasks_are_not_a_lost_scheduler(gate):
    with threaded_cluster(1) as (cluster, client), pool_of(client) as pool, ThreadPoolExecutor() as threads:
        job = threads.submit(list, pool.map(at_gate, [1]))
        wait_until(lambda: len(cluster.scheduler.tasks) == 2)
        cluster.loop.add_callback(
            cluster.scheduler.stimulus_cancel, list(cluster.scheduler.tasks), client.id, True, "user", ""
        )
        try:
            with pytest.raises(db.DungeonBatchError, match="tasks were cancelled"):
                job.result(30)
        finally:
            gate.set()


def test_a_closed_client_is_not_a_lost_scheduler(tmp_path):
    with threaded_cluster(0) as (_, client):
        client.close()
        with pytest.raises(db.DungeonBatchError, match="client is closed"):
            db.generate(tmp_path / "out", 1, client=client)


def test_a_job_that_stops_leaves_the_others_of_its_client_alone(client):
    def stop_early():
        with pool_of(client) as pool:
            while not job.done():
                next(pool.map(abs, range(6)))

    def whole():
        with pool_of(client) as pool:
            return sorted(result for _, result in pool.results(abs, range(300)))

    with ThreadPoolExecutor() as threads:
        job = threads.submit(whole)
        for stopping in [threads.submit(stop_early) for _ in range(4)]:
            stopping.result()
        assert job.result() == list(range(300))


def test_of_two_runs_that_wait_for_workers_the_newer_wins(tmp_path):
    path, out = write(tmp_path / "a.parquet", random_table(10)), tmp_path / "out"
    with (
        threaded_cluster(0) as (first, one),
        threaded_cluster(0) as (second, other),
        ThreadPoolExecutor() as threads,
    ):
        older = threads.submit(db.solve, path, out, prefix="old_", client=one, quiet=True)
        wait_until(lambda: first.scheduler.tasks)
        newer = threads.submit(db.solve, path, out, overwrite=True, client=other, quiet=True)
        wait_until(lambda: second.scheduler.tasks)
        first.scale(1)
        older.result(60)
        second.scale(1)
        newer.result(60)
    assert_solved(out, 10)


def test_a_run_that_waited_refuses_what_another_has_made_meanwhile_and_leaves_it_sealed(tmp_path):
    path, out = write(tmp_path / "a.parquet", random_table(10)), tmp_path / "out"
    with (
        threaded_cluster(0) as (first, one),
        threaded_cluster(0) as (second, other),
        ThreadPoolExecutor() as threads,
    ):
        older = threads.submit(db.solve, path, out, client=one, quiet=True)
        wait_until(lambda: first.scheduler.tasks)
        newer = threads.submit(db.solve, path, out, prefix="new_", client=other, quiet=True)
        wait_until(lambda: second.scheduler.tasks)
        first.scale(1)
        older.result(60)
        second.scale(1)
        with pytest.raises(db.DungeonBatchError, match="overwrite"):
            newer.result(60)
    assert_solved(out, 10)
    assert (out / "_SUCCESS").exists()
