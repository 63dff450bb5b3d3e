"""Everything that we use of pyarrow beyond its documented calls.

tests/engine/test_private_interfaces.py tests `LeafReader`. tests/engine/parquet/test_damage.py tests the rest.
"""

import struct
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

_PREFIX = 8  # a continuation marker and a length
_MESSAGE_HEADER, _SCHEMA_FIELDS = 2, 1  # slots in Arrow's Message.fbs and Schema.fbs


class LeafReader:
    """Reads Parquet columns by number, through the `ParquetReader` that lies under pyarrow's `ParquetFile`.

    `ParquetFile` selects columns by dotted names, so it takes a column "a.b" for a field of "a". It also cannot
    change the size of batches while reading.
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
    """Return a stored Arrow schema with null for each type that pyarrow lacks, and pyarrow's errors by position.

    One such type, such as Polars' Int128, keeps pyarrow from opening the file at all. The schema is a FlatBuffer,
    so each column can be shown to pyarrow alone by rewriting the list that points to the columns.
    """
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
    """Return the position that the FlatBuffer offset at `at` points to."""
    offset: int = struct.unpack_from("<I", message, at)[0]
    return at + offset


def _member(message: bytes, table: int, slot: int) -> int:
    """Return the position of a FlatBuffer table's member."""
    slots = table - struct.unpack_from("<i", message, table)[0] + 4
    return _target(message, table + struct.unpack_from("<H", message, slots + 2 * slot)[0])
