"""The cluster that a call starts for itself: on a big machine, and in a process that it must leave as it was."""

import re
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, suppress

import dask
import fsspec
import psutil
import pytest
from support.clusters import Processes, wait_until
from support.files import COMMAND, ROOT, parts

from dungeon_batch.engine.cluster.local_cluster import THREADS_PER_PROCESS, Shape, start
from dungeon_batch.engine.storage.registry import are_portable

# A machine just too big for one process.
BIG = f"""
from dungeon_batch.engine.cluster import local_cluster
local_cluster._CORES, local_cluster._MEMORY = {THREADS_PER_PROCESS + 1}, 2**40
"""


def run(script, folder):
    (folder / "script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


@pytest.mark.parametrize("cores", [1, 2, THREADS_PER_PROCESS, THREADS_PER_PROCESS + 1, 64, 97, 384])
def test_the_default_uses_every_core_in_the_fewest_processes(cores):
    shape = Shape.for_cores(cores)
    assert shape.threads <= THREADS_PER_PROCESS
    assert (shape.workers - 1) * THREADS_PER_PROCESS < cores <= shape.cores < cores + shape.workers
    assert shape.processes == (cores > THREADS_PER_PROCESS)


@pytest.mark.faults
def test_a_big_machine_gets_processes_unless_only_the_callers_can_do_the_job(tmp_path):
    script = """
import multiprocessing, os, fsspec, numpy as np, dungeon_batch as db
from fsspec.implementations.local import LocalFileSystem
print("no guard")

def pids(rng, count):
    assert "MALLOC_TRIM_THRESHOLD_" not in os.environ
    open(f"{HOME}/pid-{os.getpid()}", "w").close()
    return rng.integers(-5, 5, (count, 2, 2))

def others(out, **options):
    assert db.generate(out, 2000, generator=pids, solve=True, partition_size=1, quiet=True, **options).rows == 2000
    seen = {name for name in os.listdir() if name.startswith("pid-")}
    list(map(os.remove, seen))
    return len(seen - {f"pid-{os.getpid()}"})

class Own(LocalFileSystem):
    protocol = "own"
    _strip_protocol = classmethod(lambda cls, path: LocalFileSystem._strip_protocol(path.removeprefix("own://")))

HOME = os.getcwd()
assert others("plain") == 2
assert others("threads", threads=8) == 0
assert others("memory://out") == 0
fsspec.register_implementation("own", Own)
for k, url in enumerate(["memory://out", f"own://{HOME}/plain"]):
    db.solve(url, f"solved{k}", prefix="again_", quiet=True)
    assert db.verify(f"solved{k}", quiet=True).notes == []  # its workers found the input
    assert db.report(url, quiet=True).rows == 2000
multiprocessing.current_process().daemon = True  # as in a worker of Celery
assert others("daemon") == 0
"""
    assert run(BIG + script, tmp_path) == "no guard\n"


def greeting(port, with_tls):
    """What a port of our own job says to a client that has no certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with suppress(OSError):
        plain = socket.create_connection(("127.0.0.1", port), timeout=0.5)
        with context.wrap_socket(plain) if with_tls else plain as connection:
            return connection.recv(4096)
    return b""


@pytest.mark.faults
@pytest.mark.parametrize("flags", [["--threads", 1], ["--workers", 1]])
def test_the_local_cluster_greets_no_stranger(tmp_path, flags):
    endless = ["--count", 10**10, "--size", 8, "--solve", "--drop", "dungeon", "--partition-size", "20MB"]
    with Processes() as own:
        job = psutil.Process(own.start([*COMMAND, "generate", "--output", tmp_path, *endless, *flags]).pid)
        wait_until(lambda: parts(tmp_path))
        sockets = [each for process in (job, *job.children()) for each in process.net_connections()]
        ports = {each.laddr.port for each in sockets if each.status == "LISTEN"}
        said = b"".join(greeting(port, with_tls) for port in ports for with_tls in (False, True))
    assert len(ports) >= 2
    assert b"pickle-protocol" not in said


def test_a_local_cluster_admits_its_own_certificate_and_not_that_of_another_run():
    with (
        ExitStack() as stack,
        dask.config.set({"distributed.comm.tls.ciphers": "ECDHE-RSA-AES128-GCM-SHA256"}),
    ):
        with dask.config.set({"distributed.comm.tls.max-version": 1.2}):  # where the ciphers apply
            ours, other = (start(Shape(1, 1, processes=False), False, stack) for _ in range(2))

        def greeted(security):
            context = security.get_connection_args("client")["ssl_context"]
            context.verify_mode = ssl.CERT_NONE  # so that the refusal is the server's
            address = ("127.0.0.1", ours.scheduler.port)
            with suppress(OSError), context.wrap_socket(socket.create_connection(address, 30)) as connection:
                return bool(connection.recv(4096))
            return False

        assert (greeted(ours.security), greeted(other.security)) == (True, False)


def test_which_file_systems_another_process_can_reach(monkeypatch):
    for protocol in ("s3", "https", "memory"):
        fsspec.get_filesystem_class(protocol)
    assert are_portable(["s3", "https"])
    assert not are_portable(["s3", "memory"])
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": "http://127.0.0.1:1"})
    assert not are_portable(["s3"])
    assert are_portable([])


@pytest.mark.faults
def test_calls_that_overlap_leave_the_process_as_it_was(tmp_path):
    script = """
import copy, logging, multiprocessing, os, signal, sys, threading, time, warnings
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import spawn
import dask, distributed, dungeon_batch as db

def state():
    loggers = [logging.getLogger(name) for name in ("", "distributed", "distributed.worker", "bokeh")]
    return {
        "config": copy.deepcopy(dask.config.config),
        "environment": dict(os.environ),
        "path": list(sys.path),
        "spawn": (spawn.get_preparation_data, multiprocessing.get_start_method(allow_none=True)),
        "loggers": [logger.level for logger in loggers],
        "handlers": [h.level for logger in loggers for h in logger.handlers if type(h) is logging.StreamHandler],
        "warnings": list(warnings.filters),
        "signals": (signal.pthread_sigmask(signal.SIG_BLOCK, []), signal.getsignal(signal.SIGINT)),
        "client": distributed.client._get_global_client(),
    }

def job(out, **options):
    def held(rng, count):
        if "Dask" in threading.current_thread().name:
            open(f"{out}.began", "w").close()
            while not os.path.exists(f"{out}.go"):
                time.sleep(0.01)
        return rng.integers(-5, 5, (count, 2, 2))
    return db.generate(out, 64, generator=held, quiet=True, **options)

open("warm.go", "w").close()
job("warm", threads=1)  # imports have effects of their own
dask.config.set({"distributed.comm.require-encryption": True})
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
before = state()

with ThreadPoolExecutor() as threads:
    jobs = {}
    for out, options in {"a": {"threads": 1}, "b": {"workers": 1}, "c": {"threads": 1}, "d": {"workers": 1}}.items():
        jobs[out] = threads.submit(job, out, **options)
        while not os.path.exists(f"{out}.began") and not jobs[out].done():
            time.sleep(0.01)
    during = state()
    own_process = spawn.get_preparation_data("the caller's own")
    for out in jobs:  # the first to start is the first to end
        open(f"{out}.go", "w").close()
        jobs[out].result()
after = state()
assert during["config"] == before["config"]
assert "init_main_from_path" in own_process
assert after == before, [(before[name], after[name]) for name in before if before[name] != after[name]]
"""
    run(script, tmp_path)


def test_the_docs_give_the_threads_of_a_process():
    page = (ROOT / "docs/how-to/cluster.md").read_text()
    figures = re.findall(r"(?:about|on up to|at most) (\d+) (?:threads|cores)", page)
    assert figures == [str(THREADS_PER_PROCESS)] * 3
