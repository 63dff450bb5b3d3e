"""The dask-jobqueue recipe of the docs, with that package's local processes in place of SLURM's jobs."""

import time
from concurrent.futures import ThreadPoolExecutor

import dask_jobqueue
import psutil
import pytest
from dask_jobqueue.local import LocalCluster
from support.clusters import wait_until
from support.faulty import open_gate
from support.files import assert_solved, parts, random_table, read, write
from support.manual import example

pytestmark = pytest.mark.real_services
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
FILES, ROWS = 200, 50
SMALLER = {"cores=8, processes=2": "cores=2, processes=2", "maximum_jobs=10": "maximum_jobs=2"}


@pytest.fixture(autouse=True)
def _requirements():
    """This needs neither root nor other programs."""


def recipe(replacements):
    code = example("docs/how-to/cluster.md", "Queues and adaptive clusters")
    for old, new in replacements.items():
        assert old in code
        code = code.replace(old, new)
    return code


@pytest.fixture
def clusters(tmp_path, monkeypatch):
    """The queue clusters that the recipe starts. Its input is written too."""
    clusters = []
    monkeypatch.chdir(tmp_path)
    for k in range(FILES):
        write(tmp_path / f"dungeons/{k:03}.parquet", random_table(ROWS, first=ROWS * k))

    def local_queue(**options):
        clusters.append(
            LocalCluster(
                scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
                worker_extra_args=[*LOOPBACK, "--preload", "support.faulty"],
                local_directory=str(tmp_path),
                **options,
            )
        )
        assert not clusters[0].plan
        return clusters[0]

    monkeypatch.setattr(dask_jobqueue, "SLURMCluster", local_queue)
    return clusters


def test_an_idle_worker_does_not_end_its_busy_neighbour(tmp_path, clusters):
    out, log = tmp_path / "solved", tmp_path / "log"
    code = recipe({**SMALLER, "wait=3600": f"wait=120, log={str(log)!r}"})
    open_gate(out, parts=0)  # the small files share one task, which now lasts
    with ThreadPoolExecutor() as threads:
        job = threads.submit(exec, code, {})
        try:
            wait_until(lambda: job.done() or (clusters and len(clusters[0].scheduler.workers) == 2))
            time.sleep(8)  # Dask scales down after three idle seconds
        finally:
            open_gate(out)
        job.result(120)
    assert_solved(out, FILES * ROWS)
    assert "worker_lost" not in log.read_text()


def test_the_recipe_scales_from_zero(tmp_path, clusters):
    out = tmp_path / "solved"
    code = recipe({**SMALLER, "wait=3600": "wait=120, partition_size=1"})
    others = set(psutil.Process().children(recursive=True))
    open_gate(out, parts=0)  # the work takes as long as the second job needs to arrive
    with ThreadPoolExecutor() as threads:
        job = threads.submit(exec, code, {})
        try:
            wait_until(lambda: job.done() or len(list(out.glob(".draft-*"))) == 4)  # one for each worker
            started = set(psutil.Process().children(recursive=True)) - others
            assert not parts(out)
        finally:
            open_gate(out)
        job.result(120)
    assert_solved(out, FILES * ROWS)
    assert len({name.rpartition("-")[0] for name in read(out)["worker"].to_pylist()}) == 2  # both jobs worked
    wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in started), 30)
