"""JSON files: records or grids, alone, in a list, or one after another.

The file is read whole and converted to JSON Lines. Any other shape is refused, with a command that converts it.
"""

import re
from collections.abc import Iterator

import msgspec
import pyarrow as pa
from msgspec import Raw

from dungeon_batch.errors import DungeonBatchError, listed, option, quoted
from dungeon_batch.grids.layout import NAMES, candidates
from dungeon_batch.inputs.formats import json_fields, json_records, streams
from dungeon_batch.inputs.formats.format import Format, Hints, Piece, RawFile, Request, sequential_pass
from dungeon_batch.inputs.formats.json_records import LinesAt
from dungeon_batch.inputs.formats.json_types import unified
from dungeon_batch.outputs.receipts import Scan

LARGEST, _MOST_OBJECTS = 2**27, 2**22
_TEXT_OF_GRID = rb'"(?:[\w .=(]*\[\s*\[|[-\d\s,.]*\d[\s,]*(?:\\[rn]|;))'
_USUAL_KEY = rb'"(?i:%b)"\s*:' % "|".join(NAMES).encode()
_NAMED_GRID = re.compile(rb"%b\s*(?:\[|%b)" % (_USUAL_KEY, _TEXT_OF_GRID))
_HAS_GRID = re.compile(rb"\[\s*\[|%b|%b" % (_USUAL_KEY, _TEXT_OF_GRID))
_IS_GRID = re.compile(rb"\[\s*\[\s*[-\d]|" + _TEXT_OF_GRID)
_HOLDS_NAMED_GRID = re.compile(rb"%b\s*(?:%b)" % (_USUAL_KEY, _IS_GRID.pattern))
_HAS_ITEMS = re.compile(rb"\{|\[\s*\[\s*\[|" + _TEXT_OF_GRID)  # absent from a list that is one grid
_LIST_OF_ITEMS = re.compile(rb"\[\s*(?:null\s*,\s*)*+(?:\{|\[\s*\[|%b)" % _TEXT_OF_GRID)
_LIST_OF_TUPLES = re.compile(rb'\[\s*\[(?:[^\[\]{]*,\s*"?\[\s*\[|\s*"\[\s*\[|\s*\[\s*\[)')


def scan(file: RawFile, hints: Hints) -> Scan:
    chunks = as_lines(file)
    grid_field = json_records.find_grid_field(file.path, chunks, hints.column)
    return json_records.join(file, hints, [json_records.survey_lines(file.path, chunks, grid_field)])


def batches(file: RawFile, piece: Piece, request: Request) -> Iterator[pa.RecordBatch]:
    return json_records.batches_of_lines(piece, request, as_lines(file))


def as_lines(file: RawFile) -> list[LinesAt]:
    """Return the whole file as chunks of JSON Lines, with a record or a grid on each line."""
    advice = (
        f"Write one dungeon a line, with no list around them, as .jsonl or for {option('format', 'jsonl')}."
    )
    data = streams.text_of(file.path, streams.read_whole(file, "a JSON file", LARGEST, advice)).encode()
    first, _, rest = data.strip().partition(b"\n")
    is_lines = (
        bool(rest) and json_fields.is_one_value(first) and not is_document(first) and not is_document(rest)
    )
    if is_lines or not first:
        return list(_in_chunks(data))  # Spark and pandas name JSON Lines .json
    del first, rest  # they are a copy of the file
    if data.count(b"{") > _MOST_OBJECTS:
        raise DungeonBatchError(
            f"{file.path}: a JSON file may have at most {_MOST_OBJECTS:,} objects. {advice}"
        )
    data = json_fields.made_standard(data)
    try:
        values = msgspec.json.Decoder(Raw).decode_lines(data)
    except (msgspec.DecodeError, RecursionError) as error:
        named = re.search(r"\(byte (\d+)\)", str(error))  # none for a text that is cut short
        line = data.count(b"\n", 0, int(named[1]) if named else len(data.rstrip()))
        raise json_fields.refusal(file.path, line, error) from None
    if len(values) == 1 and _is_empty_wrapper(values[0]):
        return []
    items = (item for value in values for item in _items(file.path, value))
    lines = (json_fields.with_nan_restored(msgspec.json.format(item, indent=0)) for item in items)
    return [(0, b"\n".join(batch)) for batch in streams.in_batches((line, len(line)) for line in lines)]


def is_document(text: bytes) -> bool:
    """Return True if the text begins a list of records, or a value that is spread over lines as jq prints it."""
    return bool(re.match(rb"(?:\xef\xbb\xbf)?\s*(?:[\[{][ \r]*\n|\[\s*\{)", text))


def _is_empty_wrapper(value: Raw) -> bool:
    """Return True for an object such as {"count": 0, "data": []}, which has an empty list and no other."""
    return bool(re.fullmatch(rb"\{[^\[]*:\s*\[\s*\][^\[]*", value)) and not _HAS_GRID.search(value)


def _items(path: str, value: Raw) -> list[Raw]:
    """Return the records or grids that one top-level value holds."""
    if re.match(rb"\{", value):
        return _of_object(path, value)
    if _LIST_OF_TUPLES.match(value):
        raise _not_records(path, "rows without names", f'pd.read_json({quoted(path)}, orient="values")')
    if re.match(rb"\[", value) and (_HAS_ITEMS.search(value) or re.fullmatch(rb"\[\s*\]", value)):
        return msgspec.json.decode(value, type=list[Raw])
    return [value]


def _of_object(path: str, value: Raw) -> list[Raw]:
    """Return the object as one record, or the list that it keeps under one key."""
    fields = msgspec.json.decode(value, type=dict[str, Raw])
    lists = [name for name, raw in fields.items() if _LIST_OF_ITEMS.match(raw) and _HAS_GRID.search(raw)]
    if any(name.lower() in NAMES and _IS_GRID.match(raw) for name, raw in fields.items()):
        return [value]
    read = f"pd.read_json({quoted(path)}"
    if {"columns", "data"} <= fields.keys():
        raise _not_records(path, "columns and data", f'{read}, orient="split")')
    if fields and all(re.match(rb"\{", raw) for raw in fields.values()):
        inner = [msgspec.json.decode(raw, type=dict[str, Raw]).keys() for raw in fields.values()]
        is_table = len(inner) > 1 and all(keys == inner[0] for keys in inner)
        if all(map(str.isdigit, fields)) or (is_table and all(map(_HAS_GRID.search, fields.values()))):
            raise _not_records(path, "a record under each index", f'{read}, orient="index").reset_index()')
        if is_table or all(keys and all(map(str.isdigit, keys)) for keys in inner):
            raise _not_records(path, "columns", f"{read})")
    if not lists:
        return [value]
    are_records = bool(re.match(rb"\[\s*\{", fields[lists[0]]))
    if not are_records and len(fields) > 1 and all(re.match(rb"\[", raw) for raw in fields.values()):
        raise _not_records(path, "columns", f"{read})")
    # Choose between the list and the other fields as if they were columns. If the list's records have a field
    # with a usual name, the list counts as having that name.
    is_named = lists[0].lower() in NAMES or _NAMED_GRID.search(fields[lists[0]])
    others = {name: [raw] for name, raw in fields.items() if name not in lists}
    sample = json_records.as_sample({NAMES[0] if is_named else lists[0]: [Raw(b"[[0]]")]} | others)
    rivals = [each.path for each in candidates(*sample) if each.path[0] in others]
    if not is_named and any(rival[-1].lower() in NAMES for rival in rivals):
        return [value]
    holders = [name for name in others if _HOLDS_NAMED_GRID.search(fields[name])]  # at any depth
    if len(keys := list(dict.fromkeys([*lists, *holders, *(rival[0] for rival in rivals)]))) > 1:
        raise DungeonBatchError(
            f"{path} could hold dungeons under several keys: {listed(map(quoted, keys))}. "
            f"Make records of one, as with: jq -c '.[{quoted(lists[0])}][]' FILE > records.jsonl"
        )
    return msgspec.json.decode(fields[lists[0]], type=list[Raw])


def _not_records(path: str, what: str, read: str) -> DungeonBatchError:
    return DungeonBatchError(
        f'{path} holds {what}, and not records. Convert it: {read}.to_json("records.json", orient="records")'
    )


def _in_chunks(lines: bytes) -> Iterator[LinesAt]:
    at = 0
    while at < len(lines):
        end = lines.find(b"\n", at + streams.BATCH_BYTES) + 1 or len(lines)
        yield at, memoryview(lines)[at:end]
        at = end


FORMAT = Format(first_pass=sequential_pass(scan), batches=batches, unify=unified, is_text=True)
