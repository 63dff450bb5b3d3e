"""A recipe. Receipts hold it, so its fields and their defaults are a stored format: add, never change."""

from statistics import fmean

import msgspec
import numpy as np
import xxhash

from dungeon_batch.spelling import option

ROUND_CELLS, BATCH_ROWS = 2**21, 2**15  # drawn at a time


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True):
    """With an id, all that a generated dungeon depends on. Ranges include both ends."""

    seed: int
    rows: tuple[int, int]
    cols: tuple[int, int]
    cells: tuple[int, int]
    traps: tuple[float, ...] = ()
    potions: tuple[float, ...] = ()
    min_hp: tuple[int, int] | None = None
    generator: str | None = None  # the name of a user's function
    square: bool = False  # from `size`: an id's width is its height
    row_list: tuple[int, ...] = ()  # the heights to choose from, if not all in `rows`
    col_list: tuple[int, ...] = ()
    target_hp: tuple[int, int] | None = None
    hard: tuple[str, ...] = ()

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
    def redraws(self) -> bool:
        """Whether a grid may be thrown away."""
        return bool(self.min_hp or self.hard or (self.target_hp and self.has_shares))

    @property
    def key(self) -> int:
        """Of the random stream. A recipe that release 1.0 could write has its seed; any other shares nothing."""
        if self == Recipe(self.seed, self.rows, self.cols, self.cells, self.traps, self.potions, self.min_hp):
            return self.seed
        return xxhash.xxh3_64_intdigest(msgspec.json.encode(self))

    @property
    def mean_cells(self) -> float:
        low, high = self.rows
        if self.square and self.row_list:
            return fmean(side**2 for side in self.row_list)
        if self.square:  # the square of the mean, and the variance
            return ((low + high) / 2) ** 2 + ((high - low + 1) ** 2 - 1) / 12
        return fmean(self.row_list or self.rows) * fmean(self.col_list or self.cols)

    @property
    def cell_dtype(self) -> np.dtype:
        """The narrowest type that holds the cells."""
        low, high = self.cells
        signed = map(np.dtype, ("int8", "int16", "int32"))
        return next(dtype for dtype in signed if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max)

    @property
    def batch_rows(self) -> int:
        """How many dungeons to draw at a time."""
        return min(int(ROUND_CELLS / self.mean_cells) + 1, BATCH_ROWS)

    def as_options(self) -> dict[str, object]:
        """By the names of the options that make this recipe, with ranges as they are typed."""
        values = msgspec.structs.asdict(self)
        for name in ("rows", "cols", "cells", "min_hp", "target_hp"):
            values[name] = values[name] and _range_text(values[name])
        values["rows"] = values.pop("row_list") or values["rows"]
        values["cols"] = values.pop("col_list") or values["cols"]
        if values.pop("square"):
            values["size"] = values.pop("rows")
            del values["cols"]
        if not self.is_built_in:  # the function decides these
            del values["rows"], values["cols"], values["cells"]
        return values

    def spelt(self, name: str) -> str:
        """A range, or `hard`, as the user would type it."""
        return option(name, ",".join(self.hard) if name == "hard" else _range_text(getattr(self, name)))


def _range_text(ends: tuple[int, int]) -> str:
    return ":".join(map(str, dict.fromkeys(ends)))
