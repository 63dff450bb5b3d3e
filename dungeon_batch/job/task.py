"""A task on a worker, from top to bottom: read or draw each batch, decode it, solve it, write it, and publish.

The loop is in `_write_part`. Its batches come lazily from `_open_files`, which reads (`task_rows.py`) and decodes them,
or from `_open_recipe`, which draws them. Where it can, the writer copies the input's columns as they are stored, so
only the added columns are passed to it.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from dungeon_batch.engine.cluster.on_worker import core_released, worker_name
from dungeon_batch.engine.parquet import metadata
from dungeon_batch.engine.parquet.reader import Reader
from dungeon_batch.engine.parquet.writer import CannotCopy, KeyValues, Original, Sink, Writer, copyable
from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.failures import retrying
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import DiskFullError, DungeonBatchError, FatalError
from dungeon_batch.generation import draw
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.decode import decode
from dungeon_batch.inputs import read
from dungeon_batch.inputs.files import Failure
from dungeon_batch.inputs.formats.format import Piece, format_named
from dungeon_batch.job.plan import FilePartition, IdPartition, Partition, StoredPartition
from dungeon_batch.job.receipt_builder import PartStats
from dungeon_batch.job.task_rows import FileRows, InputsFailed, Slice, StoredRows, blaming, joined
from dungeon_batch.outputs import names, receipts
from dungeon_batch.outputs.contents import Part
from dungeon_batch.outputs.lock import OutputLock
from dungeon_batch.solver.labels.context import LabelContext


@dataclass(frozen=True, slots=True)
class Task:
    """What a worker is sent: some partitions, and all that it needs to make their parts."""

    stores: Stores
    lock: OutputLock
    schema: Schema
    stop_at_reject: bool
    partitions: tuple[Partition, ...]
    compression: str = "snappy"
    # Whether the worker may start another task while this one's last part is flushed. Not on an adaptive cluster,
    # which would take the worker for idle and stop it.
    releases_core: bool = False


class PartitionResult(NamedTuple):
    """A partition's part, and a failure for each input that is missing from it. Small inputs share a part."""

    part: Part | None
    failures: Sequence[Failure] = ()


class _TaskBatch(NamedTuple):
    """A batch on its way into a part."""

    columns: dict[str, pa.Array]  # the columns to encode, without those that solving adds
    dungeons: Batch | None  # None if an old part's answers are kept, so nothing is solved
    routes: pa.Array | None = None
    origins: Sequence[tuple[str, range]] = ()  # the files that the rows come from, and their numbers there


class _SourceAndWriter(NamedTuple):
    batches: Iterator[_TaskBatch]
    writer: Writer
    inherited: KeyValues  # from the input's footer
    encoded_because: str  # empty if the writer copies the input's column chunks


def make_parts(task: Task) -> list[PartitionResult]:
    """Write a part for each partition. A failure stops the others only if it would fail them too."""
    return [_try_partition(task, partition) for partition in task.partitions]


def _try_partition(task: Task, partition: Partition) -> PartitionResult:
    """Make the part, or return the failures. If only some inputs fail, make it again without those."""
    try:
        return PartitionResult(_make_part(task, partition))
    except (FatalError, DiskFullError):
        raise
    except InputsFailed as failed:
        assert isinstance(partition, FilePartition)
        paths = {failure.path for failure in failed.failures}
        others = tuple(each for each in partition.pieces if each.piece.source.path not in paths)
        part, failures = (
            _try_partition(task, replace(partition, pieces=others)) if others else PartitionResult(None)
        )
        return PartitionResult(part, [*failed.failures, *failures])
    except (DungeonBatchError, MemoryError, pa.ArrowException) as error:
        return failed_whole(partition, error)


def failed_whole(partition: Partition, error: Exception) -> PartitionResult:
    """Return the result of a partition that gave no part because of this error."""
    cause = error if isinstance(error, DungeonBatchError) else f"{type(error).__name__}: {error}"
    path = partition.pieces[0].piece.source.path if isinstance(partition, FilePartition) else partition.name
    return PartitionResult(None, [Failure(path, f"{partition}: {cause}", damaged=False)])


@retrying
def _make_part(task: Task, partition: Partition) -> Part:
    """Write the part by copying column chunks. If that turns out to be impossible, start again and encode them."""
    try:
        return _write_part(task, partition, encode_because="")
    except CannotCopy as reason:
        because = str(reason)  # retry outside this block, whose traceback holds the first attempt's arrays
    return _write_part(task, partition, encode_because=because)


def _write_part(task: Task, partition: Partition, encode_because: str) -> Part:
    """Stream the partition into a draft, which `lock.published` renames to the part when its block ends."""
    lock, worker = task.lock, worker_name()
    name = names.waiting(partition.name) if partition.waits else partition.name
    stats = PartStats(partition, worker)
    lock.check_now_and_then()  # start no draft if the run has ended, since it is removing them
    with ExitStack() as until_published, lock.published(name) as sink, ExitStack() as stack:
        if isinstance(partition, IdPartition):
            batches, writer, inherited, encoded_because = _open_recipe(task, partition, stats, sink)
        else:
            batches, writer, inherited, encoded_because = _open_files(
                stack, task, partition, stats, sink, encode_because
            )
        stack.callback(writer.close)

        for rows in batches:
            lock.check_now_and_then()
            stats.spent("read")  # and decode
            columns = rows.columns | _solve_batch(partition, rows, worker)
            stats.spent("solve")
            writer.write(pa.RecordBatch.from_arrays(list(columns.values()), list(columns)))
            stats.spent("write")

        digest = writer.end_data()
        stats.spent("write")
        receipt = stats.receipt(task.schema, digest, encoded_because)
        writer.write_footer({**inherited, **receipts.encode(receipt)})
        if task.releases_core and partition is task.partitions[-1]:  # no core need wait for the flush
            until_published.enter_context(core_released())
    return lock.published_part(name, receipt, task.schema)


def _solve_batch(partition: Partition, rows: _TaskBatch, worker: str) -> dict[str, pa.Array]:
    """Return the columns that solving adds. `AddedColumns.compute`, in `solver/added_columns.py`, runs the DP."""
    if (added := partition.settings.added) is None or rows.dungeons is None:
        return {}
    return added.compute(LabelContext(rows.dungeons, rows.origins), worker, rows.routes)


def _open_files(
    stack: ExitStack,
    task: Task,
    partition: FilePartition | StoredPartition,
    stats: PartStats,
    sink: Sink,
    encode_because: str,
) -> _SourceAndWriter:
    """Open the rows' source and a writer. It copies the source's column chunks, unless there is a reason not to."""
    source: FileRows | StoredRows
    if isinstance(partition, FilePartition):
        source = FileRows(task.stores, partition, task.schema)
    else:
        source = StoredRows(task.stores, partition, task.schema)
    schema, inherited, encodings = task.schema, dict[bytes, bytes](), _route_encoding(partition)
    reason, copied = encode_because or source.why_not_copied, list[str]()
    with blaming(partition):
        reader = _open_parquet(stack, task.stores, source.first_piece)
    if reader:
        schema, inherited = (
            metadata.for_part(schema, reader.footer),
            metadata.inherited(reader.footer, schema.arrow),
        )
        copied = [] if reason else copyable(reader, source.unchanged_columns.__contains__, task.schema)
    if reader and copied:
        original = Original(reader, source.first_piece.blocks, copied)
        writer = Writer(sink, schema, encodings, original, task.compression)
        slices: Iterator[list[Slice]] = ([each] for each in source.slices(stats, copied, reader))
    else:
        reason = reason or ("no column is kept as it is stored" if reader else "the input is not Parquet")
        writer = Writer(sink, schema, encodings | source.plain_texts, compression=task.compression)
        slices = joined(source.slices(stats, (), None))
    encoded = [name for name in source.columns if name not in copied]
    return _SourceAndWriter(
        (_decoded(task, partition, each, encoded) for each in slices), writer, inherited, reason
    )


def _open_parquet(stack: ExitStack, stores: Stores, piece: Piece) -> Reader | None:
    source = piece.source
    if (open_parquet := format_named(source.format).open_parquet) is None:
        return None
    with read.unchanged(stores, source):  # reading its rows checks that again
        reader = open_parquet(stores.of(source.path), source)
    return stack.enter_context(closing(reader))


def _decoded(
    task: Task, partition: FilePartition | StoredPartition, slices: Sequence[Slice], encoded: Collection[str]
) -> _TaskBatch:
    """Join the slices, decode their dungeons, and count their rows and rejects for the receipt."""
    table = slices[0].table if len(slices) == 1 else pa.concat_batches([each.table for each in slices])
    present = dict(zip(table.schema.names, table.columns, strict=True))
    columns = {name: present[name] for name in encoded if name in present}
    if isinstance(partition, StoredPartition) and not partition.solves:
        # With no column to encode, the writer must still learn the number of rows.
        return _TaskBatch(columns or {"": pa.nulls(len(table))}, None)
    dungeons, origins, start = decode(table, slices[0].stats.blank.layout), [], 0
    for stats, own in slices:
        origins.append((stats.blank.source.path, range(stats.next_row, stats.next_row + len(own))))
        stats.count(table, dungeons, range(start, start + len(own)), task.stop_at_reject)
        start += len(own)
    route_column = partition.settings.route_column
    return _TaskBatch(columns, dungeons, None if route_column is None else present[route_column], origins)


def _route_encoding(partition: Partition) -> dict[str, str]:
    """Return the encoding of the route column. Routes overflow a dictionary, and fastparquet then loses them."""
    added = partition.settings.added
    return {f"{added.prefix}route": "PLAIN"} if added and "route" in added.labels else {}


def _open_recipe(task: Task, partition: IdPartition, stats: PartStats, sink: Sink) -> _SourceAndWriter:
    columns = partition.settings.columns
    encodings = {name: column.parquet_encoding for name, column in columns.items() if column.parquet_encoding}
    writer = Writer(sink, task.schema, encodings | _route_encoding(partition), compression=task.compression)
    return _SourceAndWriter(_drawn(partition, stats), writer, {}, "generated")


def _drawn(partition: IdPartition, stats: PartStats) -> Iterator[_TaskBatch]:
    columns = partition.settings.columns
    for drawn in draw.batches(partition.settings.recipe, partition.ids, partition.function):
        stats.attempts += drawn.attempts
        stats.drawn_cells += int(drawn.batch.counts.sum())
        yield _TaskBatch({name: column.make(drawn) for name, column in columns.items()}, drawn.batch)
