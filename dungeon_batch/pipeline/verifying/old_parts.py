"""What release 1.0 may have misread, as far as one part and its input show."""

from dataclasses import replace

import numpy as np

from dungeon_batch.errors import DungeonBatchError, quoted
from dungeon_batch.grids import buffers, headers
from dungeon_batch.inputs.files import InputFile
from dungeon_batch.inputs.layouts import first_rows
from dungeon_batch.inputs.reading import FileState
from dungeon_batch.outputs.output import Part
from dungeon_batch.outputs.receipts import SolveReceipt
from dungeon_batch.pipeline.verifying import stretches
from dungeon_batch.pipeline.verifying.proofs import Wrong
from dungeon_batch.pipeline.verifying.stretches import Evidence
from dungeon_batch.schemas import PARQUET_TYPE, note
from dungeon_batch.spelling import option
from dungeon_batch.stores.registry import Stores

_ODD = np.uint64(0x9E3779B97F4A7C15)  # scatters the rows' numbers


def is_old(part: Part) -> bool:
    return isinstance(part.receipt, SolveReceipt) and part.receipt.format == 1


def redo() -> str:
    return (
        f"Release 1.0 wrote this. Solve the input again into a new {option('output')}: "
        "a run into this one would reuse the part."
    )


def as_read_today(stores: Stores, part: Part, evidence: Evidence, state: FileState | None) -> Evidence:
    """The evidence with the header that `solve` would find now. Raises Wrong if the part is not what it would make."""
    file = evidence.part
    if part.input and state is FileState.SAME:
        file = stretches.open_input(stores, part.input)  # refuses a footer whose counts lose rows
        _compare_with_input(evidence.part, file)
    if not (evidence.layout and evidence.layout.holds_text):
        return evidence
    try:
        layout = headers.settled(evidence.layout, first_rows(stores, file, evidence.layout), "auto")
    except DungeonBatchError as error:
        if type(error) is not DungeonBatchError:
            raise
        raise Wrong(
            f"if its texts have a header, which was taken for cells. {str(error).rstrip('.')}"
        ) from None
    if layout == evidence.layout:  # it may still reject the texts that could have a header
        return replace(evidence, layout=layout)
    raise Wrong(f"in its texts: the size or labels before them were taken for cells (see {option('header')})")


def _compare_with_input(part: InputFile, file: InputFile) -> None:
    path, names = file.source.path, file.schema.arrow.names
    kept = {name.lower(): name for name in names if name in part.schema.arrow.names}
    for name in part.schema.arrow.names:
        if name not in names and name.lower() in kept:
            raise Wrong(f"in its columns: {quoted(name)} and {quoted(kept[name.lower()])} should be one")
    for name in kept.values():
        if note(file.schema.arrow.field(name), PARQUET_TYPE) and not note(
            part.schema.arrow.field(name), PARQUET_TYPE
        ):
            raise Wrong(
                f"in its column {quoted(name)}, which has lost the Parquet type that it has in {path}"
            )


def checksum(stores: Stores, receipt: SolveReceipt, part: InputFile) -> int:
    """Of the answers and their rows in the input. Those of an input's parts add up, modulo 2^64."""
    name, row, total = receipt.settings.prefix + "min_hp", receipt.first_row, 0
    for table in stretches.tables(stores, part, [name], range(receipt.rows)):
        answers = buffers.numbers(table[name].fill_null(0)).astype(np.uint64)
        weights = (np.arange(len(table), dtype=np.uint64) + np.uint64(row + 1)) * _ODD
        total += int((answers * (weights ^ weights >> np.uint64(32))).sum())
        row += len(table)
    return total
