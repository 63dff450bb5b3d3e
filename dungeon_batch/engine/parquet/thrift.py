"""Thrift's compact protocol, for structs that declare each field's id and type.

As in Thrift's own readers, a field of another id or type is no error. It is kept as bytes, in `unknown`.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias, TypeVar, get_type_hints

import msgspec

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT, _UUID = range(1, 14)
_FIXED_SIZES = {_TRUE: 0, _FALSE: 0, _BYTE: 1, _DOUBLE: 8, _UUID: 16}

_Read: TypeAlias = Callable[[bytes, int], tuple[Any, int]]
_Write: TypeAlias = Callable[[Any, bytearray], object]


class Malformed(Exception):
    """The bytes are not the struct that they should be."""


class Type(NamedTuple):
    """A Thrift type: its code, and how to read and write a value."""

    code: int
    read: _Read  # gives the value and its end
    write: _Write


class Unknown(NamedTuple):
    """A field that its struct does not declare."""

    id: int
    code: int
    data: bytes


class Struct(msgspec.Struct, kw_only=True, gc=False):
    """A Thrift struct. Each field is `Annotated[python type, id, Type]`, and is required if it has no default."""

    unknown: tuple[Unknown, ...] = ()


S = TypeVar("S", bound=Struct)


def decode(kind: type[S], data: bytes) -> tuple[S, int]:
    """Return the struct at the start of the data, and its length."""
    try:
        return _read_struct(kind, _readers(kind), data, 0)
    except (IndexError, RecursionError):
        raise Malformed(f"{kind.__name__} does not end") from None


def encode(value: Struct) -> bytes:
    _write_struct(value, out := bytearray())
    return bytes(out)


def varint(value: int) -> bytes:
    _write_unsigned(value, out := bytearray())
    return bytes(out)


@cache
def _fields(kind: type[Struct]) -> list[tuple[int, str, Type]]:
    hints = get_type_hints(kind, include_extras=True)
    del hints["unknown"]
    return sorted((hint.__metadata__[0], name, hint.__metadata__[1]) for name, hint in hints.items())


@cache
def _readers(kind: type[Struct]) -> dict[int, tuple[str, _Read]]:
    """Return each field's name and reader, by `id << 4 | type code`."""
    readers = {}
    for field, name, declared in _fields(kind):
        readers[field << 4 | declared.code] = name, declared.read
        if declared is BOOL:
            readers[field << 4 | _FALSE] = name, lambda data, at: (False, at)
    return readers


def _read_struct(kind: type[S], readers: dict[int, tuple[str, _Read]], data: bytes, at: int) -> tuple[S, int]:
    values: dict[str, Any] = {}
    unknown: list[Unknown] = []
    field = 0
    while head := data[at]:
        if head > 15:
            field, at = field + (head >> 4), at + 1
        else:
            field, at = _read_integer(data, at + 1)
        if reader := readers.get(field << 4 | head & 15):
            values[reader[0]], at = reader[1](data, at)
        else:
            skipped, at = _read_raw(head & 15, data, at)
            unknown.append(Unknown(field, head & 15, skipped))
    if unknown:
        values["unknown"] = tuple(unknown)
    try:
        return kind(**values), at + 1
    except TypeError:
        raise Malformed(f"{kind.__name__} lacks a required field") from None


def _read_unsigned(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 127:
        value, shift, at = value | (byte & 127) << shift, shift + 7, at + 1
        if shift > 63:
            raise Malformed("an integer has more than 64 bits")
    return value | byte << shift, at + 1


def _read_integer(data: bytes, at: int) -> tuple[int, int]:
    if (value := data[at]) < 128:  # most integers take one byte, and a call would double their cost
        return value >> 1 ^ -(value & 1), at + 1
    value, at = _read_unsigned(data, at)
    return value >> 1 ^ -(value & 1), at


def _read_binary(data: bytes, at: int) -> tuple[bytes, int]:
    size, at = (data[at], at + 1) if data[at] < 128 else _read_unsigned(data, at)
    return data[at : at + size], at + size


def _read_list(read_item: _Read, data: bytes, at: int) -> tuple[list[Any], int]:
    count, at = (data[at] >> 4, at + 1) if data[at] < 0xF0 else _read_unsigned(data, at + 1)
    items = []
    for _ in range(count):
        item, at = read_item(data, at)
        items.append(item)
    return items, at


def _read_raw(code: int, data: bytes, at: int) -> tuple[bytes, int]:
    end = _skip(code, data, at)
    return data[at:end], end


def _skip(code: int, data: bytes, at: int) -> int:
    """Return the end of the value that begins at `at`."""
    if _I16 <= code <= _I64:
        return at + 1 if data[at] < 128 else _read_unsigned(data, at)[1]
    if code == _STRUCT:
        while head := data[at]:
            at = _skip(head & 15, data, at + 1 if head > 15 else _skip(_I16, data, at + 1))
        return at + 1
    if code == _BINARY:
        return sum(_read_unsigned(data, at))
    if code in (_LIST, _SET):
        codes = [data[at] & 15]
        count, at = (data[at] >> 4, at + 1) if data[at] < 0xF0 else _read_unsigned(data, at + 1)
    elif code == _MAP:
        count, at = _read_unsigned(data, at)
        codes, at = (list(divmod(data[at], 16)), at + 1) if count else ([], at)
    elif code in _FIXED_SIZES:
        return at + _FIXED_SIZES[code]
    else:
        raise Malformed(f"{code} is not a Thrift type")
    if count > len(data):
        raise Malformed("a list is longer than its bytes")
    for _ in range(count):
        for item in codes:
            at = _skip(max(item, _BYTE), data, at)  # in a container, a boolean takes a byte
    return at


def _write_struct(value: Struct, out: bytearray) -> None:
    last = 0
    for field, name, declared in _fields(type(value)):
        if (item := getattr(value, name)) is not None:
            _write_head(field, last, _FALSE if item is False else declared.code, out)
            declared.write(item, out)
            last = field
    for field, code, data in value.unknown:
        _write_head(field, last, code, out)
        out += data
        last = field
    out.append(0)


def _write_head(field: int, last: int, code: int, out: bytearray) -> None:
    if 0 < field - last < 16:
        out.append(field - last << 4 | code)
    else:
        out.append(code)
        _write_integer(field, out)


def _write_unsigned(value: int, out: bytearray) -> None:
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    out.append(value)


def _write_integer(value: int, out: bytearray) -> None:
    _write_unsigned(value << 1 ^ value >> 63, out)


def _write_binary(value: bytes, out: bytearray) -> None:
    _write_unsigned(len(value), out)
    out += value


def _write_list(item_type: Type, items: list[Any], out: bytearray) -> None:
    out.append(min(len(items), 15) << 4 | item_type.code)
    if len(items) >= 15:
        _write_unsigned(len(items), out)
    for item in items:
        item_type.write(item, out)


def _raw(code: int) -> Type:
    return Type(code, partial(_read_raw, code), lambda data, out: out.extend(data))


def struct(kind: type[Struct]) -> Type:
    return Type(_STRUCT, partial(_read_struct, kind, _readers(kind)), _write_struct)


def list_of(item_type: Type) -> Type:
    return Type(_LIST, partial(_read_list, item_type.read), partial(_write_list, item_type))


BOOL = Type(_TRUE, lambda data, at: (True, at), lambda value, out: None)  # the field's head holds the value
I16, I32, I64 = (Type(code, _read_integer, _write_integer) for code in (_I16, _I32, _I64))
BINARY = Type(_BINARY, _read_binary, _write_binary)
RAW_LIST, RAW_STRUCT = _raw(_LIST), _raw(_STRUCT)  # kept as bytes, for what is only ever copied
