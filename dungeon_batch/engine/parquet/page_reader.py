"""Read one column straight from its pages, several times as fast as pyarrow's general reader.

This covers what nearly all files hold: strings, bytes or lists of lists of integers, plain or with a
dictionary, and no nulls. At anything else it raises UnsupportedPage.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from dungeon_batch.engine import buffers
from dungeon_batch.engine.buffers import offsets_of
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.engine.parquet import page_kernels
from dungeon_batch.engine.parquet.pages import Chunk, Page, PageBody, decode_indices, expect, locate_strings
from dungeon_batch.engine.parquet.structs import (
    Codec,
    DataPageHeaderV2,
    DictionaryPageHeader,
    Encoding,
    Physical,
)

_CODECS = (Codec.SNAPPY, Codec.ZSTD, Codec.GZIP, Codec.UNCOMPRESSED)
# Readers work around faults in some writers' version 2 pages. These writers have no such faults.
_SOUND_V2 = (b"parquet-cpp-arrow version", b"parquet-mr version", b"parquet-rs version", b"DuckDB", b"Polars")
_MOST_BATCHES = 4  # a batch of lists is cut if it is this many times its intended size
_MOST_STRINGS = 2**22  # of a page; each takes 20 bytes here, however well it was compressed


def read(chunk: Chunk, kind: pa.DataType, batch_bytes: int) -> Iterator[pa.Array]:
    """Yield the column's values in batches. They equal those that pyarrow reads, but their type may be narrower."""
    kind, physical = buffers.plain_type(kind), chunk.stated.type
    expect(chunk.stated.codec in _CODECS and not chunk.stated.unknown)
    if physical == Physical.BYTE_ARRAY and (buffers.is_string(kind) or buffers.is_binary(kind)):
        expect(chunk.leaf.max_repetition == 0)
        if buffers.is_string(kind):  # parsing takes twice a text's size again
            return _byte_arrays(chunk, pa.string(), batch_bytes // 2)
        return _byte_arrays(chunk, pa.binary(), batch_bytes)
    expect(buffers.is_list(kind) and buffers.is_list(kind.value_type) and chunk.leaf.max_repetition == 2)
    expect(pa.types.is_signed_integer(kind.value_type.value_type))
    return _nested_lists(chunk, kind, batch_bytes // 2)


def _pages_without_nulls(chunk: Chunk) -> Iterator[tuple[Page, PageBody]]:
    """Yield each page with its body. Raise UnsupportedPage at a null, or at an unknown field or encoding."""
    level, checked = chunk.leaf.max_definition, (0, b"")
    for page in chunk.pages():
        details = page.details
        expect(not page.header.unknown and not details.unknown)
        if isinstance(details, DictionaryPageHeader):
            expect(details.encoding in (Encoding.PLAIN, Encoding.PLAIN_DICTIONARY))
            yield page, chunk.body(page)
            continue
        expect(details.encoding == Encoding.PLAIN or page.holds_indices)
        expect(not (details.statistics and details.statistics.unknown))
        if isinstance(details, DataPageHeaderV2):
            expect(
                chunk.created_by.startswith(_SOUND_V2) and details.num_nulls == 0 and details.num_rows >= 0
            )
        body = chunk.body(page)
        if level and (levels := (details.num_values, body.definitions.tobytes())) != checked:
            expect(
                page_kernels.all_levels_are(body.definitions, level.bit_length(), details.num_values, level)
            )
            checked = levels
        if details.num_values:
            yield page, body


def _byte_arrays(chunk: Chunk, kind: pa.DataType, batch_bytes: int) -> Iterator[pa.Array]:
    """Yield a column of strings or bytes in batches."""
    dictionary = np.empty(0, np.uint8), np.empty(0, np.int64), np.empty(0, np.int64)
    batch, filled, held = np.empty(0, np.uint8), 0, list[Array]()
    for page, body in _pages_without_nulls(chunk):
        count = page.details.num_values
        expect(count <= _MOST_STRINGS)
        if page.holds_indices:
            index = decode_indices(body.values, np.arange(len(dictionary[1]), dtype=np.int32), count)
            data, starts, sizes = dictionary[0], dictionary[1][index], dictionary[2][index]
        else:
            data, (starts, sizes) = body.values, locate_strings(body.values, count)
        if page.is_dictionary:
            dictionary = data, starts, sizes
            continue
        ends, first = offsets_of(sizes), 0
        while first < len(sizes):
            stop = int(np.searchsorted(ends, ends[first] + len(batch) - filled, side="right")) - 1
            if stop > first:
                buffers.gather(data, starts[first:stop], sizes[first:stop], batch[filled:])
                held.append(sizes[first:stop])
                filled, first = filled + ends[stop] - ends[first], stop
            if first < len(sizes):
                if held:
                    yield buffers.from_runs(kind, batch[:filled], offsets_of(np.concatenate(held)))
                batch, filled, held = np.empty(max(batch_bytes, sizes[first]), np.uint8), 0, []
    if held:
        yield buffers.from_runs(kind, batch[:filled], offsets_of(np.concatenate(held)))


def _stored_integers(values: Array, count: int, chunk: Chunk) -> Array:
    """Return a view of the integers of a PLAIN page."""
    dtype = np.dtype("<i4" if chunk.stated.type == Physical.INT32 else "<i8")
    expect(len(values) >= count * dtype.itemsize)
    return values[: count * dtype.itemsize].view(dtype)


def _narrowed(stored: Array, kind: pa.DataType) -> Array:
    """Return the integers as int16 or int32. They must fit the column's type too, or pyarrow would wrap them."""
    low, high = (int(stored.min()), int(stored.max())) if len(stored) else (0, 0)
    bits = max(high, ~low).bit_length() + 1
    expect(bits <= min(kind.bit_width, 32))
    fits_int16 = low > -(2**15) and bits <= 16  # `decode_indices` reserves -2^15
    return stored.astype(np.int16 if fits_int16 else np.int32)


def _nested_lists(chunk: Chunk, kind: pa.DataType, batch_values: int) -> Iterator[pa.Array]:
    """Yield a column of nested integer lists in batches of about `batch_values` integers."""
    dictionary, held = np.empty(0, np.int16), _ListCollector(kind, batch_values)
    item_type = kind.value_type.value_type
    levels, level_count = bytearray(), 0
    for page, body in _pages_without_nulls(chunk):
        count = page.details.num_values
        if page.is_dictionary:
            dictionary = _narrowed(_stored_integers(body.values, count, chunk), item_type)
            continue
        # Lists of one shape give page after page the same levels.
        if count != level_count or levels != body.repetitions.data:
            levels, level_count = bytearray(body.repetitions.data), count
            inner, outer = _list_starts(body.repetitions, count)
        if held.value_count >= batch_values and len(outer):
            yield from held.take_complete(last_too=outer[0] == 0 and inner[0] == 0)
        if page.holds_indices:
            decode_indices(body.values, dictionary, count, held.room(count, dictionary.dtype))
        else:
            stored = _stored_integers(body.values, count, chunk)
            room = held.room(count, np.int16)
            if item_type.byte_width < room.itemsize or not buffers.narrow(stored, room):
                values = _narrowed(stored, item_type)
                held.room(count, values.dtype)[:] = values
        held.add(count, inner, outer)
    yield from held.take_complete(last_too=True)


def _list_starts(repetitions: Array, count: int) -> tuple[Array, Array]:
    """Return the values of a page that begin an inner list, and the inner lists that begin an outer one."""
    inner, outer = np.empty((2, count + 1), np.int32)
    inner_count, outer_count = page_kernels.list_starts(repetitions, count, inner, outer)
    expect(inner_count != page_kernels.BAD)
    return inner[:inner_count], outer[:outer_count]


class _ListCollector:
    """Collects pages of nested lists into batches. A list may continue from one page to the next."""

    def __init__(self, kind: pa.DataType, batch_values: int) -> None:
        self._kind, self._batch_values = kind, batch_values
        self._values: Array = np.empty(0, np.int16)
        self._starts: list[tuple[Array, Array]] = []
        self.value_count = self._inner_count = 0

    def room(self, count: int, dtype: DTypeLike) -> Array:
        """Return the array to put the next page's values in. Its type holds `dtype`, and the values so far."""
        expect(self.value_count + count < 2**31)
        dtype = np.promote_types(self._values.dtype, dtype)
        if self.value_count + count > len(self._values) or dtype != self._values.dtype:
            earlier = self._values[: self.value_count]
            self._values = np.empty(max(self._batch_values, 2 * self.value_count) + count, dtype)
            self._values[: self.value_count] = earlier
        return self._values[self.value_count : self.value_count + count]

    def add(self, count: int, inner: Array, outer: Array) -> None:
        """Record a page whose values have been put in its `room`."""
        self._starts.append((inner + self.value_count, outer + self._inner_count))
        self.value_count, self._inner_count = self.value_count + count, self._inner_count + len(inner)

    def take_complete(self, last_too: bool) -> Iterator[pa.Array]:
        """Yield the outer lists that are held. The last is kept back, unless `last_too` says that it has ended."""
        ends = np.array([self.value_count], np.int32), np.array([self._inner_count], np.int32)
        inner, outer = map(np.concatenate, zip(*self._starts, ends, strict=True))
        expect(outer[0] == inner[0] == 0)
        values = self._values[: self.value_count]
        self._values, self._starts, self.value_count, self._inner_count = np.empty(0, np.int16), [], 0, 0
        if not last_too:
            outer, last = outer[:-1], outer[-2]
            rest = values[inner[last] :]
            self.room(len(rest), rest.dtype)[:] = rest
            self.add(len(rest), inner[last:-1] - inner[last], np.zeros(1, np.int32))
        inner = inner[: outer[-1] + 1]
        for kind, starts in ((self._kind, outer), (self._kind.value_type, inner)):
            expect(not pa.types.is_fixed_size_list(kind) or (np.diff(starts) == kind.list_size).all())
        whole = buffers.from_lists(buffers.from_lists(buffers.from_numbers(values), inner), outer)
        # Some writers put a whole row group in one page.
        step = _MOST_BATCHES * self._batch_values
        cuts = np.searchsorted(inner[outer[:-1]], np.arange(step, inner[-1], step)).tolist()
        for first, stop in pairwise([0, *cuts, len(whole)]):
            if first < stop:
                yield whole[first:stop]
