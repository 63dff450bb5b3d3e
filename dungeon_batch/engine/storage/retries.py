"""Retry a call after a transient storage error."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

from dungeon_batch.errors import PassingStorageError, StorageError

P = ParamSpec("P")
R = TypeVar("R")

PAUSES = (0.5, 1.0, 2.0)  # seconds before each retry
retried_errors: ContextVar[list[str] | None] = ContextVar("retried_errors", default=None)  # for a run's log


def retrying(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function retry after a transient storage error.

    After the last try the error is raised as permanent, so that nested retries never multiply. A store's own
    methods already retry. Other code needs this only if it reads a stream, which has to start again.
    """

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        for pause in PAUSES:
            try:
                return function(*args, **kwargs)
            except PassingStorageError as error:
                if (seen := retried_errors.get()) is not None:
                    seen.append(str(error))
            time.sleep(pause)
        try:
            return function(*args, **kwargs)
        except PassingStorageError as error:
            raise StorageError(str(error)) from None

    return call
