"""Arrow IPC files (Feather) and streams (as Hugging Face saves). A file is split between record batches."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from dungeon_batch.engine import buffers
from dungeon_batch.engine.parquet import metadata
from dungeon_batch.engine.schemas import LACKING_TYPE, noted
from dungeon_batch.engine.storage.failures import damaged
from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.inputs.formats import streams
from dungeon_batch.inputs.formats.format import (
    MOST_BLOCKS,
    Format,
    Hints,
    Numbering,
    Piece,
    RawFile,
    Request,
    sequential_pass,
)
from dungeon_batch.outputs.receipts import Scan

LARGEST_BATCH = 2**28
_FILE, _FEATHER_1 = b"ARROW1", b"FEA1"  # the first bytes of an IPC file, and of Feather version 1
_NOT_IN_PARQUET = re.compile(r"(sparse_union|dense_union|run_end_encoded)(?=<)|month_day_nano_interval")
_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


def scan(file: RawFile, hints: Hints) -> Scan:
    with _reader(file) as reader:
        _check_names(file.path, reader.schema)
        count = -(-reader.num_record_batches // _batches_per_block(reader)) if _is_file(reader) else 1
        blocks, size = [0] * count, 0
        for block in range(count):
            for batch in _stored_batches(file.path, reader, range(block, block + 1)):
                blocks[block] += len(batch)
                size += batch.get_total_buffer_size()
        schema = _writable(reader.schema)
        if index := _index(schema, sum(blocks)):
            schema = schema.append(pa.field(index.name, pa.int64()))
        return hints.scan(schema, blocks, size)


def batches(file: RawFile, piece: Piece, request: Request) -> Iterator[pa.RecordBatch]:
    with _reader(file) as reader:
        schema, row = _writable(reader.schema), piece.first_row
        index = _index(schema, piece.source.rows)
        for batch in _stored_batches(file.path, reader, piece.blocks):
            batch.validate(full=True)  # nothing else checks the offsets that kernels will follow
            names = [name for name in batch.schema.names if name in request.names]
            arrays = {name: _nulls_in_indices(batch[name].cast(schema.field(name).type)) for name in names}
            batch = streams.batch_of(arrays, len(batch))
            if index and index.name in request.names:
                batch = batch.append_column(index.name, index.column(row, len(batch)))
            row += len(batch)
            step = min(streams.BATCH_BYTES * len(batch) // max(batch.nbytes, 1) + 1, streams.BATCH_ROWS)
            for start in range(0, len(batch), step):
                yield batch.slice(start, step)


def _index(schema: pa.Schema, rows: int) -> Numbering | None:
    """Return pandas' named RangeIndex, which is stored only in the metadata, or None."""
    index = metadata.named_range_index(schema, rows)
    return Numbering(*index) if index and index[0].lower() not in map(str.lower, schema.names) else None


def _writable(schema: pa.Schema) -> pa.Schema:
    return pa.schema(map(_marked_if_unwritable, map(_writable_field, schema)), schema.metadata)


def _marked_if_unwritable(field: pa.Field) -> pa.Field:
    """Mark a field whose type Parquet lacks, so that the job asks for `drop` before any work."""
    if kind := _NOT_IN_PARQUET.search(str(field.type)):
        return noted(field, LACKING_TYPE, f"it cannot write {kind[0]} to Parquet".encode())
    return field


def _writable_field(field: pa.Field) -> pa.Field:
    """Replace string views in dictionaries (Polars' categories), which pyarrow cannot write to Parquet."""
    kind = field.type
    if pa.types.is_dictionary(kind):
        kind = pa.dictionary(kind.index_type, buffers.without_views(kind.value_type), kind.ordered)
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_writable_field, kind))
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(_writable_field(kind.value_field))
    elif pa.types.is_fixed_size_list(kind):
        kind = pa.list_(_writable_field(kind.value_field), kind.list_size)
    return field.with_type(kind)


def _nulls_in_indices(array: pa.Array) -> pa.Array:
    """Move nulls from a dictionary's values to its indices. pyarrow cannot write the former to Parquet."""
    kind = array.type
    if pa.types.is_dictionary(kind) and array.dictionary.null_count:
        values = array.dictionary.drop_null()
        indices = pc.index_in(array.dictionary, values).cast(kind.index_type).take(array.indices)
        return pa.DictionaryArray.from_arrays(indices, values, ordered=kind.ordered)
    if "dictionary<" not in str(kind):
        return array
    if pa.types.is_struct(kind):
        children = list(map(_nulls_in_indices, array.flatten()))
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    if buffers.is_list(kind) or pa.types.is_map(kind):
        own, items = array.buffers()[: kind.num_buffers], _nulls_in_indices(array.values)
        return pa.Array.from_buffers(kind, len(array), own, offset=array.offset, children=[items])
    return array


def _check_names(path: str, fields: Iterable[pa.Field]) -> None:
    for field in fields:
        try:
            _ = field.name
        except UnicodeDecodeError:
            raise damaged(path, "a column's name is not UTF-8") from None
        _check_names(path, map(field.type.field, range(field.type.num_fields)))


def _is_file(reader: Any) -> bool:
    return isinstance(reader, pa.ipc.RecordBatchFileReader)


def _batches_per_block(reader: Any) -> int:
    """Return the number of record batches in each block of a file."""
    return max(-(-int(reader.num_record_batches) // MOST_BLOCKS), 1)


def _stored_batches(path: str, reader: Any, blocks: range) -> Iterator[pa.RecordBatch]:
    """Yield the non-empty record batches of these blocks. A stream is a single block."""
    stored = reader
    if _is_file(reader):
        step = _batches_per_block(reader)
        numbers = range(reader.num_record_batches)[blocks.start * step : blocks.stop * step]
        stored = map(reader.get_batch, numbers)
    try:
        for batch in filter(len, stored):  # pyarrow crashes on measuring an empty union
            if batch.get_total_buffer_size() > LARGEST_BATCH:
                raise _large_batch(path)
            yield batch
    except MemoryError:  # a compressed buffer may claim any size
        raise DungeonBatchError(
            f"A record batch of {path} does not fit in memory. Unless the file is damaged, write smaller ones."
        ) from None


@contextmanager
def _reader(file: RawFile) -> Iterator[Any]:
    """Yield pyarrow's reader of an IPC file or of a stream, whichever this is."""
    stream: Any
    with streams.opened(file) as stream:
        head = stream.peek(len(_FILE))
        if head.startswith(_FEATHER_1):
            raise DungeonBatchError(
                f"{file.path} is Feather version 1. Write it again as version 2, the default."
            )
        if not head.startswith(_FILE):
            yield pa.ipc.open_stream(pa.PythonFile(_BoundedReads(file, stream), "r"), options=_OPTIONS)
            if stream.read(1):
                raise DungeonBatchError(
                    f"{file.path} goes on after its Arrow stream. Save one stream a file."
                )
            return
        if file.codec:
            what = "an Arrow file that is compressed as a whole"
            stream = io.BytesIO(streams.read_whole(file, what, LARGEST_BATCH, "Decompress it."))
        yield pa.ipc.open_file(pa.PythonFile(_BoundedReads(file, stream), "r"), options=_OPTIONS)


class _BoundedReads:
    """A file wrapper that refuses huge reads, so that an oversized record batch never reaches memory."""

    def __init__(self, file: RawFile, stream: IO[bytes]) -> None:
        self._file, self._stream = file, stream
        self.closed, self.seek, self.tell = False, stream.seek, stream.tell

    def read(self, size: int) -> bytes:
        if size <= LARGEST_BATCH:
            return self._stream.read(size)
        if not self._file.codec and size > self._file.size:
            raise damaged(self._file.path, "it is not Arrow IPC, or it is cut short")
        raise _large_batch(self._file.path)


def _large_batch(path: str) -> DungeonBatchError:
    advice = "Write smaller ones, as with pyarrow's `max_chunksize`, or write Parquet."
    return streams.too_large(path, "a record batch", LARGEST_BATCH, advice)


FORMAT = Format(first_pass=sequential_pass(scan), batches=batches)
