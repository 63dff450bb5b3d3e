"""The recipe of a dataset, and how options make one.

Receipts hold a recipe and its JSON is hashed, so its fields, their order and their defaults are a stored format.
Add a field at the end, with a default that means what earlier releases did.
"""

from statistics import fmean
from typing import TypeAlias, TypedDict

import msgspec
import numpy as np
import xxhash

from dungeon_batch import codes
from dungeon_batch.checks import DEFAULT_CELLS, DEFAULT_SIDE, Lengths
from dungeon_batch.errors import option

Bounds: TypeAlias = tuple[int, int]  # a range that includes both ends

ROUND_CELLS, BATCH_ROWS = 2**21, 2**15  # drawn at a time


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True):
    """Everything that a generated dungeon depends on, besides its id."""

    seed: int
    rows: Bounds
    cols: Bounds
    cells: Bounds
    traps: tuple[float, ...] = ()
    potions: tuple[float, ...] = ()
    min_hp: Bounds | None = None
    generator: str | None = None  # the name of a user's function
    square: bool = False  # from `size`: an id's width is its height
    row_list: tuple[int, ...] = ()  # the heights to choose from, if not all in `rows`
    col_list: tuple[int, ...] = ()
    target_hp: Bounds | None = None
    hard: tuple[str, ...] = ()
    cell_list: tuple[Bounds, ...] = ()  # the ranges to choose from; `cells` then spans them all
    # Whether `target_hp` is reached by swapping cells. Older datasets only shift values, which reveals the answer.
    rearranges: bool = False

    @property
    def is_built_in(self) -> bool:
        """Whether the recipe alone rebuilds its dungeons. Those of a user's function are only in the parts."""
        return self.generator is None

    @property
    def cell_ranges(self) -> tuple[Bounds, ...]:
        return self.cell_list or (self.cells,)

    @property
    def filters(self) -> bool:
        """Whether `min_hp` or `hard` throws some grids away."""
        return bool(self.min_hp or self.hard)

    @property
    def key(self) -> int:
        """The Philox key: the seed if only the first seven fields are set, else a hash of the recipe."""
        if self == Recipe(self.seed, self.rows, self.cols, self.cells, self.traps, self.potions, self.min_hp):
            return self.seed
        return xxhash.xxh3_64_intdigest(msgspec.json.encode(self))

    @property
    def mean_cells(self) -> float:
        """The mean number of cells in a dungeon."""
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
        """Return the options that make this recipe, with ranges as they are typed."""
        values = msgspec.structs.asdict(self)
        for name in ("rows", "cols", "min_hp", "target_hp"):
            values[name] = values[name] and span_text(values[name])
        values["rows"] = values.pop("row_list") or values["rows"]
        values["cols"] = values.pop("col_list") or values["cols"]
        values["cells"] = ",".join(f"{low}:{high}" for low, high in self.cell_list) or span_text(self.cells)
        del values["cell_list"], values["rearranges"]
        if values.pop("square"):
            values["size"] = values.pop("rows")
            del values["cols"]
        if not self.is_built_in:  # the function decides these
            del values["rows"], values["cols"], values["cells"]
        return values

    def spelt(self, name: str) -> str:
        """Return one of the recipe's options as the user would type it."""
        value = self.as_options()[name]
        return option(name, ",".join(map(str, value)) if isinstance(value, tuple) else value)


def span_text(span: Bounds) -> str:
    """Return a range as it is typed: "4:8", or "4" if the ends are equal."""
    return ":".join(map(str, dict.fromkeys(span)))


class GridFields(TypedDict):
    """The fields of a recipe that say which shapes and cells its grids may have."""

    rows: Bounds
    row_list: tuple[int, ...]
    cols: Bounds
    col_list: tuple[int, ...]
    square: bool
    cells: Bounds
    cell_list: tuple[Bounds, ...]


def grid_fields(
    size: Lengths | None,
    rows: Lengths | None,
    cols: Lengths | None,
    cells: tuple[Bounds, ...] | None,
    is_built_in: bool,
) -> GridFields:
    """Return the fields that the checked options of these names give, with defaults for those left out."""
    if is_built_in:
        sides, default_cells = Lengths((DEFAULT_SIDE, DEFAULT_SIDE)), DEFAULT_CELLS
    else:  # a user's function may give any shapes and any cells
        sides, default_cells = Lengths((1, codes.MAX_CELLS)), (codes.CELL_MIN, codes.CELL_MAX)
    rows, cols, ranges = rows or size or sides, cols or size or sides, cells or (default_cells,)
    lows, highs = zip(*ranges, strict=True)
    return GridFields(
        rows=rows.span,
        row_list=rows.listed,
        cols=cols.span,
        col_list=cols.listed,
        square=size is not None,
        cells=(min(lows), max(highs)),
        cell_list=ranges if len(ranges) > 1 else (),
    )


def settled(asked: Recipe, seed: int, generator: str | None, stored: Recipe | None) -> Recipe:
    """Return the recipe with its seed, the name of the user's function if any, and its way of reaching a target.

    `stored` is the recipe of the parts already in the output. A dataset goes on with the way that it began with.
    """
    shifting = msgspec.structs.replace(asked, seed=seed, generator=generator)
    if stored == shifting:
        return shifting
    return msgspec.structs.replace(shifting, rearranges=asked.target_hp is not None)
