"""Start a local Dask cluster, or connect to the user's."""

import os
import signal
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from logging import CRITICAL
from multiprocessing import resource_tracker
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT
from distributed.versions import VersionMismatchWarning

from dungeon_batch.cluster import internals
from dungeon_batch.errors import DungeonBatchError, UsageError
from dungeon_batch.options import DEFAULTS, Chosen
from dungeon_batch.progress import Progress
from dungeon_batch.spelling import option

__all__ = ["Client", "Cluster"]

_BYTES_PER_THREAD = 400 * 2**20
_LOCAL_CONFIG = {
    "distributed.comm.require-encryption": False,
    # Results are receipts, so there is nothing to spill, and a paused worker would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    # These threads and routes cost time, and serve no one here.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.http.routes": [],
}


@dataclass(slots=True)
class _Session:
    """What `Cluster.shared` keeps open."""

    stack: ExitStack | None = None
    client: Client | None = None


@dataclass(frozen=True, slots=True)
class Cluster:
    """Where tasks are to run."""

    client: Client | None = None
    scheduler: str | None = None
    scheduler_file: str | None = None
    workers: int | None = None
    threads: int | None = None
    wait: int = DEFAULTS["wait"]  # seconds without a scheduler or a worker before giving up
    _session: _Session = field(default_factory=_Session, init=False, repr=False, compare=False)

    @staticmethod
    def of(chosen: Chosen) -> "Cluster":
        cluster = chosen.make(Cluster)
        ways = {
            option("client"): cluster.client,
            option("scheduler"): cluster.scheduler,
            option("scheduler_file"): cluster.scheduler_file,
            f"{option('workers')} or {option('threads')}": cluster.workers or cluster.threads,
        }
        given = [name for name, value in ways.items() if value is not None]
        if len(given) > 1:
            raise UsageError(f"{given[0]} and {given[1]} choose different clusters. Pass one of them.")
        if cluster.client is not None and (
            not isinstance(cluster.client, Client) or cluster.client.asynchronous
        ):
            raise UsageError(
                f"{option('client')} takes a synchronous distributed.Client. "
                f"For an address, use {option('scheduler')}."
            )
        return cluster if given else replace(cluster, scheduler=dask.config.get("scheduler-address", None))

    @property
    def is_local(self) -> bool:
        return self.client is None and self.scheduler is None and self.scheduler_file is None

    @property
    def local_size(self) -> tuple[int, int]:
        """Workers, and the threads of each, within the cores and memory that this process may use."""
        workers, usable = self.workers or 1, min(CPU_COUNT, MEMORY_LIMIT // _BYTES_PER_THREAD)
        return workers, self.threads or max(usable // workers, 1)

    @contextmanager
    def shared(self) -> Iterator["Cluster"]:
        """Within the block, all pools use one local cluster or connection, which the first of them starts."""
        session = self._session
        if session.stack is not None:
            yield self
            return
        try:
            with ExitStack() as session.stack:
                yield self
        finally:
            session.stack = session.client = None

    @contextmanager
    def connected(self, progress: Progress) -> Iterator[Client]:
        with self.shared():
            session = self._session
            assert session.stack is not None
            session.client = session.client or self.client or self._open(session.stack, progress)
            yield session.client

    def _open(self, stack: ExitStack, progress: Progress) -> Client:
        dashboard = not progress.quiet and find_spec("bokeh") is not None
        client = self._connect(self._start_local(stack, dashboard) if self.is_local else self.scheduler)
        stack.callback(_close, client)
        if dashboard and "dashboard" in client.scheduler_info()["services"]:
            progress.say(f"Dashboard: {client.dashboard_link}")
        return client

    def _start_local(self, stack: ExitStack, dashboard: bool) -> str:
        workers, threads = self.local_size
        routes: dict[str, Any] = {} if dashboard else {"distributed.scheduler.http.routes": []}
        stack.enter_context(dask.config.set(_LOCAL_CONFIG | routes))
        if self.workers:
            stack.enter_context(internals.main_hidden())
            resource_tracker.ensure_running()  # started later, it would unblock SIGINT

        def start() -> Any:
            # Threads and processes started from here inherit the mask, so Ctrl-C reaches the client alone.
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=threads,
                processes=bool(self.workers),  # kernels and Arrow release the GIL, and threads start sooner
                memory_limit=MEMORY_LIMIT // workers if self.workers else 0,
                host="127.0.0.1",
                protocol="tcp://",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": dashboard},
                silence_logs=CRITICAL,
            )
            stack.callback(_close, cluster)
            return cluster

        # The block waits even when interrupted, so that nothing is left half started.
        with ThreadPoolExecutor(1) as starter:
            return str(starter.submit(start).result().scheduler_address)

    def _connect(self, address: Any) -> Client:
        deadline = time.monotonic() + self.wait
        while self.scheduler_file and not os.path.exists(self.scheduler_file):  # Dask would wait for ever
            if time.monotonic() > deadline:
                raise DungeonBatchError(
                    f"{self.scheduler_file} did not appear within {self.wait} s. "
                    f"Start `dask scheduler --scheduler-file` with that path, or raise {option('wait')}."
                )
            time.sleep(0.1)
        try:
            # The pool's own check says more than this warning.
            with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
                return Client(
                    address, scheduler_file=self.scheduler_file, timeout=self.wait, set_as_default=False
                )
        except Exception as error:
            cause = str(error.__cause__ or error) or type(error).__name__
            raise DungeonBatchError(
                f"Cannot connect to the scheduler at {address or self.scheduler_file} ({cause}). Check the address "
                "(such as tcp://host:8786), that `dask scheduler` runs there, and for tls:// Dask's certificates."
            ) from None


def _close(thing: Any) -> None:
    with suppress(Exception):  # a lost scheduler does not answer
        thing.close(timeout=5)
