"""JSON files: records or grids, alone, in a list or concatenated. The file is read whole, as JSON Lines."""

from collections.abc import Iterator

import pyarrow as pa

from dungeon_batch.engine.storage.store import Entry, Store
from dungeon_batch.inputs.formats import json_documents, json_records, jsonl
from dungeon_batch.inputs.formats.format import Format, Hints, Piece, Request, sequential_pass
from dungeon_batch.outputs.receipts import Scan


def scan(store: Store, entry: Entry, hints: Hints) -> Scan:
    chunks = json_documents.as_lines(store, entry)
    grid_fields = json_records.find_grid_fields(entry.path, (text for _, text in chunks), hints.column)
    return jsonl.join(entry, hints, [jsonl.survey_lines(entry.path, chunks, grid_fields, None)])


def batches(store: Store, piece: Piece, request: Request) -> Iterator[pa.RecordBatch]:
    return jsonl.batches_of_lines(piece, request, json_documents.as_lines(store, piece.source))


FORMAT = Format(sequential_pass(scan), batches, is_text=True)
