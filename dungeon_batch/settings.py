"""The choices that affect a job's results. Receipts hold them, so their fields and defaults are a format."""

from collections.abc import Sequence

import msgspec

from dungeon_batch import codes, options
from dungeon_batch.errors import DungeonBatchError, UsageError, listed, quoted
from dungeon_batch.options import Names, Range, Shares

LARGEST_ANSWER = 2**55 + 1  # a corridor of MAX_CELLS worst traps


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True):
    """With an id, all that a generated dungeon depends on. Ranges include both ends."""

    seed: int
    rows: tuple[int, int]
    cols: tuple[int, int]
    cells: tuple[int, int]
    traps: tuple[float, ...] = ()
    potions: tuple[float, ...] = ()
    min_hp: tuple[int, int] | None = None

    @property
    def mean_cells(self) -> float:
        return sum(self.rows) * sum(self.cols) / 4


class Settings(msgspec.Struct, frozen=True, omit_defaults=True):
    """Each field is named after its flag."""

    recipe: Recipe | None = None
    encoding: str | None = None
    solve: bool = True
    column: str | None = None
    cell_type: str | None = None
    keep: tuple[str, ...] | None = None
    drop: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    route_column: str | None = None
    prefix: str = ""
    no_timing: bool = False

    def keeps(self, column: str) -> bool:
        return column not in self.drop if self.keep is None else column in self.keep

    def check_choice(self, columns: Sequence[str]) -> None:
        """A misspelt --keep would lose a column in silence."""
        flag, chosen = ("--drop", self.drop) if self.keep is None else ("--keep", self.keep)
        if unknown := [name for name in chosen if name not in columns]:
            raise DungeonBatchError(
                f"{flag} names {listed(map(quoted, unknown))}, which the input does not have. "
                f"Its columns are: {listed(columns, most=50)}."
            )

    def difference(self, wanted: "Settings") -> str:
        """How these differ from the wanted settings, for a message."""
        if (self.recipe is None) != (wanted.recipe is None):
            return "generate, not solve" if self.recipe else "solve, not generate"
        pairs = [(self.recipe, wanted.recipe), (self, wanted)] if self.recipe else [(self, wanted)]
        return "; ".join(
            f"{name} {quoted(getattr(old, name))}, not {quoted(getattr(new, name))}"
            for old, new in pairs
            for name in old.__struct_fields__
            if name != "recipe" and getattr(old, name) != getattr(new, name)
        )


def chosen_extras(extras: Names) -> tuple[str, ...]:
    chosen = [options.choice("--with", name, options.EXTRAS) for name in options.names("--with", extras)]
    return tuple(name for name in options.EXTRAS if name in chosen)


def for_solving(
    *,
    column: str | None,
    cell_type: str | None,
    keep: Names,
    drop: Names,
    extras: Names,
    route_column: str | None,
    prefix: str,
    no_timing: bool,
) -> Settings:
    if keep is not None and drop:
        raise UsageError("--keep and --drop exclude each other. Pass one of them.")
    return Settings(
        column=options.text("--column", column),
        cell_type=None if cell_type is None else options.choice("--cell-type", cell_type, options.CELL_TYPES),
        keep=None if keep is None else tuple(sorted(options.names("--keep", keep))),
        drop=tuple(sorted(options.names("--drop", drop))),
        extras=chosen_extras(extras),
        route_column=options.text("--route-column", route_column),
        prefix=options.text("--prefix", prefix) or "",
        no_timing=bool(no_timing),
    )


def make_recipe(
    *, seed: int, rows: Range, cols: Range, cells: Range, traps: Shares, potions: Shares, min_hp: Range | None
) -> Recipe:
    recipe = Recipe(
        seed=options.whole("--seed", seed, 0, 2**64 - 1),
        rows=options.span("--rows", rows, 1, codes.MAX_CELLS),
        cols=options.span("--cols", cols, 1, codes.MAX_CELLS),
        cells=options.span("--cells", cells, codes.CELL_MIN, codes.CELL_MAX),
        traps=options.shares("--traps", traps),
        potions=options.shares("--potions", potions),
        min_hp=None if min_hp is None else options.span("--min-hp", min_hp, 1, LARGEST_ANSWER),
    )
    most_traps, most_potions = max(recipe.traps, default=0), max(recipe.potions, default=0)
    if recipe.rows[1] * recipe.cols[1] > codes.MAX_CELLS:
        raise UsageError(f"A dungeon has at most {codes.MAX_CELLS:,} cells. Lower --rows or --cols.")
    if most_traps + most_potions > 1 + 1e-12:
        raise UsageError(
            f"--traps {most_traps} and --potions {most_potions} add up to more than 1. Lower one."
        )
    if most_traps and recipe.cells[0] >= 0:
        raise UsageError("--traps needs negative cells. Start --cells below 0.")
    if most_potions and recipe.cells[1] <= 0:
        raise UsageError("--potions needs positive cells. End --cells above 0.")
    return recipe
