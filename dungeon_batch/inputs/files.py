"""Input files as planning sees them: their schemas, blocks and pieces, and the spelling of their columns."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.store import Entry
from dungeon_batch.engine.storage.versions import UNKNOWN
from dungeon_batch.file_formats import PARQUET
from dungeon_batch.grids.layout import Layout
from dungeon_batch.inputs.formats.format import Block, Implied, Piece, schema_of
from dungeon_batch.outputs.names import Keys
from dungeon_batch.outputs.receipts import Source
from dungeon_batch.settings import SolveSettings

SOURCE_FILE, SOURCE_ROW = "source_file", "source_row"  # as the label `source` names them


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
    metadata_digest: int = 0  # of the metadata that the part inherits from the file

    @property
    def is_stamped(self) -> bool:
        """Whether the file's stamp changes whenever its bytes do."""
        return not self.source.stamp.startswith(UNKNOWN)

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
    names = [settings.prefix + SOURCE_FILE] if "source" in settings.extras else []
    if source.scan and len(schema_of(source.scan)) == 1:
        names += [name for name in output.names if name.lower() == SOURCE_FILE and name not in names]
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

    So `id` in one file and `ID` in another are one column, as in DuckDB and Spark. But if one list or file has
    both, they are two columns, and neither is renamed anywhere.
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
        implied = replace(file.implied, renamed=example.implied.renamed)
        return replace(file, schema=example.schema, implied=implied)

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
    pairs = ((new_names.get(name, name), stored.get(name, name)) for name in arrow.names)
    implied = replace(file.implied, renamed=tuple((new, old) for new, old in pairs if new != old))
    return replace(file, schema=Schema(pa.schema(fields, arrow.metadata), int96), implied=implied)
