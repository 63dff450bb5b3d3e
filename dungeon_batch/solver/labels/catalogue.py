"""Every label, as one record. `--help` lists them, so this module imports neither Arrow nor Numba."""

from dataclasses import dataclass
from typing import Literal

ColumnType = Literal["integer", "text", "table"]


@dataclass(frozen=True, slots=True)
class Label:
    name: str
    columns: dict[str, ColumnType]
    function: (
        str  # MODULE:NAME in this package; it takes a LabelContext, and returns an array for each column
    )
    needs_file: bool = False


def _integers(*names: str) -> dict[str, ColumnType]:
    return dict.fromkeys(names, "integer")


# Outputs have their columns in this order, and receipts their labels: add at the end.
# fmt: off
_LABELS = (
    Label("route", {"route": "text"}, "routes:route"),
    Label("bottleneck", _integers("lowest_row", "lowest_col", "trap_row", "trap_col"),
          "routes:bottleneck"),
    Label("table", {"need": "table"}, "routes:table"),
    Label("greedy", _integers("greedy_hp"), "shortcuts:greedy"),
    Label("stats", _integers("cell_count", "cell_min", "cell_max", "cell_sum", "trap_count"),
          "facts:stats"),
    Label("hash", _integers("grid_hash"), "facts:grid_hash"),
    Label("source", {"source_file": "text", "source_row": "integer"},
          "facts:source", needs_file=True),
    Label("forward", _integers("forward_hp"), "shortcuts:forward"),
    Label("richest", _integers("richest_hp"), "shortcuts:richest"),
    Label("viable", _integers("viable_count"), "routes:viable"),
    Label("total", _integers("total_hp"), "shortcuts:total"),
)
# fmt: on
LABELS = {label.name: label for label in _LABELS}
SHORTCUTS = ("greedy", "forward", "richest", "total")  # the labels that are a wrong solution's answer
