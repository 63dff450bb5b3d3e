"""How kernels are compiled and cached.

Apart from its LLVM intrinsics, this holds all that we use of Numba beyond its documentation: the options below, the
CPU's features, and the naming and loading of cache files. tests/engine/test_private_interfaces.py and
tests/engine/jit/test_kernel_cache.py test each by name.
"""

import ast
import hashlib
import re
import threading
import time
from collections.abc import Callable, Iterator
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting (an atomic operation per array per call) can go.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy"}
_CALLEE = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
LAYOUT_FLAGS = 0x1 | 0x100 | 0x400  # NumPy's flags for contiguous, aligned and writable
_PACKAGE = Path(__file__).parents[2]
_DEFINITION = re.compile(rb"^(?:def |class |@)", re.MULTILINE)


class _Loading(threading.local):
    seconds = 0.0


_loading = _Loading()


def work_clock() -> float:
    """Return a time in seconds that leaves out what this thread has spent compiling or loading kernels."""
    return time.perf_counter() - _loading.seconds


def helper(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, numba.njit(**_CALLEE)(function))


def inlined(function: F) -> F:
    """Compile a helper into each of its callers."""
    return cast(F, numba.njit(forceinline=True, **_CALLEE)(function))


def kernel(function: F) -> F:
    """Compile a function that Python calls, on first use, and keep the result on disk where possible."""
    variants: dict[tuple[object, ...], Callable[..., Any]] = {}
    # Read now, since the files may have been edited by the time of the first call.
    source = digest(Path(function.__code__.co_filename))

    @wraps(function)
    def call(*args: Any) -> Any:
        key = tuple(
            (a.dtype, a.flags.num & LAYOUT_FLAGS) if isinstance(a, np.ndarray) else None for a in args
        )
        if key not in variants:
            began = time.perf_counter()
            variants[key] = _compiled(function, source, tuple(map(numba.typeof, args)))
            _loading.seconds += time.perf_counter() - began
        return variants[key](*args)

    return cast(F, call)


def _compiled(function: Any, source: str, signature: tuple[Any, ...]) -> Any:
    """Return the function compiled for one signature, from the cache if it is there."""
    # Numba names cache files after the function. A name for each signature, source and target means that
    # processes compiling at once never share an index, and that an edited callee is never missed.
    renamed = FunctionType(function.__code__, function.__globals__, function.__name__)
    renamed.__qualname__ += "_" + hashlib.sha256(f"{source}{_target()}{signature}".encode()).hexdigest()[:16]
    try:
        compiled = numba.njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)(renamed)
        if not _load(compiled, signature):
            compiled.compile(signature)
    except Exception:  # no writable cache, a full disk or a torn cache file; a real fault is raised again
        compiled = numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(renamed)
        compiled.compile(signature)
    return compiled


def _load(dispatcher: Any, signature: tuple[Any, ...]) -> bool:
    """Load a kernel from the cache, and return whether it was there.

    `compile` would first import and register all that Numba can compile, which takes 0.3 s.
    """
    with global_compiler_lock:
        found = dispatcher._cache._load_overload(signature, dispatcher.targetctx)
        if found is not None:
            dispatcher.add_overload(found)
    return found is not None


@cache
def _target() -> str:
    """Return a text that identifies the CPU and the compiler."""
    # Hosts that share a home directory may have CPUs of one name that differ in features.
    cpu = (binding.get_host_cpu_name(), numba.config.CPU_NAME, _cpu_features())
    options = (numba.config.BOUNDSCHECK, numba.config.OPT)
    return f"{cpu}{options}{numba.__version__}"


def _cpu_features() -> str:
    """Return the CPU features that Numba compiles for."""
    chosen = numba.config.CPU_FEATURES
    return str(get_host_cpu_features() if chosen is None else chosen)


@cache
def digest(module: Path) -> str:
    """Return a digest of a module and of all that it imports from this package, directly or not."""
    return hashlib.sha256(b"".join(sorted(_read(path)[0] for path in closure(module)))).hexdigest()


def closure(module: Path) -> set[Path]:
    """Return the files that `digest` covers."""
    found, waiting = set(), [module]
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            waiting += _read(path)[1]
    return found


@cache
def _read(module: Path) -> tuple[bytes, list[Path]]:
    """Return the digest of one file, and the files of this package that it imports."""
    source = module.read_bytes() if module.is_file() else b""  # Numba caches nothing that has no file
    return hashlib.sha256(source).digest(), list(_imported(module, _head(source)))


def _head(source: bytes) -> ast.Module:
    """Parse a module up to its last import. Parsing whole modules would add some 15 ms to every start."""
    rest = _DEFINITION.search(source, max(source.rfind(b"import "), 0))
    try:
        return ast.parse(source[: rest.start()] if rest else source)
    except SyntaxError:  # the cut fell within a string
        return ast.parse(source)


def _imported(module: Path, tree: ast.Module) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            stems = [_PACKAGE.parent.joinpath(*alias.name.split(".")) for alias in node.names]
            yield from filter(None, map(_file, stems))
        elif isinstance(node, ast.ImportFrom):
            base = module.parents[node.level - 1] if node.level else _PACKAGE.parent
            stem = base.joinpath(*(node.module or "").split("."))
            if whole := _file(stem):
                yield from (_file(stem / alias.name) or whole for alias in node.names)


@cache
def _file(stem: Path) -> Path | None:
    """Return the file of a module or a package, if it is one of ours."""
    if not stem.is_relative_to(_PACKAGE):
        return None
    return next(filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py"))), None)
