"""A plan is data: what is done, what is to do, and what must go."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from dungeon_batch.grids.layout import Layout
from dungeon_batch.inputs.files import Failure
from dungeon_batch.inputs.formats.format import Piece
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.receipts import (
    Origin,
    Receipt,
    SolveReceipt,
    Source,
    generated_part_name,
    solved_part_name,
)
from dungeon_batch.recipes.by_function import Shipped
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import GenerateSettings, Settings, SolveSettings


@dataclass(frozen=True, slots=True)
class FilePartition:
    """A piece of an input file to solve."""

    settings: SolveSettings
    piece: Piece
    layout: Layout
    old_answers: tuple[str, ...] = ()  # columns to pass over, if the file is a part that is carried over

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

    @property
    def size(self) -> int:
        return self.piece.size

    def __str__(self) -> str:
        if self.origin.format == "parquet":
            return f"{self.origin.path}, row groups {self.span.start} to {self.span[-1]}"
        return f"{self.origin.path}, rows {self.first_row} to {self.first_row + self.rows - 1}"


@dataclass(frozen=True, slots=True)
class IdPartition:
    """A range of ids to generate."""

    settings: GenerateSettings
    span: range
    function: Shipped | None = None  # the user's, if the recipe names one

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


@dataclass(frozen=True, slots=True)
class CarriedPartition:
    """A part whose input is gone, to be made anew from the dungeons that it holds."""

    settings: SolveSettings
    old: SolveReceipt
    path: str  # of the old part
    size: int

    @property
    def name(self) -> str:
        return solved_part_name(self.settings, self.old.source, self.old.start)

    @property
    def origin(self) -> Source:
        return self.old.source

    @property
    def span(self) -> range:
        return range(self.old.start, self.old.stop)

    @property
    def first_row(self) -> int:
        return self.old.first_row

    @property
    def rows(self) -> int:
        return self.old.rows

    def __str__(self) -> str:
        return f"{self.path}, which holds results of {self.origin.path}"


Partition: TypeAlias = FilePartition | CarriedPartition | IdPartition


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    settings: Settings
    schema: Schema
    totals: dict[Origin, int]  # the rows that each origin has in the finished output
    reused: list[Receipt]
    stale: list[str]  # the parts to remove first; those that are carried over go last
    partitions: Sequence[Partition]
    archived: Sequence[Source] = ()  # no longer inputs, but their results stay
    moves: Mapping[Source, Source] = field(default_factory=dict)  # as `Contents.moves`
    carried: Collection[str] = ()  # as `Contents.carried` will be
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
