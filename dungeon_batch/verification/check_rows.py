"""Check a part's rows: redraw generated ones, certify every answer, and recompute a sample in plain Python."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dungeon_batch import codes
from dungeon_batch.engine import buffers
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.errors import quoted
from dungeon_batch.generation.draw import draw
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.decode import decode
from dungeon_batch.grids.layout import Layout
from dungeon_batch.outputs.receipts import GenerateReceipt, Receipt
from dungeon_batch.solver.added_columns import AddedColumns, split_borders
from dungeon_batch.solver.labels.catalogue import LABELS
from dungeon_batch.verification import certificate
from dungeon_batch.verification.read_rows import PartRows
from dungeon_batch.verification.reference import plain_decoding, plain_dp, plain_labels
from dungeon_batch.verification.reference.plain_dp import Grid

# As Python objects, a cell of a tall grid takes some hundred bytes.
MOST_PLAIN_CELLS = 2**18
_MOST_PLAIN_BYTES = 2**22  # of a rejected row, which has no cells to count


class WrongPart(Exception):
    """A part holds a wrong value. The message continues the sentence "The part is wrong ..."."""


@dataclass(slots=True)
class Proof:
    """Checks the rows of one part, and raises WrongPart at the first fault."""

    receipt: Receipt
    too_large: int = 0

    def check(self, batch: PartRows, sample: Array) -> None:
        if batch.location.recipe:
            dungeons = self._redrawn(batch)
        elif batch.location.layout:
            dungeons = decode(batch.given, batch.location.layout)
            if isinstance(self.receipt, GenerateReceipt):
                _check_ids_and_shapes(batch, dungeons, self.receipt.start)
        else:
            return
        if added := self.receipt.settings.added:
            _certify(batch, dungeons, added.prefix)
        first, stop = np.searchsorted(sample, [batch.rows[0], batch.rows[-1] + 1])
        for place in np.searchsorted(batch.rows, sample[first:stop]).tolist():
            if self._is_too_large(batch, dungeons, place):
                self.too_large += 1
            else:
                self._recompute(batch, dungeons, place)

    def _redrawn(self, batch: PartRows) -> Batch:
        """Draw the rows again from the recipe, compare the stored columns, and return the dungeons."""
        assert isinstance(self.receipt, GenerateReceipt)
        drawn = draw(self.receipt.settings.recipe, self.receipt.start + batch.rows)
        for name, column in self.receipt.settings.columns.items():
            if not batch.stored[name].equals(column.make(drawn).cast(column.type)):
                raise WrongPart(f"in column {name}: it is not what the recipe gives")
        return drawn.batch

    def _is_too_large(self, batch: PartRows, dungeons: Batch, place: int) -> bool:
        if dungeons.codes[place] and batch.location.layout:
            value = buffers.plain(batch.given[batch.location.layout.column].slice(place, 1))
            return bool(value.nbytes > _MOST_PLAIN_BYTES)
        return bool(dungeons.counts[place] > MOST_PLAIN_CELLS)

    def _recompute(self, batch: PartRows, dungeons: Batch, place: int) -> None:
        """Decode and solve one row in plain Python, and compare its added columns."""
        location, row = batch.location, int(batch.rows[place])
        grid = codes.NAMES[dungeons.codes[place]] or dungeons.grid(place)
        if location.layout and not _reads_plainly_as(grid, batch.given, location.layout, place):
            raise WrongPart(
                f"in row {row}: plain Python reads another dungeon there than the one that was solved"
            )
        if (added := self.receipt.settings.added) is None:
            return
        route = None
        if location.route_column is not None:
            route = buffers.plain(batch.given[location.route_column].slice(place, 1))
            route = route.cast(pa.large_binary())[0].as_py()
        file = location.segment.source.path if location.segment else ""
        expected = _added_values(added, grid, route, file, row + location.shift)
        if location.lacks_routes:
            del expected[added.prefix + "route_hp"]
        for name, value in expected.items():
            if (stored := batch.stored[name][place].as_py()) != value:
                raise WrongPart(
                    f"in row {row}: {name} says {quoted(stored)[:60]}, and the reference gives {quoted(value)[:60]}"
                )


def _check_ids_and_shapes(batch: PartRows, dungeons: Batch, first_id: int) -> None:
    """Check the id and shape columns of a custom generator's rows. `verify` never runs the generator itself."""
    for name, values in {"id": first_id + batch.rows, "rows": dungeons.rows, "cols": dungeons.cols}.items():
        if not np.array_equal(buffers.numbers(batch.stored[name].fill_null(-1)), values):
            raise WrongPart(f"in column {name}: it does not fit the dungeons")


def _certify(batch: PartRows, dungeons: Batch, prefix: str) -> None:
    """Check every row's `min_hp` with the certificate, and its `error` against the decoder's code."""
    answers, errors = batch.stored[prefix + "min_hp"], batch.stored[prefix + "error"]
    unanswered = buffers.nulls(answers)
    proved = certificate.proved(*dungeons.grids, buffers.numbers(answers)) & ~unanswered
    right = np.where(dungeons.codes == codes.OK, proved, unanswered) & (_codes_of(errors) == dungeons.codes)
    if right.all():
        return
    place = int(np.argmin(right))
    values = answers[place].as_py(), errors[place].as_py()
    stated = " and ".join(str(value) for value in values if value is not None) or "nothing"
    if code := dungeons.codes[place]:
        truth = f"but the row is {codes.NAMES[code]}"
    elif dungeons.counts[place] <= MOST_PLAIN_CELLS:
        truth = f"and the reference gives {plain_dp.min_hp(dungeons.grid(place))}"
    else:
        truth = "which is not the dungeon's answer"
    raise WrongPart(f"in row {batch.rows[place]}: it says {stated}, {truth}")


def _codes_of(errors: pa.Array) -> Array:
    """Return the code of each error name, or -1 for an unknown name."""
    if errors.null_count == len(errors):
        return np.full(len(errors), codes.OK)
    return buffers.numbers(pc.index_in(errors, pa.array([None, *codes.NAMES[1:]])).fill_null(-1))


def _reads_plainly_as(grid: Grid | str, given: pa.RecordBatch, layout: Layout, place: int) -> bool:
    """Return True if the reference decoder gives this grid, or this error name, for the row."""
    try:
        row = {name: given[name][place].as_py() for name in layout.columns}
    except UnicodeDecodeError:  # Parquet's strings need not be valid, but Python's must
        return True
    return plain_decoding.grid_of(row, layout, given.schema) == grid


def _added_values(
    added: AddedColumns, grid: list[list[int]] | str, route: bytes | None, file: str, row: int
) -> dict[str, object]:
    if not isinstance(grid, str):
        return recomputed(added, grid, route=route, file=file, row=row)
    # A rejected row has only its source labels. They do not depend on the grid, so a dummy will do.
    kept = {added.prefix + name for label in LABELS.values() if label.needs_file for name in label.columns}
    values = recomputed(added, [[0]], route=None, file=file, row=row)
    return {name: value if name in kept else None for name, value in values.items()}


def recomputed(
    added: AddedColumns, grid: list[list[int]], *, route: str | bytes | None, file: str, row: int
) -> dict[str, object]:
    """Return one dungeon's value in each added column but `error` and the timing, by the plain definitions."""
    dungeon = plain_labels.Dungeon(grid, file, row)
    values: dict[str, object] = {"min_hp": dungeon.need[0][0]}
    for name in added.labels:
        values.update(zip(LABELS[name].columns, getattr(plain_labels, name)(dungeon), strict=True))
    if added.route_column is not None:
        steps = route.decode(errors="replace") if isinstance(route, bytes) else route
        values["route_hp"] = None if steps is None else dungeon.health_needed(steps)
    if added.split:
        values["split"] = added.split[plain_labels.side_of(dungeon, split_borders(added.split))][0]
    return {added.prefix + name: value for name, value in values.items()}
