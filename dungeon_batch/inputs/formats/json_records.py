"""From lines of JSON to columns. Grids stay text, so that a bad one costs only its row."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Raw

from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.grids import buffers
from dungeon_batch.grids.layout import GRIDS, NAMES
from dungeon_batch.inputs.formats import columns, json_rows, streams
from dungeon_batch.inputs.formats.json_rows import ABSENT, NotJson, Rows
from dungeon_batch.inputs.formats.json_types import Seen
from dungeon_batch.kernels import json_lines
from dungeon_batch.kernels.jit import Array

SAMPLE_ROWS = 100  # a file's first, in which its field of grids is looked for
_MOST_FIELDS = 1000
_NULL, _STAND_IN = Raw(b"null"), Raw(json_lines.STAND_IN)
_NESTED = re.compile(rb'"?\s*\[\s*\[')
_FLAT_OR_OBJECT = re.compile(rb"\{|\[\s*[-\d]")
_AROUND_A_GRID = re.compile(rb'\{.*"(%b)"\s*:\s*\[' % "|".join(NAMES).encode(), re.I)
_LIST_OR_NULL = re.compile(rb"\[|null")
_ROWS_OF_NUMBERS = re.compile(rb'"[-\d\s,]*\d[\s,]*(\\r|\\n|;)+\s*-?\d[-\d\s,;\\rn]*"')


@dataclass(frozen=True, slots=True)
class Records:
    """Consecutive lines."""

    data: Array  # their text
    notes: Array  # of each one that is not blank, by `json_lines.split`
    lines: int  # blank ones included
    rows: Rows
    grid_fields: Sequence[str]  # plain grids were lifted out of the first

    def __len__(self) -> int:
        return int(self.notes.shape[1])

    def seen(self, path: str) -> dict[str, Seen]:
        """Each field, in order of first appearance."""
        names = self.rows.names
        refuse_too_many(path, names)
        return {name: Seen() if name in self.grid_fields else self._seen(name) for name in names}

    def _seen(self, name: str) -> Seen:
        if (integers := self.rows.integers.get(name)) is not None:
            return Seen.of([int(integers.min()), int(integers.max())])
        if name in self.rows.texts:
            return Seen({str})
        try:
            return Seen.of(self._values(name))
        except msgspec.DecodeError:  # a number beyond the floats
            return Seen({object})

    def batch(self, schema: pa.Schema, names: Collection[str]) -> pa.RecordBatch:
        wanted = {field.name: self._column(field) for field in schema if field.name in names}
        return columns.batch_of(wanted, len(self))

    def _column(self, field: pa.Field) -> pa.Array:
        if field.type == pa.string() and field.name in self.rows.texts:
            return self.rows.texts[field.name]
        if field.name in self.grid_fields:
            return self._grids(field.name)
        if field.type == pa.int64() and field.name in self.rows.integers:
            return buffers.from_numbers(self.rows.integers[field.name])
        if field.type == pa.json_():
            texts = [None if raw == _NULL else bytes(raw) for raw in self.raws(field.name)]
            return pa.array(texts, pa.string()).cast(field.type)
        return pa.array(self._values(field.name), field.type)

    def raws(self, name: str) -> list[Raw]:
        return self.rows.raws(name)

    def _values(self, name: str) -> list[Any]:
        values: list[Any] = msgspec.json.decode(msgspec.json.encode(self.raws(name)))
        return values

    def _grids(self, name: str) -> pa.Array:
        if name != self.grid_fields[0]:
            return pa.array(map(_grid_text, self.raws(name)), pa.string())
        starts, lengths = (self.notes[k].copy() for k in (json_lines.GRID_START, json_lines.GRID_LENGTH))
        lifted = json_rows.gathered(self.data, starts, lengths)
        if lengths.all() and self._has_only_stand_ins(name):
            return lifted
        pairs = zip(lifted.to_pylist(), self.raws(name), strict=True)
        return pa.array(
            [grid if grid and raw == _STAND_IN else _grid_text(raw) for grid, raw in pairs], pa.string()
        )

    def _has_only_stand_ins(self, name: str) -> bool:
        """A record that names the field twice has the last value."""
        if name in self.rows.integers:
            return bool((self.rows.integers[name] == int(json_lines.STAND_IN)).all())
        return self.raws(name).count(_STAND_IN) == len(self)


def _grid_text(raw: Raw) -> str | bytes | None:
    text = bytes(raw)
    if text.startswith(b'"'):
        return msgspec.json.decode(text, type=str)
    if text[0] in b"-0123456789":
        return b"[%b]" % text  # a number is no grid, but its text alone would pass for one
    return None if raw == _NULL else text


def refuse_too_many(path: str, names: Collection[str]) -> None:
    if len(names) > _MOST_FIELDS:
        raise DungeonBatchError(
            f"The records of {path} have more than {_MOST_FIELDS:,} fields. Write a record for each dungeon, "
            'such as {"name": "cave", "grid": [[1]]}, with the same fields in all.'
        )


def parse(
    path: str, text: bytes | memoryview, grid_fields: Sequence[str], most: int = streams.BATCH_ROWS
) -> Iterator[Records]:
    """Whole lines, at most `most` rows at a time. A line that is not a record is the value of the field of grids."""
    data = np.frombuffer(text, np.uint8)
    bare = grid_fields[0] if grid_fields else columns.DUNGEON
    key = np.frombuffer(msgspec.json.encode(bare) + b":" if grid_fields else b"", np.uint8)
    rest = np.empty(len(data) + most * (len(key) + 1), np.uint8)
    while len(data):
        notes = np.empty((4, most), np.int64)
        count, lines, passed, used = json_lines.split(data, key, rest, notes)
        remainder = rest[:used].tobytes()
        streams.text_of(path, remainder)  # msgspec does not look into what it leaves raw
        rows = json_rows.of_one_frame(remainder, count) if count else None
        rows = rows or json_rows.decode(remainder.split(b"\n")[:count], notes[json_lines.NUMBER], bare)
        yield Records(data[:passed], notes[:, :count], lines, rows, grid_fields)
        data = data[passed:]


def find_grid_fields(path: str, texts: Iterable[bytes | memoryview], column: str | None) -> list[str]:
    """The fields that are to stay text, by a file's first rows. Flat lists and objects keep their types."""
    values = _first_values(path, texts)

    def any_is(name: str, *patterns: re.Pattern[bytes]) -> bool:
        return any(pattern.match(raw) for raw in values.get(name, ()) for pattern in patterns)

    def is_typed(name: str) -> bool:
        return any_is(name, _FLAT_OR_OBJECT) and not any_is(name, _NESTED)

    if column is not None:
        spellings = (name for name in values if name.lower() == column.lower())
        name = column if column in values else next(spellings, column)
        return [] if is_typed(name) else [name]
    holding_grids = [name for name in values if any_is(name, _NESTED, _ROWS_OF_NUMBERS)]
    usual = [name for name in values if columns.is_usual(name)]
    if not set(usual) & set(holding_grids):  # a list of doors must not pass for the grid
        if any(map(is_typed, usual)):
            return []
        rivals = [name for name in usual if any(map(_could_be_grid, values[name]))]
        rivals += [name for name in values if any_is(name, _AROUND_A_GRID)]
        if rivals and holding_grids:
            return list(dict.fromkeys(holding_grids + rivals))  # the job will ask which
    return columns.likeliest(holding_grids or [name for name in usual if any_is(name, _LIST_OR_NULL)])


def _first_values(path: str, texts: Iterable[bytes | memoryview]) -> dict[str, list[Raw]]:
    values: dict[str, list[Raw]] = {}
    wanted = SAMPLE_ROWS
    with suppress(NotJson):  # the first pass will name the line
        for records in chain.from_iterable(parse(path, text, [], SAMPLE_ROWS) for text in texts):
            for name in records.rows.names:
                if present := [raw for raw in records.raws(name)[:wanted] if raw is not ABSENT]:
                    values.setdefault(name, []).extend(present)
            if (wanted := wanted - len(records)) <= 0:
                break
    return values


def _could_be_grid(raw: Raw) -> bool:
    return bytes(raw).startswith(b'"') and columns.could_be_grid(msgspec.json.decode(raw, type=str))


def schema_from(fields: dict[str, Seen], grid_fields: Sequence[str]) -> pa.Schema:
    return pa.schema(
        columns.grid_field(name) if name in grid_fields else pa.field(name, seen.arrow_type())
        for name, seen in fields.items()
    )


def grid_fields_of(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if field.metadata == GRIDS]
