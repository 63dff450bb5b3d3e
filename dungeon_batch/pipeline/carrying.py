"""An old part as the input of a new one."""

import msgspec

from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.inputs.layouts import with_layouts
from dungeon_batch.inputs.letter_case import respelt_as
from dungeon_batch.inputs.opening import reopen
from dungeon_batch.outputs.contents import own_file
from dungeon_batch.outputs.output import Part
from dungeon_batch.outputs.receipts import SolveReceipt, Source
from dungeon_batch.planning.plan import CarriedPartition, FilePartition
from dungeon_batch.schemas import Schema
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
    column = old.layout.column if settings.column in (None, old.settings.column) else settings.column
    described = respelt_as(reopen(stores, part.file), [*schema.arrow.names, *old.layout.columns, column])
    layout = old.layout
    same_reading = (column, settings.cell_type, settings.header) == (
        layout.column,
        old.settings.cell_type,
        old.settings.header,
    )
    if not same_reading or old.format == 1:  # format 1 knew no headers
        (described,) = with_layouts(stores, [described], msgspec.structs.replace(settings, column=column))
        assert described.layout
        layout = described.layout
    (piece,) = described.pieces()
    return FilePartition(settings, piece, layout, tuple(old.settings.added.schema.names))
