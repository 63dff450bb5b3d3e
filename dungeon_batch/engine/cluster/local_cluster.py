"""A cluster on this machine: its shape, and how it is started."""

import math
import multiprocessing
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from logging import CRITICAL
from multiprocessing import resource_tracker
from typing import Any, cast

import dask
from distributed import LocalCluster, Security

from dungeon_batch.engine.cluster import caller

# The share of a task's time in which it holds the GIL: the worst of `make bench CASES=gil`, rounded up.
# n threads want the GIL for n * GIL_SHARE of the time, so past 1 / GIL_SHARE a further thread only waits.
# Up to there threads are the better choice, since they start at once and share their imports and kernels.
GIL_SHARE = 0.2
THREADS_PER_PROCESS = round(1 / GIL_SHARE)

# Profiling, GIL monitoring and the workers' HTTP routes cost time, and nothing here uses them.
_LEAN = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.http.routes": [],
}
# Results are tiny, so there is nothing to spill, and a paused worker would never resume.
_NEVER_PAUSE = {f"distributed.worker.memory.{step}": False for step in ("target", "spill", "pause")}
# Dask has glibc hand freed memory back at once, so every batch would be mapped and cleared anew.
_KEEP_FREED = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}
_STARTING = threading.Lock()  # Dask has one config for the whole process


@dataclass(frozen=True, slots=True)
class Shape:
    """The workers and threads of a local cluster."""

    workers: int
    threads: int  # of each
    processes: bool  # or else the one worker lives in this process
    memory_limit: int = 0  # past which a worker process is restarted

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
        multiprocessing.get_context("fork").Lock()  # that of "spawn" would start a process to track it
    except (OSError, ImportError):
        return False
    return not multiprocessing.current_process().daemon


def start(shape: Shape, dashboard: bool, stack: ExitStack) -> LocalCluster:
    """Start a cluster that ends with the stack, and admits only clients that have its `security`."""
    stack.enter_context(caller.logs_silenced)
    if shape.processes:
        stack.enter_context(caller.spawning)
    # The block waits even when interrupted, so that nothing is left half started.
    with ThreadPoolExecutor(1) as starter:
        return starter.submit(_start, shape, dashboard, stack).result()


def _start(shape: Shape, dashboard: bool, stack: ExitStack) -> LocalCluster:
    """Start the cluster. This runs on a thread of its own, so that it can change its signal mask."""
    if shape.processes:
        resource_tracker.ensure_running()  # started later, it would unblock SIGINT
    # Threads and processes started from here inherit the mask, so Ctrl-C reaches the client alone.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    routes: dict[str, Any] = {} if dashboard else {"distributed.scheduler.http.routes": []}
    for_processes = {"config": _LEAN | _NEVER_PAUSE} if shape.processes else {}
    with _STARTING, dask.config.set(_LEAN | _KEEP_FREED | routes):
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
        # Each server adds its scratch directory, and would take it out only if it still came first.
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
