"""The code that wraps each task on a worker.

It imports only the standard library, so that a scheduler, or a worker with wrong versions, can load it.
"""

import asyncio
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from dungeon_batch.errors import DungeonBatchError, FatalError, in_command
from dungeon_batch.version import __version__


class UnfitWorker(FatalError):
    """A worker cannot run our tasks. The message says why, and the pool adds the worker's name."""


class SystemFailure(FatalError):
    """An OSError in a task, wrapped so that the pool does not take it for a broken connection."""


@cache
def versions(worker: bool) -> dict[str, str]:
    """Return the versions that must be equal across a cluster. A scheduler needs no Arrow or Numba."""
    found = {"dungeon-batch": __version__, "Python": "{}.{}".format(*sys.version_info)}
    for name in ("distributed", "pyarrow", "numba") if worker else ("distributed",):
        found[name] = ".".join(import_module(name).__version__.split(".")[:2])
    return found


def mismatch(expected: dict[str, str], worker: bool) -> str | None:
    """Return how this process's versions differ from the expected ones, or None."""
    own = versions(worker)
    differences = [f"{name} {own[name]}, not {expected[name]}" for name in own if own[name] != expected[name]]
    return f"has {'; '.join(differences)}. Install the client's versions there." if differences else None


def worker_name() -> str:
    """Return the name of the Dask worker that runs this code, or "local"."""
    if "distributed" in sys.modules:
        from distributed import get_worker

        try:
            return str(get_worker().name)
        except ValueError:
            pass
    return "local"


class _ThreadState(threading.local):
    has_seceded = False  # from the worker's pool; never reset, since Dask ends such a thread after its task


_thread = _ThreadState()


@cache
def _waiting_slots(threads: int) -> threading.Semaphore:
    return threading.Semaphore(threads)


@contextmanager
def core_released() -> Iterator[None]:
    """Let the worker start its next task, while the rest of this one only waits for storage.

    As many tasks may wait as the worker has threads. Any more keep their cores, so that slow storage slows the job
    and nothing piles up.
    """
    from distributed import get_worker, secede

    try:
        slots = _waiting_slots(get_worker().state.nthreads)
    except ValueError:  # not on a worker
        slots = None
    if slots is None or _thread.has_seceded or not slots.acquire(blocking=False):
        yield
        return
    try:
        _thread.has_seceded = True
        secede()
        yield
    finally:
        slots.release()


class Call:
    """A function and its argument, pickled.

    The scheduler need not unpack it, a worker does so only after checking its own versions, and no log can
    print the credentials inside.
    """

    def __init__(self, function: Callable[[Any], Any], argument: Any) -> None:
        self._expected, self._pickled = versions(worker=True), pickle.dumps((function, argument))
        self._in_command = in_command.get()

    @property
    def size(self) -> int:
        return len(self._pickled)

    def __call__(self) -> Any:
        """Return the result. Our own errors are returned too, since Dask would log a raised one with its traceback."""
        if problem := mismatch(self._expected, worker=True):
            return UnfitWorker(problem)
        function, argument = pickle.loads(self._pickled)
        token = in_command.set(self._in_command)
        try:
            return function(argument)
        except DungeonBatchError as error:
            return error
        except OSError as error:
            return SystemFailure(
                f"{type(error).__name__}: {error}. Mend the cause there, and run the same command again."
            )
        finally:
            in_command.reset(token)


def run(call: Call) -> tuple[str, Any]:
    """Run a task, and return the worker's name with the result."""
    _reuse_freed_memory()
    return worker_name(), call()


@cache
def _reuse_freed_memory() -> None:
    """Allocate and free one large block, so that glibc reuses freed memory from then on.

    glibc keeps twice the largest block that it has seen freed, up to 32 MiB, and returns the rest to the system,
    which would then map and clear every batch's arrays anew.
    """
    bytes(2**25 - 2**16)


async def run_beside_loop(call: Call) -> Any:
    """Run a call in a thread. `Client.run` would run it on the event loop, and block the worker's heartbeat."""
    return await asyncio.to_thread(call)
