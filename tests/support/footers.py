"""Footers that no writer at hand would write."""

from contextlib import contextmanager

from dungeon_batch.parquet import thrift
from dungeon_batch.parquet.footer import framed
from dungeon_batch.parquet.structs import FileMetaData


@contextmanager
def edited_footer(path):
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = thrift.decode(FileMetaData, data[start:])[0]
    yield footer
    path.write_bytes(data[:start] + framed(thrift.encode(footer)))
