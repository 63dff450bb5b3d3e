"""The dungeons behind the rows of a part: rebuilt from the recipe, or read from the part or its input."""

from collections.abc import Iterator

import pyarrow as pa

from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.decode import decode
from dungeon_batch.grids.layout import Layout, detect
from dungeon_batch.inputs.opening import reopen
from dungeon_batch.inputs.reading import FileState, rows_at, state_of
from dungeon_batch.kernels.jit import Array
from dungeon_batch.outputs.output import Part
from dungeon_batch.outputs.receipts import GenerateReceipt, SolveReceipt, Source
from dungeon_batch.recipes.draw import draw
from dungeon_batch.stores.registry import Stores


def why_unreachable(stores: Stores, part: Part) -> str | None:
    """Why a part's dungeons cannot be had, if they cannot."""
    receipt = part.receipt
    if isinstance(receipt, GenerateReceipt) or receipt.holds_dungeons:
        return None
    source = part.moved_to or receipt.source
    if (state := state_of(stores, source)) is FileState.SAME:
        return None
    return f"{source.path} is {state}, and the output did not keep its dungeons"


def dungeons_at(stores: Stores, part: Part, rows: Array) -> Iterator[tuple[Array, Batch]]:
    """The dungeons at sorted rows of a part, some at a time, each batch with its rows."""
    receipt = part.receipt
    if isinstance(receipt, SolveReceipt):
        if receipt.holds_dungeons:
            return _read(stores, part.file, receipt.layout, 0, rows)
        return _read(stores, part.moved_to or receipt.source, receipt.layout, receipt.first_row, rows)
    if receipt.origin.is_built_in:
        return _rebuilt(receipt, rows)
    schema = pa.schema((name, column.type) for name, column in receipt.settings.columns.items())
    return _read(stores, part.file, detect(schema, "dungeon", receipt.origin.cell_dtype.name), 0, rows)


def _rebuilt(receipt: GenerateReceipt, rows: Array) -> Iterator[tuple[Array, Batch]]:
    recipe = receipt.origin
    for first in range(0, len(rows), recipe.batch_rows):
        chosen = rows[first : first + recipe.batch_rows]
        yield chosen, draw(recipe, receipt.start + chosen).batch


def _read(
    stores: Stores, source: Source, layout: Layout, first: int, rows: Array
) -> Iterator[tuple[Array, Batch]]:
    for chosen in rows_at(stores, reopen(stores, source), layout.columns, first + rows):
        yield chosen.rows - first, decode(chosen.table, layout).take(chosen.places)
