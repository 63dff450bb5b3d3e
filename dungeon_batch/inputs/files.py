"""An input file as planning knows it, and how it is cut into pieces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from msgspec import structs

from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.store import Entry
from dungeon_batch.engine.storage.versions import UNKNOWN
from dungeon_batch.grids.layout import Layout
from dungeon_batch.inputs.formats.format import Block, Implied, Numbering, Outline, Piece, schema_of
from dungeon_batch.outputs.receipts import Scan, Source
from dungeon_batch.settings import SolveSettings

_SOURCE_FILE, _SOURCE_ROW = "source_file", "source_row"  # as the label `source` names them


@dataclass(frozen=True, slots=True)
class InputFile:
    source: Source
    schema: Schema  # the stored columns, then the implied ones; files of one schema share the object
    implied: Implied
    blocks: tuple[Block, ...]
    layout: Layout | None = None  # once its dungeons are found
    notes: int = 0  # as `Outline.notes`

    @property
    def is_stamped(self) -> bool:
        """Whether its store gives a sign of every change."""
        return not self.source.stamp.startswith(UNKNOWN)

    @staticmethod
    def of(
        entry: Entry, keys: tuple[tuple[str, str | None], ...], format: str, outline: Outline
    ) -> "InputFile":
        """A stored column wins over a hive key of its name, and both over a numbering."""
        arrow, numbering = outline.schema.arrow, outline.numbering
        stored = {name.lower() for name in arrow.names}
        constants = tuple((name, value) for name, value in keys if name.lower() not in stored)
        for name, _ in constants:
            arrow = arrow.append(pa.field(name, pa.string()))
        if numbering and numbering.name.lower() in map(str.lower, arrow.names):
            numbering = None
        if numbering:
            arrow = arrow.append(pa.field(numbering.name, pa.int64()))
        rows = sum(block.rows for block in outline.blocks)
        source = Source(entry.path, entry.size, entry.version, rows, keys, format, stamp=entry.stamp)
        schema = Schema(arrow, outline.schema.int96)
        return InputFile(source, schema, Implied(constants, numbering), outline.blocks, notes=outline.notes)

    @staticmethod
    def scanned(
        entry: Entry, keys: tuple[tuple[str, str | None], ...], format: str, scan: Scan, traced: bool = True
    ) -> "InputFile":
        """With `traced`, rows that have no column beside their dungeon say where they came from."""
        stored, rows = schema_of(scan), max(sum(scan.blocks), 1)
        blocks = tuple(Block(count, scan.size * count // rows) for count in scan.blocks)
        if traced and len(stored) == 1:
            outline = Outline(Schema(stored), blocks, Numbering(_SOURCE_ROW, 0, 1))
            constants = tuple((dict(keys) | {_SOURCE_FILE: entry.path}).items())
            file = InputFile.of(entry, constants, format, outline)
        else:
            file = InputFile.of(entry, keys, format, Outline(Schema(stored), blocks))
        return replace(file, source=structs.replace(file.source, keys=keys, scan=scan))

    def pieces(self, wanted: Sequence[bool] | None = None, target: float = float("inf")) -> Iterator[Piece]:
        """Runs of the wanted blocks (or all) that have rows, each as near to `target` bytes as whole blocks allow."""
        taken = [block.rows > 0 and (wanted is None or wanted[k]) for k, block in enumerate(self.blocks)]
        start = first_row = 0
        while start < len(taken):
            rows, size, stop = self.blocks[start].rows, self.blocks[start].size, start + 1
            if taken[start]:
                while stop < len(taken) and taken[stop] and size + self.blocks[stop].size // 2 < target:
                    rows += self.blocks[stop].rows
                    size += self.blocks[stop].size
                    stop += 1
                yield Piece(self.source, self.implied, range(start, stop), first_row, rows, size)
            start, first_row = stop, first_row + rows


@dataclass(frozen=True, slots=True)
class Failure:
    """An input file or a partition that could not be done."""

    path: str
    message: str
    damaged: bool


def path_columns(source: Source, settings: SolveSettings, output: pa.Schema) -> list[str]:
    """Return the output's columns in which the job, and not the file, has put the file's path."""
    names = [settings.prefix + _SOURCE_FILE] if "source" in settings.extras else []
    if source.scan and len(schema_of(source.scan)) == 1:
        names += [name for name in output.names if name.lower() == _SOURCE_FILE and name not in names]
    return names


def distinct(files: Sequence[InputFile]) -> list[InputFile]:
    """The first file of each schema."""
    firsts: dict[int, InputFile] = {}
    for file in files:
        firsts.setdefault(id(file.schema), file)
    return list(firsts.values())


def deciding_the_schema(files: Sequence[InputFile]) -> list[InputFile]:
    """A file with no rows often has made-up types, so it has a say only if all are so."""
    return distinct([file for file in files if file.source.rows] or files)
