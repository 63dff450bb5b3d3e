"""Split lines of JSON into undecoded field values. This holds the GIL, so it does little for each line."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Raw

from dungeon_batch.engine import buffers
from dungeon_batch.engine.buffers import offsets_of
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.engine.storage.failures import damaged
from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.inputs.formats import json_kernels

ABSENT = Raw(b"null")  # a missing field; compare with `is` to tell it from a written null
_RECORD, _VALUE = msgspec.json.Decoder(dict[str, Raw]), msgspec.json.Decoder(Raw)
_SEVERAL = "holds several JSON values"
_MOST_ATTRIBUTES = 100  # msgspec searches a struct's fields one by one
_FLAT_RECORD = msgspec.json.Decoder(dict[str, int | str])
_FIELD = re.compile(rb'"(?:[^"\\]|\\.)*"\s*:\s*(?:(?P<integer>-?\d+)|"(?P<text>(?:[^"\\]|\\.)*)")')
# Python and DuckDB write these words, which msgspec refuses. They are swapped for numbers that nobody writes.
_PLACEHOLDERS = {b"NaN": b"-0.0E-00011011", b"Infinity": b"0.0E-00011022"}
_SURROGATES = re.compile(rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w))")


class NotJson(Exception):
    """A line is not JSON. The arguments are its index within the given text, and the cause."""


class JsonFields(NamedTuple):
    """The fields of some lines."""

    names: list[str]  # of the fields, in order of first appearance
    raws: Callable[[str], list[Raw]]  # a field's value in each row
    # The fields as ready columns, if the kernel has read the lines. Otherwise both are empty.
    integers: Mapping[str, Array] = {}
    texts: Mapping[str, pa.Array] = {}


def read_by_template(text: bytes, count: int) -> JsonFields | None:
    """Read lines that differ only in integers and escape-free strings with a kernel. Return None for others."""
    first = text[: text.index(b"\n") + 1]
    try:
        record = _FLAT_RECORD.decode(first)
    except msgspec.DecodeError:
        return None
    template = _around_values(first)
    if len(template) != len(record) + 1:  # a name is repeated
        return None
    data, ends = np.frombuffer(text, np.uint8), np.cumsum([len(piece) for piece in template])
    values, lengths = np.empty((2, len(record), count), np.int64)
    if not json_kernels.read_fields(data, np.frombuffer(b"".join(template), np.uint8), ends, values, lengths):
        return None
    integers, texts = {}, {}
    for place, (name, sample) in enumerate(record.items()):
        if isinstance(sample, int):
            integers[name] = values[place]
        else:
            texts[name] = gathered(data, values[place], lengths[place])

    def raws(name: str) -> list[Raw]:
        if name in texts:
            return [Raw(f'"{value}"') for value in texts[name].to_pylist()]
        return [Raw(b"%d" % value) for value in integers[name]] if name in integers else [ABSENT] * count

    return JsonFields(list(record), raws, integers, texts)


def _around_values(record: bytes) -> list[bytes]:
    """Return the text before, between and after a record's values. A string's quotes count as that text."""
    pieces, start = [], 0
    for field in _FIELD.finditer(record):
        stop, next_start = field.span("integer" if field["integer"] else "text")
        pieces.append(record[start:stop])
        start = next_start
    return [*pieces, record[start:]]


def gathered(data: Array, starts: Array, lengths: Array) -> pa.Array:
    """Return these ranges of UTF-8 bytes as a string column."""
    text = np.empty(lengths.sum(), np.uint8)
    buffers.gather(data, starts, lengths, text)
    return buffers.from_runs(pa.string(), text, offsets_of(lengths))


def decode(text: bytes, numbers: Array, bare: str) -> JsonFields:
    """Return the fields of the lines. A line that is not an object becomes the value of the field `bare`."""
    standard = with_placeholders(text)
    lines = standard.split(b"\n")[:-1]
    if not (rows := _as_structs(lines)):
        records = _records(lines, numbers, bare)
        names = list(dict.fromkeys(chain.from_iterable(records)))
        rows = JsonFields(names, lambda name: [record.get(name, ABSENT) for record in records])
    if len(standard) == len(text):
        return rows
    spellings, raws = {without_placeholders(name.encode()).decode(): name for name in rows.names}, rows.raws

    def restored_raws(name: str) -> list[Raw]:
        return [
            raw if raw is ABSENT else Raw(without_placeholders(bytes(raw)))
            for raw in raws(spellings.get(name, name))
        ]

    return JsonFields(list(spellings), restored_raws)


def with_placeholders(text: bytes) -> bytes:
    """Return the text with placeholders for NaN and Infinity, and U+FFFD for half a surrogate pair."""
    for word, placeholder in _PLACEHOLDERS.items():
        text = text.replace(word, placeholder)
    return (
        _SURROGATES.sub(lambda match: rb"\ufffd" if match[1] else match[0], text) if b"\\" in text else text
    )


def without_placeholders(text: bytes) -> bytes:
    """Turn the placeholders of `with_placeholders` back into NaN and Infinity."""
    for word, placeholder in _PLACEHOLDERS.items():
        text = text.replace(placeholder, word)
    return text


def is_one_value(line: bytes) -> bool:
    try:
        _VALUE.decode(with_placeholders(line))
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _as_structs(lines: list[bytes]) -> JsonFields | None:
    """Decode the lines as structs, which is faster than dicts. Return None if one has a field the first lacks."""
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

    return JsonFields(names, raws)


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
            raise NotJson(int(number), _SEVERAL if _holds_several(line) else str(error)) from None
    return rows


def _holds_several(line: bytes) -> bool:
    with suppress(msgspec.DecodeError, RecursionError):
        return bool(_VALUE.decode_lines(line))
    return False


def refusal(path: str, lines_before: int, error: object) -> DungeonBatchError:
    """Return the error for a line that msgspec rejects, without its byte offset, which is not the file's."""
    cause = re.sub(r"^JSON is malformed: | \(byte \d+\)", "", str(error))
    if cause == _SEVERAL:
        return DungeonBatchError(
            f"{path}: line {lines_before + 1} {cause}. Convert it: jq -c . FILE > lines.jsonl"
        )
    if "recursion" in cause:
        return DungeonBatchError(f"{path} is nested too deeply to be read. Write it without that value.")
    return damaged(path, f"line {lines_before + 1} is not JSON ({cause})")
