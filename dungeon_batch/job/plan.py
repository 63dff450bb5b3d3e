"""A plan is data: the parts that a run reuses, and the partitions that it has to make into parts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from dungeon_batch.engine.schemas import Schema
from dungeon_batch.errors import DungeonBatchError, listed, option, quoted
from dungeon_batch.file_formats import PARQUET
from dungeon_batch.generation.user_draws import Shipped
from dungeon_batch.grids.layout import Layout
from dungeon_batch.inputs.files import Failure
from dungeon_batch.inputs.formats.format import Piece
from dungeon_batch.outputs.contents import Contents, Part
from dungeon_batch.outputs.receipts import Input, Segment, Source
from dungeon_batch.settings import GenerateSettings, Settings, SolveSettings, difference

T = TypeVar("T")

TASKS_PER_CORE = 8  # so that the last task to finish idles the other cores only briefly
MOST_PARTS = 4_000_000
_SMALLEST, _LARGEST = 2**16, 2**27  # the bytes of a partition, unless the user says otherwise
_FILE_COST, _LARGEST_BUNDLE = 2**17, 2**24  # opening and publishing a file is like reading this many bytes


@dataclass(frozen=True, slots=True)
class InputPiece:
    """Consecutive blocks of an input, which become one segment of a part."""

    input: str  # the id
    piece: Piece
    layout: Layout
    digested: range  # the bytes that this piece adds to the input's digest

    def __str__(self) -> str:
        piece, path = self.piece, self.piece.source.path
        if piece.source.format == PARQUET:
            return f"{path}, row groups {piece.blocks.start} to {piece.blocks[-1]}"
        return f"{path}, rows {piece.first_row} to {piece.first_row + piece.rows - 1}"


@dataclass(frozen=True, slots=True)
class FilePartition:
    """A piece of one input to solve, or several small inputs."""

    settings: SolveSettings
    name: str
    waits: bool  # its part replaces others, so it is published only at the end
    pieces: tuple[InputPiece, ...]

    @property
    def rows(self) -> int:
        return sum(each.piece.rows for each in self.pieces)

    @property
    def size(self) -> int:
        return sum(each.piece.size + _FILE_COST for each in self.pieces) - _FILE_COST

    def __str__(self) -> str:
        first, *others = self.pieces
        return f"{first.piece.source.path} and {len(others):,} more" if others else str(first)


@dataclass(frozen=True, slots=True)
class StoredSegment:
    offset: int  # its first row in the old part
    segment: Segment
    source: Source  # its input, where that is now


@dataclass(frozen=True, slots=True)
class StoredPartition:
    """Rows of an old part that go into a new one, without their input being read."""

    settings: SolveSettings
    name: str
    part: Part
    segments: tuple[StoredSegment, ...]
    solves: bool  # True to solve the dungeons that the part holds again, False to copy its answers
    waits: bool = True

    @property
    def rows(self) -> int:
        return sum(each.segment.rows for each in self.segments)

    @property
    def size(self) -> int:
        return self.part.entry.size

    def __str__(self) -> str:
        paths = listed((each.source.path for each in self.segments), most=3)
        return f"{self.part.entry.path}, which holds results of {paths}"


@dataclass(frozen=True, slots=True)
class IdPartition:
    """A range of ids to generate."""

    settings: GenerateSettings
    name: str
    waits: bool
    ids: range
    function: Shipped | None  # the user's, if the recipe names one

    @property
    def rows(self) -> int:
        return len(self.ids)

    def __str__(self) -> str:
        return f"ids {self.ids.start} to {self.ids[-1]}"


Partition: TypeAlias = FilePartition | StoredPartition | IdPartition


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """What a run will do. Any part that it does not reuse is removed, once the partitions are all done."""

    settings: Settings
    schema: Schema
    reused: list[Part]  # published or waiting, including those that this run has made so far
    partitions: Sequence[Partition]
    inputs: Sequence[Input] = ()  # of the finished output
    # For the journal: the inputs whose results readers see until the swap.
    inputs_meanwhile: Sequence[Input] = ()
    removed: Mapping[str, str] = field(default_factory=dict)  # by id, why an input's results go
    unreadable: Sequence[Failure] = ()
    generator_source: str = ""
    notes: Sequence[str] = ()

    @property
    def rows(self) -> int:
        return sum(part.receipt.rows for part in self.reused) + sum(each.rows for each in self.partitions)

    @property
    def seed(self) -> int | None:
        return self.settings.recipe.seed if isinstance(self.settings, GenerateSettings) else None

    def unused(self, parts: Mapping[str, Part]) -> list[Part]:
        reused = {part.entry.path for part in self.reused}
        return [part for part in parts.values() if part.entry.path not in reused]


def refuse_other_job(contents: Contents, output: str, settings: Settings, overwrite: bool) -> None:
    if contents.foreign:
        raise DungeonBatchError(
            f"{output} holds {listed(map(quoted, contents.foreign), most=5)}, which dungeon-batch did not write "
            f"there and will never remove. Choose an empty directory for {option('output')}, or move those "
            "files away."
        )
    records = [*(part.receipt for part in contents.parts.values()), *filter(None, [contents.seal])]
    for record in () if overwrite else records:
        if record.settings != settings:
            raise DungeonBatchError(
                f"{output} holds results of another job ({difference(record.settings, settings)}). "
                f"Choose another {option('output')}, or pass {option('overwrite', True)}."
            )


def fits(part: Part, settings: Settings, schema: Schema) -> bool:
    return part.receipt.settings == settings and part.schema.same_columns(schema)


def target_size(total: int, cores: int, chosen: int | None) -> int:
    """Return the bytes of work that a partition aims for."""
    return chosen or min(max(total // (cores * TASKS_PER_CORE), _SMALLEST), _LARGEST)


def refuse_too_many(count: int) -> None:
    """Refuse more parts or inputs than the client can hold records of, or a seal can list."""
    if count > MOST_PARTS:
        raise DungeonBatchError(
            f"The output would have {count:,} parts or inputs, and one holds at most {MOST_PARTS:,}. Raise "
            f"{option('partition_size')}, merge small files, or divide the job among several outputs."
        )


def bundled(
    items: Sequence[T], size: Callable[[T], int], cores: int, largest: int = _LARGEST_BUNDLE
) -> Iterator[tuple[T, ...]]:
    """Group work into tasks. Small files share one, since a task costs the scheduler more than they do."""
    most = min(sum(size(item) + _FILE_COST for item in items) // (cores * TASKS_PER_CORE), largest)
    bundle: list[T] = []
    held = 0
    for item in items:
        if bundle and held + size(item) + _FILE_COST > most:
            yield tuple(bundle)
            bundle, held = [], 0
        bundle.append(item)
        held += size(item) + _FILE_COST
    if bundle:
        yield tuple(bundle)


def into_tasks(partitions: Sequence[Partition], cores: int) -> Iterator[tuple[Partition, ...]]:
    """Yield the partitions of each task. Only whole files are bundled, since other partitions fill a task."""
    whole_files: list[FilePartition | StoredPartition] = []
    for partition in partitions:
        if isinstance(partition, IdPartition) or (
            isinstance(partition, FilePartition) and partition.rows < partition.pieces[0].piece.source.rows
        ):
            yield (partition,)
        else:
            whole_files.append(partition)
    yield from bundled(whole_files, lambda partition: partition.size, cores)
