"""A task on a worker, from top to bottom: read or draw each batch, solve it, write it, and publish the part."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from dungeon_batch.cluster.remote import worker_name
from dungeon_batch.errors import DamagedFileError, DiskFullError, DungeonBatchError, FatalError
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.decode import decode
from dungeon_batch.inputs import reading
from dungeon_batch.inputs.files import Failure
from dungeon_batch.inputs.formats.format import Request
from dungeon_batch.inputs.formats.registry import format_named
from dungeon_batch.labels.labeller import Labeller
from dungeon_batch.outputs import receipts
from dungeon_batch.outputs.claim import Claim
from dungeon_batch.outputs.receipts import Receipt
from dungeon_batch.parquet import metadata
from dungeon_batch.parquet.reader import Reader
from dungeon_batch.parquet.splice import CannotCopy, Original, SpliceWriter, copyable, encoding_writer
from dungeon_batch.parquet.writer import KeyValues, Sink, Writer
from dungeon_batch.pipeline.carrying import as_input
from dungeon_batch.pipeline.ledger import Ledger
from dungeon_batch.planning.plan import CarriedPartition, FilePartition, IdPartition, Partition
from dungeon_batch.recipes import draw
from dungeon_batch.schemas import Schema
from dungeon_batch.stores.registry import Stores
from dungeon_batch.stores.retries import retrying


@dataclass(frozen=True, slots=True)
class Task:
    stores: Stores
    claim: Claim
    schema: Schema
    stop_at_reject: bool
    partitions: tuple[Partition, ...]
    compression: str = "snappy"


class _Rows(NamedTuple):
    """A batch on its way into a part."""

    columns: dict[str, pa.Array]  # those that the part stores, before the added ones
    dungeons: Batch
    routes: pa.Array | None = None
    attempts: int = 0


class _Ends(NamedTuple):
    """Where a partition's rows come from, and where they go."""

    batches: Iterator[_Rows]
    writer: Writer
    inherited: KeyValues  # from the input's footer
    encoded_because: str  # empty if the writer copies the input's column chunks


def make_parts(task: Task) -> list[Receipt | Failure]:
    """A partition that fails costs no other, unless the cause would stop them all."""
    outcomes: list[Receipt | Failure] = []
    for partition in task.partitions:
        try:
            outcomes.append(_make_part(task, partition))
        except (FatalError, DiskFullError):
            raise
        except (DungeonBatchError, MemoryError, pa.ArrowException) as error:
            outcomes.append(failure(partition, error))
    return outcomes


def failure(partition: Partition, error: Exception) -> Failure:
    cause = error if isinstance(error, DungeonBatchError) else f"{type(error).__name__}: {error}"
    may_be_skipped = isinstance(error, DamagedFileError) and not isinstance(partition, CarriedPartition)
    return Failure(partition.origin.title, f"{partition}: {cause}", may_be_skipped)


@retrying
def _make_part(task: Task, partition: Partition) -> Receipt:
    try:
        return _write_part(task, partition, encode_because="")
    except CannotCopy as reason:
        return _write_part(task, partition, encode_because=str(reason))


def _write_part(task: Task, partition: Partition, encode_because: str) -> Receipt:
    added, worker = partition.settings.added, worker_name()
    task.claim.check_now_and_then()  # a run that has ended is clearing its drafts away
    with task.claim.published(partition.name) as sink, ExitStack() as stack:
        if isinstance(partition, IdPartition):
            ends, layout = _open_recipe(task, partition, sink), None
        else:
            read = (
                as_input(task.stores, partition, task.schema)
                if isinstance(partition, CarriedPartition)
                else partition
            )
            ends, layout = _open_file(stack, task, read, sink, encode_because), read.layout
        stack.callback(ends.writer.close)
        ledger = Ledger(partition, worker, task.stop_at_reject)

        for columns, dungeons, routes, attempts in ends.batches:
            task.claim.check_now_and_then()
            labeller = Labeller(dungeons, partition.origin.title, ledger.next_row)
            ledger.count(dungeons, attempts)
            ledger.spent("read")
            if added:
                columns |= added.compute(labeller, worker, routes)
            ledger.spent("solve")
            ends.writer.write(pa.RecordBatch.from_arrays(list(columns.values()), list(columns)))
            ledger.spent("write")

        digest = ends.writer.end_data()
        ledger.spent("write")
        receipt = ledger.receipt(task.schema, digest, ends.encoded_because, layout)
        ends.writer.write_footer({**ends.inherited, **receipts.encode(receipt)})
    return receipt


def _open_file(
    stack: ExitStack, task: Task, partition: FilePartition, sink: Sink, encode_because: str
) -> _Ends:
    """The part copies the input's column chunks, unless there is a reason to encode them again."""
    source, tuned = partition.origin, _plain_routes(partition)
    open_parquet = format_named(source.format).open_parquet
    if open_parquet is None:
        if partition.layout.kind == "text" and not partition.layout.fields:
            tuned[partition.layout.column] = "PLAIN"
        writer = encoding_writer(sink, task.schema, tuned, task.compression)
        return _Ends(_read(task, partition, ()), writer, {}, "the input is not Parquet")

    stack.enter_context(reading.unchanged(task.stores, source))
    reader = stack.enter_context(closing(open_parquet(task.stores.of(source.path), source)))
    schema = metadata.for_part(task.schema, reader.footer)
    inherited = metadata.inherited(reader.footer, task.schema.arrow)
    copied = [] if encode_because else copyable(reader, _kept(task, partition).__contains__, task.schema)
    if not copied:
        reason = encode_because or "no column is kept as it is stored"
        writer = encoding_writer(sink, schema, tuned, task.compression)
        return _Ends(_read(task, partition, ()), writer, inherited, reason)
    writer = SpliceWriter(sink, schema, tuned, Original(reader, partition.span, copied), task.compression)
    return _Ends(_read(task, partition, copied, reader), writer, inherited, "")


def _plain_routes(partition: Partition) -> dict[str, str]:
    """Distinct texts overflow a dictionary, and fastparquet loses texts that go on without one."""
    added = partition.settings.added
    return {f"{added.prefix}route": "PLAIN"} if added and "route" in added.labels else {}


def _kept(task: Task, partition: FilePartition) -> list[str]:
    added = {*partition.settings.added.schema.names, *partition.old_answers}
    return [name for name in task.schema.arrow.names if name not in added]


def _read(
    task: Task, partition: FilePartition, copied: Collection[str], reader: Reader | None = None
) -> Iterator[_Rows]:
    settings, layout = partition.settings, partition.layout
    kept = _kept(task, partition)
    encoded = [name for name in kept if name not in copied]
    # Copied columns are decoded too, though unused: damage must not pass into a sealed output.
    names = {*kept, *layout.columns}
    if settings.route_column is not None:
        names.add(settings.route_column)
    narrowable = layout.kind in ("nested", "text", "bytes") and layout.column not in encoded
    request = Request(names, layout.column if narrowable else None, copied, reader)
    for table in reading.batches(task.stores, partition.piece, request):
        present = dict(zip(table.schema.names, table.columns, strict=True))
        routes = None if settings.route_column is None else present[settings.route_column]
        yield _Rows(
            {name: present[name] for name in encoded if name in present}, decode(table, layout), routes
        )


def _open_recipe(task: Task, partition: IdPartition, sink: Sink) -> _Ends:
    columns = partition.settings.columns
    tuned = {name: column.parquet_encoding for name, column in columns.items() if column.parquet_encoding}
    writer = encoding_writer(sink, task.schema, tuned | _plain_routes(partition), task.compression)
    return _Ends(_draw(partition), writer, {}, "generated")


def _draw(partition: IdPartition) -> Iterator[_Rows]:
    columns = partition.settings.columns
    for drawn in draw.batches(partition.origin, partition.span, partition.function):
        stored = {name: column.make(drawn) for name, column in columns.items()}
        yield _Rows(stored, drawn.batch, attempts=drawn.attempts)
