"""Write a column of nested integer lists, texts or bytes as pages, many times as fast as pyarrow's encoder.

This covers strings or bytes with no dictionary, and lists of lists of integers if the integers lie in a narrow range or
a row is huge.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from dungeon_batch.engine import buffers
from dungeon_batch.engine.buffers import offsets_of
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.engine.parquet import page_kernels, thrift
from dungeon_batch.engine.parquet.structs import (
    Codec,
    ColumnChunk,
    ColumnMetaData,
    DataPageHeader,
    DictionaryPageHeader,
    Encoding,
    Leaf,
    PageHeader,
    PageType,
    Physical,
    SizeStatistics,
    Statistics,
)

FROM_BYTES = 2**17  # of an average batch; for less, Python's overhead and compiling cost more than is saved
_WIDEST_RANGE = 2**16
_HUGE_ROW = 2**20  # items; pyarrow takes about 40 bytes for each item of the row that it is encoding
_PAGE_BYTES = 2**20  # of strings
_SHORT_LIST = 16  # items; for shorter lists, bit-packed repetition levels are smaller than runs
_CODECS = {"snappy": Codec.SNAPPY, "zstd": Codec.ZSTD, "none": Codec.UNCOMPRESSED}
_SLACK = 32  # for headers, and since kernels store whole words


class RawPage(NamedTuple):
    """A version 1 page before compression."""

    values: int  # nulls included
    encoding: Encoding
    body: Array
    is_dictionary: bool = False


class Encodable(Protocol):
    """The values of one column chunk."""

    def pages(self, leaf: Leaf) -> Iterator[RawPage]: ...

    def statistics(self, leaf: Leaf) -> tuple[Statistics, SizeStatistics | None]: ...


def encodable(batches: Sequence[pa.Array]) -> Encodable | None:
    """Return the batches of a column ready for `write_chunk`, or None if they are better left to pyarrow."""
    batches = [batch for batch in batches if len(batch)]
    if not batches or sum(batch.get_total_buffer_size() for batch in batches) < FROM_BYTES * len(batches):
        return None
    if all(buffers.is_plain_bytes(batch.type) for batch in batches):
        return _ByteArrays(batches)
    nested = []
    for batch in batches:
        if (whole := _NestedBatch.of(batch)) is None:
            return None
        nested.append(whole)
    low, high = min(int(each.items.min()) for each in nested), max(int(each.items.max()) for each in nested)
    is_faster_here = high - low < _WIDEST_RANGE or any(each.most_items() >= _HUGE_ROW for each in nested)
    return _NestedLists(nested, low, high) if is_faster_here else None


class _PageBuilder:
    """A page's bytes, as they are filled in. A kernel writes into `rest`, and `advance` then counts what it wrote."""

    def __init__(self, most: int) -> None:
        self._data, self._used = np.empty(most + 3 * _SLACK, np.uint8), 0

    @property
    def rest(self) -> Array:
        return self._data[self._used :]

    def advance(self, count: int) -> None:
        self._used += count

    def add(self, data: bytes | memoryview) -> None:
        self.rest[: len(data)] = np.frombuffer(data, np.uint8)
        self._used += len(data)

    def advance_levels(self, count: int) -> None:
        """Count levels that were written at `rest[4:]`, and put their length before them."""
        self.add(count.to_bytes(4, "little"))
        self._used += count

    def add_definitions(self, level: int, count: int, present: Array | None) -> None:
        """Add the definition levels of `count` values. A value that is not `present` stands for a null row."""
        if present is not None:
            levels = np.zeros(count + 8, np.uint16)
            levels[:count][present] = level
            self.advance_levels(page_kernels.write_hybrid(levels, count, level.bit_length(), self.rest[4:]))
        elif level:
            run = thrift.varint(count * 2) + bytes([level])
            self.add(len(run).to_bytes(4, "little") + run)

    def done(self) -> Array:
        return self._data[: self._used]


class _NestedBatch(NamedTuple):
    """A batch of lists of lists in which no list is empty, and only whole rows are null."""

    lengths: Array  # of the outer lists; 0 for a null row
    inner: Array  # the offsets of the inner lists
    items: Array

    @staticmethod
    def of(column: pa.Array) -> "_NestedBatch | None":
        """Return the column as such a batch, or None if it is not one."""
        if not buffers.is_nested_integers(column.type) or column.null_count == len(column):
            return None
        inner = column.flatten()
        items = inner.flatten()
        lengths, offsets = buffers.lengths(column, if_null=0), buffers.list_offsets(inner)
        if items.null_count or (offsets[1:] == offsets[:-1]).any():
            return None
        if np.count_nonzero(lengths) + column.null_count < len(column):
            return None
        return _NestedBatch(lengths, offsets, buffers.read_only(buffers.numbers(items)))

    def most_items(self) -> int:
        return int(np.diff(self.inner[offsets_of(self.lengths)]).max())

    def levels(self) -> tuple[Array, Array, Array | None]:
        """Return the outer and inner offsets as Parquet counts them, and a mask of the values that are present.

        A null row counts as one value. The mask is None if there is no null row.
        """
        if self.lengths.all():
            return offsets_of(self.lengths), self.inner, None
        missing = self.lengths == 0
        outer = offsets_of(self.lengths + missing)
        inner = offsets_of(np.insert(np.diff(self.inner), offsets_of(self.lengths)[:-1][missing], 1))
        present = np.ones(inner[-1], bool)
        present[inner[outer[:-1][missing]]] = False
        return outer, buffers.read_only(inner.astype(np.int32)), present


@dataclass(frozen=True, slots=True)
class _NestedLists:
    """A chunk of nested lists: a dictionary and a page of indices for each batch, or plain pages for a wide range."""

    batches: list[_NestedBatch]
    low: int
    high: int

    def pages(self, leaf: Leaf) -> Iterator[RawPage]:
        if self.high - self.low >= _WIDEST_RANGE:
            yield from (_plain_page(batch, leaf) for batch in self.batches)
            return
        numbers = np.full(self.high - self.low + 1, -1, np.int32)
        sample = self.batches[0].items[:_WIDEST_RANGE]
        known = page_kernels.assign_indices(sample, self.low, numbers, 0, np.empty(len(sample), np.uint16))
        is_dense = known == len(numbers)  # then the dictionary is the range, and no item is looked up
        pages = []
        for batch in self.batches:
            indices = np.empty(len(batch.items) + 8, np.uint16)
            indices[-8:] = 0
            if is_dense:
                page_kernels.range_indices(batch.items, self.low, indices)
            else:
                known = page_kernels.assign_indices(batch.items, self.low, numbers, known, indices)
            pages.append(_page_of_indices(batch, indices, max((known - 1).bit_length(), 1), leaf))
        dictionary = self.low + (np.arange(known) if is_dense else np.argsort(numbers)[-known:])
        yield RawPage(known, Encoding.PLAIN, _plain(dictionary, leaf), is_dictionary=True)
        yield from pages

    def statistics(self, leaf: Leaf) -> tuple[Statistics, None]:
        low, high = (_plain(np.array([value]), leaf).tobytes() for value in (self.low, self.high))
        nulls = sum(int(np.count_nonzero(batch.lengths == 0)) for batch in self.batches)
        return Statistics(min_value=low, max_value=high, null_count=nulls), None


def _plain(values: Array, leaf: Leaf) -> Array:
    return values.astype("<i4" if leaf.element.type == Physical.INT32 else "<i8", copy=False).view(np.uint8)


def _levels(batch: _NestedBatch, leaf: Leaf, room: int) -> tuple[int, _PageBuilder]:
    """Return the number of values, and a body that has their levels and `room` more bytes."""
    outer, inner, present = batch.levels()
    count = int(inner[-1])
    in_runs = count >= _SHORT_LIST * len(inner)
    # Runs are no longer than packed levels.
    body = _PageBuilder(room + (count // 2 if present is None else count))
    repetitions = page_kernels.write_repetitions_in_runs if in_runs else page_kernels.write_repetitions_packed
    body.advance_levels(repetitions(outer, inner, body.rest[4:]))
    body.add_definitions(leaf.max_definition, count, present)
    return count, body


def _page_of_indices(batch: _NestedBatch, indices: Array, width: int, leaf: Leaf) -> RawPage:
    # Eight values take at most their bits and a header.
    count, body = _levels(batch, leaf, (len(batch.items) + 7) // 8 * (width + 1))
    body.add(bytes([width]))
    body.advance(page_kernels.write_hybrid(indices, len(batch.items), width, body.rest))
    return RawPage(count, Encoding.RLE_DICTIONARY, body.done())


def _plain_page(batch: _NestedBatch, leaf: Leaf) -> RawPage:
    items = _plain(batch.items, leaf)
    count, body = _levels(batch, leaf, len(items))
    body.add(items.data)
    return RawPage(count, Encoding.PLAIN, body.done())


@dataclass(frozen=True, slots=True)
class _ByteArrays:
    """A chunk of strings or bytes, as plain pages."""

    batches: list[pa.Array]

    def pages(self, leaf: Leaf) -> Iterator[RawPage]:
        for batch in self.batches:
            ends = buffers.byte_runs(batch)[1]
            cuts = np.searchsorted(ends, np.arange(_PAGE_BYTES, ends[-1], _PAGE_BYTES)).tolist()
            for first, stop in pairwise([0, *cuts, len(batch)]):
                if first < stop:
                    yield _page_of_bytes(batch[first:stop], leaf)

    def statistics(self, leaf: Leaf) -> tuple[Statistics, SizeStatistics]:
        size = sum(len(buffers.byte_runs(_present(batch))[0]) for batch in self.batches)
        nulls = sum(batch.null_count for batch in self.batches)
        return Statistics(null_count=nulls), SizeStatistics(unencoded_byte_array_data_bytes=size)


def _present(column: pa.Array) -> pa.Array:
    return column.drop_null() if column.null_count else column


def _page_of_bytes(column: pa.Array, leaf: Leaf) -> RawPage:
    data, offsets = buffers.byte_runs(_present(column))
    body = _PageBuilder(len(data) + 5 * len(column))
    body.add_definitions(
        leaf.max_definition, len(column), ~buffers.nulls(column) if column.null_count else None
    )
    body.advance(page_kernels.write_byte_arrays(data, offsets, body.rest))
    return RawPage(len(column), Encoding.PLAIN, body.done())


def write_chunk(
    write: Callable[[bytes | memoryview], None], start: int, values: Encodable, leaf: Leaf, compression: str
) -> ColumnChunk:
    """Write a column chunk that begins at the offset `start`, and return its entry for the footer."""
    assert leaf.element.type is not None
    end = data_start = start
    encodings = {Encoding.RLE}
    count = uncompressed = 0
    for page in values.pages(leaf):
        stored = page.body
        if compression != "none":
            stored = np.frombuffer(pa.compress(stored, compression), np.uint8)
        header = thrift.encode(_header(page, stored))
        write(header)
        write(stored.data)
        end += len(header) + len(stored)
        uncompressed += len(header) + len(page.body)
        encodings.add(page.encoding)
        if page.is_dictionary:
            data_start = end
        else:
            count += page.values
    statistics, sizes = values.statistics(leaf)
    stated = ColumnMetaData(
        type=leaf.element.type,
        encodings=sorted(encodings),
        path_in_schema=leaf.path,
        codec=_CODECS[compression],
        num_values=count,
        total_uncompressed_size=uncompressed,
        total_compressed_size=end - start,
        data_page_offset=data_start,
        dictionary_page_offset=start if data_start > start else None,
        statistics=thrift.encode(statistics),
        size_statistics=sizes,
    )
    return ColumnChunk(file_offset=0, meta_data=stated)


def _header(page: RawPage, stored: Array) -> PageHeader:
    header = PageHeader(
        type=PageType.DICTIONARY_PAGE if page.is_dictionary else PageType.DATA_PAGE,
        uncompressed_page_size=len(page.body),
        compressed_page_size=len(stored),
        crc=(crc32(stored.data) + 2**31) % 2**32 - 2**31,  # Thrift has only signed integers
    )
    if page.is_dictionary:
        header.dictionary_page_header = DictionaryPageHeader(num_values=page.values, encoding=page.encoding)
    else:
        header.data_page_header = DataPageHeader(
            num_values=page.values,
            encoding=page.encoding,
            definition_level_encoding=Encoding.RLE,
            repetition_level_encoding=Encoding.RLE,
        )
    return header
