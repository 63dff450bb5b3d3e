"""Walk a column chunk's pages: headers, checksums and decompression."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cramjam
import numpy as np
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.engine.parquet import page_kernels, thrift
from dungeon_batch.engine.parquet.structs import (
    Codec,
    ColumnMetaData,
    DataPageHeader,
    DataPageHeaderV2,
    DictionaryPageHeader,
    Encoding,
    Leaf,
    PageHeader,
    PageType,
)

_USUAL_HEADER, _LONGEST_HEADER = 2**14, 2**24  # statistics make a header long
_MOST_VALUES, _WIDEST_INDEX = 2**26, 24
_HADOOP_FRAME = 8  # the bytes that Hadoop puts before an LZ4 block


class UnsupportedPage(Exception):
    """A page is of an uncommon kind, or damaged. pyarrow then reads the chunk, and decides which it is."""


class WrongValueCount(UnsupportedPage):
    """The pages hold more values than the footer says, or other nulls than their headers do."""


class Page(NamedTuple):
    """A page's header, and where its body is."""

    header: PageHeader
    details: DataPageHeader | DataPageHeaderV2 | DictionaryPageHeader
    start: int  # of the bytes after the header

    @property
    def is_dictionary(self) -> bool:
        return isinstance(self.details, DictionaryPageHeader)

    @property
    def holds_indices(self) -> bool:
        by_dictionary = self.details.encoding in (Encoding.PLAIN_DICTIONARY, Encoding.RLE_DICTIONARY)
        return by_dictionary and not self.is_dictionary


class PageBody(NamedTuple):
    """A page's levels and values, decompressed but still encoded."""

    repetitions: Array
    definitions: Array
    values: Array


@dataclass(slots=True)
class Chunk:
    """One column of one row group, read a page at a time. `read` takes a start and a count of bytes."""

    read: Callable[[int, int], bytes]
    least_read: int
    stated: ColumnMetaData  # what the footer says of the chunk
    leaf: Leaf
    created_by: bytes
    _window: tuple[int, bytes] = (0, b"")  # the start and the bytes of the last read

    def pages(self) -> Iterator[Page]:
        """Yield the chunk's pages, until they hold as many values as the footer says."""
        at, left = self.stated.start, self.stated.num_values
        while left > 0:
            page = self._page_at(at)
            expect(at == self.stated.start or not page.is_dictionary)
            at = page.start + page.header.compressed_page_size
            left -= 0 if page.is_dictionary else page.details.num_values
            if left < 0 or self._has_shifted_levels(page):
                raise WrongValueCount
            yield page

    def _has_shifted_levels(self, page: Page) -> bool:
        """Return True if a flat column's page has repetition levels, and other nulls than its header says.

        A few writers give a flat column such levels. If damage added them, pyarrow takes values for nulls.
        """
        details, level = page.details, self.leaf.max_definition
        if not isinstance(details, DataPageHeaderV2) or self.leaf.max_repetition or not level:
            return False
        if not details.repetition_levels_byte_length:
            return False
        try:
            levels = decode_levels(self.body(page).definitions, level, details.num_values)
        except UnsupportedPage:
            return True
        return int(np.count_nonzero(levels < level)) != details.num_nulls

    def _page_at(self, at: int) -> Page:
        header, length = self._header_at(at)
        details = {
            PageType.DATA_PAGE.value: header.data_page_header,
            PageType.DICTIONARY_PAGE.value: header.dictionary_page_header,
            PageType.DATA_PAGE_V2.value: header.data_page_header_v2,
        }.get(header.type)
        if details is None:
            raise UnsupportedPage
        sizes = details.num_values, header.compressed_page_size, header.uncompressed_page_size
        expect(min(sizes) >= 0 and max(sizes) < 2**31)
        return Page(header, details, at + length)

    def _header_at(self, at: int) -> tuple[PageHeader, int]:
        for size in (_USUAL_HEADER, _LONGEST_HEADER):
            try:
                return thrift.decode(PageHeader, self._bytes(at, size).tobytes())
            except thrift.Malformed:
                continue
        raise UnsupportedPage

    def _bytes(self, at: int, count: int) -> Array:
        """Return up to `count` bytes of the chunk. Each read also fetches the next page's header."""
        left = self.stated.start + self.stated.total_compressed_size - at
        count, (start, window) = min(count, left), self._window
        expect(count >= 0)
        if not start <= at <= at + count <= start + len(window):
            start, window = at, self.read(at, min(max(count + _USUAL_HEADER, self.least_read), left))
            self._window = start, window
        return np.frombuffer(window, np.uint8, count, at - start)

    def body(self, page: Page) -> PageBody:
        """Read a page, verify its checksum and decompress it."""
        header, details, size = page.header, page.details, page.header.uncompressed_page_size
        stored = self._bytes(page.start, header.compressed_page_size)
        expect(len(stored) == header.compressed_page_size and details.num_values <= _MOST_VALUES)
        expect(header.crc is None or crc32(stored.data) == header.crc % 2**32)
        if isinstance(details, DataPageHeaderV2):
            return self._body_v2(details, stored, size)
        values = _decompressed(self.stated.codec, stored, size)
        if isinstance(details, DictionaryPageHeader):
            return PageBody(values[:0], values[:0], values)
        repetitions, values = _split_levels(
            values, self.leaf.max_repetition, details.repetition_level_encoding
        )
        definitions, values = _split_levels(
            values, self.leaf.max_definition, details.definition_level_encoding
        )
        return PageBody(repetitions, definitions, values)

    def _body_v2(self, details: DataPageHeaderV2, stored: Array, size: int) -> PageBody:
        first = details.repetition_levels_byte_length
        both = first + details.definition_levels_byte_length
        expect(0 <= first <= both <= min(len(stored), size))
        # pyarrow up to 2.0 compressed these pages and said that it had not.
        compressed = details.is_compressed or self.created_by.startswith(b"parquet-cpp version")
        values = _decompressed(
            self.stated.codec if compressed else Codec.UNCOMPRESSED, stored[both:], size - both
        )
        return PageBody(stored[:first], stored[first:both], values)


def _split_levels(data: Array, max_level: int, encoding: int) -> tuple[Array, Array]:
    """Split a version 1 page into the levels at its start, and the rest."""
    if not max_level:
        return data[:0], data
    end = 4 + int.from_bytes(data[:4].tobytes(), "little")
    expect(end <= len(data) and encoding == Encoding.RLE)
    return data[4:end], data[end:]


def _decompressed(codec: int, stored: Array, size: int) -> Array:
    try:
        if codec == Codec.UNCOMPRESSED or not (size or len(stored)):
            data = stored
        elif codec == Codec.SNAPPY:  # three times as fast on text as the snappy inside pyarrow
            data = np.empty(size, np.uint8)
            data = data[: cramjam.snappy.decompress_raw_into(stored.data, data.data)]
        elif codec in (Codec.LZ4, Codec.LZ4_RAW):
            is_framed = codec == Codec.LZ4 and stored[:4].tobytes() == size.to_bytes(4, "big")
            data = np.frombuffer(
                pa.decompress(stored[_HADOOP_FRAME * is_framed :], size, "lz4_raw"), np.uint8
            )
        elif codec == Codec.ZSTD:
            data = np.frombuffer(pa.decompress(stored, size, "zstd"), np.uint8)
        else:  # as a stream, since for these codecs `pa.decompress` does not report a result that is too short
            stream = pa.CompressedInputStream(pa.BufferReader(stored), Codec(codec).name.lower())
            data = np.frombuffer(stream.read_buffer(size + 1), np.uint8)
    except (ValueError, OSError, cramjam.DecompressionError):
        raise UnsupportedPage from None
    expect(len(data) == size)
    data.flags.writeable = False
    return data


def _decode_hybrid(data: Array, width: int, dictionary: Array, count: int, out: Array | None = None) -> Array:
    """Return the dictionary's entries for `count` indices of `width` bits.

    No entry may be the least value of its type, which marks an index that is out of range.
    """
    expect(width <= _WIDEST_INDEX)
    values = np.empty(count, dictionary.dtype) if out is None else out
    padded = np.full(max(1 << width, len(dictionary)), np.iinfo(values.dtype).min, values.dtype)
    padded[: len(dictionary)] = dictionary
    expect(page_kernels.look_up(data, width, padded, values))
    return values


def decode_levels(data: Array, max_level: int, count: int) -> Array:
    """Return `count` repetition or definition levels."""
    return _decode_hybrid(data, max_level.bit_length(), np.arange(max_level + 1, dtype=np.int16), count)


def decode_indices(values: Array, dictionary: Array, count: int, out: Array | None = None) -> Array:
    """Return the dictionary's entries for a page of indices, whose first byte is their width."""
    expect(len(values))
    return _decode_hybrid(values[1:], int(values[0]), dictionary, count, out)


def locate_strings(values: Array, count: int) -> tuple[Array, Array]:
    """Return the starts and sizes of a plain page's strings."""
    expect(4 * count <= len(values))
    starts, sizes = np.empty((2, count), np.int64)
    expect(page_kernels.find_byte_arrays(values, starts, sizes))
    return starts, sizes


def expect(condition: object) -> None:
    """Raise UnsupportedPage unless the condition holds."""
    if not condition:
        raise UnsupportedPage
