"""The table of all labels. `--help` lists them, so this module imports neither Numba nor Arrow."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

ColumnType = Literal["integer", "text", "table"]


@dataclass(frozen=True, slots=True)
class Label:
    """A label is computed by the function of its name, and checked by that function's namesake in plain_labels.py."""

    name: str
    family: str  # the module of this package that has the function
    columns: dict[str, ColumnType]
    needs_file: bool = False  # it describes the input file, which generated dungeons and frames lack
    is_shortcut: bool = False  # its one column is a wrong solution's answer, so `hard` can name it

    @property
    def function(self) -> Callable[..., list[Any]]:
        """The function, which takes a `LabelContext` and returns an Arrow array for each column."""
        function: Callable[..., list[Any]] = pkgutil.resolve_name(f"{__package__}.{self.family}:{self.name}")
        return function


def _integers(*names: str) -> dict[str, ColumnType]:
    return dict.fromkeys(names, "integer")


# Outputs and receipts store labels in this order, so add at the end.
_LABELS = (
    Label("route", "routes", {"route": "text"}),
    Label("bottleneck", "routes", _integers("lowest_row", "lowest_col", "trap_row", "trap_col")),
    Label("table", "routes", {"need": "table"}),
    Label("greedy", "shortcuts", _integers("greedy_hp"), is_shortcut=True),
    Label("stats", "facts", _integers("cell_count", "cell_min", "cell_max", "cell_sum", "trap_count")),
    Label("hash", "facts", _integers("grid_hash")),
    Label("source", "facts", {"source_file": "text", "source_row": "integer"}, needs_file=True),
    Label("forward", "shortcuts", _integers("forward_hp"), is_shortcut=True),
    Label("richest", "shortcuts", _integers("richest_hp"), is_shortcut=True),
    Label("viable", "routes", _integers("viable_count")),
    Label("total", "shortcuts", _integers("total_hp"), is_shortcut=True),
)
LABELS = {label.name: label for label in _LABELS}
SHORTCUTS = tuple(label.name for label in _LABELS if label.is_shortcut)
