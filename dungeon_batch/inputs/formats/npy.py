"""NumPy's `.npy` and `.npz`, read a batch at a time. Only an uncompressed `.npy` is split. Nothing is unpickled."""

import io
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.engine import buffers
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.engine.storage.failures import damaged
from dungeon_batch.errors import DungeonBatchError, listed, option, quoted
from dungeon_batch.grids.layout import NAMES, NoDungeonsError, candidates
from dungeon_batch.grids.packed import read_npy_header
from dungeon_batch.inputs.formats import streams
from dungeon_batch.inputs.formats.format import (
    Format,
    Hints,
    Piece,
    RawFile,
    Request,
    block_size,
    sequential_pass,
)
from dungeon_batch.outputs.receipts import Scan

_LARGEST_WHOLE = 2**28  # of an array in Fortran order, of one row, and of an archive that is compressed again
_TEXT_TYPES = {
    "S": pa.binary(),
    "U": pa.string(),
}  # converted through Python: pyarrow would end a value at a NUL
_BATCH_CELLS = 2**20


@dataclass(slots=True)
class _StoredArray:
    """An array in a file, whose stream is positioned at its first value."""

    path: str
    stream: IO[bytes]
    shape: tuple[int, ...]
    column_major: bool
    dtype: np.dtype[Any]
    is_one_row: bool = False  # the whole array is one row

    @property
    def rows(self) -> int:
        return 1 if self.is_one_row else self.shape[0]

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.shape if self.is_one_row else self.shape[1:]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize

    def arrow_type(self) -> pa.DataType:
        return _to_arrow(np.empty((0, *self.row_shape), self.dtype)).type

    def read(self, rows: range, step: int) -> Iterator[Array]:
        """Yield these rows, `step` at a time."""
        if self.column_major:
            whole = self._values(self.rows).reshape((self.rows, *self.row_shape), order="F")
            yield from (whole[start : min(start + step, rows.stop)] for start in rows[::step])
        else:
            if rows.start:  # only an uncompressed file, which can seek, has a later block
                self.stream.seek(rows.start * self.row_bytes, io.SEEK_CUR)
            for start in rows[::step]:
                count = min(step, rows.stop - start)
                yield self._values(count).reshape(count, *self.row_shape)
        if rows.stop == self.rows and self.stream.read(1):  # reaching the end also checks a CRC
            raise _more_follows(self.path)

    def _values(self, rows: int) -> Array:
        data = self.stream.read(rows * self.row_bytes)
        if len(data) < rows * self.row_bytes:
            raise _cut_short(self.path)
        return np.frombuffer(data, self.dtype)


def scan(file: RawFile, hints: Hints) -> Scan:
    with _arrays(file, hints.column) as (name, arrays):
        grids = arrays[name]
        size = sum(array.rows * array.row_bytes for array in arrays.values())
        step = max(grids.rows, 1)
        if isinstance(grids.stream, io.BufferedReader) and not file.codec:  # a plain `.npy`
            if (end := grids.stream.tell() + size) != file.size:
                raise _cut_short(file.path) if end > file.size else _more_follows(file.path)
            if not grids.column_major:
                step = -(-block_size(size) // grids.row_bytes)
        schema = pa.schema((key, array.arrow_type()) for key, array in arrays.items())
    return hints.scan(schema, [min(step, grids.rows - start) for start in range(0, grids.rows, step)], size)


def batches(file: RawFile, piece: Piece, request: Request) -> Iterator[pa.RecordBatch]:
    rows = range(piece.first_row, piece.first_row + piece.rows)
    with _arrays(file, piece.scan.column) as (name, arrays):
        row_bytes = sum(array.row_bytes for array in arrays.values())
        cells = math.prod(arrays[name].row_shape)
        step = max(min(streams.BATCH_BYTES // row_bytes, _BATCH_CELLS // cells, streams.BATCH_ROWS), 1)
        readers = {key: array.read(rows, step) for key, array in arrays.items() if key in request.names}
        for start, *values in zip(rows[::step], *readers.values(), strict=True):
            wanted = dict(zip(readers, map(_to_arrow, values), strict=True))
            yield streams.batch_of(wanted, min(step, rows.stop - start))


def _read_header(path: str, stream: IO[bytes]) -> _StoredArray:
    try:
        shape, column_major, dtype = read_npy_header(stream)
    except ValueError as error:
        raise damaged(path, f"it has no readable NumPy header ({str(error)[:100]})") from None
    return _StoredArray(path, stream, shape, column_major, dtype)


def _to_arrow(values: Array) -> pa.Array:
    """Convert an array to a column: the first axis becomes the rows, and the other axes become nested lists."""
    flat = values.astype(_plain_dtype(values.dtype), copy=False).reshape(-1)
    text_type = _TEXT_TYPES.get(flat.dtype.kind)
    array = pa.array(flat.tolist(), text_type) if text_type else pa.array(flat)
    for axis in reversed(range(1, values.ndim)):
        array = buffers.from_lists(array, np.arange(math.prod(values.shape[:axis]) + 1) * values.shape[axis])
    return array


def _plain_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.char == "e":  # few readers of Parquet take half floats
        return np.dtype(np.float32)
    if dtype.kind in "mM":  # pyarrow would take steps of "10s" for seconds
        unit, _ = np.datetime_data(dtype)
        return np.dtype(f"{dtype.kind}8[{unit}]")
    return dtype.newbyteorder("=")


def _refuse_unreadable(path: str, name: str, array: _StoredArray) -> None:
    if array.dtype.hasobject:
        raise _pickled(f"The array {quoted(name)} of {path}")
    if array.row_bytes * (array.rows if array.column_major else 1) > _LARGEST_WHOLE:
        if array.column_major:
            advice = "Save numpy.ascontiguousarray of it, which has no limit."
            raise streams.too_large(path, "an array in Fortran order", _LARGEST_WHOLE, advice)
        raise streams.too_large(path, f"a row of {quoted(name)}", _LARGEST_WHOLE, "Save the file without it.")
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
    return damaged(path, "it is cut short, or still being written")


def _more_follows(path: str) -> DungeonBatchError:
    return DungeonBatchError(
        f"{path} goes on after its array, as when numpy.save is called twice on one file. Save one stack a file."
    )


@contextmanager
def _arrays(file: RawFile, column: str | None) -> Iterator[tuple[str, dict[str, _StoredArray]]]:
    """Yield the name of the array of grids, and every array that has a row for each grid."""
    path = file.path
    with ExitStack() as stack:
        stream: Any = stack.enter_context(streams.opened(file, unzip=False))
        if not stream.peek(2).startswith(b"PK"):
            arrays, name = {streams.DUNGEON: _read_header(path, stream)}, streams.DUNGEON
        else:
            if file.codec != "zip":
                what = "an .npz that is compressed again"
                stream = io.BytesIO(streams.read_whole(file, what, _LARGEST_WHOLE, "Decompress it."))
            arrays = _members(path, stream, stack)
            name = _choose(path, arrays, column)
        yield name, _column_arrays(path, arrays, name)


def _members(path: str, stream: IO[bytes], stack: ExitStack) -> dict[str, _StoredArray]:
    try:
        archive = stack.enter_context(zipfile.ZipFile(stream))
        members = {name: stack.enter_context(archive.open(name)) for name in archive.namelist()}
    except (RuntimeError, ValueError) as error:  # features of ZIP that NumPy never uses, or a bad offset
        raise damaged(path, error) from None
    return {
        name.removesuffix(".npy"): _read_header(path, member)
        for name, member in members.items()
        if name.endswith(".npy")
    }


def _choose(path: str, arrays: Mapping[str, _StoredArray], column: str | None) -> str:
    """Return the name of the array of grids, chosen as a table's column is."""
    stacks = [name for name, array in arrays.items() if len(array.shape) == 3]

    def as_column(name: str, array: _StoredArray) -> pa.DataType:
        """Return the array's type as a column. A 2-D array as long as a stack is a list per row, not a grid."""
        is_grid = name.lower() in NAMES or all(array.shape[:1] != arrays[key].shape[:1] for key in stacks)
        if array.dtype.kind not in "iuf" or len(array.shape) not in (2, 3):
            return pa.int64()
        return pa.list_(pa.list_(pa.int64()) if is_grid or name in stacks else pa.int64())

    shapes = listed((f"{name} {array.shape}" for name, array in arrays.items()), most=50) or "none"
    advice = f"The arrays are: {shapes}. Name the right one with {option('column')}."
    if column is not None:
        if names := [name for name in arrays if name.lower() == column.lower()]:
            return column if column in names else names[0]
        raise DungeonBatchError(f"{path}: There is no array {quoted(column)}. {advice}")
    schema = pa.schema((name, as_column(name, array)) for name, array in arrays.items())
    names = [candidate.path[0] for candidate in candidates(schema, {})]
    if len(names) > 1:
        raise DungeonBatchError(
            f"{path}: Several arrays could hold the dungeons: {listed(map(quoted, names))}. {advice}"
        )
    if not names and any(array.dtype.hasobject for array in arrays.values()):
        raise _pickled(path)
    if not names:
        raise NoDungeonsError(f"{path}: No array looks like dungeons. {advice}")
    name, shape = names[0], arrays[names[0]].shape
    rivals = stacks + [key for key, array in arrays.items() if array.shape == shape[:1] != (1,)]
    if len(shape) == 2 and rivals:  # a stack, or an id or a size for each row
        raise DungeonBatchError(
            f"{path} can be read in two ways: beside {quoted(rivals[0])}, {quoted(name)} {shape} may not be one "
            "grid. If its rows are flattened grids, save them with the shape (count, rows, cols). "
            f"Or name the array to solve with {option('column')}."
        )
    return name


def _column_arrays(path: str, arrays: Mapping[str, _StoredArray], name: str) -> dict[str, _StoredArray]:
    """Return the arrays that become columns: the grids, and those with a row for each grid. Refuse unreadable ones."""
    grids = arrays[name]
    if grids.dtype.hasobject:
        raise _pickled(path)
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
        array.is_one_row = one_grid and (array is grids or not array.shape)
    kept = {
        key: array for key, array in arrays.items() if array.is_one_row or array.shape[:1] == (grids.rows,)
    }
    for key, array in kept.items():
        _refuse_unreadable(path, key, array)
    return kept


FORMAT = Format(first_pass=sequential_pass(scan), batches=batches)
