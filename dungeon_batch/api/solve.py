"""`solve`: Parquet files of dungeons in, the same rows with their answers out."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from dungeon_batch import options
from dungeon_batch.cluster.connection import Client, Cluster
from dungeon_batch.grids.decode import decode
from dungeon_batch.inputs import listing
from dungeon_batch.inputs.opening import read_footers, refuse_twins, with_layouts
from dungeon_batch.options import WAIT, Names, PathLike
from dungeon_batch.outputs.claim import encoding_writer
from dungeon_batch.outputs.receipts import Receipt
from dungeon_batch.parquet import metadata
from dungeon_batch.parquet.reader import Reader
from dungeon_batch.parquet.splice import CannotCopy, SpliceWriter
from dungeon_batch.parquet.writer import Writer
from dungeon_batch.pipeline.run import Job, execute, unfinished
from dungeon_batch.pipeline.task import Part, Work
from dungeon_batch.planning.plan import Partition
from dungeon_batch.planning.solving import SolvePlanner
from dungeon_batch.progress import Progress
from dungeon_batch.results import Summary
from dungeon_batch.schemas import stored_as
from dungeon_batch.settings import for_solving
from dungeon_batch.stores.store import Store, locate, real


def solve(
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    column: str | None = None,
    cell_type: str | None = None,
    keep: Names = None,
    drop: Names = None,
    extras: Names = None,
    route_column: str | None = None,
    prefix: str = "",
    no_timing: bool = False,
    on_error: str = "keep",
    skip_unreadable: bool = False,
    on_missing: str = "refuse",
    partition_size: int | str | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    client: Client | None = None,
    scheduler: str | None = None,
    scheduler_file: PathLike | None = None,
    workers: int | None = None,
    threads: int | None = None,
    wait: int = WAIT,
    storage_options: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Summary:
    """Solve every dungeon in the inputs (files, directories, globs or URLs) into the directory `output`.

    Calling it again resumes. Rejected rows and skipped files are in the Summary; any other fault raises
    DungeonBatchError. A `client` is left open.
    """
    began = time.monotonic()
    settings = for_solving(
        column=column,
        cell_type=cell_type,
        keep=keep,
        drop=drop,
        extras=extras,
        route_column=route_column,
        prefix=prefix,
        no_timing=no_timing,
    )
    stop_at_reject = options.choice("--on-error", on_error, options.ON_ERROR) == "fail"
    options.choice("--on-missing", on_missing, options.ON_MISSING)
    size = options.size("--partition-size", partition_size)
    cluster = Cluster.of(client, scheduler, scheduler_file, workers, threads, wait)
    store, output = Store(storage_options), real(locate(options.path("--output", output)))

    files, unreadable = read_footers(store, listing.find(store, options.paths("INPUT", inputs), output))
    if not files and not (skip_unreadable and all(each.damaged for each in unreadable)):
        raise unfinished(unreadable)
    refuse_twins(files)
    files = with_layouts(store, files, settings)
    planner = SolvePlanner(output, settings, files, unreadable, skip_unreadable, on_missing, overwrite, size)
    job = Job(
        store=store,
        output=output,
        verb="Solving",
        plan=planner.plan,
        make=solve_partition,
        began=began,
        dry_run=dry_run,
        stop_at_reject=stop_at_reject,
        skip_unreadable=skip_unreadable,
    )
    return execute(job, cluster, Progress(quiet))


def solve_partition(work: Work, partition: Partition) -> Receipt:
    try:
        return write_part(work, partition, encode_because="")
    except CannotCopy as reason:
        return write_part(work, partition, encode_because=str(reason))


def write_part(work: Work, partition: Partition, encode_because: str) -> Receipt:
    """Copy the input's column chunks into the part, unless there is a reason to encode them again."""
    assert partition.source
    assert partition.layout
    settings, groups = work.settings, range(partition.start, partition.stop)
    with work.run.published(partition.name) as sink, Reader(work.run.store, partition.source) as reader:
        own = reader.description.schema.arrow
        kept = [name for name in own.names if settings.keeps(name)]
        copied = [] if encode_because else _copyable(work, reader, kept)
        reader.fit_int96(groups, set(kept) - set(copied))
        if copied:
            writer: Writer = SpliceWriter(sink, work.schema, {}, reader, copied)
        else:
            writer = encoding_writer(sink, work.schema, {})
        with closing(writer):
            part = Part(work, partition, writer)
            # Copied columns are decoded too, though unused: damage must not pass into a sealed output.
            wanted = {*kept, *partition.layout.columns, *filter(None, [settings.route_column])}
            column = partition.layout.column
            narrowable = partition.layout.kind in ("nested", "text", "bytes") and (
                column in copied or column not in kept
            )
            for group in groups:
                for table in reader.batches(group, part.next_row, wanted, column if narrowable else None):
                    routes = None if settings.route_column is None else table[settings.route_column]
                    part.add({name: table[name] for name in kept}, decode(table, partition.layout), routes)
                part.end_group(group)
            inherited = metadata.inherited(reader.footer.key_values, own, work.schema.arrow)
            return part.finish(
                inherited, "" if copied else encode_because or "no column is kept as it is stored"
            )


def _copyable(work: Work, reader: Reader, kept: list[str]) -> list[str]:
    own, wanted = reader.description.schema, work.schema
    return [
        name
        for name in kept
        if name in reader.description.leaves
        and (name in own.int96) == (name in wanted.int96)
        and (a := own.arrow.field(name)).nullable == (b := wanted.arrow.field(name)).nullable
        and (a.type == b.type or stored_as(a.type) == stored_as(b.type))
    ]
