"""Write pages of our own as a column chunk: checksums, headers and the chunk's metadata."""

import numpy as np
import pyarrow as pa
from zlib_ng.zlib_ng import crc32

from dungeon_batch.kernels.jit import Array
from dungeon_batch.parquet import thrift
from dungeon_batch.parquet.encoding import Encodable, RawPage
from dungeon_batch.parquet.structs import (
    Codec,
    ColumnChunk,
    ColumnMetaData,
    DataPageHeader,
    DictionaryPageHeader,
    Encoding,
    PageHeader,
    PageType,
)
from dungeon_batch.parquet.tree import Leaf
from dungeon_batch.parquet.writer import Sink

_CODECS = {"snappy": Codec.SNAPPY, "zstd": Codec.ZSTD, "none": Codec.UNCOMPRESSED}


def write_chunk(sink: Sink, values: Encodable, leaf: Leaf, compression: str) -> ColumnChunk:
    assert leaf.element.type is not None
    start = data_start = sink.tell()
    encodings = {Encoding.RLE}
    count = uncompressed = 0
    for page in values.pages(leaf):
        stored = (
            page.body
            if compression == "none"
            else np.frombuffer(pa.compress(page.body, compression), np.uint8)
        )
        header = thrift.encode(_header(page, stored))
        sink.write(header)
        sink.write(stored.data)
        uncompressed += len(header) + len(page.body)
        encodings.add(page.encoding)
        if page.is_dictionary:
            data_start = sink.tell()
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
        total_compressed_size=sink.tell() - start,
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
