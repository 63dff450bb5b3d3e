"""A recipe. Receipts hold it, so its fields and their defaults are a stored format: add, never change."""

import msgspec
import numpy as np

from dungeon_batch import codes
from dungeon_batch.errors import UsageError
from dungeon_batch.spelling import option

ROUND_CELLS = 2**21  # drawn at a time


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True):
    """With an id, all that a generated dungeon depends on. Each field is an option; ranges include both ends."""

    seed: int
    rows: tuple[int, int]
    cols: tuple[int, int]
    cells: tuple[int, int]
    traps: tuple[float, ...] = ()
    potions: tuple[float, ...] = ()
    min_hp: tuple[int, int] | None = None
    generator: str | None = None  # the name of a user's function

    @property
    def title(self) -> str:
        return "the recipe"

    @property
    def is_built_in(self) -> bool:
        """Whether the recipe alone rebuilds its dungeons. Those of a user's function can only be read from a part."""
        return self.generator is None

    @property
    def has_shares(self) -> bool:
        return bool(self.traps or self.potions)

    @property
    def mean_cells(self) -> float:
        return sum(self.rows) * sum(self.cols) / 4

    @property
    def cell_dtype(self) -> np.dtype:
        """The narrowest type that holds the cells."""
        low, high = self.cells
        signed = map(np.dtype, ("int8", "int16", "int32"))
        return next(dtype for dtype in signed if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max)

    @property
    def batch_rows(self) -> int:
        """How many dungeons to draw at a time."""
        return min(int(ROUND_CELLS / self.mean_cells) + 1, 2**15)

    def check(self) -> None:
        """Refuse options that make sense alone, but not together."""
        most_traps, most_potions = max(self.traps, default=0), max(self.potions, default=0)
        if self.rows[1] * self.cols[1] > codes.MAX_CELLS:
            raise UsageError(
                f"A dungeon has at most {codes.MAX_CELLS:,} cells. Lower {option('rows')} or {option('cols')}."
            )
        if most_traps + most_potions > 1 + 1e-12:
            raise UsageError(
                f"{option('traps', most_traps)} and {option('potions', most_potions)} add up to more than 1. "
                "Lower one."
            )
        if most_traps and self.cells[0] >= 0:
            raise UsageError(f"{option('traps')} needs negative cells. Start {option('cells')} below 0.")
        if most_potions and self.cells[1] <= 0:
            raise UsageError(f"{option('potions')} needs positive cells. End {option('cells')} above 0.")
