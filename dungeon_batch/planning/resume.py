"""Decide which of an output's parts a new run may keep, and refuse where removing one would lose results."""

from collections import defaultdict
from collections.abc import Iterable

from dungeon_batch.errors import DungeonBatchError, listed, quoted
from dungeon_batch.outputs.claim import SEAL, Contents
from dungeon_batch.outputs.receipts import Receipt, Source
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import Settings


def same_job(contents: Contents, output: str, settings: Settings, overwrite: bool) -> list[Receipt]:
    """The parts that were made with these settings."""
    if contents.foreign:
        raise DungeonBatchError(
            f"{output} holds {listed(map(quoted, contents.foreign), most=5)}, which dungeon-batch did not write "
            "there and will never remove. Choose an empty directory for --output, or move those files away."
        )
    for file in contents.files.values():
        if file.record.settings != settings and not overwrite:
            difference = file.record.settings.difference(settings)
            raise DungeonBatchError(
                f"{output} holds results of another job ({difference}). "
                "Choose another --output, or pass --overwrite."
            )
    return [receipt for receipt in contents.receipts if receipt.settings == settings]


def by_source(receipts: Iterable[Receipt]) -> dict[Source | None, list[Receipt]]:
    grouped = defaultdict(list)
    for receipt in sorted(receipts, key=lambda receipt: receipt.first_row):
        grouped[receipt.source].append(receipt)
    return grouped


def consistent(contents: Contents, receipts: Iterable[Receipt], schema: Schema) -> list[Receipt]:
    """Without the parts of another schema, or that overlap an earlier one, as after merging two outputs."""
    kept = []
    for own in by_source(r for r in receipts if contents.files[r.name].schema.same_columns(schema)).values():
        end = 0
        for receipt in own:
            if receipt.first_row >= end:
                kept.append(receipt)
                end = receipt.first_row + receipt.rows
    return kept


def all_but(contents: Contents, kept: Iterable[Receipt]) -> list[str]:
    """The names of our parts, readable or not, that are not kept."""
    return sorted({*contents.files, *contents.damaged} - {SEAL} - {receipt.name for receipt in kept})
