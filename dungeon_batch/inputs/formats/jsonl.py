"""JSON Lines. A block is the lines that begin in one byte range, so the blocks follow from the file's size."""

from codecs import BOM_UTF8
from collections.abc import Iterator

import pyarrow as pa

from dungeon_batch.inputs.formats import streams
from dungeon_batch.inputs.formats.format import (
    FirstPass,
    Format,
    Hints,
    Piece,
    RawFile,
    Request,
    block_size,
)
from dungeon_batch.inputs.formats.json import as_lines, is_document
from dungeon_batch.inputs.formats.json_records import (
    ONE_BLOCK,
    LinesAt,
    Survey,
    batches_of_lines,
    find_grid_field,
    join,
    survey_lines,
)
from dungeon_batch.inputs.formats.json_types import unified

LONGEST_LINE = 2**27
SURVEY_BYTES = 2**24  # of one task of the first pass
_SAMPLE_BYTES = 2**18  # read at a time from the start of the file, to find the field of grids


def _is_document(file: RawFile) -> bool:
    if not file.codec:
        return is_document(file.read(0, 64))
    with streams.opened(file) as stream:
        return is_document(stream.read(64))


def _is_one_block(file: RawFile) -> bool:
    return bool(file.codec) or _is_document(file)


def _byte_ranges(file: RawFile) -> list[range]:
    if file.size <= SURVEY_BYTES or _is_one_block(file):
        return [range(file.size)]
    return [range(start, min(start + SURVEY_BYTES, file.size)) for start in range(0, file.size, SURVEY_BYTES)]


def _survey(file: RawFile, hints: Hints, span: range) -> Survey:
    grid_field = find_grid_field(file.path, _chunks(file, range(file.size), _SAMPLE_BYTES), hints.column)
    block_bytes = ONE_BLOCK if _is_one_block(file) else block_size(file.size)
    return survey_lines(file.path, _chunks(file, span), grid_field, block_bytes)


def batches(file: RawFile, piece: Piece, request: Request) -> Iterator[pa.RecordBatch]:
    step = block_size(file.size)
    span = range(piece.blocks.start * step, min(piece.blocks.stop * step, file.size))
    return batches_of_lines(piece, request, _chunks(file, span))


def _chunks(file: RawFile, span: range, size: int = streams.BATCH_BYTES) -> Iterator[LinesAt]:
    """Yield chunks of the lines that begin in the byte range. A file that cannot be split yields all its lines."""
    if _is_document(file):
        yield from as_lines(file)
        return
    for at, text in _decompressed(file, size) if file.codec else _uncompressed(file, span, size):
        mark = len(BOM_UTF8) if at == 0 and text[:3] == BOM_UTF8 else 0
        yield at + mark, memoryview(text)[mark:]


def _decompressed(file: RawFile, size: int) -> Iterator[LinesAt]:
    at = 0
    with streams.opened(file) as stream:
        while text := stream.read(size):
            end_of_line = stream.readline(LONGEST_LINE)
            _refuse_long_line(file, len(end_of_line))
            yield at, text + end_of_line
            at += len(text) + len(end_of_line)


def _uncompressed(file: RawFile, span: range, size: int) -> Iterator[LinesAt]:
    at = _next_line(file, span.start - 1) if span.start else 0
    while at < span.stop:
        text = file.read(at, min(size, span.stop - at))
        length = text.rfind(b"\n") + 1
        if not length:  # the span's last line, or a long one
            length = _next_line(file, at + len(text)) - at
            text = file.read(at, length)
        yield at, memoryview(text)[:length]
        at += length


def _next_line(file: RawFile, start: int) -> int:
    """Return the offset after the first line feed at or after `start`, or the file's size if there is none."""
    at, size = start, 2**14
    while at < file.size:
        _refuse_long_line(file, at - start)
        text = file.read(at, size)
        if length := text.find(b"\n") + 1:
            return at + length
        at, size = at + len(text), min(2 * size, streams.BATCH_BYTES)
    return file.size


def _refuse_long_line(file: RawFile, length: int) -> None:
    if length >= LONGEST_LINE:
        raise streams.too_large(file.path, "a line", LONGEST_LINE, "Write one dungeon a line, or use .npy.")


FORMAT = Format(
    first_pass=FirstPass(_byte_ranges, _survey, join), batches=batches, unify=unified, is_text=True
)
