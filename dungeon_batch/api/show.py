"""`show`: find one dungeon, typed or in a dataset."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dungeon_batch import codes, options
from dungeon_batch.errors import DungeonBatchError, UsageError, listed, quoted
from dungeon_batch.grids import buffers, objects
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.decode import decode
from dungeon_batch.inputs.opening import InputFile, open_files, with_layouts
from dungeon_batch.outputs.output import find_output, grids_at, rows_at, unreachable
from dungeon_batch.outputs.receipts import Source
from dungeon_batch.parquet.reader import Reader
from dungeon_batch.reporting.walk import Walk
from dungeon_batch.settings import Settings
from dungeon_batch.stores.store import Store, is_url, locate, real


def show(
    target: str,
    *,
    row: int | None = None,
    id: int | str | None = None,
    column: str | None = None,
    cell_type: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Walk:
    """`target` is a grid as text or, with `row` or `id`, a path. Rows count from 0 through the files in name order."""
    store = Store(storage_options)
    if row is None and id is None:
        if is_url(target) or (len(target) < 250 and "," not in target and store.stat(locate(target or "?"))):
            raise UsageError(f"{target} is a path. Choose one of its dungeons with --row N or --id ID.")
        return Walk.of("Dungeon", objects.decode_one(target))
    if row is not None and id is not None:
        raise UsageError("--row and --id exclude each other. Pass one of them.")
    row = None if row is None else options.whole("--row", row, 0)
    title = f"{target}, {'id ' + str(id) if row is None else 'row ' + str(row)}"
    if output := find_output(store, real(locate(target))):
        output.require_finished()
        if output.settings.recipe and row is None:  # ids are row numbers
            row = options.whole("--id", id, 0)
        k, position = _locate(store, [part.file for part in output.parts], target, row, id)
        if reason := unreachable(store, output.parts[k].receipt):
            raise DungeonBatchError(f"{reason}. Put the file back to see the dungeon.")
        ((_, batch),) = grids_at(store, output.parts[k], np.array([position]))
    else:
        files = open_files(store, [target])
        k, position = _locate(store, [file.source for file in files], target, row, id)
        batch = _from_input(store, files[k], position, column, cell_type)
    if batch.codes[0]:
        raise DungeonBatchError(f"{title} is not a dungeon: {codes.explain(batch.codes[0])}.")
    return Walk.of(title, batch)


def _from_input(
    store: Store, file: InputFile, position: int, column: str | None, cell_type: str | None
) -> Batch:
    cell_type = cell_type and options.choice("--cell-type", cell_type, options.CELL_TYPES)
    layout = with_layouts(store, [file], Settings(column=column, cell_type=cell_type))[0].layout
    assert layout
    ((_, table, within),) = rows_at(store, file.source, layout.columns, np.array([position]))
    return decode(table, layout).take(within)


def _locate(
    store: Store, files: Sequence[Source], target: str, row: int | None, id: object
) -> tuple[int, int]:
    """The number of the file, and the row within it."""
    if row is None:
        matches = [(k, at) for k, file in enumerate(files) for at in _rows_with_id(store, file, str(id))]
        if len(matches) != 1:
            raise DungeonBatchError(
                f"{target} has {len(matches):,} rows with the id {quoted(id)}. Choose one with --row."
            )
        return matches[0]
    ends = np.cumsum([0, *(file.rows for file in files)])
    if row >= ends[-1]:
        raise DungeonBatchError(
            f"{target} has {ends[-1]:,} rows, counted from 0. Choose a smaller number than {row:,}."
        )
    k = int(np.searchsorted(ends, row, side="right")) - 1
    return k, row - int(ends[k])


def _rows_with_id(store: Store, file: Source, id: str) -> Iterator[int]:
    with Reader(store, file) as reader:
        names, first = reader.description.schema.arrow.names, 0
        name = min((name for name in names if name.lower() == "id"), key="id".__ne__, default=None)
        if name is None:
            raise DungeonBatchError(f"{file.path} has no id column, only {listed(names)}. Use --row.")
        for group in range(len(reader.footer.group_rows)):
            for table in reader.batches(group, first, [name]):
                ids = buffers.plain(table[name])
                try:
                    equal = pc.equal(ids.cast(pa.large_string()), id)
                except pa.ArrowException:
                    raise DungeonBatchError(f"An id of type {ids.type} cannot be typed. Use --row.") from None
                yield from (first + at for at in pc.indices_nonzero(equal).to_pylist())
                first += len(table)
