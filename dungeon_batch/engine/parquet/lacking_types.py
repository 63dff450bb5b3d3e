"""The Arrow schema that writers store in a footer, where it has types that pyarrow lacks.

One such type, as Polars' Int128, keeps pyarrow from opening the file at all. The schema is a FlatBuffer, so
each column can be shown to pyarrow alone by rewriting the list that points to the columns.
"""

import struct

import pyarrow as pa

_PREFIX = 8  # a continuation marker and a length
_MESSAGE_HEADER, _SCHEMA_FIELDS = 2, 1  # slots in Arrow's Message.fbs and Schema.fbs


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
