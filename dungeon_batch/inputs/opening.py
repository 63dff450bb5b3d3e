"""From paths to described files: the one way in which `solve`, `read`, `show` and `verify` open inputs."""

from collections.abc import Sequence
from dataclasses import replace

from dungeon_batch.errors import DamagedFileError, DungeonBatchError, StorageError, listed, quoted
from dungeon_batch.grids.decode import refuse_guessing
from dungeon_batch.grids.layout import Layout, detect
from dungeon_batch.inputs import listing, reading
from dungeon_batch.inputs.files import Failure, InputFile, distinct
from dungeon_batch.inputs.formats.format import Request
from dungeon_batch.inputs.formats.registry import format_of
from dungeon_batch.inputs.listing import Listed
from dungeon_batch.outputs.output import find_output
from dungeon_batch.outputs.receipts import Source
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import SolveSettings
from dungeon_batch.stores.registry import Stores
from dungeon_batch.stores.store import Entry


def describe(stores: Stores, file: Listed) -> InputFile:
    path = file.entry.path
    return InputFile.of(file.entry, file.keys, format_of(path).describe(stores.of(path), file.entry))


def reopen(stores: Stores, source: Source) -> InputFile:
    """A file that a receipt names, or a part."""
    with reading.unchanged(stores, source):
        return describe(stores, Listed(Entry(source.path, source.size, source.version, False), source.keys))


def describe_all(stores: Stores, listed_files: Sequence[Listed]) -> tuple[list[InputFile], list[Failure]]:
    """The files that can be read, and those that cannot."""
    schemas: dict[object, Schema] = {}

    def attempt(listed_file: Listed) -> InputFile | Failure:
        try:
            file = describe(stores, listed_file)
        except (DamagedFileError, StorageError) as error:
            return Failure(listed_file.entry.path, str(error), isinstance(error, DamagedFileError))
        key = file.schema.arrow.serialize().to_pybytes(), file.schema.int96
        return replace(file, schema=schemas.setdefault(key, file.schema))

    outcomes = stores.farthest(file.entry.path for file in listed_files).in_parallel(attempt, listed_files)
    files = [outcome for outcome in outcomes if isinstance(outcome, InputFile)]
    _refuse_twin_columns(files)
    return files, [outcome for outcome in outcomes if isinstance(outcome, Failure)]


def _refuse_twin_columns(files: Sequence[InputFile]) -> None:
    for file in distinct(files):
        names = file.schema.arrow.names
        if twins := [name for name in names if names.count(name) > 1]:
            raise DungeonBatchError(
                f"{file.source.path} has two columns named {quoted(twins[0])}. Rename one of them."
            )


def open_files(stores: Stores, paths: Sequence[str]) -> list[InputFile]:
    """The files at these paths, which must all be readable; of an output, those that its seal lists."""
    found: list[Listed] = []
    for path in paths:
        directory = stores.resolve(path)
        if output := find_output(stores.of(directory), directory):
            output.require_finished()
            names = [part.receipt.name for part in output.parts] or list(output.contents.files)
            found += [Listed(output.contents.files[name].entry, ()) for name in names]
        else:
            found += listing.find(stores, [path])
    files, failures = describe_all(stores, list({file.entry.path: file for file in found}.values()))
    if failures:
        raise DungeonBatchError(listed((failure.message for failure in failures), between="\n"))
    return files


def with_layouts(stores: Stores, files: Sequence[InputFile], settings: SolveSettings) -> list[InputFile]:
    """Find each file's dungeons, or refuse the job. A file with no rows need not have any."""
    layouts: dict[int, Layout] = {}
    for file in distinct([file for file in files if file.source.rows]):
        try:
            layouts[id(file.schema)] = _layout(stores, file, settings)
        except DungeonBatchError as error:
            raise DungeonBatchError(f"{file.source.path}: {error}") from None
    return [replace(file, layout=layouts.get(id(file.schema))) for file in files]


def _layout(stores: Stores, file: InputFile, settings: SolveSettings) -> Layout:
    layout = detect(file.schema.arrow, settings.column, settings.cell_type)
    settings.added.check_route_column(file.schema.arrow)
    if layout.untyped:
        try:
            sample = next(reading.batches(stores, next(file.pieces()), Request(layout.columns)))
        except DamagedFileError:
            return layout  # its partition will meet the damage, and report it with the rest
        refuse_guessing(sample, layout)
    return layout
