"""The one form in which dungeons reach the kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dungeon_batch import codes
from dungeon_batch.kernels import arrays, dp
from dungeon_batch.kernels.jit import Array


@dataclass(frozen=True)
class Batch:
    """Dungeon `d` lies row by row in `cells` from `starts[d]`. A rejected one has a code and no rows."""

    cells: Array  # int8, int16 or int32
    starts: Array  # this and the next two are int64
    rows: Array
    cols: Array
    codes: Array  # uint8

    @staticmethod
    def of(cells: Array, starts: Array, rows: Array, cols: Array, found: Array | None = None) -> "Batch":
        if found is None:
            found = np.zeros(len(starts), np.uint8)
        elif found.any():
            starts, rows, cols = (np.where(found == codes.OK, each, 0) for each in (starts, rows, cols))
        # Numba compiles again for each kind of array, so there is one kind.
        cells = np.require(cells, requirements=["C", "A"]).view()
        cells.flags.writeable = False
        starts, rows, cols = (np.require(each, np.int64, ["C", "A", "W"]) for each in (starts, rows, cols))
        return Batch(cells, starts, rows, cols, found.astype(np.uint8, copy=False))

    @staticmethod
    def rejected(found: Array) -> "Batch":
        nothing = np.zeros(len(found), np.int64)
        return Batch.of(np.empty(0, np.int16), nothing, nothing, nothing, found)

    @staticmethod
    def merged(found: Array, pieces: Sequence[tuple[Array, "Batch"]]) -> "Batch":
        """Put each piece's dungeons at its positions. Positions that no piece has keep their code in `found`."""
        if not pieces:
            return Batch.rejected(found)
        if len(pieces[0][0]) == len(found):
            return pieces[0][1]
        starts, rows, cols = np.zeros((3, len(found)), np.int64)
        found, base = found.copy(), 0
        for where, piece in pieces:
            starts[where], rows[where], cols[where] = piece.starts + base, piece.rows, piece.cols
            found[where] = piece.codes
            base += len(piece.cells)
        return Batch.of(np.concatenate([piece.cells for _, piece in pieces]), starts, rows, cols, found)

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def counts(self) -> Array:
        counts: Array = self.rows * self.cols
        return counts

    @property
    def grids(self) -> tuple[Array, Array, Array, Array]:
        """The first four arguments of most kernels."""
        return self.cells, self.starts, self.rows, self.cols

    def min_hps(self) -> Array:
        """Each dungeon's answer; 0 for a rejected one."""
        return dp.solve(*self.grids)

    def rejecting(self, found: Array) -> "Batch":
        return Batch.of(self.cells, self.starts, self.rows, self.cols, np.maximum(self.codes, found))

    def take(self, where: Array) -> "Batch":
        """The chosen dungeons, copied to lie one after another."""
        counts = self.counts[where]
        cells = np.empty(int(counts.sum()), self.cells.dtype)
        arrays.gather(self.cells, self.starts[where], counts, cells)
        return Batch.of(cells, offsets_of(counts)[:-1], self.rows[where], self.cols[where], self.codes[where])

    def stored_by_column(self, which: Array) -> "Batch":
        """Correct the dungeons whose cells lie column by column."""
        if not which.any():
            return self
        cells = self.cells.copy()
        arrays.to_row_major(self.cells, self.starts[which], self.rows[which], self.cols[which], cells)
        return Batch.of(cells, self.starts, self.rows, self.cols, self.codes)

    def grid(self, d: int) -> list[list[int]]:
        """One dungeon as Python lists, for the reference and for drawing."""
        own = self.cells[self.starts[d] : self.starts[d] + self.counts[d]]
        grid: list[list[int]] = own.reshape(self.rows[d], self.cols[d]).tolist()
        return grid


def offsets_of(counts: Array) -> Array:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def flag(where: Array, code: int) -> Array:
    """`code` where the mask is set, and OK elsewhere."""
    return where.astype(np.uint8) * np.uint8(code)
