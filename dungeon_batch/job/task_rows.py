"""Where a task's rows come from: input files, or an old part, whose inputs may be gone."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from dungeon_batch import codes
from dungeon_batch.engine import buffers
from dungeon_batch.engine.parquet.reader import BATCH_BYTES, Reader
from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.engine.storage.versions import StretchDigest
from dungeon_batch.errors import (
    DamagedFileError,
    DiskFullError,
    DungeonBatchError,
    FatalError,
    PassingStorageError,
    option,
)
from dungeon_batch.grids.decode import decode
from dungeon_batch.grids.layout import Layout, choose_column
from dungeon_batch.inputs import read
from dungeon_batch.inputs.describe import reopen
from dungeon_batch.inputs.detect_layouts import with_layouts
from dungeon_batch.inputs.files import Failure, path_columns, respelt_as
from dungeon_batch.inputs.find import open_files
from dungeon_batch.inputs.formats.format import Request
from dungeon_batch.job.plan import FilePartition, InputPiece, Partition, StoredPartition, StoredSegment
from dungeon_batch.job.receipt_builder import PartStats, SegmentStats, telling_columns
from dungeon_batch.job.schema import check_stored_keys, directory_keys
from dungeon_batch.outputs.receipts import Segment, SolveReceipt
from dungeon_batch.settings import SolveSettings

_MOST_JOINED = 256  # batches; each holds some kilobytes beside its values


class Slice(NamedTuple):
    """Some rows of one segment."""

    stats: SegmentStats
    table: pa.RecordBatch


class InputsFailed(Exception):
    """Some inputs of a partition cannot be read. Its part can be made without them."""

    def __init__(self, failures: Sequence[Failure]) -> None:
        self.failures = failures


@contextmanager
def blaming(partition: Partition, piece: InputPiece | None = None) -> Iterator[None]:
    """Turn an error in the block into the failure of one input: this piece's, or else the partition's first."""
    try:
        yield
    except (FatalError, DiskFullError, PassingStorageError):
        raise
    except DungeonBatchError as error:
        if not isinstance(partition, FilePartition):
            raise
        piece = piece or partition.pieces[0]
        failure = Failure(piece.piece.source.path, f"{piece}: {error}", isinstance(error, DamagedFileError))
        raise InputsFailed([failure]) from None


def joined(slices: Iterable[Slice]) -> Iterator[list[Slice]]:
    """Group small slices that can be decoded and solved as one batch, which costs about as much as one of them."""
    held: list[Slice] = []
    size = 0
    for each in slices:
        if held and (size > BATCH_BYTES // 2 or len(held) >= _MOST_JOINED or not _can_join(held[0], each)):
            yield held
            held, size = [], 0
        held.append(each)
        size += each.table.nbytes
    if held:
        yield held


def _can_join(first: Slice, other: Slice) -> bool:
    """Whether two slices can form one batch. Dictionaries cannot, since they may outgrow their index type."""
    layout, other_layout = first.stats.blank.layout, other.stats.blank.layout
    return (
        first.stats is not other.stats
        and (layout is other_layout or (layout == other_layout and layout.header == other_layout.header))
        and first.table.schema.equals(other.table.schema)
        and not any(map(_has_dictionary, first.table.schema.types))
    )


def _has_dictionary(kind: pa.DataType) -> bool:
    children = (kind.field(k).type for k in range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(map(_has_dictionary, children))


def _plain_texts(layouts: Iterable[Layout]) -> dict[str, str]:
    """Return Parquet encodings for the columns of grids as text, on which a dictionary is wasted."""
    return {layout.column: "PLAIN" for layout in layouts if layout.kind == "text" and not layout.fields}


class FileRows:
    """The rows of a piece of an input, or of several small inputs."""

    def __init__(self, stores: Stores, partition: FilePartition, schema: Schema) -> None:
        self._stores, self._partition = stores, partition
        added = partition.settings.added.schema.names
        self.columns = self.unchanged_columns = [name for name in schema.arrow.names if name not in added]
        self.first_piece = partition.pieces[0].piece
        self.why_not_copied = "small files share the part" if len(partition.pieces) > 1 else ""
        self.plain_texts = _plain_texts(each.layout for each in partition.pieces)

    def slices(self, stats: PartStats, copied: Collection[str], reader: Reader | None) -> Iterator[Slice]:
        """Yield the rows of all the pieces. Failures are raised at the end, so that one retry leaves all out."""
        failures: list[Failure] = []
        for each in self._partition.pieces:
            try:
                with blaming(self._partition, each):
                    yield from self._read(each, stats, copied, reader)
            except InputsFailed as failed:
                failures += failed.failures
        if failures:
            raise InputsFailed(failures)

    def _read(
        self, each: InputPiece, stats: PartStats, copied: Collection[str], reader: Reader | None
    ) -> Iterator[Slice]:
        settings, piece, layout, source = self._partition.settings, each.piece, each.layout, each.piece.source
        blank = Segment(
            input=each.input,
            source=source,
            layout=layout,
            start=piece.blocks.start,
            stop=piece.blocks.stop,
            first_row=piece.first_row,
            rows=piece.rows,
            cells=0,
        )
        stats.segments.append(own := SegmentStats(blank, telling_columns(self.columns, piece, layout)))
        implied = {name.lower() for name, _ in piece.implied.constants}
        stored_keys = tuple(key for key in directory_keys(settings, source) if key[0].lower() not in implied)
        # Copied columns are decoded too, though unused: damage must not pass into a sealed output.
        names = {*self.columns, *layout.columns, *dict(stored_keys), *filter(None, [settings.route_column])}
        narrowed = layout.can_narrow and (layout.column in copied or layout.column not in self.columns)
        digest = StretchDigest(self._stores.of(source.path), source.path, source.size, each.digested)
        request = Request(names, layout.column if narrowed else None, copied, reader, digest)
        for table in read.batches(self._stores, piece, request):
            check_stored_keys(table, stored_keys, source.path)
            yield Slice(own, table)
        own.blank = replace(blank, input_digest=digest.finish())


class StoredRows:
    """Some segments of an old part."""

    def __init__(self, stores: Stores, partition: StoredPartition, schema: Schema) -> None:
        assert isinstance(partition.part.receipt, SolveReceipt)
        self._stores, self._partition, self._schema = stores, partition, schema
        self._old, settings = partition.part.receipt, partition.settings
        answers = (
            {*settings.added.schema.names, *self._old.settings.added.schema.names} if partition.solves else ()
        )
        self.columns = [name for name in schema.arrow.names if name not in answers]
        paths = {name for each in partition.segments for name in self._path_columns(each)}
        self.unchanged_columns = [name for name in self.columns if name not in paths]

        layouts = [each.segment.layout for each in partition.segments]
        spellings = [*schema.arrow.names, *(name for layout in layouts for name in layout.columns)]
        self._file = respelt_as(reopen(stores, partition.part.file), [*spellings, *settings.named_columns])
        (self.first_piece,) = self._file.pieces()
        is_whole = len(partition.segments) == len(self._old.segments)
        self.why_not_copied = "" if is_whole else "only some rows of an older part stay"
        self.plain_texts = _plain_texts(layouts)

    def _path_columns(self, each: StoredSegment) -> list[str]:
        return path_columns(each.source, self._partition.settings, self._schema.arrow)

    def slices(self, stats: PartStats, copied: Collection[str], reader: Reader | None) -> Iterator[Slice]:
        partition, chosen = self._partition, {each.offset: each for each in self._partition.segments}
        placed = list(partition.part.placed_segments())
        names = set(self._file.schema.arrow.names)
        names -= set(self._old.settings.added.schema.names) if partition.solves else set()
        tables = read.batches(self._stores, self.first_piece, Request(names, None, copied, reader))
        started, answered, lost = None, 0, 0
        for number, table in read.cut(tables, (segment.rows for _, segment in placed)):
            if (each := chosen.get(placed[number][0])) is None:
                continue
            if each is not started:
                stats.segments.append(self._begin(started := each, table))
            own = stats.segments[-1]
            if own.blank.layout != each.segment.layout and self._decodes_differently:
                had_answer = decode(table, each.segment.layout).codes == codes.OK
                answered += int(np.count_nonzero(had_answer))
                lost += int(
                    np.count_nonzero(had_answer & (decode(table, own.blank.layout).codes != codes.OK))
                )
            keys = directory_keys(partition.settings, each.source)
            check_stored_keys(table, tuple(key for key in keys if key[1] is None), each.source.path)
            for name in set(self._path_columns(each)).intersection(table.schema.names):
                column = buffers.repeated(each.source.path, len(table))
                table = table.set_column(table.schema.get_field_index(name), name, column)
            yield Slice(own, _with_json_texts(table, self._schema.arrow))
        if lost > answered / 2:  # an option meant for newer files must not turn old results into rejects
            raise DungeonBatchError(
                f"The new settings would reject {lost:,} of its {answered:,} solved rows, so it is not carried over. "
                f"Go back to the old {option('column')}, {option('cell_type')} and {option('header')}, and solve the "
                f"files that need others into another {option('output')}."
            )

    @property
    def _decodes_differently(self) -> bool:
        old, new = self._old.settings, self._partition.settings
        return (old.column, old.cell_type, old.header) != (new.column, new.cell_type, new.header)

    def _begin(self, each: StoredSegment, first_rows: pa.RecordBatch) -> SegmentStats:
        old, new, layout = self._old.settings, self._partition.settings, each.segment.layout
        # Format 1 knew no headers.
        if self._partition.solves and (self._decodes_differently or self._old.format == 1):
            layout = _layout_found_again(first_rows, layout, old, new)
        carried = (
            each.segment.carried or (old.keep, old.drop) != (new.keep, new.drop) or self._partition.solves
        )
        blank = replace(each.segment, source=each.source, layout=layout, carried=carried)
        keys = {key.lower() for key, _ in each.source.keys}
        stored = [name for name in self.columns if name.lower() not in keys]
        return SegmentStats(blank, telling_columns(stored, self.first_piece, layout))


def _with_json_texts(table: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Return the rows with JSON text in the columns where later files have brought values of other types."""
    json_texts = {field.name for field in schema if field.type == pa.json_()}
    for place, field in enumerate(table.schema):
        if field.name in json_texts and field.type != pa.json_():
            values = table[place].to_pylist()
            texts = [
                None if value is None else json.dumps(value, ensure_ascii=False, default=str)
                for value in values
            ]
            table = table.set_column(place, field.name, pa.array(texts, pa.string()).cast(pa.json_()))
    return table


def _layout_found_again(
    rows: pa.RecordBatch, before: Layout, old: SolveSettings, new: SolveSettings
) -> Layout:
    """Return the layout that a file of these rows would get, without the nulls of other files' columns."""
    own = [name for name in rows.schema.names if name in before.columns or rows[name].null_count < len(rows)]
    table, column = pa.table(rows.select(own)), new.column or before.column
    if new.column is None and old.column is not None:
        with suppress(DungeonBatchError):  # where no column stands out, the one that was named stays
            column = choose_column(table.schema, None)
    with NamedTemporaryFile(suffix=".parquet") as file:
        pq.write_table(table, file.name)
        stores, settings = Stores(), replace(new, column=column, route_column=None)
        try:
            (found,) = with_layouts(stores, open_files(stores, [file.name], as_files=True), settings)
        except DungeonBatchError as error:
            raise DungeonBatchError(str(error).removeprefix(f"{stores.resolve(file.name)}: ")) from None
    assert found.layout
    return found.layout
