"""The hardest dungeons that a scan found: as a list, and with their routes."""

from collections.abc import Sequence
from itertools import accumulate

from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.inputs.part_dungeons import dungeon_at
from dungeon_batch.outputs.output import Output
from dungeon_batch.reporting.drawing import Walk
from dungeon_batch.reporting.passes import HardRow
from dungeon_batch.results import HardDungeon
from dungeon_batch.views.templates import key_label


def listing(output: Output, hardest: Sequence[HardRow]) -> list[HardDungeon]:
    """Return the hardest dungeons as the entries of `Report.top`."""
    parts = {part.name: part for part in output.parts}
    ends = accumulate((part.receipt.rows for part in output.parts), initial=0)
    first_rows = dict(zip(parts, ends, strict=False))
    return [
        {
            "min_hp": -hard.minus_answer,
            "name": hard.name,
            "row": first_rows[hard.part] + hard.row,
            "origin": output.origin(parts[hard.part], hard.row),
        }
        for hard in hardest
    ]


def walks(stores: Stores, output: Output, hardest: Sequence[HardRow]) -> list[Walk]:
    """Return the dungeons with their routes, leaving out any whose grid was dropped and whose input is gone."""
    parts = {part.receipt.name: part for part in output.parts}
    result = []
    for hard in hardest:
        part = parts[hard.part]
        if not isinstance(batch := dungeon_at(stores, output, part, hard.row), str):
            title = output.origin(part, hard.row) if hard.name is None else key_label(hard.name)
            result.append(Walk.of(title, batch.array(0)))
    return result
