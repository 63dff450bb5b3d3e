"""The batch: many dungeons in flat arrays, which is the form that all kernels take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dungeon_batch import codes
from dungeon_batch.engine import buffers
from dungeon_batch.engine.buffers import offsets_of
from dungeon_batch.engine.jit.compiling import Array, kernel


def _nothing_more(d: int, code: int) -> str:
    return ""


@dataclass(frozen=True)
class Batch:
    """Many dungeons. Dungeon `d` is row-major in `cells` from `starts[d]`. A rejected one has a code and 0 rows."""

    cells: Array  # int8, int16 or int32
    starts: Array  # this and the next two are int64
    rows: Array
    cols: Array
    codes: Array  # uint8
    explainer: Callable[[int, int], str] = _nothing_more  # from a dungeon and its code; called only on demand

    @staticmethod
    def of(cells: Array, starts: Array, rows: Array, cols: Array, found: Array | None = None) -> "Batch":
        """Build a batch, converting the arrays' types. `found` has each dungeon's error code."""
        if found is None:
            found = np.zeros(len(starts), np.uint8)
        elif found.any():
            starts, rows, cols = (np.where(found == codes.OK, each, 0) for each in (starts, rows, cols))
        starts, rows, cols = (np.require(each, np.int64, ["C", "A", "W"]) for each in (starts, rows, cols))
        return Batch(buffers.read_only(cells), starts, rows, cols, found.astype(np.uint8, copy=False))

    @staticmethod
    def rejected(found: Array) -> "Batch":
        nothing = np.zeros(len(found), np.int64)
        return Batch.of(np.empty(0, np.int16), nothing, nothing, nothing, found)

    @staticmethod
    def merged(found: Array, pieces: Sequence[tuple[Array, "Batch"]]) -> "Batch":
        """Combine (positions, batch) pairs into one batch. Other positions keep their code in `found`."""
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
        explainers = [(where, piece.explainer) for where, piece in pieces]

        def explainer(d: int, code: int) -> str:
            return "".join(
                explain(int(place), code)
                for where, explain in explainers
                for place in np.flatnonzero(where == d)
            )

        cells = np.concatenate([piece.cells for _, piece in pieces])
        return Batch.of(cells, starts, rows, cols, found).explained_by(explainer)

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

    def rejecting(self, found: Array) -> "Batch":
        """Return the batch with these error codes added. Of two codes, the larger wins."""
        worst = np.maximum(self.codes, found)
        return Batch.of(self.cells, self.starts, self.rows, self.cols, worst).explained_by(self.explainer)

    def explained_by(self, explainer: Callable[[int, int], str]) -> "Batch":
        return replace(self, explainer=explainer)

    def explanation(self, d: int) -> str:
        """Return the details of a rejection, such as the place in the text, or "" if there are none."""
        return self.explainer(int(d), int(self.codes[d]))

    def rejection(self, d: int) -> str:
        """Return a rejected dungeon's code and explanation, for a message."""
        return codes.explain(self.codes[d], self.explanation(d))

    def take(self, where: Array) -> "Batch":
        """Return the chosen dungeons, copied so that their cells are contiguous."""
        counts = self.counts[where]
        cells = np.empty(int(counts.sum()), self.cells.dtype)
        buffers.gather(self.cells, self.starts[where], counts, cells)
        taken = Batch.of(
            cells, offsets_of(counts)[:-1], self.rows[where], self.cols[where], self.codes[where]
        )
        places, explainer = np.arange(len(self))[where], self.explainer
        return taken.explained_by(lambda d, code: explainer(int(places[d]), code))

    def stored_by_column(self, which: Array) -> "Batch":
        """Return the batch with the dungeons in the mask converted from column-major order."""
        if not which.any():
            return self
        cells = self.cells.copy()
        _to_row_major(self.cells, self.starts[which], self.rows[which], self.cols[which], cells)
        return Batch.of(cells, self.starts, self.rows, self.cols, self.codes)

    def array(self, d: int) -> Array:
        """Return a copy of one dungeon as a 2-D array."""
        own = self.cells[self.starts[d] : self.starts[d] + self.counts[d]]
        return own.reshape(self.rows[d], self.cols[d]).copy()

    def grid(self, d: int) -> list[list[int]]:
        """Return one dungeon as nested Python lists."""
        grid: list[list[int]] = self.array(d).tolist()
        return grid


def flag(where: Array, code: int) -> Array:
    """Return an array with `code` where the mask is set, and OK elsewhere."""
    return where.astype(np.uint8) * np.uint8(code)


@kernel
def _to_row_major(cells: Array, starts: Array, rows: Array, cols: Array, turned: Array) -> None:
    """Write column-major grids to `turned` in row-major order."""
    for d in range(len(starts)):
        for i in range(rows[d]):
            for j in range(cols[d]):
                turned[starts[d] + i * cols[d] + j] = cells[starts[d] + j * rows[d] + i]
