"""What is measured on a running cluster, start-up aside: scaling, and the scheduler's cost."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median

import psutil
from distributed import Client

import dungeon_batch as db
from bench import inputs
from bench.harness import Bench, goal


@contextmanager
def _cluster(bench: Bench, workers: int) -> Iterator[tuple[Client, psutil.Process]]:
    """A scheduler and one-thread workers, each a process of its own, on loopback."""
    file = bench.root / f"scheduler-{workers}.json"
    file.unlink(missing_ok=True)
    common = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        str(file),
    ]
    with ExitStack() as stack:
        started = []
        for role in [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * workers]:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *role, *common], stderr=subprocess.DEVNULL
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            started.append(process.pid)
        client = stack.enter_context(Client(scheduler_file=str(file), set_as_default=False))
        client.wait_for_workers(workers, timeout=120)
        yield client, psutil.Process(started[0])


def workers(bench: Bench) -> None:
    """Two one-thread worker processes against one, on 2 million JSON dungeons"""
    source, out = inputs.cached(bench.root, "json", bench.scaled(2_000_000)), bench.root / "out"
    seconds: dict[int, list[float]] = {1: [], 2: []}
    with _cluster(bench, 1) as (one, _), _cluster(bench, 2) as (two, _):
        for round_ in range(bench.repeats + 1):
            for count, client in ((1, one), (2, two)):
                files = source if round_ else sorted(source.iterdir())[:4]  # first, load the kernels
                shutil.rmtree(out, ignore_errors=True)
                seconds[count].append(db.solve(files, out, client=client, quiet=True).seconds)
    shutil.rmtree(out)
    alone, both = median(seconds[1][1:]), median(seconds[2][1:])
    goal(f"{alone:.1f} s against {both:.1f} s", alone / both, least=1.6)


def scheduler(bench: Bench) -> None:
    """100,000 empty tasks through the pool's window, watching the scheduler's process"""
    from dungeon_batch.engine.cluster.connection import Cluster
    from dungeon_batch.engine.cluster.pool import open_pool
    from dungeon_batch.engine.progress import Progress

    count, memory = bench.scaled(100_000), []
    with (
        _cluster(bench, 2) as (client, process),
        open_pool(Cluster(client), set, Progress(quiet=True)) as pool,
    ):
        before, own = sum(process.cpu_times()[:2]), time.process_time()
        for done, _ in enumerate(pool.results(abs, range(count)), 1):
            if done % (count // 10) == 0:
                memory.append(process.memory_info().rss / 1e6)
        spent, own = sum(process.cpu_times()[:2]) - before, time.process_time() - own
    print("  the scheduler's MB after each tenth:", " ".join(f"{each:.0f}" for each in memory))
    goal("the scheduler's CPU for a task", spent / count * 1e3, unit="ms")
    goal("the client's CPU for a task", own / count * 1e3, unit="ms")
