"""All that we use of distributed and multiprocessing beyond their documented calls.

tests/engine/test_private_interfaces.py names some, and the tests in tests/engine/cluster fail
without any of the others.
"""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from multiprocessing import spawn
from typing import Any

from distributed import SpecCluster
from distributed.utils import silence_logging_cmgr

WORKER_PROCESS = "Dask Worker process"  # how a nanny begins the name of its process
# What a nanny sets beside the variables of Dask's config. The last is an older name of the second.
NANNY_VARIABLES = ("PYTHONHASHSEED", "__DASK_PARENT_PID", "DASK_PARENT")


def running_loop(client: Any) -> asyncio.AbstractEventLoop | None:
    """The loop of a synchronous client. Called there, its methods and futures can be awaited."""
    loop: asyncio.AbstractEventLoop | None = client.loop and client.loop.asyncio_loop
    return loop if loop and loop.is_running() else None


async def workers(client: Any) -> dict[str, dict[str, Any]]:
    """What the scheduler knows of each worker, by address. On the loop, `scheduler_info` gives an old answer."""
    known: dict[str, dict[str, Any]] = (await client.scheduler.identity(n_workers=-1))["workers"]
    return known


async def running_threads(client: Any) -> dict[str, int]:
    """As `nthreads`, without the workers that are paused or closing."""
    threads: dict[str, int] = await client.scheduler.ncores_running()
    return threads


def is_executing(worker: dict[str, Any]) -> bool:
    """Whether one of `workers` was running a task at its last heartbeat."""
    return bool(worker["metrics"].get("task_counts", {}).get("executing"))


def requested_workers(client: Any) -> int:
    """How many the client's cluster has asked its queue for; 0 if the client has only an address."""
    return len(client.cluster.plan) if isinstance(client.cluster, SpecCluster) else 0


def is_fixed(client: Any) -> bool:
    """Whether the cluster is known not to adapt. Of one behind an address or an operator, nothing is known."""
    if not isinstance(client.cluster, SpecCluster):
        return False
    adaptive = getattr(client.cluster, "_adaptive", None)
    return adaptive is None or adaptive.periodic_callback is None


def cut_off(error: BaseException) -> bool:
    """Whether a future was cancelled because its client lost the scheduler."""
    return getattr(error, "reason", None) == "scheduler-connection-lost"


def logs_silenced(level: int) -> AbstractContextManager[None]:
    return silence_logging_cmgr(level)


@contextmanager
def main_hidden(prefix: str = "") -> Iterator[None]:
    """Keep processes whose name begins so from running the user's script again: they need nothing from it."""
    prepare = spawn.get_preparation_data

    def without_main(name: str) -> dict[str, Any]:
        if not name.startswith(prefix):
            return prepare(name)
        return {key: value for key, value in prepare(name).items() if not key.startswith("init_main")}

    spawn.get_preparation_data = without_main
    try:
        yield
    finally:
        spawn.get_preparation_data = prepare
