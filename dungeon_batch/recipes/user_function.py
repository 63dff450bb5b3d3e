"""Find a user's function, name it, and pack it for the workers. Only `generate` comes here, never a reader."""

import os
import pkgutil
import site
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import ModuleType

import cloudpickle

from dungeon_batch.checks import GridFunction
from dungeon_batch.errors import FatalError, UsageError, quoted
from dungeon_batch.spelling import in_command, option

_PLUMBING = (
    "dungeon_batch.",
    "contextlib",
    "pkgutil",
    "importlib",
)  # modules whose frames tell a user nothing
_REGISTRY_LOCK = threading.Lock()  # cloudpickle has one list of modules for the whole process


@contextmanager
def blamed(failure: str) -> Iterator[None]:
    """Whatever the user's code raises stops the job, with the frames that are theirs."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_PLUMBING):
            frames = frames.tb_next
        lines = traceback.format_exception(type(error), error, frames)
        raise FatalError(f"{failure}\n{''.join(lines).rstrip()}") from None


def resolve(generator: GridFunction | str) -> GridFunction:
    if not isinstance(generator, str):
        return generator
    # Python itself looks in the working directory, but not when it runs an installed command.
    if in_command.get() and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    with blamed(f"{option('generator', generator)} cannot be imported:"):
        function: GridFunction = pkgutil.resolve_name(generator)
    if not callable(function):
        raise UsageError(
            f"{option('generator', generator)} is {quoted(type(function).__name__)}, not a function."
        )
    return function


def name_of(function: GridFunction) -> str:
    named = _named_part(function)
    return f"{named.__module__}:{named.__qualname__}"


def pickled(function: GridFunction) -> bytes:
    """A module that is not installed travels with its function, since a worker could not import it."""
    module = sys.modules.get(_named_part(function).__module__.partition(".")[0])
    # One that holds what cannot travel, such as a lock, is left for the workers to import.
    if module and not _is_installed(module):
        with suppress(Exception), _by_value(module):
            return bytes(cloudpickle.dumps(function))
    with blamed(f"The generator {name_of(function)} cannot be sent to the workers:"):
        return bytes(cloudpickle.dumps(function))


def _named_part(function: GridFunction) -> GridFunction:
    if isinstance(function, partial):
        return _named_part(function.func)
    return function if hasattr(function, "__qualname__") else type(function)


def _is_installed(module: ModuleType) -> bool:
    places = (*site.getsitepackages(), site.getusersitepackages())
    return (getattr(module, "__file__", None) or "").startswith(places)


@contextmanager
def _by_value(module: ModuleType) -> Iterator[None]:
    with _REGISTRY_LOCK:
        was_listed = module.__name__ in cloudpickle.list_registry_pickle_by_value()
        cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            if not was_listed:
                cloudpickle.unregister_pickle_by_value(module)
