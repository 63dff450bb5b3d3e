"""Grids as Python objects: the cells of a pandas column, or the argument of `min_hp`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.engine.buffers import offsets_of
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.grids import grammar, headers, text
from dungeon_batch.grids.batch import Batch, as_float, cells_from_numpy, shape_faults

_MOST_FOR_PYTHON = 10_000  # a grid of more characters or cells goes to the kernels


def resolve_header(values: Iterable[Any], header: str) -> str:
    """Return the header of a whole column's texts, so that all its batches are decoded alike."""
    if header != "auto":
        return header
    return headers.infer(_as_bytes(value) for value in values if isinstance(value, str | bytes))


def decode(values: Sequence[Any], header: str = "auto") -> Batch:
    """Decode values that are each text, `.npy` bytes, a 2-D array or a sequence of rows."""
    header = resolve_header(values, header)
    errors = np.zeros(len(values), np.uint8)
    texts: dict[int, bytes] = {}
    by_type: dict[np.dtype, dict[int, Array]] = defaultdict(dict)
    for d, value in enumerate(values):
        if isinstance(value, str | bytes):
            texts[d] = _as_bytes(value)
        elif isinstance(grid := _as_array(value), int):
            errors[d] = grid
        else:
            by_type[grid.dtype][d] = grid
    pieces = [(np.array(list(grids)), _from_arrays(list(grids.values()))) for grids in by_type.values()]
    if texts:
        column = pa.array(list(texts.values()), pa.large_binary())
        pieces.append((np.array(list(texts)), text.decode(column, header)))
    return Batch.merged(errors, pieces)


def decode_one(value: Any, header: str = "auto") -> Batch:
    """Return a batch of this one dungeon, or raise if it is invalid."""
    batch = decode([value], header)
    if batch.codes[0]:
        raise DungeonBatchError(f"Not a dungeon: {batch.rejection(0)}. One looks like [[-2, -3], [-5, 10]].")
    return batch


def cells_of(value: Any, header: str = "auto") -> Array:
    """Return one dungeon as a 2-D array. A small one is read in Python, so that no kernel has to compile."""
    grid: grammar.Grid | str = ""
    if isinstance(value, str):
        if len(value) <= _MOST_FOR_PYTHON:
            grid = grammar.parse(_as_bytes(value), resolve_header([value], header))
    elif not isinstance(array := _as_array(value), int) and array.size <= _MOST_FOR_PYTHON:
        grid = grammar.validated(array.tolist())
    return decode_one(value, header).array(0) if isinstance(grid, str) else np.array(grid, np.int32)


def looks_nested(value: Any) -> bool:
    return _is_sequence(value) and len(value) > 0 and _is_sequence(value[0])


def is_null(value: object) -> bool:
    """Return True for None, pandas' NA and NumPy's masked value, but not for NaN."""
    return value is None or type(value).__name__ in ("NAType", "MaskedConstant")


def _as_bytes(value: str | bytes) -> bytes:
    return value.encode(errors="replace") if isinstance(value, str) else value


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _as_array(value: Any) -> Array | int:
    """Return the value as a 2-D array of numbers, or return its error code."""
    if is_null(value) or (isinstance(value, float) and value != value):
        return codes.MISSING
    if isinstance(value, np.ndarray) and value.ndim == 2:
        if value.dtype.kind in "iuf" and not np.ma.is_masked(value):
            return codes.TOO_LARGE if value.size > codes.MAX_CELLS else np.asarray(value)
        value = value.tolist()
    if not _is_sequence(value) or not all(_is_sequence(row) or is_null(row) for row in value):
        return codes.UNPARSABLE
    if sum(len(row) for row in value if not is_null(row)) > codes.MAX_CELLS:
        return codes.TOO_LARGE
    rows = [None if is_null(row) else row.tolist() if isinstance(row, np.ndarray) else row for row in value]
    if set(map(type, chain.from_iterable(filter(None, rows)))) != {int}:
        if not all(map(_is_cell, chain.from_iterable(filter(None, rows)))):
            return codes.UNPARSABLE
        rows = [row and [None if is_null(cell) else as_float(cell) for cell in row] for row in rows]
    grid = grammar.validated(rows)
    return codes.NAMES.index(grid) if isinstance(grid, str) else np.array(grid)


def _is_cell(value: object) -> bool:
    return is_null(value) or (isinstance(value, Real | Decimal) and not isinstance(value, bool))


def _from_arrays(grids: list[Array]) -> Batch:
    rows, cols = np.array([grid.shape for grid in grids]).T
    starts = offsets_of(rows * cols)[:-1]
    cells = cells_from_numpy(np.concatenate([grid.ravel() for grid in grids]))
    return Batch.checked(cells, starts, rows, cols, shape_faults(rows, cols, rows * cols))
