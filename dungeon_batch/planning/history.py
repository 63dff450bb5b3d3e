"""Results whose input is gone: with `on_missing="keep"` they stay, whatever else changes."""

from collections.abc import Sequence

import pyarrow as pa

from dungeon_batch.errors import DungeonBatchError, listed, quoted
from dungeon_batch.inputs.files import InputFile
from dungeon_batch.inputs.formats.format import Implied
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.receipts import SolveReceipt, Source
from dungeon_batch.planning.plan import CarriedPartition
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import SolveSettings
from dungeon_batch.spelling import option


def cover(source: Source, receipts: Sequence[SolveReceipt]) -> list[SolveReceipt]:
    """Parts that hold the source's rows once each, from row 0 as far as they go. Of rivals, the earlier wins."""
    starting_at: dict[int, SolveReceipt] = {}
    for receipt in receipts:
        starting_at.setdefault(receipt.first_row, receipt)
    chosen, row = [], 0
    while row < source.rows and row in starting_at:
        chosen.append(starting_at.pop(row))
        row += chosen[-1].rows
    return chosen


def is_whole(source: Source, receipts: Sequence[SolveReceipt]) -> bool:
    return sum(receipt.rows for receipt in cover(source, receipts)) == source.rows


def incomplete(output: str, source: Source, receipts: Sequence[SolveReceipt]) -> DungeonBatchError:
    rows = sum({receipt.first_row: receipt.rows for receipt in receipts}.values())
    return DungeonBatchError(
        f"{output} holds {rows:,} of the {source.rows:,} rows of {source.path}, which is no longer an input. "
        f"Put the file back to finish it, or pass {option('on_missing', 'drop')}."
    )


def as_inputs(contents: Contents, receipts: Sequence[SolveReceipt]) -> list[InputFile]:
    """For working out the output's schema: a file for each schema that the parts have without their answers."""
    models = {id(contents.files[receipt.name].schema): receipt for receipt in receipts}
    files = []
    for receipt in models.values():
        schema, added = contents.files[receipt.name].schema, receipt.settings.added.schema.names
        kept = pa.schema([field for field in schema.arrow if field.name not in added], schema.arrow.metadata)
        files.append(InputFile(receipt.source, Schema(kept, schema.int96), Implied((), None), ()))
    return files


def carried(
    output: str, contents: Contents, receipt: SolveReceipt, settings: SolveSettings
) -> CarriedPartition:
    """The work of making an old part anew from the dungeons that it holds."""
    entry, names = contents.files[receipt.name].entry, contents.files[receipt.name].schema.arrow.names
    needed = (
        [settings.column]
        if settings.column not in (None, receipt.settings.column)
        else receipt.layout.columns
    )
    stored = {name.lower() for name in names if name not in receipt.settings.added.schema.names}
    if lacking := [name for name in (*needed, settings.route_column) if name and name.lower() not in stored]:
        raise DungeonBatchError(
            f"The results of {receipt.source.path} in {output} cannot be carried over to the new settings or "
            f"schema: the file is no longer an input, and they were stored without {listed(map(quoted, lacking))}. "
            f"Put the file back, choose another {option('output')}, or pass {option('on_missing', 'drop')} to "
            "remove them."
        )
    return CarriedPartition(settings, receipt, entry.path, entry.size)
