"""The options that affect a job's results, a field for each.

Receipts hold them and part names hash them, so the fields, their order and their defaults are a stored format.
Add a field at the end, with a default that means what earlier releases did.
"""

from collections.abc import Sequence
from typing import TypeAlias

import msgspec

from dungeon_batch.errors import DungeonBatchError, UsageError, listed, option, quoted
from dungeon_batch.generation import limits
from dungeon_batch.generation.draw import ALWAYS, GeneratedColumn, all_columns
from dungeon_batch.generation.recipe import Recipe
from dungeon_batch.options import DEFAULTS
from dungeon_batch.solver.added_columns import AddedColumns, Sides
from dungeon_batch.solver.labels.catalogue import LABELS


class SolveSettings(msgspec.Struct, frozen=True, omit_defaults=True):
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
        return [
            *filter(None, (self.column, self.route_column)),
            *(self.keep or ()),
            *self.drop,
            *self.partition_by,
        ]

    def keeps(self, column: str) -> bool:
        """Whether the output has this column of the input."""
        return column in self.partition_by or (
            column not in self.drop if self.keep is None else column in self.keep
        )

    def stores(self, column: str) -> bool:
        """Whether the parts hold this column of the input, and not their directories."""
        return self.keeps(column) and column not in self.partition_by

    def check_choice(self, columns: Sequence[str]) -> None:
        """A misspelt `keep` would lose a column in silence."""
        keyword, chosen = ("drop", self.drop) if self.keep is None else ("keep", self.keep)
        if unknown := [name for name in chosen if name not in columns]:
            raise DungeonBatchError(
                f"{option(keyword)} names {listed(map(quoted, unknown))}, which the input does not have. "
                f"Its columns are: {listed(columns, most=50)}."
            )


class GenerateSettings(msgspec.Struct, frozen=True, omit_defaults=True):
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
        """What is stored of each dungeon, before the columns that solving adds."""
        dropped = {*self.drop, "cell_type"} if "dungeon" in self.drop else self.drop
        return {
            name: column
            for name, column in all_columns(self.recipe, self.encoding).items()
            if name not in dropped
        }

    def check(self) -> None:
        """Refuse options that make sense alone, but not together."""
        limits.check(self.recipe)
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
    """How the stored settings differ from the wanted ones, for a message."""
    if type(stored) is not type(wanted):
        return "generate, not solve" if isinstance(stored, GenerateSettings) else "solve, not generate"
    old, new = _as_options(stored), _as_options(wanted)
    had, lacked = _spelt(old, unless=new), _spelt(new, unless=old)
    if had and lacked:
        return f"made with {had}, not {lacked}"
    return f"made with {had}" if had else f"made without {lacked}"


def _spelt(options: dict[str, object], unless: dict[str, object]) -> str:
    differing = [(name, value) for name, value in options.items() if unless.get(name) != value]
    return " ".join(option(name, _as_typed(value)) for name, value in differing)


def _as_options(settings: Settings) -> dict[str, object]:
    """The options that make these settings, without those that are left out."""
    values = msgspec.structs.asdict(settings)
    recipe = values.pop("recipe", None)
    values = (recipe.as_options() if recipe else {}) | values
    values["split"] = tuple(f"{side}={share}" for side, share in settings.split)
    if values.get("keep") == ():  # no column, where None is every column
        values["keep"] = ""
    return {name: value for name, value in values.items() if value not in ((), DEFAULTS[name])}


def _as_typed(value: object) -> object:
    return ",".join(map(str, value)) if isinstance(value, tuple) else value
