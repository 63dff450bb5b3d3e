"""JSON files: records or grids, alone, in a list or concatenated. The file is read whole, as JSON Lines."""

from collections.abc import Iterator

import pyarrow as pa

from dungeon_batch.inputs.formats import json_documents, json_records, jsonl
from dungeon_batch.inputs.formats.format import Format, Hints, Piece, RawFile, Request, sequential_pass
from dungeon_batch.outputs.receipts import Scan


def scan(file: RawFile, hints: Hints) -> Scan:
    chunks = json_documents.as_lines(file)
    grid_fields = json_records.find_grid_fields(file.path, (text for _, text in chunks), hints.column)
    return jsonl.join(file, hints, [jsonl.survey_lines(file.path, chunks, grid_fields, None)])


def batches(file: RawFile, piece: Piece, request: Request) -> Iterator[pa.RecordBatch]:
    return jsonl.batches_of_lines(piece, request, json_documents.as_lines(file))


FORMAT = Format(sequential_pass(scan), batches, is_text=True)
