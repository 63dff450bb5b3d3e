"""A cluster on this machine: the cores and memory that it may use, its shape, and how it is started.

Dask changes the environment, the logging and the start method of the process that starts it. All of that is undone
afterwards, also when several calls overlap.
"""

import math
import multiprocessing
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from logging import CRITICAL
from multiprocessing import resource_tracker
from pathlib import Path
from tempfile import gettempdir
from typing import Any, cast

import dask
from dask.system import CPU_COUNT
from distributed import LocalCluster, Security
from distributed.system import MEMORY_LIMIT

from dungeon_batch.engine.cluster import internals
from dungeon_batch.errors import DungeonBatchError

# The share of a task's time in which it holds the GIL: the worst of `make bench CASES=gil`, rounded up.
# n threads want the GIL for n * GIL_SHARE of the time, so past 1 / GIL_SHARE a further thread only waits.
# Up to that many, threads are better than processes, since they start at once and share their imports and kernels.
GIL_SHARE = 0.2
THREADS_PER_PROCESS = round(1 / GIL_SHARE)
_BYTES_PER_THREAD = 400 * 2**20

# Profiling, GIL monitoring and the workers' HTTP routes cost time, and nothing here uses them.
_NO_MONITORING = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.http.routes": [],
}
# Results are tiny, so there is nothing to spill, and a paused worker would never resume.
_NEVER_PAUSE = {f"distributed.worker.memory.{step}": False for step in ("target", "spill", "pause")}
# Dask makes glibc return freed memory to the system at once, so every batch would be mapped and cleared anew.
_KEEP_FREED = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}
_STARTING = threading.Lock()  # Dask has one config for the whole process
_THIS_PROCESS = Path("/proc/self")
# Past memory.high a process is throttled almost to a halt.
_MEMORY_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")


def cgroup_cores(most: int, process: Path = _THIS_PROCESS) -> int:
    """Return the tightest CPU quota, rounded up to whole cores, or `most` if that is less."""
    for group in _cgroups(process, "cpu"):
        words = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():  # else "max" or -1
            most = min(most, math.ceil(int(words[0]) / int(words[1])))
    return most


def cgroup_memory(most: int, process: Path = _THIS_PROCESS) -> int:
    """Return the tightest memory limit in bytes, or `most` if that is less."""
    words = _words(*(group / name for group in _cgroups(process, "memory") for name in _MEMORY_FILES))
    return min([most, *(int(word) for word in words if word.isdigit())])


def _cgroups(process: Path, controller: str) -> Iterator[Path]:
    """Yield the directory of the process's cgroup, of version 1 or 2, and of each ancestor that is mounted.

    A limit on any ancestor applies too: Slurm sets it on the job, and systemd often on a slice. Dask reads the memory
    limit of the root cgroup alone, and the CPU quota of one cgroup. It does see CPU sets, as the process's affinity.
    """
    memberships = [line.split(":", 2) for line in _lines(process / "cgroup")]
    for line in _lines(process / "mountinfo"):
        mount, _, file_system = line.partition(" - ")
        kind, *_, options = file_system.split(" ")
        if kind == "cgroup2":
            own = [Path(path) for _, names, path in memberships if not names]
        elif kind == "cgroup" and controller in options.split(","):
            own = [Path(path) for _, names, path in memberships if controller in names.split(",")]
        else:
            continue
        root, point = map(_unescaped, mount.split(" ")[3:5])  # a container mounts only its own branch
        for path in own:
            if path.is_relative_to(root) and ".." not in (below := path.relative_to(root)).parts:
                yield from (point / each for each in (below, *below.parents))


def _unescaped(path: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path))


def _words(*files: Path) -> list[str]:
    return [word for file in files for line in _lines(file) for word in line.split()]


def _lines(file: Path) -> list[str]:
    with suppress(OSError):  # not Linux, or the controller is off for this cgroup
        return [os.fsdecode(line) for line in file.read_bytes().splitlines()]
    return []


_CORES, _MEMORY = cgroup_cores(CPU_COUNT), cgroup_memory(MEMORY_LIMIT)


@dataclass(frozen=True, slots=True)
class Shape:
    """The workers and threads of a local cluster."""

    workers: int
    threads: int  # of each
    processes: bool  # or else the one worker lives in this process
    memory_limit: int = 0  # past which a worker process is restarted

    @staticmethod
    def chosen(workers: int | None, threads: int | None, in_this_process: bool = False) -> "Shape":
        """Return the user's choice, completed to fit the cores and memory that this process may use.

        `in_this_process` asks for threads alone, unless the user has asked for workers.
        """
        usable = max(min(_CORES, _MEMORY // _BYTES_PER_THREAD), 1)
        if workers:
            threads = threads or max(usable // workers, 1)
            return Shape(workers, threads, processes=True, memory_limit=_MEMORY // workers)
        if threads or in_this_process:
            return Shape(1, threads or usable, processes=False)
        return Shape.for_cores(usable)

    @staticmethod
    def for_cores(cores: int) -> "Shape":
        """Return the shape with the fewest workers that can keep the cores busy."""
        workers = math.ceil(cores / THREADS_PER_PROCESS)
        return Shape(workers, math.ceil(cores / workers), processes=workers > 1)

    @property
    def cores(self) -> int:
        return self.workers * self.threads


def can_start_processes() -> bool:
    """Return False in a daemon, such as a Celery or Dask worker, and without semaphores, as on AWS Lambda."""
    try:
        multiprocessing.get_context("fork").Lock()  # a lock of "spawn" would start a process to track it
    except (OSError, ImportError):
        return False
    return not multiprocessing.current_process().daemon


def start(shape: Shape, dashboard: bool, stack: ExitStack) -> LocalCluster:
    """Start a cluster that ends with the stack, and admits only clients that have its `security`."""
    try:
        stack.enter_context(_logs_silenced)
        if shape.processes:
            stack.enter_context(_spawning)
        # The block waits even when interrupted, so that nothing is left half started.
        with ThreadPoolExecutor(1) as starter:
            return starter.submit(_start, shape, dashboard, stack).result()
    except (OSError, RuntimeError) as error:
        raise DungeonBatchError(
            f"Cannot start a local cluster ({error.__cause__ or error}). It needs a loopback address, and some "
            f"room in {gettempdir()}, which TMPDIR sets."
        ) from None


def _start(shape: Shape, dashboard: bool, stack: ExitStack) -> LocalCluster:
    """Start the cluster. This runs on a thread of its own, so that it can change its signal mask."""
    if shape.processes:
        resource_tracker.ensure_running()  # started later, it would unblock SIGINT
    # Threads and processes started from here inherit the mask, so Ctrl-C reaches the client alone.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    routes: dict[str, Any] = {} if dashboard else {"distributed.scheduler.http.routes": []}
    for_processes = {"config": _NO_MONITORING | _NEVER_PAUSE} if shape.processes else {}
    with _STARTING, dask.config.set(_NO_MONITORING | _KEEP_FREED | routes):
        import_path = set(sys.path)
        cluster: Any = LocalCluster(
            n_workers=shape.workers,
            threads_per_worker=shape.threads,
            processes=shape.processes,
            memory_limit=shape.memory_limit,
            host="127.0.0.1",
            protocol="tls://",  # loopback admits every user of the machine, and Dask runs what it is sent
            security=_security(),
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": dashboard},
            silence_logs=CRITICAL,
            **for_processes,
        )
        stack.callback(close, cluster)
        # Each server adds its scratch directory to sys.path, and Dask removes that only if it still comes first.
        for added in {server.local_directory for server in (cluster.scheduler, *cluster.workers.values())}:
            if added in sys.path and added not in import_path:
                sys.path.remove(added)
    return cast(LocalCluster, cluster)


def _security() -> Security:
    """Return mutual TLS with a new self-signed certificate. `Security.temporary` takes 0.1 s to make an RSA key."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "dungeon-batch")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # the clock may be set back
        .not_valid_after(now + timedelta(days=365))
        .sign(key, hashes.SHA256())
    )
    public = certificate.public_bytes(Encoding.PEM).decode()
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    roles = ("client", "scheduler", "worker")
    return Security(
        require_encryption=True,
        tls_ca_file=public,
        tls_ciphers=None,  # those chosen for another cluster may need an RSA key
        **{f"tls_{role}_cert": public for role in roles},
        **{f"tls_{role}_key": private for role in roles},
    )


def close(cluster_or_client: Any) -> None:
    with suppress(Exception):  # a lost scheduler does not answer
        cluster_or_client.close(timeout=5)


class _SharedChange:
    """A context manager that threads share: the first to enter makes a change, and the last to leave undoes it."""

    def __init__(self, change: Callable[[], AbstractContextManager[None]]) -> None:
        self._change, self._undo = change, ExitStack()
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@_SharedChange
@contextmanager
def _spawning() -> Iterator[None]:
    """Prepare to start worker processes. Afterwards, restore the environment variables and the start method."""
    names = [*dask.config.get("distributed.nanny.pre-spawn-environ"), *internals.NANNY_VARIABLES]
    variables = {name: os.environ.get(name) for name in names}
    method = multiprocessing.get_start_method(allow_none=True)
    try:
        with internals.main_hidden():
            yield
    finally:
        multiprocessing.set_start_method(method, force=True)
        for name, value in variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


_logs_silenced = _SharedChange(internals.logs_silenced)
