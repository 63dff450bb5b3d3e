"""What planning learns about each input file from its footer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from dungeon_batch.errors import DamagedFileError, DungeonBatchError, StorageError, listed, quoted
from dungeon_batch.grids.decode import refuse_guessing
from dungeon_batch.grids.layout import Layout, detect
from dungeon_batch.inputs import listing
from dungeon_batch.inputs.listing import Found
from dungeon_batch.labels.added import check_route_column
from dungeon_batch.outputs.output import find_output
from dungeon_batch.outputs.receipts import Source
from dungeon_batch.parquet.footer import Footer, decoding, read_footer
from dungeon_batch.parquet.reader import Reader, describe
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import Settings
from dungeon_batch.stores.store import Store, in_parallel, is_url, locate, real, retried


@dataclass(frozen=True, slots=True)
class InputFile:
    source: Source
    schema: Schema  # with hive keys and a named range index; files of one schema share the object
    groups: tuple[tuple[int, int], ...]  # each row group's rows, and the bytes of work that it is
    layout: Layout | None = None


@dataclass(frozen=True, slots=True)
class Failure:
    """An input file or a partition that could not be done."""

    path: str
    message: str
    damaged: bool


def read_footers(store: Store, found: Sequence[Found]) -> tuple[list[InputFile], list[Failure]]:
    shared: dict[object, Schema] = {}

    def read(file: Found) -> InputFile:
        entry = file.entry
        footer = read_footer(store, entry.path, entry.size)
        with decoding(store, entry.path):
            groups = tuple(_weigh(footer, k) for k in range(footer.metadata.num_row_groups))
            source = Source(entry.path, entry.size, entry.version, sum(rows for rows, _ in groups), file.keys)
            schema = describe(footer, source).schema
        return InputFile(
            source, shared.setdefault((schema.arrow.serialize().to_pybytes(), schema.int96), schema), groups
        )

    def attempt(file: Found) -> InputFile | Failure:
        try:
            return retried(lambda: read(file))
        except (DamagedFileError, StorageError) as error:
            return Failure(file.entry.path, str(error), isinstance(error, DamagedFileError))

    results = in_parallel(attempt, found, remote=any(is_url(file.entry.path) for file in found))
    return [r for r in results if isinstance(r, InputFile)], [r for r in results if isinstance(r, Failure)]


def _weigh(footer: Footer, index: int) -> tuple[int, int]:
    group = footer.metadata.row_group(index)
    if group.num_rows < 0:
        raise pa.ArrowInvalid("a row group has a negative number of rows")
    return group.num_rows, sum(group.column(k).total_compressed_size for k in range(group.num_columns))


def with_layouts(store: Store, files: Sequence[InputFile], settings: Settings) -> list[InputFile]:
    """Find each file's dungeons, or refuse the job. A file with no rows need not have any."""
    layouts: dict[int, Layout] = {}
    for file in files:
        if file.source.rows and id(file.schema) not in layouts:
            try:
                layouts[id(file.schema)] = _layout(store, file, settings)
            except DungeonBatchError as error:
                raise DungeonBatchError(f"{file.source.path}: {error}") from None
    return [replace(file, layout=layouts.get(id(file.schema))) for file in files]


def _layout(store: Store, file: InputFile, settings: Settings) -> Layout:
    schema = file.schema.arrow
    layout = detect(schema, settings.column, settings.cell_type)
    if settings.route_column is not None:
        check_route_column(schema, settings.route_column)
    if layout.untyped:
        try:
            with Reader(store, file.source) as reader:
                first = next(k for k, (rows, _) in enumerate(file.groups) if rows)
                refuse_guessing(next(reader.batches(first, 0, layout.columns)), layout)
        except DamagedFileError:
            pass  # its partition will meet the damage, and report it with the rest
    return layout


def distinct(files: Sequence[InputFile]) -> list[InputFile]:
    """The first file of each schema."""
    firsts: dict[int, InputFile] = {}
    for file in files:
        firsts.setdefault(id(file.schema), file)
    return list(firsts.values())


def refuse_twins(files: Sequence[InputFile]) -> None:
    for file in distinct(files):
        names = file.schema.arrow.names
        for name in {name for name in names if names.count(name) > 1}:
            raise DungeonBatchError(
                f"{file.source.path} has two columns named {quoted(name)}. Rename one of them."
            )


def open_files(store: Store, paths: Sequence[str]) -> list[InputFile]:
    """The Parquet files at these paths; of an output, those that its seal lists."""
    found: list[Found] = []
    for path in paths:
        if output := find_output(store, real(locate(path))):
            output.require_finished()
            names = [part.receipt.name for part in output.parts] or list(output.contents.files)
            found += [Found(output.contents.files[name].entry, ()) for name in names]
        else:
            found += listing.find(store, [path])
    files, failures = read_footers(store, list({file.entry.path: file for file in found}.values()))
    if failures:
        raise DungeonBatchError(listed((failure.message for failure in failures), between="\n"))
    refuse_twins(files)
    return files
