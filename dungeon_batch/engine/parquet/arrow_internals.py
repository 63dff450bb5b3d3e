"""All that we use of pyarrow beyond its documented calls. tests/engine/test_private_interfaces.py names each."""

import struct
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

_PREFIX = 8  # a continuation marker and a length
_MESSAGE_HEADER, _SCHEMA_FIELDS = 2, 1  # slots in Arrow's Message.fbs and Schema.fbs


class LeafReader:
    """pyarrow's `ParquetReader`, which lies under the public `ParquetFile`.

    That one selects columns by dotted names, so it takes a column "a.b" for a field of "a", and it cannot
    change the size of batches on the way.
    """

    def __init__(self, file: pa.NativeFile, metadata: pq.FileMetaData, **options: object) -> None:
        self._reader = pq.ParquetReader()
        self._reader.open(file, metadata=metadata, arrow_extensions_enabled=True, **options)

    @property
    def schema(self) -> pa.Schema:
        return self._reader.schema_arrow

    def batches(self, group: int, leaves: Sequence[int], rows: int) -> Iterator[pa.RecordBatch]:
        batches: Iterator[pa.RecordBatch] = self._reader.iter_batches(
            rows, [group], leaves, use_threads=False
        )
        return batches

    def resize_batches(self, rows: int) -> None:
        self._reader.set_batch_size(rows)


def without_lacking_types(message: bytes) -> tuple[pa.Schema, dict[int, str]]:
    """The schema with those columns as nulls, and by position what pyarrow says of each."""
    fields_at = _member(message, _member(message, _target(message, _PREFIX), _MESSAGE_HEADER), _SCHEMA_FIELDS)
    fields, lacking = [], {}
    for position in range(struct.unpack_from("<I", message, fields_at)[0]):
        alone, field_at = bytearray(message), _target(message, fields_at + 4 + 4 * position)
        struct.pack_into("<II", alone, fields_at, 1, field_at - fields_at - 4)
        try:
            fields.append(pa.ipc.read_schema(pa.py_buffer(alone)).field(0))
        except pa.ArrowNotImplementedError as error:
            fields.append(pa.field("", pa.null()))
            lacking[position] = str(error)
    empty = bytearray(message)
    struct.pack_into("<I", empty, fields_at, 0)
    return pa.schema(fields, pa.ipc.read_schema(pa.py_buffer(empty)).metadata), lacking


def _target(message: bytes, at: int) -> int:
    offset: int = struct.unpack_from("<I", message, at)[0]
    return at + offset


def _member(message: bytes, table: int, slot: int) -> int:
    slots = table - struct.unpack_from("<i", message, table)[0] + 4
    return _target(message, table + struct.unpack_from("<H", message, slots + 2 * slot)[0])
