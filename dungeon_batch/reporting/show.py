"""Find the one dungeon that `show` is asked for: typed, piped, or in a dataset."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from tempfile import NamedTemporaryFile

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
from dungeon_batch.inputs.describe import open_files, reopen
from dungeon_batch.inputs.files import InputFile
from dungeon_batch.inputs.formats.format import Request
from dungeon_batch.inputs.layouts import with_layouts
from dungeon_batch.inputs.part_dungeons import dungeon_at
from dungeon_batch.options import Chosen
from dungeon_batch.outputs.output import Output, find_output
from dungeon_batch.reporting.drawing import Drawing
from dungeon_batch.settings import GenerateSettings, SolveSettings


def find(chosen: Chosen) -> Drawing:
    target = chosen.target
    if isinstance(target, str) and target == "-":
        return _from_standard_input(chosen)
    if not _is_path(chosen):
        return Drawing.of("Dungeon", objects.cells_of(target, chosen.header))
    path = checks.path(f"With {option('row')} or {option('id')}, show", target)
    return _from_path(path, split_token(path)[0], chosen)


def _is_path(chosen: Chosen) -> bool:
    """Return whether the target is a path rather than a typed grid.

    No grid has a slash or ends in a format's suffix, so a misspelt file is reported as missing.
    """
    target = chosen.target
    if isinstance(target, os.PathLike) or chosen.row is not None or chosen.id is not None:
        return True
    if not isinstance(target, str):
        return False
    return "/" in target or bool(format_by_suffix(target)) or os.path.lexists(os.path.expanduser(target))


def _from_standard_input(chosen: Chosen) -> Drawing:
    """Copy standard input to a temporary file and read that, since formats seek and read twice."""
    title = "standard input"
    if sys.stdin is None or not hasattr(sys.stdin, "buffer"):
        raise UsageError("There is no standard input to read. Pass a grid or a path.")
    with NamedTemporaryFile() as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
        file.flush()
        path = os.path.realpath(file.name)
        try:
            return _from_path(path, title, Chosen(**vars(chosen) | {"format": chosen.format or "text"}))
        except DungeonBatchError as error:
            advice = (
                "" if chosen.format else f" It was read as text; {option('format')} names another format."
            )
            raise type(error)(str(error).replace(path, title) + advice) from None


def _from_path(path: str, title: str, chosen: Chosen) -> Drawing:
    stores = Stores(chosen.storage_options)
    directory = stores.resolve(path)
    output = None if chosen.as_files else find_output(stores.of(directory), directory)
    batch = (
        _from_output(stores, output, title, chosen) if output else _from_input(stores, path, title, chosen)
    )
    if chosen.id is not None:
        title += f", id {chosen.id}"
    elif chosen.row is not None:
        title += f", row {chosen.row}"
    if batch.codes[0]:
        raise DungeonBatchError(f"{title} is not a dungeon: {batch.rejection(0)}.")
    return Drawing.of(title, batch.array(0))


def _from_output(stores: Stores, output: Output, title: str, chosen: Chosen) -> Batch:
    output.require_finished()
    part_rows = [part.receipt.rows for part in output.parts]
    if chosen.id is None:
        index, row = _by_row(part_rows, title, chosen.row)
    elif isinstance(output.settings, GenerateSettings):  # ids are row numbers
        index, row = _by_row(part_rows, title, checks.whole(option("id"), chosen.id, 0))
    else:
        index, row = _by_id(stores, [reopen(stores, part.file) for part in output.parts], title, chosen.id)
    if isinstance(found := dungeon_at(stores, output, output.parts[index], row), str):
        raise DungeonBatchError(f"{found}. Put the file back to see the dungeon.")
    return found


def _from_input(stores: Stores, path: str, title: str, chosen: Chosen) -> Batch:
    files = open_files(
        stores,
        [path],
        format=chosen.format,
        as_files=chosen.as_files,
        header=chosen.header,
        column=chosen.column,
    )
    if chosen.id is None:
        index, row = _by_row([file.source.rows for file in files], title, chosen.row)
    else:
        index, row = _by_id(stores, files, title, chosen.id)
    (file,) = with_layouts(stores, [files[index]], chosen.make(SolveSettings))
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
