"""A JSON file: one record or grid, or a list of them. It is held whole, and read as the lines that it would make."""

import re
from collections.abc import Iterator

import msgspec
import pyarrow as pa
from msgspec import Raw

from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.inputs.formats import columns, json_records, json_rows, jsonl, streams
from dungeon_batch.inputs.formats.format import Format, Hints, Piece, Request, in_one_stretch
from dungeon_batch.outputs.receipts import Scan, Source
from dungeon_batch.spelling import option
from dungeon_batch.stores.store import Entry, Store

LARGEST = 2**27
# A record, a grid or a grid's text; not a grid's row.
_DUNGEON = re.compile(rb'\{|"?\s*\[\s*\[|"[^"]*(\\n|;)')


def scan(store: Store, entry: Entry, hints: Hints) -> Scan:
    chunks = _as_lines(store, entry)
    grid_fields = json_records.find_grid_fields(entry.path, (text for _, text in chunks), hints.column)
    return jsonl.join(entry, hints, [jsonl.survey_lines(entry.path, chunks, grid_fields, None)])


def batches(store: Store, piece: Piece, request: Request) -> Iterator[pa.RecordBatch]:
    return jsonl.batches_of_lines(piece, request, _as_lines(store, piece.source))


def _as_lines(store: Store, file: Entry | Source) -> list[jsonl.Chunk]:
    way_out = f"Write one dungeon a line, and name the file .jsonl or pass {option('format', 'jsonl')}."
    data = streams.text_of(file.path, streams.whole(store, file, "a JSON file", LARGEST, way_out)).encode()
    if not data.strip():
        return []
    try:
        document = msgspec.json.decode(data, type=Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        at = json_rows.place_of(error, data)
        if "trailing characters" in str(error) and b"\n" not in data[: at - 1].strip():
            return list(_in_chunks(data))  # Spark and pandas name JSON Lines .json
        line = data.count(b"\n", 0, at) + 1
        raise streams.damaged(
            file.path, f"line {line} is not JSON ({json_rows.cause_of(error, data)})"
        ) from None
    items = [document]
    if re.match(rb"\[", document):
        listed = msgspec.json.decode(document, type=list[Raw])
        if not listed or any(map(_DUNGEON.match, listed)):
            items = listed
    else:
        _refuse_columns_of_pandas(file.path, document)
    lines = (msgspec.json.format(item, indent=0) for item in items)
    return [(0, b"\n".join(batch)) for batch in columns.in_batches((line, len(line)) for line in lines)]


def _refuse_columns_of_pandas(path: str, document: Raw) -> None:
    """By default `to_json` writes an object for each column, with the index as its keys."""
    try:
        fields = msgspec.json.decode(document, type=dict[str, dict[str, Raw]])
    except msgspec.ValidationError:
        return
    keys = {key for values in fields.values() for key in values}
    if keys and all(map(str.isdigit, keys)):
        raise DungeonBatchError(
            f"{path} holds columns, as pandas writes them by default, and not records. "
            'Write it with to_json(path, orient="records").'
        )


def _in_chunks(lines: bytes) -> Iterator[jsonl.Chunk]:
    at = 0
    while at < len(lines):
        end = lines.find(b"\n", at + streams.BATCH_BYTES) + 1 or len(lines)
        yield at, memoryview(lines)[at:end]
        at = end


FORMAT = Format(in_one_stretch(scan), batches)
