"""A job's settings: the options that affect its results.

Receipts hold them and part names hash them, so the fields, their order and their defaults are a stored format.
Add a field at the end, with a default that means what earlier releases did.
"""

from collections.abc import Sequence
from typing import TypeAlias

import msgspec

from dungeon_batch.errors import DungeonBatchError, UsageError, listed, option, quoted
from dungeon_batch.generation import feasibility
from dungeon_batch.generation.draw import ALWAYS, GeneratedColumn, all_columns
from dungeon_batch.generation.recipe import Recipe
from dungeon_batch.options import ENCODING
from dungeon_batch.solver.added_columns import AddedColumns, Sides
from dungeon_batch.solver.labels.catalogue import LABELS


class SolveSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """How `solve` finds the dungeons, and which columns it keeps and adds."""

    column: str | None = None
    cell_type: str | None = None
    keep: tuple[str, ...] | None = None
    drop: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    route_column: str | None = None
    prefix: str = ""
    no_timing: bool = False
    header: str = "auto"
    split: Sides = ()
    partition_by: tuple[str, ...] = ()

    @property
    def added(self) -> AddedColumns:
        return AddedColumns(self.extras, not self.no_timing, self.route_column, self.prefix, self.split)

    @property
    def named_columns(self) -> list[str]:
        """The input columns that the options mention."""
        return [
            *filter(None, (self.column, self.route_column)),
            *(self.keep or ()),
            *self.drop,
            *self.partition_by,
        ]

    def keeps(self, column: str) -> bool:
        """Return whether the output has this column of the input."""
        return column in self.partition_by or (
            column not in self.drop if self.keep is None else column in self.keep
        )

    def stores(self, column: str) -> bool:
        """Return whether this input column is written into the parts. A partition key is in their path instead."""
        return self.keeps(column) and column not in self.partition_by

    def check_choice(self, columns: Sequence[str]) -> None:
        """Refuse a name in `keep` or `drop` that the input lacks, since a typo could silently lose a column."""
        keyword, names = ("drop", self.drop) if self.keep is None else ("keep", self.keep)
        if unknown := [name for name in names if name not in columns]:
            raise DungeonBatchError(
                f"{option(keyword)} names {listed(map(quoted, unknown))}, which the input does not have. "
                f"Its columns are: {listed(columns, most=50)}."
            )


class GenerateSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which dungeons `generate` draws, and which columns it stores."""

    recipe: Recipe
    encoding: str
    solve: bool = True
    drop: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    no_timing: bool = False
    split: Sides = ()

    @property
    def added(self) -> AddedColumns | None:
        return AddedColumns(self.extras, not self.no_timing, split=self.split) if self.solve else None

    @property
    def columns(self) -> dict[str, GeneratedColumn]:
        """The stored columns, without those that solving adds."""
        dropped = {*self.drop, "cell_type"} if "dungeon" in self.drop else self.drop
        return {
            name: column
            for name, column in all_columns(self.recipe, self.encoding).items()
            if name not in dropped
        }

    def check(self) -> None:
        """Refuse options that make sense alone, but not together."""
        feasibility.check(self.recipe)
        if "dungeon" in self.drop and not self.recipe.is_built_in:
            raise UsageError(
                f"The dungeons of {option('generator')} are always stored, since reading an output never runs its "
                f"function. Leave out {option('drop', 'dungeon')}."
            )
        optional = [name for name in all_columns(self.recipe, self.encoding) if name not in ALWAYS]
        if unknown := [name for name in self.drop if name not in optional]:
            raise UsageError(
                f"{option('drop')} takes {listed(optional)} here, not {listed(map(quoted, unknown))}."
            )
        if self.extras and not self.solve:
            raise UsageError(
                f"{option('extras')} adds labels to solved dungeons. Pass {option('solve', True)} as well."
            )
        if self.split and not self.solve:
            raise UsageError(
                f"{option('split')} adds a column to solved dungeons. Pass {option('solve', True)} as well."
            )
        for name in self.extras:
            if LABELS[name].needs_file:
                raise UsageError(
                    f"{option('extras', name)} names an input file, and generate has none. Use the id column."
                )


Settings: TypeAlias = SolveSettings | GenerateSettings


def difference(stored: Settings, wanted: Settings) -> str:
    """Describe how the stored settings differ from the wanted ones, for a message."""
    if type(stored) is not type(wanted):
        return "generate, not solve" if isinstance(stored, GenerateSettings) else "solve, not generate"
    old, new = _as_options(stored), _as_options(wanted)
    had, lacked = _differing_options(old, new), _differing_options(new, old)
    if had and lacked:
        return f"made with {had}, not {lacked}"
    return f"made with {had}" if had else f"made without {lacked}"


def _differing_options(options: dict[str, object], others: dict[str, object]) -> str:
    """Return the options whose values differ from those in `others`, as the user would type them."""
    differing = [(name, value) for name, value in options.items() if others.get(name) != value]
    return " ".join(option(name, _as_typed(value)) for name, value in differing)


def _as_options(settings: Settings) -> dict[str, object]:
    """Return the options that give these settings, except those that have their default."""
    values = msgspec.structs.asdict(settings)
    recipe = values.pop("recipe", None)
    values = (recipe.as_options() if recipe else {}) | values
    values["split"] = tuple(f"{side}={share}" for side, share in settings.split)
    if values.get("keep") == ():  # () keeps no column, while None keeps all
        values["keep"] = ""
    defaults = {field.name: field.default for field in msgspec.structs.fields(settings)}
    defaults |= {"encoding": ENCODING.default, "solve": False}  # the stored format has other defaults
    return {name: value for name, value in values.items() if value not in ((), defaults.get(name))}


def _as_typed(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, tuple) else value
