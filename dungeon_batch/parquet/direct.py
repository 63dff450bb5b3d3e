"""Read a column of dungeons straight from its pages, several times as fast as pyarrow's general reader.

This covers what nearly all files hold: strings, bytes or lists of lists of integers, plain or with a
dictionary, and no nulls. At anything else it raises Unusual.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from dungeon_batch.grids import buffers, cells
from dungeon_batch.grids.batch import offsets_of
from dungeon_batch.kernels import arrays, parquet
from dungeon_batch.kernels.jit import Array
from dungeon_batch.parquet.pages import Chunk, Page, Unusual, expect

_WIDEST_INDEX = 24


def read(chunk: Chunk, kind: pa.DataType, batch_bytes: int) -> Iterator[pa.Array]:
    """The column's values in batches. They are those that pyarrow reads, though their type may be narrower."""
    kind, column = buffers.plain_type(kind), chunk.column
    if column.physical_type == "BYTE_ARRAY" and (buffers.is_string(kind) or buffers.is_binary(kind)):
        expect(column.max_repetition_level == 0)
        return _byte_arrays(chunk, pa.string() if buffers.is_string(kind) else pa.binary(), batch_bytes)
    for _ in range(2):
        expect(buffers.is_list(kind))
        kind = kind.value_type
    if pa.types.is_signed_integer(kind) and column.max_repetition_level == 2:
        return _nested_lists(
            chunk, np.dtype(f"<i{4 if column.physical_type == 'INT32' else 8}"), batch_bytes // 2
        )
    raise Unusual


def _looked_up(page: Page, dictionary: Array) -> Array:
    expect(len(page.values) and page.values[0] <= _WIDEST_INDEX)
    width = int(page.values[0])
    padded = np.zeros(max(1 << width, len(dictionary)), dictionary.dtype)
    padded[: len(dictionary)] = dictionary
    values = np.empty(page.count, dictionary.dtype)
    expect(parquet.look_up(page.values[1:], width, padded, len(dictionary), values))
    return values


def _byte_arrays(chunk: Chunk, kind: pa.DataType, batch_bytes: int) -> Iterator[pa.Array]:
    dictionary = np.empty(0, np.uint8), np.empty(0, np.int64), np.empty(0, np.int64)
    batch, filled, held = np.empty(0, np.uint8), 0, list[Array]()
    for page in chunk.pages():
        if page.holds_indices:
            index = _looked_up(page, np.arange(len(dictionary[1]), dtype=np.int32))
            data, starts, sizes = dictionary[0], dictionary[1][index], dictionary[2][index]
        else:
            data, (starts, sizes) = page.values, np.empty((2, page.count), np.int64)
            expect(parquet.byte_arrays(data, starts, sizes))
        if page.is_dictionary:
            dictionary = data, starts, sizes
            continue
        ends, first = offsets_of(sizes), 0
        while first < len(sizes):
            stop = int(np.searchsorted(ends, ends[first] + len(batch) - filled, side="right")) - 1
            if stop > first:
                arrays.gather(data, starts[first:stop], sizes[first:stop], batch[filled:])
                held.append(sizes[first:stop])
                filled, first = filled + ends[stop] - ends[first], stop
            if first < len(sizes):
                if held:
                    yield buffers.from_runs(kind, batch[:filled], offsets_of(np.concatenate(held)))
                batch, filled, held = np.empty(max(batch_bytes, sizes[first]), np.uint8), 0, []
    if held:
        yield buffers.from_runs(kind, batch[:filled], offsets_of(np.concatenate(held)))


def _integers(page: Page, dtype: np.dtype) -> Array:
    expect(len(page.values) >= page.count * dtype.itemsize)
    narrowed, faults = cells.from_numpy(page.values[: page.count * dtype.itemsize].view(dtype))
    expect(faults is None)
    return narrowed


def _nested_lists(chunk: Chunk, dtype: np.dtype, batch_cells: int) -> Iterator[pa.Array]:
    dictionary, held = np.empty(0, np.int16), _Lists()
    for page in chunk.pages():
        if page.is_dictionary:
            dictionary = _integers(page, dtype)
            continue
        assert page.repetitions is not None
        lines, grids = np.empty((2, page.count + 1), np.int32)
        line_count, grid_count = parquet.list_starts(page.repetitions, page.count, lines, grids)
        expect(line_count != parquet.BAD)
        if held.cells >= batch_cells and grid_count:
            yield from held.take_whole(last_too=grids[0] == 0 and lines[0] == 0)
        values = _looked_up(page, dictionary) if page.holds_indices else _integers(page, dtype)
        held.add(values, lines[:line_count], grids[:grid_count])
    yield from held.take_whole(last_too=True)


class _Lists:
    """Pages' values, with the starts of their rows and grids. A grid may go on from one page to the next."""

    def __init__(self) -> None:
        self._pieces: list[tuple[Array, Array, Array]] = []
        self.cells = self._lines = 0

    def add(self, values: Array, lines: Array, grids: Array) -> None:
        expect(self.cells + len(values) < 2**31)
        self._pieces.append((values, lines + self.cells, grids + self._lines))
        self.cells, self._lines = self.cells + len(values), self._lines + len(lines)

    def take_whole(self, last_too: bool) -> Iterator[pa.Array]:
        ends = np.empty(0, np.int16), np.array([self.cells], np.int32), np.array([self._lines], np.int32)
        values, lines, grids = map(np.concatenate, zip(*self._pieces, ends, strict=True))
        expect(grids[0] == lines[0] == 0)
        self._pieces, self.cells, self._lines = [], 0, 0
        if not last_too:
            grids, line = grids[:-1], grids[-2]
            self.add(values[lines[line] :], lines[line:-1] - lines[line], np.zeros(1, np.int32))
        if len(grids) > 1:
            yield buffers.from_lists(
                buffers.from_lists(buffers.from_numbers(values), lines[: grids[-1] + 1]), grids
            )
