"""NumPy's `.npy` and `.npz`. An uncompressed `.npy` stack is cut into blocks."""

import io
import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.errors import DungeonBatchError, listed, quoted
from dungeon_batch.grids.layout import NAMES, NoDungeonsError, choose_column
from dungeon_batch.inputs.formats import columns, streams
from dungeon_batch.inputs.formats.format import (
    Format,
    Hints,
    Piece,
    Request,
    block_size,
    in_one_stretch,
    scan_of,
)
from dungeon_batch.inputs.formats.npy_arrays import (
    LARGEST_WHOLE,
    Stored,
    cut_short,
    more_follows,
    pickled,
    read_header,
    refuse_unfit,
    to_arrow,
)
from dungeon_batch.outputs.receipts import Scan, Source
from dungeon_batch.spelling import option
from dungeon_batch.stores.store import Entry, Store

_BATCH_CELLS = 2**20


def scan(store: Store, entry: Entry, hints: Hints) -> Scan:
    with _arrays(store, entry, hints.column) as (name, arrays):
        grids = arrays[name]
        size = sum(array.rows * array.row_bytes for array in arrays.values())
        step = max(grids.rows, 1)
        if isinstance(grids.stream, io.BufferedReader) and not streams.codec_of(store, entry):
            if (end := grids.stream.tell() + size) != entry.size:
                raise cut_short(entry.path) if end > entry.size else more_follows(entry.path)
            if not grids.by_column:
                step = -(-block_size(size) // grids.row_bytes)
        schema = pa.schema((key, array.arrow_type()) for key, array in arrays.items())
    return hints.scan(schema, [min(step, grids.rows - start) for start in range(0, grids.rows, step)], size)


def batches(store: Store, piece: Piece, request: Request) -> Iterator[pa.RecordBatch]:
    rows = range(piece.first_row, piece.first_row + piece.rows)
    with _arrays(store, piece.source, scan_of(piece).column) as (name, arrays):
        row_bytes = sum(array.row_bytes for array in arrays.values())
        cells = math.prod(arrays[name].row_shape)
        step = max(min(streams.BATCH_BYTES // row_bytes, _BATCH_CELLS // cells, streams.BATCH_ROWS), 1)
        readers = {key: array.read(rows, step) for key, array in arrays.items() if key in request.names}
        for start, *values in zip(rows[::step], *readers.values(), strict=True):
            wanted = dict(zip(readers, map(to_arrow, values), strict=True))
            yield columns.batch_of(wanted, min(step, rows.stop - start))


@contextmanager
def _arrays(
    store: Store, file: Entry | Source, column: str | None
) -> Iterator[tuple[str, dict[str, Stored]]]:
    """The name of the grids' array, and every array that has a row for each grid."""
    path = file.path
    with ExitStack() as stack:
        stream: Any = stack.enter_context(streams.opened(store, file, unzip=False))
        if not stream.peek(2).startswith(b"PK"):
            arrays, name = {columns.DUNGEON: read_header(path, stream)}, columns.DUNGEON
        else:
            if streams.codec_of(store, file) != "zip":
                what = "an .npz that is compressed again"
                stream = io.BytesIO(streams.whole(store, file, what, LARGEST_WHOLE, "Decompress it."))
            arrays = _members(path, stream, stack)
            name = _choose(path, arrays, column)
        yield name, _beside(path, arrays, name)


def _members(path: str, stream: IO[bytes], stack: ExitStack) -> dict[str, Stored]:
    try:
        archive = stack.enter_context(zipfile.ZipFile(stream))
        members = {name: stack.enter_context(archive.open(name)) for name in archive.namelist()}
    except (RuntimeError, ValueError) as error:  # features of ZIP that NumPy never uses, or a bad offset
        raise streams.damaged(path, error) from None
    return {
        name.removesuffix(".npy"): read_header(path, member)
        for name, member in members.items()
        if name.endswith(".npy")
    }


def _choose(path: str, arrays: Mapping[str, Stored], column: str | None) -> str:
    """Return the array of grids, chosen as a table's column is."""
    stacks = [name for name, array in arrays.items() if len(array.shape) == 3]

    def as_column(name: str, array: Stored) -> pa.DataType:
        """Beside a stack, an array of two axes has a flat list for each grid, unless its name says otherwise."""
        is_grid = len(array.shape) == 2 and (not stacks or name.lower() in NAMES)
        if array.dtype.kind not in "iuf" or len(array.shape) not in (2, 3):
            return pa.int64()
        return pa.list_(pa.list_(pa.int64()) if is_grid or name in stacks else pa.int64())

    try:
        name = choose_column(
            pa.schema((name, as_column(name, array)) for name, array in arrays.items()), column
        )
    except DungeonBatchError as error:
        if isinstance(error, NoDungeonsError) and any(array.dtype.hasobject for array in arrays.values()):
            raise pickled(path) from None
        problem = re.split(r"\. (?:The columns|Name the)", str(error))[0].replace("column", "array")
        shapes = listed((f"{name} {array.shape}" for name, array in arrays.items()), most=50) or "none"
        raise type(error)(
            f"{path}: {problem}. The arrays are: {shapes}. Name the right one with {option('column')}."
        ) from None
    shape = arrays[name].shape
    rivals = stacks + [key for key, array in arrays.items() if array.shape == shape[:1] != (1,)]
    if column is None and len(shape) == 2 and rivals:  # a stack, or an id or a size for each row
        raise DungeonBatchError(
            f"{path} can be read in two ways: beside {quoted(rivals[0])}, {quoted(name)} {shape} may not be one "
            "grid. If its rows are flattened grids, save them with the shape (count, rows, cols). "
            f"Or name the array to solve with {option('column')}."
        )
    return name


def _beside(path: str, arrays: Mapping[str, Stored], name: str) -> dict[str, Stored]:
    """The arrays that become columns, or a refusal of what cannot be read."""
    grids = arrays[name]
    if grids.dtype.hasobject:
        raise pickled(path)
    if len(grids.shape) not in (2, 3) or grids.dtype.kind not in "iuf":
        raise NoDungeonsError(
            f"{path} holds an array of {grids.dtype} with the shape {grids.shape}. "
            "Save numbers with the shape (rows, cols) or (count, rows, cols)."
        )
    if not 0 < math.prod(grids.shape[-2:]) <= codes.MAX_CELLS:
        raise DungeonBatchError(
            f"{path} holds grids of the shape {grids.shape[-2:]}. A dungeon has 1 to {codes.MAX_CELLS:,} cells."
        )
    one_grid = len(grids.shape) == 2
    for array in arrays.values():
        array.alone = one_grid and (array is grids or not array.shape)
    kept = {key: array for key, array in arrays.items() if array.alone or array.shape[:1] == (grids.rows,)}
    for key, array in kept.items():
        refuse_unfit(path, key, array)
    return kept


FORMAT = Format(in_one_stretch(scan), batches)
