"""The list of all labels.

To add a label, write a function with `@label` in any module of this package, and a function of the same name in
verification/reference/plain_labels.py.

`--help` lists the labels, and must not wait for Numba or Arrow to load. So the declarations are read from the
modules' source, and a module is imported only when one of its labels is computed.
"""

import ast
import pkgutil
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

ColumnType = Literal["integer", "text", "table"]
F = TypeVar("F", bound=Callable[..., list[Any]])

_DECLARATION = re.compile(rb"^@(label\(.*?)^def (\w+)", re.MULTILINE | re.DOTALL)


def label(
    position: int, columns: dict[str, ColumnType], *, needs_file: bool = False, is_shortcut: bool = False
) -> Callable[[F], F]:
    """Declare the label of a function's name. The arguments must be literals; `Label` explains them.

    The function takes a `LabelContext`, and returns an Arrow array for each column.
    """
    return lambda function: function


@dataclass(frozen=True, slots=True)
class Label:
    """One label, as `@label` declares it."""

    name: str
    module: str
    position: int  # outputs and receipts store labels in this order, so a new label takes the next number
    columns: dict[str, ColumnType]
    needs_file: bool = False  # it describes the input file, which generated dungeons and frames lack
    is_shortcut: bool = False  # its one column is a wrong solution's answer, so `hard` can name it

    @property
    def function(self) -> Callable[..., list[Any]]:
        """The declared function. This imports its module."""
        function: Callable[..., list[Any]] = pkgutil.resolve_name(f"{self.module}:{self.name}")
        return function


def _declared() -> Iterator[Label]:
    for path in Path(__file__).parent.glob("[a-z]*.py"):
        for declaration, name in _DECLARATION.findall(path.read_bytes()):
            call = ast.parse(declaration, mode="eval").body
            assert isinstance(call, ast.Call)
            keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
            arguments = map(ast.literal_eval, call.args)
            yield Label(name.decode(), f"{__package__}.{path.stem}", *arguments, **keywords)


LABELS = {each.name: each for each in sorted(_declared(), key=lambda each: each.position)}
SHORTCUTS = tuple(name for name, each in LABELS.items() if each.is_shortcut)
