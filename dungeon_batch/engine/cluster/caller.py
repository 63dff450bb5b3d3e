"""Limit and undo the changes that Dask makes to the caller's process, also when several calls overlap."""

import multiprocessing
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from logging import CRITICAL

import dask
from distributed.versions import VersionMismatchWarning

from dungeon_batch.engine.cluster import internals


class _Shared:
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


@contextmanager
def _spawning() -> Iterator[None]:
    """Afterwards, restore the environment variables and the start method that starting a worker process sets."""
    names = [*dask.config.get("distributed.nanny.pre-spawn-environ"), *internals.NANNY_VARIABLES]
    variables = {name: os.environ.get(name) for name in names}
    method = multiprocessing.get_start_method(allow_none=True)
    try:
        with internals.main_hidden(internals.WORKER_PROCESS):
            yield
    finally:
        multiprocessing.set_start_method(method, force=True)
        for name, value in variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


spawning = _Shared(_spawning)
logs_silenced = _Shared(lambda: internals.logs_silenced(CRITICAL))


@contextmanager
def version_warning_ignored() -> Iterator[None]:
    """Ignore Dask's version warning. `catch_warnings` would undo other threads' changes to the filters."""
    rule = ("ignore", None, VersionMismatchWarning, None, 0)
    filters: list[object] = warnings.filters  # type: ignore[assignment]
    filters.insert(0, rule)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(rule)
