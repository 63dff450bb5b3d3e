"""The dungeons behind the rows of a part: rebuilt from the recipe, or read from the part or its input."""

from collections.abc import Iterator

import numpy as np

from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.decode import decode
from dungeon_batch.inputs.opening import reopen
from dungeon_batch.inputs.reading import FileState, rows_at, state_of
from dungeon_batch.kernels.jit import Array
from dungeon_batch.outputs.output import Part
from dungeon_batch.outputs.receipts import GenerateReceipt, Receipt
from dungeon_batch.recipes.draw import draw
from dungeon_batch.stores.registry import Stores


def why_unreachable(stores: Stores, receipt: Receipt) -> str | None:
    """Why a part's dungeons cannot be had, if they cannot."""
    if isinstance(receipt, GenerateReceipt) or receipt.holds_dungeons:
        return None
    if (state := state_of(stores, receipt.source)) is FileState.SAME:
        return None
    return f"{receipt.source.path} is {state}, and the output did not keep its dungeons"


def dungeons_at(stores: Stores, part: Part, rows: Array) -> Iterator[tuple[Array, Batch]]:
    """The dungeons at sorted rows of a part, some at a time, each batch with its rows."""
    receipt = part.receipt
    if isinstance(receipt, GenerateReceipt):
        recipe = receipt.settings.recipe
        for some in np.split(rows, range(recipe.batch_rows, len(rows), recipe.batch_rows)):
            if len(some):
                yield some, draw(recipe, receipt.start + some).batch
        return
    source, first = (
        (part.file, 0) if receipt.holds_dungeons else (part.moved_to or receipt.source, receipt.first_row)
    )
    for chosen in rows_at(stores, reopen(stores, source), receipt.layout.columns, first + rows):
        yield chosen.rows - first, decode(chosen.table, receipt.layout).take(chosen.places)
