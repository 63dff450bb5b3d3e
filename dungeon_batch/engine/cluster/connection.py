"""Start a local Dask cluster, or connect to the user's."""

import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec

import dask
from distributed import Client, Security
from distributed.versions import VersionMismatchWarning

from dungeon_batch.engine.cluster import local_cluster
from dungeon_batch.engine.cluster.local_cluster import Shape
from dungeon_batch.engine.progress import Progress
from dungeon_batch.errors import DungeonBatchError, UsageError, missing_extra, option

__all__ = ["Client", "Cluster"]

# The cores to plan for on the user's cluster, which more workers may join. Dividing work this finely costs a small
# cluster under a second, and makes no difference above 16 GB, where tasks have their largest size anyway.
_LEAST_EXPECTED_CORES = 16


@dataclass(slots=True)
class Cluster:
    """The user's choice of where tasks run: a client, a scheduler, or else a local cluster."""

    client: Client | None = None
    scheduler: str | None = None
    scheduler_file: str | None = None
    workers: int | None = None
    threads: int | None = None
    wait: int = 30  # seconds without a scheduler or a worker before giving up
    dashboard: bool = False
    # What `shared` keeps open. The client of the user's cluster has the key None.
    _stack: ExitStack | None = field(default=None, init=False)
    _clients: dict[Shape | None, Client] = field(default_factory=dict, init=False)

    def checked(self) -> "Cluster":
        """Return this cluster, or the one in Dask's config if nothing is chosen. Refuse choices that conflict."""
        ways = {
            option("client"): self.client,
            option("scheduler"): self.scheduler,
            option("scheduler_file"): self.scheduler_file,
            f"{option('workers')} or {option('threads')}": self.workers or self.threads,
        }
        given = [name for name, value in ways.items() if value is not None]
        if len(given) > 1:
            raise UsageError(f"{given[0]} and {given[1]} choose different clusters. Pass one of them.")
        if self.client is not None and (not isinstance(self.client, Client) or self.client.asynchronous):
            raise UsageError(
                f"{option('client')} takes a synchronous distributed.Client. "
                f"For an address, use {option('scheduler')}."
            )
        if self.dashboard and find_spec("bokeh") is None:
            raise missing_extra(option("dashboard"), "dashboard")
        return self if given else replace(self, scheduler=dask.config.get("scheduler-address", None))

    @property
    def is_local(self) -> bool:
        return self.client is None and self.scheduler is None and self.scheduler_file is None

    @property
    def expected_cores(self) -> int:
        """The number of cores to plan for before any worker has been seen."""
        return Shape.chosen(self.workers, self.threads).cores if self.is_local else _LEAST_EXPECTED_CORES

    @contextmanager
    def shared(self) -> Iterator["Cluster"]:
        """Within the block, all pools use one local cluster or connection, which the first of them starts."""
        if self._stack is not None:
            yield self
            return
        try:
            with ExitStack() as self._stack:
                yield self
        finally:
            self._stack = None
            self._clients.clear()

    def at_close(self, callback: Callable[[], object]) -> None:
        """Register a function to call when the outermost `shared` or `connected` block ends."""
        assert self._stack is not None
        self._stack.callback(callback)

    @contextmanager
    def connected(self, progress: Progress, in_this_process: bool = False) -> Iterator[Client]:
        """Yield a client, after starting a local cluster or connecting if that has not been done yet."""
        with self.shared():
            assert self._stack is not None
            shape = Shape.chosen(self.workers, self.threads, in_this_process) if self.is_local else None
            if shape not in self._clients:
                self._clients[shape] = self.client or self._open(self._stack, shape, progress)
            yield self._clients[shape]

    def _open(self, stack: ExitStack, shape: Shape | None, progress: Progress) -> Client:
        """Return a client that closes with the stack: of a new local cluster if there is a shape, else the user's."""
        if shape:
            if shape.processes and not self.workers and not local_cluster.can_start_processes():
                shape = Shape.chosen(None, None, in_this_process=True)
            started = local_cluster.start(shape, self.dashboard, stack)
            client = self._connect(started.scheduler_address, started.security)
        else:
            client = self._connect(self.scheduler)
        stack.callback(local_cluster.close, client)
        if self.dashboard:
            progress.say(f"Dashboard: {client.dashboard_link}")
        return client

    def _connect(self, address: str | None, security: Security | None = None) -> Client:
        deadline = time.monotonic() + self.wait
        while self.scheduler_file and not os.path.exists(self.scheduler_file):  # Dask would wait for ever
            if time.monotonic() > deadline:
                raise DungeonBatchError(
                    f"{self.scheduler_file} did not appear within {self.wait} s. "
                    f"Start `dask scheduler --scheduler-file` with that path, or raise {option('wait')}."
                )
            time.sleep(0.1)
        try:
            # The pool checks versions itself, with a clearer message.
            with _version_warning_ignored():
                return Client(
                    address,
                    scheduler_file=self.scheduler_file,
                    timeout=self.wait,
                    set_as_default=False,
                    security=security,
                )
        except Exception as error:
            cause = str(error.__cause__ or error) or type(error).__name__
            raise DungeonBatchError(
                f"Cannot connect to the scheduler at {address or self.scheduler_file} ({cause}). Check the address "
                "(such as tcp://host:8786), that `dask scheduler` runs there, and for tls:// Dask's certificates."
            ) from None


@contextmanager
def _version_warning_ignored() -> Iterator[None]:
    """Ignore Dask's version warning. `catch_warnings` would undo other threads' changes to the filters."""
    rule = ("ignore", None, VersionMismatchWarning, None, 0)
    filters: list[object] = warnings.filters  # type: ignore[assignment]
    filters.insert(0, rule)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(rule)
