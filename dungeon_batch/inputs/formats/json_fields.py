"""Split lines of JSON into the undecoded values of their fields.

msgspec holds the GIL, so kernels do most of the work. `split` cuts the plain grids out of the lines, and
`read_by_template` reads what is left if all the lines have one form. Any other lines go to msgspec, in `decode`.
"""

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
from dungeon_batch.engine.jit.compiling import Array, helper, inlined, kernel
from dungeon_batch.engine.jit.intrinsics import BLOCK, matches, matches_range, trailing_zeros
from dungeon_batch.engine.storage.failures import damaged
from dungeon_batch.errors import DungeonBatchError

ABSENT = Raw(b"null")  # a missing field; compare with `is` to tell it from a written null
_RECORD, _VALUE = msgspec.json.Decoder(dict[str, Raw]), msgspec.json.Decoder(Raw)
_SEVERAL = "holds several JSON values"
_MOST_ATTRIBUTES = 100  # beyond this, dicts are faster: msgspec searches a struct's fields one by one
_FLAT_RECORD = msgspec.json.Decoder(dict[str, int | str])
_FIELD = re.compile(rb'"(?:[^"\\]|\\.)*"\s*:\s*(?:(?P<integer>-?\d+)|"(?P<text>(?:[^"\\]|\\.)*)")')
# Python and DuckDB write these words, which msgspec refuses. They are swapped for numbers that nobody writes.
_STAND_INS = {b"NaN": b"-0.0E-00011011", b"Infinity": b"0.0E-00011022"}
_SURROGATES = re.compile(rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w))")
_LF, _CR, _TAB, _SPACE, _QUOTE, _BACKSLASH, _COMMA, _MINUS, _ZERO, _NINE = map(np.uint8, b'\n\r\t "\\,-09')
_OPEN, _CLOSE, _OPEN_CURLY, _CLOSE_CURLY = map(np.uint8, b"[]{}")
_U = np.uint64
_CONTEXT = 3  # how many earlier bytes decide whether a byte can continue a grid

PLACEHOLDER = b"0"  # the value that takes a grid's place
START, NUMBER, GRID_START, GRID_LENGTH = range(4)  # what `split` records for each line
_MOST_DIGITS = 18  # any number of so many fits int64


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
    if not _read_fields(data, np.frombuffer(b"".join(template), np.uint8), ends, values, lengths):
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


def decode(text: bytes, line_numbers: Array, bare: str) -> JsonFields:
    """Return the fields of the lines. A line that is not an object becomes the value of the field `bare`."""
    standard = made_standard(text)
    lines = standard.split(b"\n")[:-1]
    if not (rows := _as_structs(lines)):
        records = _records(lines, line_numbers, bare)
        names = list(dict.fromkeys(chain.from_iterable(records)))
        rows = JsonFields(names, lambda name: [record.get(name, ABSENT) for record in records])
    if len(standard) == len(text):
        return rows
    spellings, raws = {with_nan_restored(name.encode()).decode(): name for name in rows.names}, rows.raws

    def restored_raws(name: str) -> list[Raw]:
        return [
            raw if raw is ABSENT else Raw(with_nan_restored(bytes(raw)))
            for raw in raws(spellings.get(name, name))
        ]

    return JsonFields(list(spellings), restored_raws)


def made_standard(text: bytes) -> bytes:
    """Return the text as standard JSON, with numbers for NaN and Infinity, and U+FFFD for half a surrogate pair."""
    for word, number in _STAND_INS.items():
        text = text.replace(word, number)
    return (
        _SURROGATES.sub(lambda match: rb"\ufffd" if match[1] else match[0], text) if b"\\" in text else text
    )


def with_nan_restored(text: bytes) -> bytes:
    """Turn the numbers that `made_standard` has put in back into NaN and Infinity."""
    for word, number in _STAND_INS.items():
        text = text.replace(number, word)
    return text


def is_one_value(line: bytes) -> bool:
    try:
        _VALUE.decode(made_standard(line))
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


def _records(lines: list[bytes], line_numbers: Array, bare: str) -> list[dict[str, Raw]]:
    with suppress(msgspec.DecodeError, RecursionError):
        return list(map(_RECORD.decode, lines))
    rows = []
    for line, number in zip(lines, line_numbers, strict=False):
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


@kernel
def split(data: Array, key: Array, rest: Array, positions: Array) -> tuple[int, int, int, int]:
    """Copy the non-blank lines to `rest`, with a placeholder for each plain grid that follows `key` or stands alone.

    `key` is a field's quoted name and its colon; if it is empty, no grid is cut out. A line that is only a grid
    becomes a record. The copy stops when `positions` is full. Return the lines recorded, the lines and bytes of
    `data` consumed, and the bytes of `rest` filled.
    """
    count = number = at = used = 0
    while at < len(data) and count < positions.shape[1]:
        start = at
        while at < len(data) and (data[at] == _SPACE or data[at] == _TAB or data[at] == _CR):
            at += 1
        if at < len(data) and data[at] != _LF:
            at, used, grid_start, grid_length = _line(data, at, key, rest, used)
            positions[START, count], positions[NUMBER, count] = start, number
            positions[GRID_START, count], positions[GRID_LENGTH, count] = grid_start, grid_length
            count += 1
        at, number = at + 1, number + 1
    return count, number, min(at, len(data)), used


@helper
def _line(data: Array, at: int, key: Array, rest: Array, used: int) -> tuple[int, int, int, int]:
    """Copy one line. Return where it ends in `data` and in `rest`, and its grid's start and length."""
    grid_start, grid_length = at, _plain_grid(data, at) if len(key) else 0
    if grid_length:
        rest[used] = _OPEN_CURLY
        used = _write_placeholder(key, rest, used + 1)
        rest[used] = _CLOSE_CURLY
        at, used = at + grid_length, used + 1
    depth, in_string, escaped = 0, False, False
    while at < len(data) and data[_U(at)] != _LF:
        byte = data[_U(at)]
        if in_string:
            in_string, escaped = escaped or byte != _QUOTE, byte == _BACKSLASH and not escaped
        elif byte == _QUOTE:
            if depth == 1 and _is_key_at(data, at, key):  # of two fields with one name, the last counts
                grid_start = at + len(key) + (data[at + len(key)] == _SPACE)
                grid_length = _plain_grid(data, grid_start)
                if grid_length:
                    at, used = grid_start + grid_length, _write_placeholder(key, rest, used)
                    continue
            in_string = True
        else:
            depth += int((byte == _OPEN) | (byte == _OPEN_CURLY))
            depth -= int((byte == _CLOSE) | (byte == _CLOSE_CURLY))
        rest[_U(used)] = byte
        at, used = at + 1, used + 1
    rest[used] = _LF
    return at, used + 1, grid_start, grid_length


@inlined
def _is_key_at(data: Array, at: int, key: Array) -> bool:
    if at + len(key) >= len(data):
        return False
    same = 0
    while same < len(key) and data[at + same] == key[same]:
        same += 1
    return same == len(key) and same > 0


@inlined
def _write_placeholder(key: Array, rest: Array, used: int) -> int:
    for k in range(len(key)):
        rest[used + k] = key[k]
    rest[used + len(key)] = _ZERO
    rest[used + len(key) + 1] = _SPACE  # or a stray `.5` after the grid would make a number of it
    return used + len(key) + 2


@helper
def _plain_grid(data: Array, start: int) -> int:
    """Return the length of the grid of integers at `start`, or 0 unless it is as `json.dumps` writes one."""
    if len(data) < max(BLOCK, start + len("[[0]]")) or data[start] != _OPEN or data[start + 1] != _OPEN:
        return 0
    if not (_ZERO <= data[start + 2] <= _NINE or data[start + 2] == _MINUS):
        return 0
    at = start
    while True:
        block = min(at, len(data) - BLOCK)  # the last one overlaps, and the bytes beyond it are never allowed
        refused = ~(_allowed(data, block) >> _U(at - block)) >> _U(_CONTEXT)
        if refused:
            end = at + _CONTEXT + trailing_zeros(refused)
            closes = end < len(data) and data[end] == _CLOSE and data[end - 1] == _CLOSE
            return end + 1 - start if closes else 0
        at += BLOCK - _CONTEXT


@inlined
def _allowed(data: Array, at: int) -> np.uint64:
    """Return a bit for each byte of the block that can continue a grid. The grid's final bracket gets none."""
    opens, closes = matches(data, at, _OPEN), matches(data, at, _CLOSE)
    commas, spaces = matches(data, at, _COMMA), matches(data, at, _SPACE)
    minuses, zeros = matches(data, at, _MINUS), matches(data, at, _ZERO)
    digits = matches_range(data, at, _ZERO, _NINE)
    row_begins = _after(commas & _after(closes)) | _after(spaces & _after(_after(closes)))
    cell_begins = _after(opens) | (_after(commas | spaces) ^ row_begins)
    cell_goes_on = _after(minuses | (digits & (~zeros | _after(digits))))
    return _U(
        (digits & (cell_begins | cell_goes_on))
        | (minuses & cell_begins)
        | (commas & _after(digits | closes))
        | (spaces & _after(commas))
        | (closes & _after(digits))
        | (opens & row_begins)
    )


@inlined
def _after(places: np.uint64) -> np.uint64:
    """Return the mask of the bytes that follow those in this mask."""
    return places << _U(1)


@kernel
def _read_fields(lines: Array, template: Array, ends: Array, values: Array, lengths: Array) -> bool:
    """Read lines that match a template. Fill `values[field, line]`, and return False if any line does not match.

    `template` is the text around the values, and `ends` has the end of each of its pieces. The last piece includes
    the line feed. A piece that ends in a quote opens a string, whose entry in `values` is its offset in `lines`.
    """
    fields, count = values.shape
    at = 0
    for line in range(count):
        place = 0
        for field in range(fields + 1):
            while place < ends[field]:
                if at == len(lines) or lines[_U(at)] != template[_U(place)]:
                    return False
                at, place = at + 1, place + 1
            if field == fields:
                break
            if template[place - 1] == _QUOTE:
                value, length = at, _plain_length(lines, at)
            else:
                value, length = _integer(lines, at)
                if not length:
                    return False
            values[field, line], lengths[field, line] = value, length
            at += length
    return at == len(lines)


@inlined
def _plain_length(lines: Array, start: int) -> int:
    """Return the length of a string up to its first quote, escape or control character."""
    at = start
    while (
        at < len(lines)
        and lines[_U(at)] >= _SPACE
        and lines[_U(at)] != _QUOTE
        and lines[_U(at)] != _BACKSLASH
    ):
        at += 1
    return at - start


@inlined
def _integer(lines: Array, start: int) -> tuple[int, int]:
    """Return an integer's value and length. The length is 0 unless it is written as `str` would write it."""
    first = at = start + (start < len(lines) and lines[_U(start)] == _MINUS)
    value = 0
    while at < len(lines) and _ZERO <= lines[_U(at)] <= _NINE:
        value, at = value * 10 + lines[_U(at)] - _ZERO, at + 1
    if not 0 < at - first <= _MOST_DIGITS or (lines[_U(first)] == _ZERO and at > start + 1):
        return 0, 0
    return -value if first > start else value, at - start
