"""Import a user's function, name it, and pickle it for the workers. Only `generate` runs such code."""

import os
import pickle
import pkgutil
import random
import site
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from types import ModuleType

import cloudpickle
import numpy as np
import xxhash

from dungeon_batch.checks import GridFunction
from dungeon_batch.errors import FatalError, UsageError, in_command, option, quoted

# The frames of these modules tell a user nothing.
_PLUMBING = ("dungeon_batch.", "contextlib", "pkgutil", "importlib")
_REGISTRY_LOCK = threading.Lock()  # cloudpickle has one list of modules for the whole process


@contextmanager
def blamed(failure: str) -> Iterator[None]:
    """Turn any error of the user's code into a FatalError that says `failure`, and shows only their frames."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(_PLUMBING):
            frames = frames.tb_next
        lines = traceback.format_exception(type(error), error, frames)
        blame = FatalError(f"{failure}\n{''.join(lines).rstrip()}")
        try:
            raise blame from None
        finally:
            # Dask would send it along, and the user's error may not survive pickling.
            blame.__context__ = None


def resolve(generator: GridFunction | str) -> GridFunction:
    """Return the function itself, or import the one that MODULE:NAME names."""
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
    """Return MODULE:NAME. A partial has the name of its function, and a callable object that of its class."""
    if isinstance(function, partial):
        return name_of(function.func)
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{getattr(named, '__module__', None) or '__main__'}:{named.__qualname__}"


def global_random_state() -> bytes:
    """Return the state of `random` and `numpy.random`, which all the threads of a process share."""
    return pickle.dumps((random.getstate(), np.random.get_state(legacy=False)))


def pickled(function: GridFunction) -> bytes:
    """Pickle a function, by value if its module is not installed, since a worker could not import that."""
    name = name_of(function)
    module = name.partition(":")[0]
    if _is_loose_file(module):
        # If it holds something that cannot be pickled, such as a lock, the workers must import it.
        with suppress(Exception), _by_value(sys.modules[module.partition(".")[0]]):
            return bytes(cloudpickle.dumps(function))
    with blamed(f"The generator {name} cannot be sent to the workers:"):
        return bytes(cloudpickle.dumps(function))


def source_digest(function: GridFunction, pickled_function: bytes) -> str:
    """Return a digest that changes with the function's code, its arguments, or the user's code that it may call."""
    module_name = name_of(function).partition(":")[0]
    package, digest = module_name.partition(".")[0], xxhash.xxh3_128(pickled_function)
    for name, module in sorted(sys.modules.copy().items()):
        top, attributes = name.partition(".")[0], getattr(module, "__dict__", {})
        if not isinstance(path := attributes.get("__file__"), str) or top == "dungeon_batch":
            continue
        if top == package or not path.startswith(_installed()):
            with suppress(OSError):
                digest.update(Path(path).read_bytes())
    for library in ("numpy", *sorted(_libraries_named_in(sys.modules.get(module_name)))):
        digest.update(f"{library} {getattr(sys.modules.get(library), '__version__', '')}".encode())
    return digest.hexdigest()


def _libraries_named_in(module: ModuleType | None) -> set[str]:
    values = vars(module).values() if module else ()
    names = (
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        for value in values
    )
    return {name.partition(".")[0] for name in names if isinstance(name, str)}


@cache
def _installed() -> tuple[str, ...]:
    return (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


def _is_loose_file(module: str) -> bool:
    """Return True for a module that is a file outside the installed packages."""
    path = getattr(sys.modules.get(module), "__file__", None)
    return path is not None and not path.startswith(_installed())


@contextmanager
def _by_value(module: ModuleType) -> Iterator[None]:
    """Within the block, have cloudpickle send the module's code in place of its name."""
    with _REGISTRY_LOCK:
        was_listed = module.__name__ in cloudpickle.list_registry_pickle_by_value()
        cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            if not was_listed:
                cloudpickle.unregister_pickle_by_value(module)
