"""Grids as the bytes of `.npy` files. The header is matched as text; nothing is evaluated or unpickled."""

import re

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.grids import buffers, packed
from dungeon_batch.grids.batch import Batch, offsets_of
from dungeon_batch.kernels import arrays
from dungeon_batch.kernels.jit import Array

_MAGIC = np.frombuffer(b"\x93NUMPY", np.uint8)
_PREAMBLE = 12  # magic, version and the header's length
_LONGEST_HEADER = 10_000  # NumPy's own limit
_ENTRIES = (
    rb"'descr': *'(?P<dtype>[<>|][iu]1|[<>][iuf][248])'",
    rb"'fortran_order': *(?P<by_column>True|False)",
    rb"'shape': *\( *(?P<rows>0|[1-9]\d{0,40}), *(?P<cols>0|[1-9]\d{0,40}),? *\)",
)
_HEADER = re.compile(
    rb"(?s)(?:.{6}\x01\x00..|.{6}[\x02\x03]\x00....)\{ *(?:(?:%b)(?:, *| *(?=\}))){3}\} *\n"
    % b"|".join(_ENTRIES)
)


def detect(data: Array, offsets: Array) -> Array:
    """The positions of the values that begin as an `.npy` file does."""
    where = np.flatnonzero(np.diff(offsets) >= _PREAMBLE)
    for k, byte in enumerate(_MAGIC):
        where = where[data[offsets[where] + k] == byte]
    return where


def decode(data: Array, starts: Array, ends: Array) -> Batch:
    """Values that `detect` has found."""
    version, _, *length = (data[starts + k].astype(np.int64) for k in range(len(_MAGIC), _PREAMBLE))
    short = length[0] | length[1] << 8
    sizes = np.where(version == 1, 10 + short, 12 + (short | length[2] << 16 | length[3] << 24))
    sizes[sizes > np.minimum(ends - starts, _LONGEST_HEADER)] = 0
    headers = np.empty(int(sizes.sum()), np.uint8)
    arrays.gather(data, starts, sizes, headers)
    # Python looks at each distinct header once, not at each row.
    distinct = buffers.from_runs(pa.binary(), headers, offsets_of(sizes)).dictionary_encode()
    parsed = [_header(header) for header in distinct.dictionary.to_pylist()]
    dtypes, by_column, rows, cols = (
        np.array(each)[buffers.numbers(distinct.indices)] for each in zip(*parsed, strict=True)
    )
    starts = starts + sizes
    pieces = []
    for dtype in sorted({dtype for dtype, *_ in parsed} - {""}):
        at = np.flatnonzero(dtypes == dtype)
        piece = packed.from_bytes(data, starts[at], (ends - starts)[at], rows[at], cols[at], np.dtype(dtype))
        pieces.append((at, piece.stored_by_column(by_column[at])))
    return Batch.merged(np.full(len(starts), codes.UNPARSABLE, np.uint8), pieces)


def _header(header: bytes) -> tuple[str, bool, int, int]:
    found = _HEADER.fullmatch(header)
    if not found or None in found.groupdict().values():
        return "", False, 0, 0
    rows, cols = (min(int(found[side]), codes.MAX_CELLS + 1) for side in ("rows", "cols"))
    return found["dtype"].decode(), found["by_column"] == b"True", rows, cols
