"""Everything that we use of distributed and multiprocessing beyond their documented calls.

tests/engine/test_private_interfaces.py tests some by name. The tests in tests/engine/cluster need the others.
"""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from logging import CRITICAL
from multiprocessing import spawn
from typing import Any

from distributed import SpecCluster
from distributed.utils import silence_logging_cmgr

_WORKER_PROCESS = "Dask Worker process"  # how a nanny begins the name of its process
# The environment variables that a nanny sets besides those in Dask's config. DASK_PARENT is an older name.
NANNY_VARIABLES = ("PYTHONHASHSEED", "__DASK_PARENT_PID", "DASK_PARENT")


def running_loop(client: Any) -> asyncio.AbstractEventLoop | None:
    """Return a synchronous client's event loop, or None if it has stopped. On it, the client's calls can be awaited."""
    loop: asyncio.AbstractEventLoop | None = client.loop and client.loop.asyncio_loop
    return loop if loop and loop.is_running() else None


async def workers(client: Any) -> dict[str, dict[str, Any]]:
    """Return what the scheduler knows of each worker, by address. On the loop, `scheduler_info` would be stale."""
    known: dict[str, dict[str, Any]] = (await client.scheduler.identity(n_workers=-1))["workers"]
    return known


async def running_threads(client: Any) -> dict[str, int]:
    """Return each worker's threads as `nthreads` does, but without the workers that are paused or closing."""
    threads: dict[str, int] = await client.scheduler.ncores_running()
    return threads


def is_executing(worker: dict[str, Any]) -> bool:
    """Return True if an entry of `workers` was running a task at its last heartbeat."""
    return bool(worker["metrics"].get("task_counts", {}).get("executing"))


def requested_workers(client: Any) -> int:
    """Return how many workers the client's cluster has asked for; 0 if the client has only an address."""
    return len(client.cluster.plan) if isinstance(client.cluster, SpecCluster) else 0


def is_fixed(client: Any) -> bool:
    """Return True if the cluster is known not to be adaptive. That is known only of a `SpecCluster`."""
    if not isinstance(client.cluster, SpecCluster):
        return False
    adaptive = getattr(client.cluster, "_adaptive", None)
    return adaptive is None or adaptive.periodic_callback is None


def lost_scheduler(error: BaseException) -> bool:
    """Return True if a future was cancelled because its client lost the scheduler."""
    return getattr(error, "reason", None) == "scheduler-connection-lost"


def logs_silenced() -> AbstractContextManager[None]:
    return silence_logging_cmgr(CRITICAL)


@contextmanager
def main_hidden() -> Iterator[None]:
    """Keep new worker processes from importing the user's script, which they do not need."""
    prepare = spawn.get_preparation_data

    def without_main(name: str) -> dict[str, Any]:
        if not name.startswith(_WORKER_PROCESS):
            return prepare(name)
        return {key: value for key, value in prepare(name).items() if not key.startswith("init_main")}

    spawn.get_preparation_data = without_main
    try:
        yield
    finally:
        spawn.get_preparation_data = prepare
