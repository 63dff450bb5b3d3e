"""The interface of a table format: from a table's directory to its live files."""

from collections.abc import Callable
from dataclasses import dataclass

from dungeon_batch.inputs.tree import Tree
from dungeon_batch.stores.paths import base_name
from dungeon_batch.stores.store import DeniedError

Keys = tuple[tuple[str, str | None], ...]


class NotPlainFiles(Exception):
    """The table's rows are not simply those of some of its files.

    The arguments are the cause, which continues "X is a table, and", and optionally a remedy.
    """


@dataclass(frozen=True, slots=True)
class Snapshot:
    """What a table holds now."""

    files: dict[str, Keys]  # by path from the root, with the partition values that the log gives
    skips_dead: bool = False  # whether other files are left out, or refused
    lists_files: bool = (
        True  # False if `files` comes from the directory, so that it says nothing of absent ones
    )


@dataclass(frozen=True, slots=True)
class TableFormat:
    title: str
    log: str  # its name in a table's root
    snapshot: Callable[[Tree, str], Snapshot]
    holds: str | None = "parquet"  # files of other formats are no part of the table; None for any


def _refuse(_tree: Tree, _root: str) -> Snapshot:
    raise NotPlainFiles("only its own engine can tell which of its files and rows are current")


HUDI = TableFormat("a Hudi table", ".hoodie", _refuse)
ICEBERG = TableFormat("an Iceberg table", "metadata", _refuse)


def is_iceberg_log(tree: Tree, directory: str) -> bool:
    """Return True if this is Iceberg's `metadata` directory, and not just one of that name."""
    try:
        names = (
            (entry.name for entry in tree.children(directory)) if base_name(directory) == "metadata" else ()
        )
        return any(name.removesuffix(".gz").endswith(".metadata.json") for name in names)
    except DeniedError:
        return False
