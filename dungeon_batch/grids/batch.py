"""The batch: many dungeons in flat arrays, which is the form that all kernels take.

The functions below it convert stored numbers to a batch's cells and shapes, with an error code for each invalid one,
and convert grids back to Arrow's nested lists.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.engine import buffers
from dungeon_batch.engine.buffers import offsets_of
from dungeon_batch.engine.jit.compiling import Array, kernel

Cells = tuple[Array, Array | None]  # the cells, and an error code for each, or None if all are valid
UNKNOWN_SIDE = -1
NESTED_TYPE = pa.list_(pa.list_(pa.int32()))


def _no_details(d: int, code: int) -> str:
    return ""


@dataclass(frozen=True)
class Batch:
    """Many dungeons. Dungeon `d` is row-major in `cells` from `starts[d]`. A rejected one has a code and 0 rows."""

    cells: Array  # int8, int16 or int32
    starts: Array  # this and the next two are int64
    rows: Array
    cols: Array
    codes: Array  # uint8
    explainer: Callable[[int, int], str] = _no_details  # gives the details for a dungeon's index and code

    @staticmethod
    def of(cells: Array, starts: Array, rows: Array, cols: Array, errors: Array | None = None) -> "Batch":
        """Build a batch, converting the arrays' types. `errors` has each dungeon's code."""
        if errors is None:
            errors = np.zeros(len(starts), np.uint8)
        elif errors.any():
            starts, rows, cols = (np.where(errors == codes.OK, each, 0) for each in (starts, rows, cols))
        starts, rows, cols = (np.require(each, np.int64, ["C", "A", "W"]) for each in (starts, rows, cols))
        return Batch(buffers.read_only(cells), starts, rows, cols, errors.astype(np.uint8, copy=False))

    @staticmethod
    def checked(cells: Cells, starts: Array, rows: Array, cols: Array, errors: Array) -> "Batch":
        """Build a batch from converted cells, and reject each dungeon that has an invalid one."""
        values, faults = cells
        return Batch.of(values, starts, rows, cols, np.maximum(errors, worst_faults(faults, starts)))

    @staticmethod
    def rejected(errors: Array) -> "Batch":
        """Build a batch of dungeons that are all rejected, with these codes."""
        nothing = np.zeros(len(errors), np.int64)
        return Batch.of(np.empty(0, np.int16), nothing, nothing, nothing, errors)

    @staticmethod
    def merged(errors: Array, pieces: Sequence[tuple[Array, "Batch"]]) -> "Batch":
        """Combine (positions, batch) pairs into one batch. Other positions keep their code in `errors`."""
        if not pieces:
            return Batch.rejected(errors)
        if len(pieces[0][0]) == len(errors):
            return pieces[0][1]
        starts, rows, cols = np.zeros((3, len(errors)), np.int64)
        errors, base = errors.copy(), 0
        for where, piece in pieces:
            starts[where], rows[where], cols[where] = piece.starts + base, piece.rows, piece.cols
            errors[where] = piece.codes
            base += len(piece.cells)
        explainers = [(where, piece.explainer) for where, piece in pieces]

        def explainer(d: int, code: int) -> str:
            return "".join(
                explain(int(place), code)
                for where, explain in explainers
                for place in np.flatnonzero(where == d)
            )

        cells = np.concatenate([piece.cells for _, piece in pieces])
        return Batch.of(cells, starts, rows, cols, errors).explained_by(explainer)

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

    def rejecting(self, errors: Array) -> "Batch":
        """Return the batch with these error codes added. Of two codes, the larger wins."""
        worst = np.maximum(self.codes, errors)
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

    def to_row_major(self, which: Array) -> "Batch":
        """Return the batch with the dungeons in the mask, which are column-major, made row-major."""
        if not which.any():
            return self
        cells = self.cells.copy()
        _to_row_major(self.cells, self.starts[which], self.rows[which], self.cols[which], cells)
        return Batch.of(cells, self.starts, self.rows, self.cols, self.codes)

    def array(self, d: int) -> Array:
        """Return a copy of one dungeon as a 2-D array."""
        cells = self.cells[self.starts[d] : self.starts[d] + self.counts[d]]
        return cells.reshape(self.rows[d], self.cols[d]).copy()

    def grid(self, d: int) -> list[list[int]]:
        """Return one dungeon as nested Python lists."""
        grid: list[list[int]] = self.array(d).tolist()
        return grid


def flag(where: Array, code: int) -> Array:
    """Return an array with `code` where the mask is set, and OK elsewhere."""
    return where.astype(np.uint8) * np.uint8(code)


@kernel
def _to_row_major(cells: Array, starts: Array, rows: Array, cols: Array, result: Array) -> None:
    """Write column-major grids to `result` in row-major order."""
    for d in range(len(starts)):
        for i in range(rows[d]):
            for j in range(cols[d]):
                result[starts[d] + i * cols[d] + j] = cells[starts[d] + j * rows[d] + i]


def cells_from_numpy(values: Array) -> Cells:
    """Convert numbers of any type to cells of at most 32 bits."""
    values = np.require(values, values.dtype.newbyteorder("="), ["C", "A"])
    if values.dtype.kind == "i":
        if values.itemsize <= 2:
            return values, None
        values = buffers.read_only(values)
        cells = np.empty(len(values), np.int16)  # the solver is fastest on int16
        if buffers.narrow(values, cells):
            return cells, None
        if values.itemsize == 4:
            return values, None
    if values.dtype.kind == "f":
        values = values.astype(np.promote_types(values.dtype, np.float64), copy=False)
    with np.errstate(invalid="ignore"):
        cells = values.astype(np.int32)
        if (cells == values).all():
            return cells, None
        faults = flag(cells != values, codes.OUT_OF_RANGE)
        if values.dtype.kind == "f":
            faults[~np.isfinite(values) | (values != np.floor(values))] = codes.NOT_INTEGER
    return cells, faults


def cells_from_arrow(values: pa.Array) -> Cells:
    """Convert an Arrow array of numbers, which may hold nulls, to cells."""
    values = buffers.plain(values)
    if pa.types.is_decimal(values.type) or pa.types.is_null(values.type):
        cells, faults = _from_decimals(values)
    else:
        cells, faults = cells_from_numpy(buffers.numbers(values))
    if values.null_count:
        faults = np.maximum(flag(buffers.nulls(values), codes.NULL_CELL), 0 if faults is None else faults)
    return cells, faults


def _from_decimals(values: pa.Array) -> Cells:
    try:
        return cells_from_numpy(buffers.numbers(values.cast(pa.int64())))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # Arrow does not say which value was not whole
        return cells_from_numpy(np.array([as_float(value or 0) for value in values.to_pylist()]))


def as_float(value: int | float | Decimal) -> float:
    """Return a float that gets the same error code as the value, and equals it if it is a valid cell."""
    try:
        whole = int(value)
    except (ValueError, OverflowError):  # NaN and the infinities
        return 0.5
    return float(max(-(2**32), min(whole, 2**32))) if whole == value else 0.5


def worst_faults(faults: Array | None, starts: Array) -> Array:
    """Return the largest cell code of each dungeon. A dungeon's cells end where the next one's start."""
    worst = np.zeros(len(starts), np.uint8)
    if faults is not None:
        bad = np.flatnonzero(faults)
        np.maximum.at(worst, np.searchsorted(starts, bad, side="right") - 1, faults[bad])
    return worst


def sides_of(column: pa.Array) -> Array:
    """Return heights or widths as int64, capped at MAX_CELLS + 1. A value that is not a count is UNKNOWN_SIDE."""
    column = buffers.bare(column)
    if buffers.is_string(column.type):  # a hive key
        import pyarrow.compute as pc  # slow to load

        column = column.cast(pa.large_string())
        column = pc.if_else(pc.match_substring_regex(column, "^[0-9]+$"), column, None).cast(pa.float64())
    if pa.types.is_null(column.type):
        return np.full(len(column), UNKNOWN_SIDE)
    if pa.types.is_decimal(column.type):
        column = pa.array([None if v is None else as_float(v) for v in column.to_pylist()], pa.float64())
    values = buffers.numbers(column)
    if values.dtype.kind == "f":
        values = np.where(values == np.floor(values), values.astype(np.float64), UNKNOWN_SIDE)
    elif values.dtype != np.uint64:
        values = values.astype(np.int64)
    counts: Array = np.maximum(
        np.minimum(values, codes.MAX_CELLS + 1), 0 if values.dtype.kind == "u" else UNKNOWN_SIDE
    )
    counts = counts.astype(np.int64, copy=False)
    if column.null_count:
        counts[buffers.nulls(column)] = UNKNOWN_SIDE
    return counts


def shape_faults(rows: Array, cols: Array, stored: Array, item_size: int = 1) -> Array:
    """Return each dungeon's error code, from comparing its stated shape with its `stored` items or bytes."""
    claimed = rows * cols
    unknown = (rows < 0) | (cols < 0)
    errors = flag(unknown | (claimed * item_size != stored), codes.SHAPE_MISMATCH)
    errors[(claimed == 0) & (errors == codes.OK)] = codes.EMPTY
    errors[(claimed > codes.MAX_CELLS) & ~unknown] = codes.TOO_LARGE
    return errors


def nested_lists(values: Array, rows: Array, cols: Array, valid: Array | None = None) -> pa.Array:
    """Return grids that are stored back to back in `values` as a column of nested lists."""
    grids = offsets_of(rows)
    lines = np.empty(grids[-1] + 1, np.int32)
    _line_offsets(rows, cols, lines)
    return buffers.from_lists(buffers.from_lists(buffers.from_numbers(values), lines), grids, valid)


@kernel
def _line_offsets(rows: Array, cols: Array, offsets: Array) -> None:
    """Fill `offsets` with the start of each row of these grids, and the end of the last."""
    line = start = 0
    for d in range(len(rows)):
        line_starts, width = offsets[line : line + rows[d]], cols[d]
        for i in range(len(line_starts)):
            line_starts[i] = start + i * width
        line, start = line + rows[d], start + rows[d] * width
    offsets[line] = start
