"""The interface of a table format: from a table's directory to its live files."""

from collections.abc import Callable
from dataclasses import dataclass

from dungeon_batch.inputs.tree import Tree

Keys = tuple[tuple[str, str | None], ...]


class NotPlainFiles(Exception):
    """The table's rows cannot be had by reading some of its files. The text goes on from "X is a table, and"."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """What a table holds now."""

    files: dict[str, Keys]  # by path from the root, with the partition values that the log gives
    skips_dead: bool = False  # whether other files are left out, or refused
    remedy: str = ""  # for such a refusal


@dataclass(frozen=True, slots=True)
class TableFormat:
    title: str
    log: str  # its name in a table's root
    snapshot: Callable[[Tree, str], Snapshot]
    holds: str | None = "parquet"  # files of other formats are no part of the table; None for any
