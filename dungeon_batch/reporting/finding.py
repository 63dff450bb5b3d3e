"""Find the one dungeon that `show` is asked for: typed, or in a dataset."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dungeon_batch import checks, codes
from dungeon_batch.errors import DungeonBatchError, UsageError, listed, quoted
from dungeon_batch.grids import buffers, objects
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.decode import decode
from dungeon_batch.inputs import reading
from dungeon_batch.inputs.dungeons import dungeons_at, why_unreachable
from dungeon_batch.inputs.files import InputFile
from dungeon_batch.inputs.formats.format import Request
from dungeon_batch.inputs.layouts import with_layouts
from dungeon_batch.inputs.opening import open_files, reopen
from dungeon_batch.options import Chosen
from dungeon_batch.outputs.output import Output, find_output
from dungeon_batch.reporting.walk import Walk
from dungeon_batch.settings import GenerateSettings, SolveSettings
from dungeon_batch.spelling import option
from dungeon_batch.stores.paths import is_url, locate
from dungeon_batch.stores.registry import Stores


def find(chosen: Chosen) -> Walk:
    stores, target = Stores(chosen.storage_options), chosen.target
    if chosen.row is None and chosen.id is None:
        if is_url(target) or (len(target) < 250 and "," not in target and stores.stat(locate(target or "?"))):
            raise UsageError(
                f"{target} is a path. Choose one of its dungeons with {option('row')} or {option('id')}."
            )
        return Walk.of("Dungeon", objects.decode_one(target))
    title = f"{target}, id {chosen.id}" if chosen.row is None else f"{target}, row {chosen.row}"
    directory = stores.resolve(target)
    output = find_output(stores.of(directory), directory)
    batch = _from_output(stores, output, chosen) if output else _from_input(stores, chosen)
    if batch.codes[0]:
        raise DungeonBatchError(f"{title} is not a dungeon: {codes.explain(batch.codes[0])}.")
    return Walk.of(title, batch)


def _from_output(stores: Stores, output: Output, chosen: Chosen) -> Batch:
    output.require_finished()
    row = chosen.row
    if row is None and isinstance(output.settings, GenerateSettings):  # ids are row numbers
        row = checks.whole(option("id"), chosen.id, 0)
    if row is None:
        index, row = _by_id(stores, [reopen(stores, part.file) for part in output.parts], chosen)
    else:
        index, row = _by_row([part.receipt.rows for part in output.parts], chosen.target, row)
    if reason := why_unreachable(stores, output.parts[index].receipt):
        raise DungeonBatchError(f"{reason}. Put the file back to see the dungeon.")
    ((_, batch),) = dungeons_at(stores, output.parts[index], np.array([row]))
    return batch


def _from_input(stores: Stores, chosen: Chosen) -> Batch:
    files = open_files(stores, [chosen.target])
    if chosen.row is None:
        index, row = _by_id(stores, files, chosen)
    else:
        index, row = _by_row([file.source.rows for file in files], chosen.target, chosen.row)
    (file,) = with_layouts(stores, [files[index]], chosen.make(SolveSettings))
    assert file.layout
    (found,) = reading.rows_at(stores, file, file.layout.columns, np.array([row]))
    return decode(found.table, file.layout).take(found.places)


def _by_row(file_rows: Sequence[int], target: str, row: int) -> tuple[int, int]:
    """The index of the file, and the row within it."""
    ends = np.cumsum([0, *file_rows])
    if row >= ends[-1]:
        raise DungeonBatchError(
            f"{target} has {ends[-1]:,} rows, counted from 0. Choose a smaller number than {row:,}."
        )
    index = int(np.searchsorted(ends, row, side="right")) - 1
    return index, row - int(ends[index])


def _by_id(stores: Stores, files: Sequence[InputFile], chosen: Chosen) -> tuple[int, int]:
    matches = [
        (index, row)
        for index, file in enumerate(files)
        for row in _rows_with_id(stores, file, str(chosen.id))
    ]
    if len(matches) != 1:
        raise DungeonBatchError(
            f"{chosen.target} has {len(matches):,} rows with the id {quoted(chosen.id)}. "
            f"Choose one with {option('row')}."
        )
    return matches[0]


def _rows_with_id(stores: Stores, file: InputFile, id: str) -> Iterator[int]:
    names, advice = file.schema.arrow.names, f"Use {option('row')}."
    name = "id" if "id" in names else next((name for name in names if name.lower() == "id"), None)
    if name is None:
        raise DungeonBatchError(f"{file.source.path} has no id column, only {listed(names)}. {advice}")
    first = 0
    for piece in file.pieces():
        for table in reading.batches(stores, piece, Request([name])):
            ids = buffers.plain(table[name])
            try:
                equal = pc.equal(ids.cast(pa.large_string()), id)
            except pa.ArrowException:
                raise DungeonBatchError(f"An id of type {ids.type} cannot be typed. {advice}") from None
            yield from (first + place for place in pc.indices_nonzero(equal).to_pylist())
            first += len(table)
