"""The source files that a kernel's machine code depends on."""

import ast
import hashlib
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_DEFINITION = re.compile(rb"^(?:def |class |@)", re.MULTILINE)


@cache
def digest(module: Path) -> str:
    """Return a digest of a module and of all that it imports from this package, at any remove."""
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
    """Return the digest of one file, and the files that it names."""
    source = module.read_bytes() if module.is_file() else b""  # Numba caches nothing that has no file
    return hashlib.sha256(source).digest(), list(_imported(module, _head(source)))


def _head(source: bytes) -> ast.Module:
    """Parse no further than needed: whole modules would cost every start some 15 ms."""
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
