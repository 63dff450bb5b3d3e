"""Lines of JSON as rows of undecoded values. This holds the GIL, so it does as little for each line as it can."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from dungeon_batch.kernels import json_integers
from dungeon_batch.kernels.jit import Array

ABSENT = Raw(b"null")  # equals a null that is written, but is another object
_RECORD, _VALUE = msgspec.json.Decoder(dict[str, Raw]), msgspec.json.Decoder(Raw)
_MOST_ATTRIBUTES = 100  # a struct looks for a key in each in turn
_INTEGERS = msgspec.json.Decoder(dict[str, int])
_INTEGER_VALUE = re.compile(rb"-?\d+(?=\s*[,}])")


class NotJson(Exception):
    """The number of a line, from 0 within the text that was given, and what is wrong with it."""


class Rows(NamedTuple):
    names: list[str]  # of the fields, in order of first appearance
    raws: Callable[[str], list[Raw]]  # a field's value in each row
    integers: Mapping[str, Array] = {}  # the same as int64, for all the fields or for none


def of_integers(text: bytes, count: int) -> Rows | None:
    """If the lines are records that differ only in their integers, a kernel reads them and makes no objects."""
    first = text[: text.index(b"\n") + 1]
    try:
        names = list(_INTEGERS.decode(first))
    except msgspec.DecodeError:
        return None
    frame = _INTEGER_VALUE.split(first)
    if len(frame) != len(names) + 1:  # a name is repeated, or a part of one looks like a value
        return None
    values, ends = np.empty((len(names), count), np.int64), np.cumsum([len(each) for each in frame])
    if not json_integers.read(
        np.frombuffer(text, np.uint8), np.frombuffer(b"".join(frame), np.uint8), ends, values
    ):
        return None
    integers = dict(zip(names, values, strict=True))

    def raws(name: str) -> list[Raw]:
        return [Raw(b"%d" % value) for value in integers[name]] if name in integers else [ABSENT] * count

    return Rows(names, raws, integers)


def decode(lines: list[bytes], numbers: Array, bare: str) -> Rows:
    """A line that is not a record is the value of the field `bare`."""
    if rows := _like_the_first(lines):
        return rows
    records = _records(lines, numbers, bare)
    names = list(dict.fromkeys(chain.from_iterable(records)))
    return Rows(names, lambda name: [record.get(name, ABSENT) for record in records])


def _like_the_first(lines: list[bytes]) -> Rows | None:
    """If no line has a field that the first lacks, structs hold them at a fraction of the cost of dicts."""
    try:
        names = list(_RECORD.decode(lines[0])) if lines else []
        if len(names) > _MOST_ATTRIBUTES:
            return None
        structs = list(map(_decoder(*names).decode, lines))
    except (msgspec.DecodeError, RecursionError, ValueError):  # the last for a name that needs escapes
        return None

    def raws(name: str) -> list[Raw]:
        if name not in names:
            return [ABSENT] * len(structs)
        return list(map(attrgetter(f"field_{names.index(name)}"), structs))

    return Rows(names, raws)


@lru_cache(16)
def _decoder(*names: str) -> msgspec.json.Decoder[Any]:
    renamed = {f"field_{place}": name for place, name in enumerate(names)}
    fields = [(attribute, Raw, ABSENT) for attribute in renamed]
    kind = msgspec.defstruct("Row", fields, rename=renamed, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(kind)


def _records(lines: list[bytes], numbers: Array, bare: str) -> list[dict[str, Raw]]:
    with suppress(msgspec.DecodeError, RecursionError):
        return list(map(_RECORD.decode, lines))
    rows = []
    for line, number in zip(lines, numbers, strict=False):
        try:
            rows.append(_RECORD.decode(line) if line.startswith(b"{") else {bare: _VALUE.decode(line)})
        except (msgspec.DecodeError, RecursionError) as error:
            raise NotJson(int(number), cause_of(error, line)) from None
    return rows


def cause_of(error: Exception, text: bytes) -> str:
    """Without the byte that msgspec names, which is counted in what it was given and not in the file."""
    at = place_of(error, text)
    if re.match(rb"NaN|Infinity", text[at : at + len("Infinity")]):
        return "JSON has no NaN or Infinity: write null"
    return re.sub(r"^JSON is malformed: | \(byte \d+\)", "", str(error))


def place_of(error: Exception, text: bytes) -> int:
    """For a text that is cut short, msgspec names no byte."""
    named = re.search(r"\(byte (\d+)\)", str(error))
    return int(named[1]) if named else len(text.rstrip())
