"""Input files as planning sees them: their schemas, blocks and pieces, and the spelling of their columns."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from msgspec import structs

from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.store import Entry
from dungeon_batch.engine.storage.versions import UNKNOWN
from dungeon_batch.file_formats import PARQUET
from dungeon_batch.grids.layout import Layout
from dungeon_batch.inputs.formats.format import Block, Implied, Numbering, Outline, Piece, schema_of
from dungeon_batch.outputs.names import Keys
from dungeon_batch.outputs.receipts import Scan, Source
from dungeon_batch.settings import SolveSettings

_SOURCE_FILE, _SOURCE_ROW = "source_file", "source_row"  # as the label `source` names them


@dataclass(frozen=True, slots=True)
class Listed:
    """A file to read."""

    entry: Entry  # under its real path
    keys: Keys  # from the hive directories above it, or its table's log
    format: str = PARQUET


@dataclass(frozen=True, slots=True)
class InputFile:
    """An input file with its schema and blocks: all that planning needs to know of it."""

    source: Source
    schema: Schema  # the stored columns, then the implied ones; files of one schema share the object
    implied: Implied
    blocks: tuple[Block, ...]
    layout: Layout | None = None  # set by `with_layouts`
    notes: int = 0  # as `Outline.notes`

    @property
    def is_stamped(self) -> bool:
        """Whether the file's stamp changes whenever its bytes do."""
        return not self.source.stamp.startswith(UNKNOWN)

    @staticmethod
    def of(
        entry: Entry, keys: tuple[tuple[str, str | None], ...], format: str, outline: Outline
    ) -> "InputFile":
        """Describe a file from its outline. Of equal names, a stored column wins, then a hive key."""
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
        """Describe a file from its scan. With `traced`, a file of one column gains source_file and source_row."""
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
        """Yield runs of the `wanted` blocks (by default all), each of about `target` bytes. Skip empty blocks."""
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
    """An input file that could not be read, or a partition that failed."""

    path: str
    message: str
    damaged: bool


def path_columns(source: Source, settings: SolveSettings, output: pa.Schema) -> list[str]:
    """Return the output columns that the job has filled with the input file's path."""
    names = [settings.prefix + _SOURCE_FILE] if "source" in settings.extras else []
    if source.scan and len(schema_of(source.scan)) == 1:
        names += [name for name in output.names if name.lower() == _SOURCE_FILE and name not in names]
    return names


def distinct(files: Sequence[InputFile]) -> list[InputFile]:
    """Return the first file of each distinct schema."""
    firsts: dict[int, InputFile] = {}
    for file in files:
        firsts.setdefault(id(file.schema), file)
    return list(firsts.values())


def deciding_the_schema(files: Sequence[InputFile]) -> list[InputFile]:
    """Return one file for each schema. Empty files often have made-up types, so they count only if all are empty."""
    return distinct([file for file in files if file.source.rows] or files)


def unify_column_case(files: Sequence[InputFile], *preferred: Iterable[str]) -> list[InputFile]:
    """Return the files with one spelling for each column: the first in `preferred`, or else in the files.

    If one list or file has a name in two spellings, those are two columns, and no file's is renamed.
    """
    examples = distinct(files)
    spellings: dict[str, str] = {}
    ambiguous: set[str] = set()
    for names in [*map(set, preferred), *(file.schema.arrow.names for file in examples)]:
        ambiguous |= {lower for lower, count in Counter(map(str.lower, names)).items() if count > 1}
        for name in names:
            spellings.setdefault(name.lower(), name)
    wanted = [name for lower, name in spellings.items() if lower not in ambiguous]
    respelt = {id(file.schema): respelt_as(file, wanted) for file in examples}

    def renamed_like_example(file: InputFile) -> InputFile:
        example = respelt[id(file.schema)]
        if not example.implied.renamed:
            return file
        return replace(
            file, schema=example.schema, implied=replace(file.implied, renamed=example.implied.renamed)
        )

    return list(map(renamed_like_example, files))


def respelt_as(file: InputFile, names: Iterable[str]) -> InputFile:
    """Return the file with its columns renamed to match the letter case of `names`."""
    arrow, names = file.schema.arrow, set(names)
    absent = {name.lower(): name for name in names if name not in arrow.names}
    new_names = {
        name: absent.pop(name.lower()) for name in arrow.names if name not in names and name.lower() in absent
    }
    if not new_names:
        return file
    fields = [field.with_name(new_names.get(field.name, field.name)) for field in arrow]
    int96 = frozenset(new_names.get(name, name) for name in file.schema.int96)
    stored = dict(file.implied.renamed)
    renamed = {new_names.get(name, name): stored.get(name, name) for name in arrow.names}
    return replace(
        file,
        schema=Schema(pa.schema(fields, arrow.metadata), int96),
        implied=replace(file.implied, renamed=tuple(pair for pair in renamed.items() if pair[0] != pair[1])),
    )
