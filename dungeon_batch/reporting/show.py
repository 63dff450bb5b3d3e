"""Find the dungeon that `show` is asked for: given directly, on standard input, or in a dataset."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dungeon_batch import checks
from dungeon_batch.engine import buffers
from dungeon_batch.engine.storage.paths import split_token
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import DungeonBatchError, UsageError, listed, option, quoted
from dungeon_batch.file_formats import format_by_suffix
from dungeon_batch.grids import objects
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.decode import decode
from dungeon_batch.inputs import read
from dungeon_batch.inputs.describe import reopen
from dungeon_batch.inputs.detect_layouts import with_layouts
from dungeon_batch.inputs.files import InputFile
from dungeon_batch.inputs.find import open_files
from dungeon_batch.inputs.formats.format import Request
from dungeon_batch.inputs.part_dungeons import dungeon_at
from dungeon_batch.outputs.output import Output, find_output
from dungeon_batch.reporting.drawing import Drawing
from dungeon_batch.settings import GenerateSettings, SolveSettings


@dataclass(frozen=True, kw_only=True)
class ShowOptions:
    """The checked options of `show`."""

    row: int | None
    id: int | str | None
    format: str | None
    as_files: bool
    header: str
    column: str | None
    cell_type: str | None
    stores: Stores


def find(target: Any, options: ShowOptions) -> Drawing:
    """Return the drawing of the dungeon that `target` is or holds."""
    if isinstance(target, str) and target == "-":
        return _from_standard_input(options)
    if not _is_path(target, options):
        return Drawing.of("Dungeon", objects.cells_of(target, options.header))
    path = checks.path(f"With {option('row')} or {option('id')}, show", target)
    return _from_path(path, split_token(path)[0], options)


def _is_path(target: object, options: ShowOptions) -> bool:
    """Return whether the target is a path rather than a typed grid.

    No grid has a slash or ends in a format's suffix, so a misspelt file is reported as missing.
    """
    if isinstance(target, os.PathLike) or options.row is not None or options.id is not None:
        return True
    if not isinstance(target, str):
        return False
    return "/" in target or bool(format_by_suffix(target)) or os.path.lexists(os.path.expanduser(target))


def _from_standard_input(options: ShowOptions) -> Drawing:
    """Copy standard input to a temporary file and read that, since formats seek and read twice."""
    title = "standard input"
    if sys.stdin is None or not hasattr(sys.stdin, "buffer"):
        raise UsageError("There is no standard input to read. Pass a grid or a path.")
    with NamedTemporaryFile() as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
        file.flush()
        path = os.path.realpath(file.name)
        try:
            return _from_path(path, title, replace(options, format=options.format or "text"))
        except DungeonBatchError as error:
            advice = (
                "" if options.format else f" It was read as text; {option('format')} names another format."
            )
            raise type(error)(str(error).replace(path, title) + advice) from None


def _from_path(path: str, title: str, options: ShowOptions) -> Drawing:
    stores = options.stores
    directory = stores.resolve(path)
    output = None if options.as_files else find_output(stores.of(directory), directory)
    batch = (
        _from_output(stores, output, title, options) if output else _from_input(stores, path, title, options)
    )
    if options.id is not None:
        title += f", id {options.id}"
    elif options.row is not None:
        title += f", row {options.row}"
    if batch.codes[0]:
        raise DungeonBatchError(f"{title} is not a dungeon: {batch.rejection(0)}.")
    return Drawing.of(title, batch.array(0))


def _from_output(stores: Stores, output: Output, title: str, options: ShowOptions) -> Batch:
    output.require_finished()
    part_rows = [part.receipt.rows for part in output.parts]
    if options.id is None:
        index, row = _by_row(part_rows, title, options.row)
    elif isinstance(output.settings, GenerateSettings):  # ids are row numbers
        index, row = _by_row(part_rows, title, checks.whole(option("id"), options.id, 0))
    else:
        index, row = _by_id(stores, [reopen(stores, part.file) for part in output.parts], title, options.id)
    if isinstance(found := dungeon_at(stores, output, output.parts[index], row), str):
        raise DungeonBatchError(f"{found}. Put the file back to see the dungeon.")
    return found


def _from_input(stores: Stores, path: str, title: str, options: ShowOptions) -> Batch:
    files = open_files(
        stores,
        [path],
        format=options.format,
        as_files=options.as_files,
        header=options.header,
        column=options.column,
    )
    if options.id is None:
        index, row = _by_row([file.source.rows for file in files], title, options.row)
    else:
        index, row = _by_id(stores, files, title, options.id)
    settings = SolveSettings(column=options.column, cell_type=options.cell_type, header=options.header)
    (file,) = with_layouts(stores, [files[index]], settings)
    assert file.layout
    (selection,) = read.rows_at(stores, file, file.layout.columns, np.array([row]))
    return decode(selection.table, file.layout).take(selection.places)


def _by_row(file_rows: Sequence[int], title: str, row: int | None) -> tuple[int, int]:
    """Return the index of a row's file, and the row within it. `row` may be None if there is only one."""
    ends = np.cumsum([0, *file_rows])
    if ends[-1] == 0:
        raise DungeonBatchError(f"{title} has 0 rows, so there is no dungeon to show.")
    if row is None and ends[-1] > 1:
        raise UsageError(
            f"{title} holds {ends[-1]:,} dungeons. Choose one with {option('row')} or {option('id')}."
        )
    row = row or 0
    if row >= ends[-1]:
        raise DungeonBatchError(
            f"{title} has {ends[-1]:,} rows, counted from 0. Choose a smaller number than {row:,}."
        )
    index = int(np.searchsorted(ends, row, side="right")) - 1
    return index, row - int(ends[index])


def _by_id(stores: Stores, files: Sequence[InputFile], title: str, id: int | str) -> tuple[int, int]:
    """Return the index of the file that has this id, and the row within it."""
    matches = [
        (index, row) for index, file in enumerate(files) for row in _rows_with_id(stores, file, str(id))
    ]
    if len(matches) != 1:
        raise DungeonBatchError(
            f"{title} has {len(matches):,} rows with the id {quoted(id)}. Choose one with {option('row')}."
        )
    return matches[0]


def _rows_with_id(stores: Stores, file: InputFile, id: str) -> Iterator[int]:
    names, advice = file.schema.arrow.names, f"Use {option('row')}."
    name = "id" if "id" in names else next((name for name in names if name.lower() == "id"), None)
    if name is None:
        raise DungeonBatchError(f"{file.source.path} has no id column, only {listed(names)}. {advice}")
    first = 0
    for piece in file.pieces():
        for table in read.batches(stores, piece, Request([name])):
            ids = buffers.plain(table[name])
            try:
                equal = pc.equal(ids.cast(pa.large_string()), id)
            except pa.ArrowException:
                raise DungeonBatchError(f"An id of type {ids.type} cannot be typed. {advice}") from None
            yield from (first + place for place in pc.indices_nonzero(equal).to_pylist())
            first += len(table)
