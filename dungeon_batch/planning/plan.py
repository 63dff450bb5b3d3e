"""A plan is data: what is done, what is to do, and what must go."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from dungeon_batch.grids.layout import Layout
from dungeon_batch.inputs.files import Failure
from dungeon_batch.inputs.formats.format import Piece
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.receipts import Origin, Receipt, Source, generated_part_name, solved_part_name
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import GenerateSettings, Settings, SolveSettings


@dataclass(frozen=True, slots=True)
class FilePartition:
    """A piece of an input file to solve."""

    settings: SolveSettings
    piece: Piece
    layout: Layout

    @property
    def name(self) -> str:
        return solved_part_name(self.settings, self.piece.source, self.span.start)

    @property
    def origin(self) -> Source:
        return self.piece.source

    @property
    def span(self) -> range:
        return self.piece.blocks

    @property
    def first_row(self) -> int:
        return self.piece.first_row

    @property
    def rows(self) -> int:
        return self.piece.rows

    def __str__(self) -> str:
        return f"{self.origin.path}, row groups {self.span.start} to {self.span[-1]}"


@dataclass(frozen=True, slots=True)
class IdPartition:
    """A range of ids to generate."""

    settings: GenerateSettings
    span: range

    @property
    def name(self) -> str:
        return generated_part_name(self.settings, self.span.start)

    @property
    def origin(self) -> Recipe:
        return self.settings.recipe

    @property
    def first_row(self) -> int:
        return self.span.start

    @property
    def rows(self) -> int:
        return len(self.span)

    def __str__(self) -> str:
        return f"ids {self.span.start} to {self.span[-1]}"


Partition: TypeAlias = FilePartition | IdPartition


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    settings: Settings
    schema: Schema
    totals: dict[Origin, int]  # the rows that each origin has in the finished output
    reused: list[Receipt]
    stale: list[str]  # the names of the parts to remove
    partitions: Sequence[Partition]
    unreadable: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Planner(Protocol):
    def plan(self, contents: Contents, cores: int) -> Plan:
        """Or refuse, if the job would lose results that the output holds."""


def gaps(done: Iterable[Receipt], total: int) -> Iterator[range]:
    """The rows below `total` that the receipts, which must not overlap, leave uncovered."""
    at = 0
    for first, rows in [*sorted((receipt.first_row, receipt.rows) for receipt in done), (total, 0)]:
        if first > at:
            yield range(at, first)
        at = first + rows
