"""Decide which of an output's parts a new run may keep, and refuse where removing one would lose results."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from dungeon_batch.errors import DungeonBatchError, listed, quoted
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.receipts import SEAL, Origin, Receipt, Source, origin_after
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import Settings, difference
from dungeon_batch.spelling import option


def same_job(contents: Contents, output: str, settings: Settings, overwrite: bool) -> list[Receipt]:
    """The parts that were made with these settings."""
    if contents.foreign:
        raise DungeonBatchError(
            f"{output} holds {listed(map(quoted, contents.foreign), most=5)}, which dungeon-batch did not write "
            f"there and will never remove. Choose an empty directory for {option('output')}, or move those "
            "files away."
        )
    for file in contents.files.values():
        if file.record.settings != settings and not overwrite:
            raise DungeonBatchError(
                f"{output} holds results of another job ({difference(file.record.settings, settings)}). "
                f"Choose another {option('output')}, or pass {option('overwrite', True)}."
            )
    return [receipt for receipt in contents.receipts if receipt.settings == settings]


def by_origin(receipts: Iterable[Receipt], moves: Mapping[Source, Source]) -> dict[Origin, list[Receipt]]:
    grouped: dict[Origin, list[Receipt]] = defaultdict(list)
    for receipt in sorted(receipts, key=lambda receipt: receipt.first_row):
        grouped[origin_after(receipt, moves)].append(receipt)
    return grouped


def consistent(
    contents: Contents, receipts: Iterable[Receipt], schema: Schema, moves: Mapping[Source, Source]
) -> list[Receipt]:
    """Without the parts of another schema, or that overlap an earlier one, as after merging two outputs."""
    kept = []
    fitting = (receipt for receipt in receipts if contents.files[receipt.name].schema.same_columns(schema))
    for of_one_origin in by_origin(fitting, moves).values():
        end = 0
        for receipt in of_one_origin:
            if receipt.first_row >= end:
                kept.append(receipt)
                end = receipt.first_row + receipt.rows
    return kept


def all_but(contents: Contents, kept: Iterable[Receipt]) -> list[str]:
    """The names of our parts, readable or not, that are not kept."""
    return sorted({*contents.files, *contents.damaged} - {SEAL} - {receipt.name for receipt in kept})
