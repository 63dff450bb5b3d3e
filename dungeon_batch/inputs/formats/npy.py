"""NumPy's `.npy` and `.npz`. An uncompressed `.npy` stack is cut into blocks. Nothing is unpickled."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format

from dungeon_batch import codes
from dungeon_batch.errors import DungeonBatchError, listed, quoted
from dungeon_batch.grids import buffers
from dungeon_batch.inputs.formats import columns, streams
from dungeon_batch.inputs.formats.format import (
    MOST_BLOCKS,
    Format,
    Hints,
    Piece,
    Request,
    in_one_stretch,
    scan_of,
)
from dungeon_batch.kernels.jit import Array
from dungeon_batch.outputs.receipts import Scan, Source
from dungeon_batch.spelling import option
from dungeon_batch.stores.store import Entry, Store

LARGEST_WHOLE = 2**28  # of an array in Fortran order, of one row, and of an archive that is compressed again
_SMALLEST_BLOCK, _BATCH_CELLS = 2**16, 2**20


@dataclass(slots=True)
class _Stored:
    """An array whose header has been read, with its stream at its first value."""

    path: str
    stream: IO[bytes]
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype[Any]
    alone: bool = False  # it is one row, not a row for each index of its first axis

    @property
    def rows(self) -> int:
        return 1 if self.alone else self.shape[0]

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.shape if self.alone else self.shape[1:]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize

    def arrow_type(self) -> pa.DataType:
        return _to_arrow(np.empty((0, *self.row_shape), self.dtype)).type

    def read(self, rows: range, step: int) -> Iterator[Array]:
        if self.by_column:
            whole = self._values(self.rows).reshape(self.shape, order="F").reshape(-1, *self.row_shape)
        elif rows.start:
            self.stream.seek(rows.start * self.row_bytes, io.SEEK_CUR)
        for start in rows[::step]:
            count = min(step, rows.stop - start)
            yield (
                whole[start : start + count]
                if self.by_column
                else self._values(count).reshape(count, *self.row_shape)
            )
        if rows.stop == self.rows and self.stream.read(1):  # reaching the end also checks a CRC
            raise _more_follows(self.path)

    def _values(self, rows: int) -> Array:
        data = self.stream.read(rows * self.row_bytes)
        if len(data) < rows * self.row_bytes:
            raise _cut_short(self.path)
        return np.frombuffer(data, self.dtype)


def scan(store: Store, entry: Entry, hints: Hints) -> Scan:
    with _arrays(store, entry, hints.column) as (name, arrays):
        grids = arrays[name]
        size = sum(array.rows * array.row_bytes for array in arrays.values())
        step = max(grids.rows, 1)
        if isinstance(grids.stream, io.BufferedReader) and not streams.codec_of(store, entry):
            if (end := grids.stream.tell() + size) != entry.size:
                raise _cut_short(entry.path) if end > entry.size else _more_follows(entry.path)
            if not grids.by_column:
                step = max(-(-grids.rows // MOST_BLOCKS), _SMALLEST_BLOCK // grids.row_bytes, 1)
        schema = pa.schema(
            (columns.grid_field if key == name else pa.field)(key, array.arrow_type())
            for key, array in arrays.items()
        )
    return hints.scan(schema, [min(step, grids.rows - start) for start in range(0, grids.rows, step)], size)


def batches(store: Store, piece: Piece, request: Request) -> Iterator[pa.RecordBatch]:
    rows = range(piece.first_row, piece.first_row + piece.rows)
    with _arrays(store, piece.source, scan_of(piece).column) as (name, arrays):
        row_bytes = sum(array.row_bytes for array in arrays.values())
        step = max(
            min(streams.BATCH_BYTES // row_bytes, _BATCH_CELLS // math.prod(arrays[name].row_shape)), 1
        )
        readers = {key: array.read(rows, step) for key, array in arrays.items() if key in request.names}
        for start, *values in zip(rows[::step], *readers.values(), strict=True):
            wanted = dict(zip(readers, map(_to_arrow, values), strict=True))
            yield columns.batch_of(wanted, min(step, rows.stop - start))


def _to_arrow(values: Array) -> pa.Array:
    """The first axis is the rows; the others become lists."""
    dtype = (
        np.float32 if values.dtype.char == "e" else values.dtype.newbyteorder("=")
    )  # few readers take halves
    flat = values.astype(dtype, copy=False).reshape(-1)
    array = pa.array(flat.tolist(), pa.binary()) if flat.dtype.kind == "S" else pa.array(flat)
    for axis in reversed(range(1, values.ndim)):
        array = buffers.from_lists(array, np.arange(math.prod(values.shape[:axis]) + 1) * values.shape[axis])
    return array


@contextmanager
def _arrays(
    store: Store, file: Entry | Source, column: str | None
) -> Iterator[tuple[str, dict[str, _Stored]]]:
    """The name of the grids' array, and every array that has a row for each grid."""
    path = file.path
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(streams.opened(store, file))
            if not stream.peek(2).startswith(b"PK"):
                arrays, name = {columns.DUNGEON: _header(path, stream)}, columns.DUNGEON
            else:
                if streams.codec_of(store, file):
                    what = "an .npz that is compressed again"
                    stream = io.BytesIO(streams.whole(store, file, what, LARGEST_WHOLE, "Decompress it."))
                arrays = _members(path, stream, stack)
                name = _choose(path, arrays, column)
            yield name, _beside(path, arrays, name)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise streams.damaged(path, str(error) or "it is cut short") from None


def _members(path: str, stream: IO[bytes], stack: ExitStack) -> dict[str, _Stored]:
    try:
        archive = stack.enter_context(zipfile.ZipFile(stream))
        members = {name: stack.enter_context(archive.open(name)) for name in archive.namelist()}
    except (RuntimeError, ValueError) as error:  # features of ZIP that NumPy never uses, or a bad offset
        raise streams.damaged(path, error) from None
    return {
        name.removesuffix(".npy"): _header(path, member)
        for name, member in members.items()
        if name.endswith(".npy")
    }


def _header(path: str, stream: IO[bytes]) -> _Stored:
    try:
        major, _ = npy_format.read_magic(stream)
        read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        shape, by_column, dtype = read(stream)
    except (ValueError, SyntaxError, TokenError, TypeError) as error:
        raise streams.damaged(path, f"it has no readable NumPy header ({str(error)[:100]})") from None
    if min(shape, default=0) < 0:
        raise streams.damaged(path, f"its header gives the shape {shape}")
    return _Stored(path, stream, shape, by_column, dtype)


def _choose(path: str, arrays: Mapping[str, _Stored], column: str | None) -> str:
    stacks, planes = ([name for name, array in arrays.items() if len(array.shape) == axes] for axes in (3, 2))
    usual = [name for name in stacks + planes if columns.is_usual(name)]
    candidates = (
        [name for name in arrays if name == column] if column is not None else usual or stacks or planes
    )
    if len(candidates) == 1:
        return candidates[0]
    if not candidates and column is None and any(array.dtype.hasobject for array in arrays.values()):
        raise _pickled(path)
    problem = "Several arrays could hold the dungeons" if candidates else "No array looks like dungeons"
    shapes = listed((f"{name} {array.shape}" for name, array in arrays.items()), most=50) or "none"
    raise DungeonBatchError(
        f"{path}: {problem if column is None else f'There is no array {quoted(column)}'}. "
        f"The arrays are: {shapes}. Name the right one with {option('column')}."
    )


def _beside(path: str, arrays: Mapping[str, _Stored], name: str) -> dict[str, _Stored]:
    """The arrays that become columns, or a refusal of what cannot be read."""
    grids = arrays[name]
    if grids.dtype.hasobject:
        raise _pickled(path)
    if len(grids.shape) not in (2, 3) or grids.dtype.kind not in "iuf":
        raise DungeonBatchError(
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
        _refuse_unfit(path, key, array)
    return kept


def _refuse_unfit(path: str, name: str, array: _Stored) -> None:
    if array.dtype.hasobject:
        raise _pickled(f"The array {quoted(name)} of {path}")
    if array.row_bytes * (array.rows if array.by_column else 1) > LARGEST_WHOLE:
        if array.by_column:
            way_out = "Save numpy.ascontiguousarray of it, which has no limit."
            raise streams.too_large(path, "an array in Fortran order", LARGEST_WHOLE, way_out)
        raise streams.too_large(path, f"a row of {quoted(name)}", LARGEST_WHOLE, "Save the file without it.")
    try:
        array.arrow_type()
    except pa.ArrowException:
        raise DungeonBatchError(
            f"The array {quoted(name)} of {path} is of type {array.dtype}, which Parquet lacks. "
            "Save it as plain numbers or text."
        ) from None


def _pickled(what: str) -> DungeonBatchError:
    return DungeonBatchError(
        f"{what} holds Python objects as a pickle, which could run code and is never loaded. "
        "Save arrays of numbers or text, or write grids of mixed shapes as JSON Lines."
    )


def _cut_short(path: str) -> DungeonBatchError:
    return streams.damaged(path, "it is cut short, or still being written")


def _more_follows(path: str) -> DungeonBatchError:
    return DungeonBatchError(
        f"{path} goes on after its array, as when numpy.save is called twice on one file. Save one stack a file."
    )


FORMAT = Format(in_one_stretch(scan), batches)
