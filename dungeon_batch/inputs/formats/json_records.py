"""What JSON and JSON Lines share: survey lines of JSON, and convert them to Arrow columns.

Grids stay text, so that a bad grid rejects only its own row.
"""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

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
from dungeon_batch.inputs.formats.json_fields import (
    ABSENT,
    GRID_LENGTH,
    GRID_START,
    NUMBER,
    PLACEHOLDER,
    START,
    JsonFields,
    NotJson,
)
from dungeon_batch.inputs.formats.json_types import (
    GRIDS,
    FieldTypes,
    add_fields,
    decoded,
    refuse_too_many,
    types_of,
)
from dungeon_batch.outputs.receipts import Scan

_SAMPLE_ROWS = 100  # the first rows of a file, which decide its field of grids
ONE_BLOCK = 2**62  # the size of a block in a file that is not split
_NO_RECORD = "\0"  # in the sample, the field of the lines that are bare values
_NULL, _PLACEHOLDER = Raw(b"null"), Raw(PLACEHOLDER)
_TEXT_OR_NESTED = re.compile(rb'"|\[\s*\[')

LinesAt = tuple[int, bytes | memoryview]  # whole lines, and the byte of the file at which they begin


@dataclass(frozen=True, slots=True)
class ParsedLines:
    """Consecutive lines of JSON, parsed into fields."""

    data: Array  # their text
    positions: Array  # the positions that `json_fields.split` records for each non-blank line
    lines: int  # blank ones included
    fields: JsonFields
    grid_field: str | None  # the field that the kernel has cut the plain grids out of

    def __len__(self) -> int:
        return int(self.positions.shape[1])

    def field_types(self, path: str) -> dict[str, FieldTypes]:
        """Return the types found in each field, in order of first appearance."""
        names = self.fields.names
        refuse_too_many(path, names)
        return {name: FieldTypes() if name == self.grid_field else self._types_of(name) for name in names}

    def _types_of(self, name: str) -> FieldTypes:
        if (integers := self.fields.integers.get(name)) is not None:
            return FieldTypes.of([int(integers.min()), int(integers.max())])
        if name in self.fields.texts:
            return FieldTypes(["str"])
        return types_of(self.fields.raws(name))

    def batch(self, schema: pa.Schema, names: Collection[str]) -> pa.RecordBatch:
        wanted = {field.name: self._column(field) for field in schema if field.name in names}
        return streams.batch_of(wanted, len(self))

    def _column(self, field: pa.Field) -> pa.Array:
        if field.type == pa.string() and field.name in self.fields.texts:
            return self.fields.texts[field.name]
        if field.metadata == GRIDS:
            return self._grids(field.name)
        if field.type == pa.int64() and field.name in self.fields.integers:
            return buffers.from_numbers(self.fields.integers[field.name])
        if field.type == pa.json_():
            texts = [None if raw == _NULL else bytes(raw) for raw in self.fields.raws(field.name)]
            return pa.array(texts, pa.string()).cast(field.type)
        return pa.array(decoded(msgspec.json.encode(self.fields.raws(field.name))), field.type)

    def _grids(self, name: str) -> pa.Array:
        if name != self.grid_field:  # a stored scan may mark several fields
            return pa.array(map(_grid_text, self.fields.raws(name)), pa.string())
        starts, lengths = self.positions[[GRID_START, GRID_LENGTH]]
        cut_out = json_fields.gathered(self.data, starts, lengths)
        if lengths.all() and self._has_only_placeholders(name):
            return cut_out
        pairs = zip(cut_out.to_pylist(), self.fields.raws(name), strict=True)
        return pa.array(
            [grid if grid and raw == _PLACEHOLDER else _grid_text(raw) for grid, raw in pairs], pa.string()
        )

    def _has_only_placeholders(self, name: str) -> bool:
        """Return True if each row's value is the placeholder. A repeated field name can override it."""
        if name in self.fields.integers:
            return bool((self.fields.integers[name] == int(PLACEHOLDER)).all())
        return self.fields.raws(name).count(_PLACEHOLDER) == len(self)


def _grid_text(raw: Raw) -> str | bytes | None:
    """Return the text that a value stands for in a column of grids."""
    text = bytes(raw)
    if text.startswith(b'"'):
        return msgspec.json.decode(text, type=str)
    if text[0] in b"-0123456789":
        return b"[%b]" % text  # so that it is rejected: the text "7" would be a valid grid
    return None if text in (b"null", b"NaN") else text


def parse(
    path: str,
    text: bytes | memoryview,
    grid_field: str | None,
    most: int = streams.BATCH_ROWS,
    bare: str = streams.DUNGEON,
) -> Iterator[ParsedLines]:
    """Yield the parsed lines, at most `most` at a time. A line that is not an object becomes a record.

    That record's only field is `grid_field`, or else `bare`.
    """
    data = np.frombuffer(text, np.uint8)
    bare = bare if grid_field is None else grid_field
    key = np.frombuffer(b"" if grid_field is None else msgspec.json.encode(bare) + b":", np.uint8)
    rest = np.empty(len(data) + most * (len(key) + 1), np.uint8)
    while len(data):
        positions = np.empty((4, most), np.int64)
        count, lines, consumed, used = json_fields.split(data, key, rest, positions)
        remainder = rest[:used].tobytes()
        streams.text_of(path, remainder)  # checks the UTF-8, which msgspec skips in values that it leaves raw
        fields = json_fields.read_by_template(remainder, count) if count else None
        fields = fields or json_fields.decode(remainder, positions[NUMBER], bare)
        yield ParsedLines(data[:consumed], positions[:, :count], lines, fields, grid_field)
        data = data[consumed:]


def find_grid_field(path: str, chunks: Iterable[LinesAt], column: str | None) -> str | None:
    """Return the field that holds the grids, going by the first rows, if it should be kept as text.

    Return None if the grids are flat lists or objects, or if the first rows do not decide.
    """
    values = _first_values(path, chunks)
    if values.pop(_NO_RECORD, None) and not values:
        return column or streams.DUNGEON
    schema, sample = as_sample(values)
    try:
        chosen = choose_column(schema, column, sample)
    except DungeonBatchError:  # the job will choose among all the file's fields, or ask
        return None
    if chosen not in schema.names:
        return None
    kind = schema.field(chosen).type
    return chosen if not pa.types.is_nested(kind) or kind == pa.list_(pa.null()) else None


def as_sample(values: Mapping[str, Sequence[Raw]]) -> tuple[pa.Schema, Sample]:
    """Return the fields' schema and values in the form that `choose_column` takes."""
    fields, sample = {}, {}
    for name, raws in values.items():
        if any(map(_TEXT_OR_NESTED.match, raws)):
            fields[name], sample[name] = pa.string(), list(map(_grid_text, raws))
        else:
            fields[name] = types_of(raws).arrow_type()
            is_text = fields[name] == pa.json_()
            sample[name] = list(map(bytes, raws)) if is_text else decoded(msgspec.json.encode(raws))
    return pa.schema(fields), sample


def _first_values(path: str, chunks: Iterable[LinesAt]) -> dict[str, list[Raw]]:
    values: dict[str, list[Raw]] = {}
    wanted = _SAMPLE_ROWS
    with suppress(NotJson):  # the first pass will name the line
        for records in chain.from_iterable(
            parse(path, text, None, _SAMPLE_ROWS, _NO_RECORD) for _, text in chunks
        ):
            for name in records.fields.names:
                if present := [raw for raw in records.fields.raws(name)[:wanted] if raw is not ABSENT]:
                    values.setdefault(name, []).extend(present)
            if (wanted := wanted - len(records)) <= 0:
                break
    return values


@dataclass(slots=True)
class Survey:
    """What the first pass found in consecutive lines."""

    grid_field: str | None
    rows: Counter[int] = dataclasses.field(default_factory=Counter)  # by block
    fields: dict[str, FieldTypes] = dataclasses.field(default_factory=dict)
    lines: int = 0  # those before the fault, if there is one
    size: int = 0
    fault: str = ""


def survey_lines(
    path: str, chunks: Iterable[LinesAt], grid_field: str | None, block_bytes: int = ONE_BLOCK
) -> Survey:
    """Count the rows that begin in each block, and collect the types of their fields."""
    survey = Survey(grid_field)
    try:
        for at, text in chunks:
            for records in parse(path, text, grid_field):
                starts = at + records.positions[START]
                blocks, rows = np.unique(starts // block_bytes, return_counts=True)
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
    schema = pa.schema(
        pa.field(name, pa.string(), metadata=GRIDS)
        if name == surveys[0].grid_field
        else (name, types.arrow_type())
        for name, types in fields.items()
    )
    scan = hints.scan(schema, blocks, sum(survey.size for survey in surveys))
    return msgspec.structs.replace(scan, json_types=msgspec.json.encode(fields))


def batches_of_lines(piece: Piece, request: Request, chunks: Iterable[LinesAt]) -> Iterator[pa.RecordBatch]:
    """Yield the requested columns of a piece's lines, in the types of its scan."""
    path, schema = piece.source.path, schema_of(piece.scan)
    grid_field = next((field.name for field in schema if field.metadata == GRIDS), None)
    try:
        for _, text in chunks:
            for records in parse(path, text, grid_field):
                if len(records):
                    yield records.batch(schema, request.names)
    except NotJson:
        raise damaged(path, "a line is no longer the JSON that the first pass read") from None
