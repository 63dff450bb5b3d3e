"""Grids as bytes: raw cells with their shape and type stated beside them, or `.npy` files."""

import io
from contextlib import suppress
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format

from dungeon_batch import codes
from dungeon_batch.codes import CELL_TYPES
from dungeon_batch.engine import buffers
from dungeon_batch.engine.buffers import offsets_of
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.grids.batch import Batch, cells_from_numpy, flag, shape_faults

_NPY_MAGIC = np.frombuffer(b"\x93NUMPY", np.uint8)
_NPY_PREAMBLE = 12  # magic, version and the header's length
LONGEST_NPY_HEADER = 10_000  # NumPy's own limit


def decode(column: pa.Array, rows: Array, cols: Array, types: pa.Array | None, default: str | None) -> Batch:
    """Decode raw cells. `types` names each row's cell type, and `default` applies where it is null or absent."""
    data, offsets = buffers.byte_runs(column)
    starts, sizes, missing = offsets[:-1], np.diff(offsets), buffers.nulls(column)
    pieces = []
    for name, has_type in _by_type(types, default):
        if name in CELL_TYPES:
            where = np.flatnonzero(has_type & ~missing)
            at = slice(None) if len(where) == len(column) else where  # a slice copies nothing
            dtype = np.dtype(name).newbyteorder("<")
            pieces.append((where, _from_bytes(data, starts[at], sizes[at], rows[at], cols[at], dtype)))
    return Batch.merged(np.maximum(flag(missing, codes.MISSING), codes.UNPARSABLE), pieces)


def _by_type(types: pa.Array | None, default: str | None) -> list[tuple[str | None, Array]]:
    """Return each cell type in use, with a mask of the rows that have it."""
    if types is None or types.null_count == len(types):
        return [(default, np.array(True))]
    if not types.null_count and not pa.types.is_dictionary(types.type):
        data, offsets = buffers.byte_runs(types)
        first = data[: offsets[1]].tobytes()
        if (np.diff(offsets) == len(first)).all() and data.tobytes() == first * len(types):
            return [(first.decode(errors="replace"), np.array(True))]  # ten times faster than hashing
    import pyarrow.compute as pc  # slow to load

    index = pc.index_in(
        buffers.plain(types).cast(pa.large_string()).fill_null(default or ""), pa.array(CELL_TYPES)
    )
    known = buffers.numbers(index.fill_null(-1))
    return [(CELL_TYPES[k], known == k) for k in np.unique(known) if k >= 0]


def _from_bytes(data: Array, starts: Array, sizes: Array, rows: Array, cols: Array, dtype: np.dtype) -> Batch:
    """Decode grids of one cell type, each in `sizes[d]` bytes of `data` from `starts[d]`."""
    errors = shape_faults(rows, cols, sizes, dtype.itemsize)
    if errors.any():
        sizes = np.where(errors == codes.OK, sizes, 0)
    offsets = offsets_of(sizes)
    if offsets[-1] != len(data):  # other bytes lie between the grids
        scattered, data = data, np.empty(offsets[-1], np.uint8)
        buffers.gather(scattered, starts, sizes, data)
    starts = offsets[:-1] >> dtype.itemsize.bit_length() - 1  # a shift is faster than a division
    return Batch.checked(cells_from_numpy(data.view(dtype)), starts, rows, cols, errors)


def encode(batch: Batch) -> pa.Array:
    """Return the grids as a column of little-endian cells. The batch's cells must be contiguous."""
    cells = batch.cells.astype(batch.cells.dtype.newbyteorder("<"), copy=False)
    return buffers.from_runs(pa.binary(), cells, offsets_of(batch.counts) * cells.itemsize)


def find_npy(data: Array, offsets: Array) -> Array:
    """Return the indices of the values that begin with the `.npy` magic bytes."""
    where = np.flatnonzero(np.diff(offsets) >= _NPY_PREAMBLE)
    for k, byte in enumerate(_NPY_MAGIC):
        where = where[data[offsets[where] + k] == byte]
    return where


def decode_npy(data: Array, starts: Array, ends: Array) -> Batch:
    """Decode the values that `find_npy` has found."""
    version, _, *length = (data[starts + k].astype(np.int64) for k in range(len(_NPY_MAGIC), _NPY_PREAMBLE))
    short = length[0] | length[1] << 8
    sizes = np.where(version == 1, 10 + short, 12 + (short | length[2] << 16 | length[3] << 24))
    sizes[sizes > np.minimum(ends - starts, LONGEST_NPY_HEADER)] = 0
    headers = np.empty(int(sizes.sum()), np.uint8)
    buffers.gather(data, starts, sizes, headers)
    # Python looks at each distinct header once, not at each row.
    distinct = buffers.from_runs(pa.binary(), headers, offsets_of(sizes)).dictionary_encode()
    parsed = [npy_grid_header(header) for header in distinct.dictionary.to_pylist()]
    dtypes, column_major, rows, cols = (
        np.array(each)[buffers.numbers(distinct.indices)] for each in zip(*parsed, strict=True)
    )
    starts = starts + sizes
    pieces = []
    for dtype in sorted({dtype for dtype, *_ in parsed} - {""}):
        at = np.flatnonzero(dtypes == dtype)
        piece = _from_bytes(data, starts[at], (ends - starts)[at], rows[at], cols[at], np.dtype(dtype))
        pieces.append((at, piece.to_row_major(column_major[at])))
    return Batch.merged(np.full(len(starts), codes.UNPARSABLE, np.uint8), pieces)


def read_npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return an array's shape, Fortran order and type, or raise ValueError. No code in the header is run."""
    version = npy_format.read_magic(stream)
    if version not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"it is of version {version}")
    read = npy_format.read_array_header_1_0 if version == (1, 0) else npy_format.read_array_header_2_0
    try:
        shape, column_major, dtype = read(stream)
    except (SyntaxError, TokenError, TypeError, IndexError, RecursionError, MemoryError) as error:
        raise ValueError(str(error)) from None
    if not all(type(side) is int and side >= 0 for side in shape):
        raise ValueError(f"its shape is {shape}")
    return shape, column_major, dtype


def npy_grid_header(header: bytes) -> tuple[str, bool, int, int]:
    """Return the cell type, whether it is column-major, and the shape. The type is "" if this is no grid."""
    with suppress(ValueError):
        (rows, cols), column_major, dtype = read_npy_header(io.BytesIO(header))
        if dtype.kind in "iuf" and dtype.itemsize <= 8:
            return dtype.str, column_major, min(rows, codes.MAX_CELLS + 1), min(cols, codes.MAX_CELLS + 1)
    return "", False, 0, 0
