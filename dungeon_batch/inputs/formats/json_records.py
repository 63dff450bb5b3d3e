"""Convert lines of JSON to Arrow columns. Grids stay text, so that a bad grid rejects only its own row."""

import dataclasses
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Raw

from dungeon_batch.engine import buffers
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.engine.storage.failures import damaged
from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.grids.layout import Sample, choose_column
from dungeon_batch.inputs.formats import json_fields, streams
from dungeon_batch.inputs.formats.format import Hints, Piece, RawFile, Request, schema_of
from dungeon_batch.inputs.formats.json_fields import ABSENT, JsonFields, NotJson
from dungeon_batch.inputs.formats.json_types import GRIDS, FieldTypes, add_fields
from dungeon_batch.outputs.receipts import Scan

SAMPLE_ROWS = 100  # the first rows of a file, which decide its field of grids
_MOST_FIELDS = 1000
_NO_RECORD = "\0"  # in the sample, the field of the lines that are bare values
_NULL, _PLACEHOLDER = Raw(b"null"), Raw(json_fields.PLACEHOLDER)
_TEXT_OR_NESTED = re.compile(rb'"|\[\s*\[')
_MOST_OBJECTS = 2**22  # of one field in a batch; only a huge line has more, and its field stays JSON text

LinesAt = tuple[int, bytes | memoryview]  # whole lines, and the byte of the file at which they begin


@dataclass(frozen=True, slots=True)
class ParsedLines:
    """Consecutive lines of JSON, parsed into fields."""

    data: Array  # their text
    positions: Array  # the positions that `json_fields.split` records for each non-blank line
    lines: int  # blank ones included
    fields: JsonFields
    grid_fields: Sequence[str]  # the kernel has cut the plain grids out of the first of these

    def __len__(self) -> int:
        return int(self.positions.shape[1])

    def field_types(self, path: str) -> dict[str, FieldTypes]:
        """Return the types found in each field, in order of first appearance."""
        names = self.fields.names
        refuse_too_many(path, names)
        return {name: FieldTypes() if name in self.grid_fields else self._types_of(name) for name in names}

    def _types_of(self, name: str) -> FieldTypes:
        if (integers := self.fields.integers.get(name)) is not None:
            return FieldTypes.of([int(integers.min()), int(integers.max())])
        if name in self.fields.texts:
            return FieldTypes(["str"])
        return _types_of(self.fields.raws(name))

    def batch(self, schema: pa.Schema, names: Collection[str]) -> pa.RecordBatch:
        wanted = {field.name: self._column(field) for field in schema if field.name in names}
        return streams.batch_of(wanted, len(self))

    def _column(self, field: pa.Field) -> pa.Array:
        if field.type == pa.string() and field.name in self.fields.texts:
            return self.fields.texts[field.name]
        if field.name in self.grid_fields:
            return self._grids(field.name)
        if field.type == pa.int64() and field.name in self.fields.integers:
            return buffers.from_numbers(self.fields.integers[field.name])
        if field.type == pa.json_():
            texts = [None if raw == _NULL else bytes(raw) for raw in self.fields.raws(field.name)]
            return pa.array(texts, pa.string()).cast(field.type)
        return pa.array(_values(msgspec.json.encode(self.fields.raws(field.name))), field.type)

    def _grids(self, name: str) -> pa.Array:
        if name != self.grid_fields[0]:
            return pa.array(map(_grid_text, self.fields.raws(name)), pa.string())
        starts, lengths = (
            self.positions[k].copy() for k in (json_fields.GRID_START, json_fields.GRID_LENGTH)
        )
        lifted = json_fields.gathered(self.data, starts, lengths)
        if lengths.all() and self._has_only_placeholders(name):
            return lifted
        pairs = zip(lifted.to_pylist(), self.fields.raws(name), strict=True)
        return pa.array(
            [grid if grid and raw == _PLACEHOLDER else _grid_text(raw) for grid, raw in pairs], pa.string()
        )

    def _has_only_placeholders(self, name: str) -> bool:
        """Return True if each row's value is the placeholder. A repeated field name can override it."""
        if name in self.fields.integers:
            return bool((self.fields.integers[name] == int(json_fields.PLACEHOLDER)).all())
        return self.fields.raws(name).count(_PLACEHOLDER) == len(self)


def _values(text: bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # NaN or Infinity; a number beyond the floats fails again
        return json.loads(text, parse_float=msgspec.json.decode)


def _types_of(raws: Sequence[Raw]) -> FieldTypes:
    text = msgspec.json.encode(raws)
    if len(text) <= _MOST_OBJECTS or sum(map(text.count, b'[{"')) <= _MOST_OBJECTS:
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            return FieldTypes.of(_values(text))
    return FieldTypes(["str" if all(bytes(raw)[:1] in b'"n' for raw in raws) else "object"])


def _grid_text(raw: Raw) -> str | bytes | None:
    text = bytes(raw)
    if text.startswith(b'"'):
        return msgspec.json.decode(text, type=str)
    if text[0] in b"-0123456789":
        return b"[%b]" % text  # a number is no grid, but its text alone would pass for one
    return None if text in (b"null", b"NaN") else text


def refuse_too_many(path: str, names: Collection[str]) -> None:
    if len(names) > _MOST_FIELDS:
        raise DungeonBatchError(
            f"The records of {path} have more than {_MOST_FIELDS:,} fields. Write a record for each dungeon, "
            'such as {"name": "cave", "grid": [[1]]}, with the same fields in all.'
        )


def parse(
    path: str,
    text: bytes | memoryview,
    grid_fields: Sequence[str],
    most: int = streams.BATCH_ROWS,
    bare: str = streams.DUNGEON,
) -> Iterator[ParsedLines]:
    """Yield the parsed lines, at most `most` at a time. A line that is not an object is taken as a grid."""
    data = np.frombuffer(text, np.uint8)
    bare = grid_fields[0] if grid_fields else bare
    key = np.frombuffer(msgspec.json.encode(bare) + b":" if grid_fields else b"", np.uint8)
    rest = np.empty(len(data) + most * (len(key) + 1), np.uint8)
    while len(data):
        positions = np.empty((4, most), np.int64)
        count, lines, passed, used = json_fields.split(data, key, rest, positions)
        remainder = rest[:used].tobytes()
        streams.text_of(path, remainder)  # msgspec does not look into what it leaves raw
        rows = json_fields.read_by_template(remainder, count) if count else None
        rows = rows or json_fields.decode(remainder, positions[json_fields.NUMBER], bare)
        yield ParsedLines(data[:passed], positions[:, :count], lines, rows, grid_fields)
        data = data[passed:]


def find_grid_fields(path: str, texts: Iterable[bytes | memoryview], column: str | None) -> list[str]:
    """Return the field that holds the grids, going by the first rows, if it should be kept as text.

    The list is empty if the grids are flat lists or objects, or if the first rows do not decide.
    """
    values = _first_values(path, texts)
    if values.pop(_NO_RECORD, None) and not values:
        return [column or streams.DUNGEON]
    schema, sample = as_sample(values)
    try:
        chosen = choose_column(schema, column, sample)
    except DungeonBatchError:  # the job will choose among all the file's fields, or ask
        return []
    if chosen not in schema.names:
        return []
    kind = schema.field(chosen).type
    return [chosen] if not pa.types.is_nested(kind) or kind == pa.list_(pa.null()) else []


def as_sample(values: Mapping[str, Sequence[Raw]]) -> tuple[pa.Schema, Sample]:
    """Return the fields' schema and values in the form that `choose_column` takes."""
    fields, sample = {}, {}
    for name, raws in values.items():
        if any(map(_TEXT_OR_NESTED.match, raws)):
            fields[name], sample[name] = pa.string(), list(map(_grid_text, raws))
        else:
            fields[name] = _types_of(raws).arrow_type()
            is_text = fields[name] == pa.json_()
            sample[name] = list(map(bytes, raws)) if is_text else _values(msgspec.json.encode(raws))
    return pa.schema(fields), sample


def _first_values(path: str, texts: Iterable[bytes | memoryview]) -> dict[str, list[Raw]]:
    values: dict[str, list[Raw]] = {}
    wanted = SAMPLE_ROWS
    with suppress(NotJson):  # the first pass will name the line
        for records in chain.from_iterable(parse(path, text, [], SAMPLE_ROWS, _NO_RECORD) for text in texts):
            for name in records.fields.names:
                if present := [raw for raw in records.fields.raws(name)[:wanted] if raw is not ABSENT]:
                    values.setdefault(name, []).extend(present)
            if (wanted := wanted - len(records)) <= 0:
                break
    return values


def schema_from(fields: dict[str, FieldTypes], grid_fields: Sequence[str]) -> pa.Schema:
    return pa.schema(
        pa.field(name, pa.string(), metadata=GRIDS)
        if name in grid_fields
        else pa.field(name, seen.arrow_type())
        for name, seen in fields.items()
    )


def grid_fields_of(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if field.metadata == GRIDS]


@dataclass(slots=True)
class Survey:
    """What the first pass found in consecutive lines."""

    grid_fields: list[str]
    rows: Counter[int] = dataclasses.field(default_factory=Counter)  # by block
    fields: dict[str, FieldTypes] = dataclasses.field(default_factory=dict)
    lines: int = 0  # those before the fault, if there is one
    size: int = 0
    fault: str = ""


def survey_lines(path: str, chunks: Iterable[LinesAt], grid_fields: list[str], step: int | None) -> Survey:
    """Count the rows and collect the field types of these lines. `step` is a block's bytes, or None for one block."""
    survey = Survey(grid_fields)
    try:
        for at, text in chunks:
            for records in parse(path, text, grid_fields):
                starts = at + records.positions[json_fields.START]
                blocks, rows = np.unique(starts // step if step else 0 * starts, return_counts=True)
                survey.rows.update(dict(zip(blocks.tolist(), rows.tolist(), strict=True)))
                add_fields(survey.fields, records.field_types(path))
                refuse_too_many(path, survey.fields)
                survey.lines += records.lines
                at += len(records.data)
            survey.size += len(text)
    except NotJson as error:
        line, survey.fault = error.args
        survey.lines += line
    return survey


def join(file: RawFile, hints: Hints, surveys: Sequence[Survey]) -> Scan:
    """Merge a file's surveys into its scan, or raise for the first line that is not JSON."""
    rows: Counter[int] = Counter()
    fields: dict[str, FieldTypes] = {}
    lines = 0
    for survey in surveys:
        lines += survey.lines
        if survey.fault:
            raise json_fields.refusal(file.path, lines, survey.fault)
        rows.update(survey.rows)
        add_fields(fields, survey.fields)
    refuse_too_many(file.path, fields)
    blocks = [rows[block] for block in range(max(rows, default=-1) + 1)]
    schema = schema_from(fields, surveys[0].grid_fields)
    scan = hints.scan(schema, blocks, sum(survey.size for survey in surveys))
    return msgspec.structs.replace(scan, json_types=msgspec.json.encode(fields))


def batches_of_lines(piece: Piece, request: Request, chunks: Iterable[LinesAt]) -> Iterator[pa.RecordBatch]:
    path, schema = piece.source.path, schema_of(piece.scan)
    try:
        for _, text in chunks:
            for records in parse(path, text, grid_fields_of(schema)):
                if len(records):
                    yield records.batch(schema, request.names)
    except NotJson:
        raise damaged(path, "a line is no longer the JSON that the first pass read") from None
