"""One array in NumPy's format, read from a stream a batch at a time. Nothing is unpickled."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format

from dungeon_batch.errors import DungeonBatchError, quoted
from dungeon_batch.grids import buffers
from dungeon_batch.inputs.formats import streams
from dungeon_batch.kernels.jit import Array

LARGEST_WHOLE = 2**28  # of an array in Fortran order, of one row, and of an archive that is compressed again
_TEXT_TYPES = {"S": pa.binary(), "U": pa.string()}  # straight from NumPy, pyarrow ends each value at a NUL


@dataclass(slots=True)
class Stored:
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
        return to_arrow(np.empty((0, *self.row_shape), self.dtype)).type

    def read(self, rows: range, step: int) -> Iterator[Array]:
        if self.by_column:
            whole = self._values(self.rows).reshape((self.rows, *self.row_shape), order="F")
            yield from (whole[start : min(start + step, rows.stop)] for start in rows[::step])
        else:
            if rows.start:  # a compressed stream cannot seek, and is never cut
                self.stream.seek(rows.start * self.row_bytes, io.SEEK_CUR)
            for start in rows[::step]:
                count = min(step, rows.stop - start)
                yield self._values(count).reshape(count, *self.row_shape)
        if rows.stop == self.rows and self.stream.read(1):  # reaching the end also checks a CRC
            raise more_follows(self.path)

    def _values(self, rows: int) -> Array:
        data = self.stream.read(rows * self.row_bytes)
        if len(data) < rows * self.row_bytes:
            raise cut_short(self.path)
        return np.frombuffer(data, self.dtype)


def read_header(path: str, stream: IO[bytes]) -> Stored:
    try:
        major, _ = npy_format.read_magic(stream)
        read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        shape, by_column, dtype = read(stream)
    except (ValueError, SyntaxError, TokenError, TypeError) as error:
        raise streams.damaged(path, f"it has no readable NumPy header ({str(error)[:100]})") from None
    if min(shape, default=0) < 0:
        raise streams.damaged(path, f"its header gives the shape {shape}")
    return Stored(path, stream, shape, by_column, dtype)


def to_arrow(values: Array) -> pa.Array:
    """The first axis is the rows; the others become lists."""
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


def refuse_unfit(path: str, name: str, array: Stored) -> None:
    if array.dtype.hasobject:
        raise pickled(f"The array {quoted(name)} of {path}")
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


def pickled(what: str) -> DungeonBatchError:
    return DungeonBatchError(
        f"{what} holds Python objects as a pickle, which could run code and is never loaded. "
        "Save arrays of numbers or text, or write grids of mixed shapes as JSON Lines."
    )


def cut_short(path: str) -> DungeonBatchError:
    return streams.damaged(path, "it is cut short, or still being written")


def more_follows(path: str) -> DungeonBatchError:
    return DungeonBatchError(
        f"{path} goes on after its array, as when numpy.save is called twice on one file. Save one stack a file."
    )
