"""JSON Lines. A block is the lines that begin in one byte range, so the blocks follow from the file's size."""

from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np
import pyarrow as pa

from dungeon_batch.engine.parquet.refusals import damaged
from dungeon_batch.engine.storage.store import Entry, Store
from dungeon_batch.inputs.formats import json_documents, json_records, json_rows, streams
from dungeon_batch.inputs.formats.format import (
    FirstPass,
    Format,
    Hints,
    Piece,
    Request,
    block_size,
    scan_of,
    schema_of,
)
from dungeon_batch.inputs.formats.json_documents import LinesAt
from dungeon_batch.inputs.formats.json_kernels import START
from dungeon_batch.inputs.formats.json_rows import NotJson
from dungeon_batch.inputs.formats.json_types import FieldTypes, add_fields
from dungeon_batch.outputs.receipts import Scan, Source

LONGEST_LINE = 2**27
SURVEY_BYTES, _SAMPLE = 2**24, 2**18


@dataclass(slots=True)
class Survey:
    """What the first pass found in consecutive lines."""

    grid_fields: list[str]
    rows: Counter[int] = field(default_factory=Counter)  # by block
    fields: dict[str, FieldTypes] = field(default_factory=dict)
    lines: int = 0  # those before the fault, if there is one
    size: int = 0
    fault: str = ""


def _is_document(store: Store, file: Entry | Source) -> bool:
    if not streams.codec_of(store, file):
        return json_documents.is_document(store.read(file.path, 0, min(file.size, 64)))
    with streams.opened(store, file) as stream:
        return json_documents.is_document(stream.read(64))


def _is_one_block(store: Store, file: Entry | Source) -> bool:
    return bool(streams.codec_of(store, file)) or _is_document(store, file)


def _byte_ranges(store: Store, entry: Entry) -> list[range]:
    if entry.size <= SURVEY_BYTES or _is_one_block(store, entry):
        return [range(entry.size)]
    return [
        range(start, min(start + SURVEY_BYTES, entry.size)) for start in range(0, entry.size, SURVEY_BYTES)
    ]


def _survey(store: Store, entry: Entry, hints: Hints, span: range) -> Survey:
    head = (text for _, text in _chunks(store, entry, range(entry.size), _SAMPLE))
    grid_fields = json_records.find_grid_fields(entry.path, head, hints.column)
    step = None if _is_one_block(store, entry) else block_size(entry.size)
    return survey_lines(entry.path, _chunks(store, entry, span), grid_fields, step)


def survey_lines(path: str, chunks: Iterable[LinesAt], grid_fields: list[str], step: int | None) -> Survey:
    """Count the rows and collect the field types of these lines. `step` is a block's bytes, or None for one block."""
    survey = Survey(grid_fields)
    try:
        for at, text in chunks:
            for records in json_records.parse(path, text, grid_fields):
                starts = at + records.positions[START]
                blocks, rows = np.unique(starts // step if step else 0 * starts, return_counts=True)
                survey.rows.update(dict(zip(blocks.tolist(), rows.tolist(), strict=True)))
                add_fields(survey.fields, records.field_types(path))
                json_records.refuse_too_many(path, survey.fields)
                survey.lines += records.lines
                at += len(records.data)
            survey.size += len(text)
    except NotJson as error:
        line, survey.fault = error.args
        survey.lines += line
    return survey


def join(entry: Entry, hints: Hints, surveys: Sequence[Survey]) -> Scan:
    """Merge a file's surveys into its scan, or raise for the first line that is not JSON."""
    rows: Counter[int] = Counter()
    fields: dict[str, FieldTypes] = {}
    lines = 0
    for survey in surveys:
        lines += survey.lines
        if survey.fault:
            raise json_rows.refusal(entry.path, lines, survey.fault)
        rows.update(survey.rows)
        add_fields(fields, survey.fields)
    json_records.refuse_too_many(entry.path, fields)
    blocks = [rows[block] for block in range(max(rows, default=-1) + 1)]
    schema = json_records.schema_from(fields, surveys[0].grid_fields)
    scan = hints.scan(schema, blocks, sum(survey.size for survey in surveys))
    return msgspec.structs.replace(scan, json_types=msgspec.json.encode(fields))


def batches(store: Store, piece: Piece, request: Request) -> Iterator[pa.RecordBatch]:
    step = block_size(piece.source.size)
    span = range(piece.blocks.start * step, min(piece.blocks.stop * step, piece.source.size))
    return batches_of_lines(piece, request, _chunks(store, piece.source, span))


def batches_of_lines(piece: Piece, request: Request, chunks: Iterable[LinesAt]) -> Iterator[pa.RecordBatch]:
    path, schema = piece.source.path, schema_of(scan_of(piece))
    try:
        for _, text in chunks:
            for records in json_records.parse(path, text, json_records.grid_fields_of(schema)):
                if len(records):
                    yield records.batch(schema, request.names)
    except NotJson:
        raise damaged(path, "a line is no longer the JSON that the first pass read") from None


def _chunks(
    store: Store, file: Entry | Source, span: range, size: int = streams.BATCH_BYTES
) -> Iterator[LinesAt]:
    """Yield chunks of the lines that begin in the byte range. A file that cannot be split yields all its lines."""
    if _is_document(store, file):
        yield from json_documents.as_lines(store, file)
        return
    compressed = streams.codec_of(store, file)
    for at, text in _decompressed(store, file, size) if compressed else _ranges(store, file, span, size):
        mark = len(BOM_UTF8) if at == 0 and text[:3] == BOM_UTF8 else 0
        yield at + mark, memoryview(text)[mark:]


def _decompressed(store: Store, file: Entry | Source, size: int) -> Iterator[LinesAt]:
    at = 0
    with streams.opened(store, file) as stream:
        while text := stream.read(size):
            end_of_line = stream.readline(LONGEST_LINE)
            _refuse_long_line(file, len(end_of_line))
            yield at, text + end_of_line
            at += len(text) + len(end_of_line)


def _ranges(store: Store, file: Entry | Source, span: range, size: int) -> Iterator[LinesAt]:
    at = _next_line(store, file, span.start - 1) if span.start else 0
    while at < span.stop:
        text = store.read(file.path, at, min(size, span.stop - at))
        length = text.rfind(b"\n") + 1
        if not length:  # the span's last line, or a long one
            length = _next_line(store, file, at + len(text)) - at
            text = store.read(file.path, at, length)
        yield at, memoryview(text)[:length]
        at += length


def _next_line(store: Store, file: Entry | Source, start: int) -> int:
    """Return the offset after the first line feed at or after `start`, or the file's size if there is none."""
    at, size = start, 2**14
    while at < file.size:
        _refuse_long_line(file, at - start)
        text = store.read(file.path, at, min(size, file.size - at))
        if length := text.find(b"\n") + 1:
            return at + length
        at, size = at + len(text), min(2 * size, streams.BATCH_BYTES)
    return file.size


def _refuse_long_line(file: Entry | Source, length: int) -> None:
    if length >= LONGEST_LINE:
        raise streams.too_large(file.path, "a line", LONGEST_LINE, "Write one dungeon a line, or use .npy.")


FORMAT = Format(FirstPass(_byte_ranges, _survey, join), batches, is_text=True)
