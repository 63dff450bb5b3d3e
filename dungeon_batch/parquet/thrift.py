"""Thrift's compact protocol, just enough to edit a Parquet footer by field id.

Fields that are not asked for stay as the bytes they were, so they are neither decoded nor encoded again.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(1, 13)

Struct: TypeAlias = dict[int, tuple[int, Any]]  # field id to type and value
Wanted: TypeAlias = Mapping[int, "Wanted"]  # the structs, and lists of structs, to open


def read(data: bytes, wanted: Wanted, at: int = 0) -> tuple[Struct, int]:
    """A struct and its end. Integers become int, what is wanted a Struct or a list, and the rest stays bytes."""
    fields: Struct = {}
    field = 0
    while head := data[at]:
        kind, at = head & 15, at + 1
        if head >> 4:
            field += head >> 4
        else:
            field, at = _integer(data, at)
        value: Any
        if I16 <= kind <= I64:
            value, at = _integer(data, at)
        elif field not in wanted:
            start, at = at, _skip(data, at, kind)
            value = data[start:at]
        elif kind == STRUCT:
            value, at = read(data, wanted[field], at)
        else:
            count, _, at = _list_head(data, at)
            value = []
            for _ in range(count):
                item, at = read(data, wanted[field], at)
                value.append(item)
        fields[field] = kind, value
    return fields, at + 1


def _unsigned(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 127:
        value, shift, at = value | (byte & 127) << shift, shift + 7, at + 1
    return value | byte << shift, at + 1


def _integer(data: bytes, at: int) -> tuple[int, int]:
    value, at = _unsigned(data, at)
    return value >> 1 ^ -(value & 1), at


def _list_head(data: bytes, at: int) -> tuple[int, int, int]:
    count, kind = divmod(data[at], 16)
    count, at = _unsigned(data, at + 1) if count == 15 else (count, at + 1)
    return count, kind, at


def _skip(data: bytes, at: int, kind: int) -> int:
    if kind == STRUCT:
        while head := data[at]:
            at = _skip(data, at + 1 if head >> 4 else _skip(data, at + 1, I16), head & 15)
        return at + 1
    if I16 <= kind <= I64:
        while data[at] > 127:
            at += 1
        return at + 1
    if kind == BINARY:
        return sum(_unsigned(data, at))
    if kind in (LIST, SET):
        count, kind, at = _list_head(data, at)
        for _ in range(count):
            at = _skip(data, at, max(kind, BYTE))  # in a list, a boolean takes a byte
        return at
    if kind not in (TRUE, FALSE, BYTE, DOUBLE):
        raise ValueError(f"Thrift type {kind} is in no known footer")
    return at + {BYTE: 1, DOUBLE: 8}.get(kind, 0)


def write(fields: Struct, out: bytearray) -> bytearray:
    last = 0
    for field in sorted(fields):
        kind, value = fields[field]
        if 0 < field - last < 16:
            out.append(field - last << 4 | kind)
        else:
            out.append(kind)
            _write_unsigned(field << 1, out)
        last = field
        if isinstance(value, bytes):
            out += value
        elif isinstance(value, int):
            _write_unsigned(value << 1 ^ value >> 63, out)
        elif isinstance(value, dict):
            write(value, out)
        else:
            out.append(min(len(value), 15) << 4 | STRUCT)
            if len(value) >= 15:
                _write_unsigned(len(value), out)
            for item in value:
                write(item, out)
    out.append(0)
    return out


def _write_unsigned(value: int, out: bytearray) -> bytearray:
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    out.append(value)
    return out


def binary(value: bytes) -> tuple[int, bytes]:
    return BINARY, bytes(_write_unsigned(len(value), bytearray())) + value


def text(field: tuple[int, bytes]) -> str:
    return field[1][_unsigned(field[1], 0)[1] :].decode()
