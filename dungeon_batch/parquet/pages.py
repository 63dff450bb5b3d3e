"""Walk a column chunk's pages: headers, checksums and decompression. Numbers are field ids of parquet.thrift."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cramjam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dungeon_batch.kernels import parquet
from dungeon_batch.kernels.jit import Array
from dungeon_batch.parquet import thrift

_DATA_V1, _DICTIONARY, _DATA_V2 = 0, 2, 3  # PageType
_TYPE, _SIZE, _STORED, _CRC = 1, 2, 3, 4  # PageHeader
_DETAILS = {_DATA_V1: 5, _DICTIONARY: 7, _DATA_V2: 8}
_WANTED: thrift.Wanted = {field: {} for field in _DETAILS.values()}
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8  # Encoding
_CODECS = ("SNAPPY", "ZSTD", "GZIP", "UNCOMPRESSED")
_LONGEST_HEADER, _MOST_VALUES = 2**14, 2**26


class Unusual(Exception):
    """Anything but the commonest pages, damage included. pyarrow takes over, and has the last word."""


@dataclass(frozen=True, slots=True)
class Page:
    """A page in which every value is present."""

    count: int
    values: Array
    is_dictionary: bool = False
    holds_indices: bool = False
    repetitions: Array | None = None


@dataclass(slots=True)
class Chunk:
    read: Callable[[int, int], bytes]
    least_read: int
    metadata: pq.ColumnChunkMetaData
    column: pq.ColumnSchema
    _window: tuple[int, bytes] = (0, b"")

    def pages(self) -> Iterator[Page]:
        at = min(
            filter(None, (self.metadata.data_page_offset, self.metadata.dictionary_page_offset)), default=0
        )
        end, left = at + self.metadata.total_compressed_size, self.metadata.num_values
        expect(self.metadata.compression in _CODECS and not self.metadata.file_path and at > 0)
        while left > 0:
            try:
                header, length = thrift.read(self._bytes(at, _LONGEST_HEADER, end).tobytes(), _WANTED)
                stored = self._bytes(at + length, header[_STORED][1], end)
                expect(len(stored) == header[_STORED][1])
                expect(_CRC not in header or zlib.crc32(stored.data) == header[_CRC][1] % 2**32)
                page = self._page(header, stored)
            except (
                LookupError,
                ValueError,
                TypeError,
                OSError,
                OverflowError,
                RecursionError,
                cramjam.DecompressionError,
            ):
                raise Unusual from None
            at, left = at + length + len(stored), left - (0 if page.is_dictionary else page.count)
            expect(left >= 0)
            if page.count:
                yield page

    def _bytes(self, at: int, count: int, end: int) -> Array:
        """Up to `count` bytes before `end`. A read takes the next page's header along."""
        count, (start, window) = min(count, end - at), self._window
        expect(count >= 0)
        if not start <= at <= at + count <= start + len(window):
            self._window = start, window = (
                at,
                self.read(at, min(max(count + _LONGEST_HEADER, self.least_read), end - at)),
            )
        return np.frombuffer(window, np.uint8, count, at - start)

    def _page(self, header: thrift.Struct, stored: Array) -> Page:
        kind, size = header[_TYPE][1], header[_SIZE][1]
        details = header[_DETAILS[kind]][1]
        count, encoding = details[1][1], details[4 if kind == _DATA_V2 else 2][1]
        expect(0 <= count <= _MOST_VALUES and encoding in (_PLAIN, _PLAIN_DICTIONARY, _RLE_DICTIONARY))
        if kind == _DICTIONARY:
            return Page(count, self._decompressed(stored, size), is_dictionary=True)
        depths = self.column.max_repetition_level, self.column.max_definition_level
        if kind == _DATA_V2:
            first, both = details[6][1], details[6][1] + details[5][1]
            expect(0 <= first <= both <= len(stored))
            levels, body = [stored[:first], stored[first:both]], stored[both:]
            if details.get(7, (thrift.TRUE,))[0] == thrift.TRUE:
                body = self._decompressed(body, size - both)
        else:
            levels, body = [], self._decompressed(stored, size)
            for depth, field in zip(depths, (4, 3), strict=True):
                end = 4 + int.from_bytes(body[:4].tobytes(), "little") if depth else 0
                expect(end <= len(body) and (not depth or details[field][1] == _RLE))
                levels, body = [*levels, body[4:end]], body[end:]
        expect(not depths[1] or parquet.all_levels_are(levels[1], depths[1].bit_length(), count, depths[1]))
        return Page(count, body, holds_indices=encoding != _PLAIN, repetitions=levels[0])

    def _decompressed(self, stored: Array, size: int) -> Array:
        codec = self.metadata.compression
        if codec == "UNCOMPRESSED":
            return stored
        expect(size >= 0)
        if codec == "SNAPPY":  # three times as fast on text as the snappy inside pyarrow
            body = np.empty(size, np.uint8)
            expect(cramjam.snappy.decompress_raw_into(stored.data, body.data) == size)
        else:  # as a stream, since the one-shot call does not tell when it gives fewer bytes
            body = np.frombuffer(
                pa.CompressedInputStream(pa.BufferReader(stored), codec.lower()).read(size), np.uint8
            )
            expect(len(body) == size)
        body.flags.writeable = False
        return body


def expect(condition: object) -> None:
    if not condition:
        raise Unusual
