"""An old part as the input of a new one."""

from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.grids.decode import decode
from dungeon_batch.grids.layout import Layout, choose_column
from dungeon_batch.inputs import reading
from dungeon_batch.inputs.files import InputFile
from dungeon_batch.inputs.formats.format import Piece, Request
from dungeon_batch.inputs.layouts import with_layouts
from dungeon_batch.inputs.letter_case import respelt_as
from dungeon_batch.inputs.opening import reopen
from dungeon_batch.outputs.contents import own_file
from dungeon_batch.outputs.output import Part
from dungeon_batch.outputs.receipts import SolveReceipt, Source
from dungeon_batch.planning.plan import CarriedPartition, FilePartition
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import SolveSettings
from dungeon_batch.spelling import option
from dungeon_batch.stores.registry import Stores


def as_input(stores: Stores, partition: CarriedPartition, schema: Schema) -> FilePartition:
    """The part as it is now: where only the schema widens, an earlier try of this task may have replaced it."""
    store = stores.of(partition.path)
    entry = store.stat(partition.path)
    file = own_file(store, entry, {}) if entry else None
    if file is None or not isinstance(old := file.record, SolveReceipt):
        raise DungeonBatchError(f"{partition.path} has changed or gone since the job was planned.")
    part = Part(Source(file.entry.path, file.entry.size, file.entry.version, old.rows), old)
    if not part.is_unaltered(store):
        raise DungeonBatchError(
            f"{partition.path} is altered, so its results cannot be carried over. Restore it, put its input back, "
            f"or pass {option('on_missing', 'drop')}."
        )
    settings = partition.settings
    names = [*schema.arrow.names, *old.layout.columns, *filter(None, [settings.column])]
    described = respelt_as(reopen(stores, part.file), names)
    (piece,) = described.pieces()
    layout = old.layout
    reads_otherwise = _how_to_read(settings) != _how_to_read(old.settings)
    if reads_otherwise or old.format == 1:  # format 1 knew no headers
        layout = _layout_found_again(stores, described, old, settings)
    if reads_otherwise and layout != old.layout:
        _refuse_losing_answers(stores, piece, old.layout, layout)
    return FilePartition(settings, piece, layout, tuple(old.settings.added.schema.names))


def _how_to_read(settings: SolveSettings) -> tuple[str | None, ...]:
    return settings.column, settings.cell_type, settings.header


def _layout_found_again(
    stores: Stores, part: InputFile, old: SolveReceipt, settings: SolveSettings
) -> Layout:
    """As it would be found in the input: without the old answers, and the nulls of other files' columns."""
    (piece,) = part.pieces()
    stored = set(part.schema.arrow.names) - set(old.settings.added.schema.names)
    own = set(old.layout.columns)
    for batch in reading.batches(stores, piece, Request(stored - own)):
        own.update(name for name in batch.schema.names if batch[name].null_count < len(batch))
    schema = pa.schema(field for field in part.schema.arrow if field.name in own)

    column = settings.column or old.layout.column
    if settings.column is None and old.settings.column is not None:
        with suppress(DungeonBatchError):  # where no column stands out, the one that was named stays
            column = choose_column(schema, None)
    (file,) = with_layouts(
        stores,
        [replace(part, schema=Schema(schema))],
        msgspec.structs.replace(settings, column=column, route_column=None),
    )
    assert file.layout
    return file.layout


def _refuse_losing_answers(stores: Stores, piece: Piece, before: Layout, after: Layout) -> None:
    """A flag that is meant for newer files must not turn history into rejects. A right one may find a few."""
    answered = lost = 0
    for batch in reading.batches(stores, piece, Request({*before.columns, *after.columns})):
        had_answer = decode(batch, before).codes == codes.OK
        answered += int(np.count_nonzero(had_answer))
        lost += int(np.count_nonzero(had_answer & (decode(batch, after).codes != codes.OK)))
    if lost > answered / 2:
        raise DungeonBatchError(
            f"The new settings would reject {lost:,} of its {answered:,} solved rows, so it is not carried over. "
            f"Go back to the old {option('column')}, {option('cell_type')} and {option('header')}, and solve the "
            f"files that need others into another {option('output')}."
        )
