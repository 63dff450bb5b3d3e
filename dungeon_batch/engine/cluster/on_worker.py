"""The little that a scheduler or an unchecked worker has to import. It needs the standard library alone."""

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
    """Says what is wrong with the worker that returns it; the pool adds the name."""


class SystemFailure(FatalError):
    """An OSError from a task. Raised as such, it would look like a broken connection."""


@cache
def versions(worker: bool) -> dict[str, str]:
    """What must be equal across a cluster. A scheduler runs no task, and needs no Arrow or Numba."""
    found = {"dungeon-batch": __version__, "Python": "{}.{}".format(*sys.version_info)}
    for name in ("distributed", "pyarrow", "numba") if worker else ("distributed",):
        found[name] = ".".join(import_module(name).__version__.split(".")[:2])
    return found


def mismatch(expected: dict[str, str], worker: bool) -> str | None:
    own = versions(worker)
    differences = [f"{name} {own[name]}, not {expected[name]}" for name in own if own[name] != expected[name]]
    return f"has {'; '.join(differences)}. Install the client's versions there." if differences else None


def worker_name() -> str:
    """The name of the Dask worker that runs this code."""
    if "distributed" in sys.modules:
        from distributed import get_worker

        try:
            return str(get_worker().name)
        except ValueError:
            pass
    return "local"


class _Seceded(threading.local):
    has_left = False  # Dask ends a thread that has left its pool, once the task returns


_thread = _Seceded()


@cache
def _places_to_wait(threads: int) -> threading.Semaphore:
    return threading.Semaphore(threads)


@contextmanager
def core_released() -> Iterator[None]:
    """Let the worker start its next task, while the rest of this one only waits for storage.

    As many tasks may wait as the worker has threads. Any more keep their cores, so that slow storage slows the job
    and nothing piles up.
    """
    from distributed import get_worker, secede

    try:
        places = _places_to_wait(get_worker().state.nthreads)
    except ValueError:  # not on a worker
        places = None
    if places is None or _thread.has_left or not places.acquire(blocking=False):
        yield
        return
    try:
        _thread.has_left = True
        secede()
        yield
    finally:
        places.release()


class Call:
    """A function and its argument, pickled.

    The scheduler need not unpack it, a worker does so only after checking its own versions, and no log can
    print the credentials inside.
    """

    def __init__(self, function: Callable[[Any], Any], argument: Any) -> None:
        self._expected, self._pickled = versions(True), pickle.dumps((function, argument))
        self._in_command = in_command.get()

    @property
    def size(self) -> int:
        return len(self._pickled)

    def __call__(self) -> Any:
        """The result, or our own error as a value: Dask would log a raised one with its traceback."""
        if problem := mismatch(self._expected, True):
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
    _reuse_freed_memory()
    return worker_name(), call()


@cache
def _reuse_freed_memory() -> None:
    """glibc keeps twice the largest block that it has seen freed, up to 32 MiB, and hands the rest back.

    Without this block, the system would map and clear every batch's arrays anew.
    """
    bytes(2**25 - 2**16)


async def run_beside_loop(call: Call) -> Any:
    """For `Client.run`, which would otherwise block the worker's heartbeat."""
    return await asyncio.to_thread(call)
