"""Dask clusters for tests: of threads in this process, or of processes that a test may kill."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import dask
from distributed import Client, LocalCluster

# Dask's profilers and web pages cost time in every test, and no test looks at them.
LEAN = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.http.routes": [],
    "distributed.scheduler.http.routes": [],
}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


def free_ports(count):
    """Return different ports that nothing listens on."""
    with ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def free_port():
    return free_ports(1)[0]


@contextmanager
def threaded_cluster(workers, **options):
    """Yield a cluster within this process, which starts and scales at once, and a client of it."""
    where = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    options = {"threads_per_worker": 1, "memory_limit": 0, "scheduler_kwargs": {"dashboard": False}} | options
    with dask.config.set(LEAN):
        cluster = LocalCluster(n_workers=workers, processes=False, silence_logs=50, **where, **options)
    with cluster, Client(cluster, set_as_default=False) as client:
        yield cluster, client


class Processes:
    """Starts processes, each in a process group of its own, and kills them all at the end of the block."""

    def __init__(self):
        self.started = []

    def start(self, command, env=None, **options):
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
        command, env = list(map(str, command)), os.environ | (env or {})
        self.started.append(subprocess.Popen(command, env=env, start_new_session=True, text=True, **options))
        return self.started[-1]

    def kill(self, process):
        if process in self.started:
            self.started.remove(process)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with process:  # closes its pipes
                process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in list(self.started):
            self.kill(process)


class ProcessCluster(Processes):
    """A scheduler and workers, started with the `dask` command as an operator would."""

    def __init__(self, directory, workers):
        super().__init__()
        self.directory, self.file = directory, directory / "scheduler.json"
        self.scheduler = self._dask(
            "scheduler", "--port", 0, env={"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1"}
        )
        self.workers = [self.add_worker(f"w{k}") for k in range(workers)]
        self._expected = workers

    def __enter__(self):
        with self.client() as client:
            wait_until(lambda: len(client.nthreads()) == self._expected)
        return self

    def _dask(self, *arguments, **options):
        where = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *where, "--scheduler-file", self.file]
        return self.start(command, **{"cwd": self.directory} | options)

    def add_worker(self, name, *flags, nanny=False, **options):
        common = ["--nthreads", 1, "--preload", "support.faulty", "--nanny" if nanny else "--no-nanny"]
        return self._dask("worker", "--name", name, *common, *flags, **options)

    @property
    def address(self):
        wait_until(lambda: self.file.exists() and self.file.read_text().rstrip().endswith("}"))
        return json.loads(self.file.read_text())["address"]

    def client(self):
        return Client(self.address, set_as_default=False)
