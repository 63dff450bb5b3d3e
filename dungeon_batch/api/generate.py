"""`generate`: dungeons from a recipe, written by the workers."""

import time
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dungeon_batch import options
from dungeon_batch.cluster.connection import Client, Cluster
from dungeon_batch.errors import DungeonBatchError, UsageError, listed, quoted
from dungeon_batch.labels.added import added_schema
from dungeon_batch.options import WAIT, Names, PathLike, Range, Shares
from dungeon_batch.outputs.claim import Contents, encoding_writer
from dungeon_batch.outputs.receipts import Receipt
from dungeon_batch.parquet import metadata
from dungeon_batch.pipeline.run import Job, execute
from dungeon_batch.pipeline.task import Part, Work
from dungeon_batch.planning import resume
from dungeon_batch.planning.plan import Partition, Plan, cut_ids, gaps, target_size
from dungeon_batch.progress import Progress
from dungeon_batch.recipes import columns as dataset
from dungeon_batch.recipes.draw import batch_rows, cell_dtype, draw
from dungeon_batch.results import Summary
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import Recipe, Settings, chosen_extras, make_recipe
from dungeon_batch.stores.store import Store, locate, real

MOST_DUNGEONS = 10**12
_ROW_OVERHEAD = 16  # the bytes of work that a dungeon is, apart from its cells
_PROBED_CELLS = 2**14


def generate(
    output: PathLike,
    count: int,
    *,
    seed: int = 0,
    rows: Range = 16,
    cols: Range = 16,
    cells: Range = "-15:5",
    encoding: str = "nested",
    traps: Shares = None,
    potions: Shares = None,
    min_hp: Range | None = None,
    solve: bool = False,
    extras: Names = None,
    drop: Names = None,
    no_timing: bool = False,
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
    """Write `count` dungeons into the directory `output`. Each depends only on the recipe, the seed and its id.

    Calling it again resumes, and a larger `count` extends the dataset. A `client` is left open.
    """
    began = time.monotonic()
    recipe = make_recipe(
        seed=seed, rows=rows, cols=cols, cells=cells, traps=traps, potions=potions, min_hp=min_hp
    )
    settings = Settings(
        recipe=recipe,
        encoding=options.choice("--encoding", encoding, options.ENCODINGS),
        solve=bool(solve),
        drop=tuple(sorted(options.names("--drop", drop))),
        extras=chosen_extras(extras),
        no_timing=bool(no_timing and solve),
    )
    _check(recipe, settings)
    count = options.whole("--count", count, 0, MOST_DUNGEONS)
    size = options.size("--partition-size", partition_size)
    cluster = Cluster.of(client, scheduler, scheduler_file, workers, threads, wait)
    store, output = Store(storage_options), real(locate(options.path("--output", output)))
    if recipe.min_hp and count:  # a hopeless range should fail before an old output is touched
        draw(recipe, np.arange(min(count, int(_PROBED_CELLS / recipe.mean_cells) + 1)))
    plan = partial(_plan, output, recipe, settings, count, size, overwrite)
    job = Job(
        store=store,
        output=output,
        verb="Generating",
        plan=plan,
        make=generate_partition,
        began=began,
        dry_run=dry_run,
    )
    return execute(job, cluster, Progress(quiet))


def _check(recipe: Recipe, settings: Settings) -> None:
    optional = [name for name in dataset.all_columns(recipe, settings.encoding) if name not in dataset.ALWAYS]
    if unknown := [name for name in settings.drop if name not in optional]:
        raise UsageError(f"--drop takes {listed(optional)} here, not {listed(map(quoted, unknown))}.")
    if settings.extras and not settings.solve:
        raise UsageError("--with adds labels to solved dungeons. Pass --solve as well.")
    if "source" in settings.extras:
        raise UsageError("--with source names an input file, and generate has none. Use the id column.")


def _plan(
    output: str,
    recipe: Recipe,
    settings: Settings,
    count: int,
    partition_size: int | None,
    overwrite: bool,
    contents: Contents,
    cores: int,
) -> Plan:
    old = resume.same_job(contents, output, settings, overwrite)
    if (most := max((receipt.stop for receipt in old), default=0)) > count and not overwrite:
        raise DungeonBatchError(
            f"{output} holds dungeons up to id {most - 1:,}, and --count {count:,} would remove some. "
            "Raise --count, choose another --output, or pass --overwrite."
        )
    added = added_schema(settings)
    own = [pa.field(name, kind) for name, (kind, _) in dataset.kept_columns(recipe, settings).items()]
    schema = Schema(metadata.with_pandas(pa.schema([*own, *added]), [], added))
    reused = resume.consistent(contents, (receipt for receipt in old if receipt.stop <= count), schema)
    missing = list(gaps(reused, count))
    row_size = recipe.mean_cells * cell_dtype(recipe).itemsize + _ROW_OVERHEAD
    target = target_size(int(sum(map(len, missing)) * row_size), cores, partition_size)
    partitions = cut_ids(settings, missing, int(target / row_size) + 1, row_size)
    return Plan(settings, schema, {None: count}, reused, resume.all_but(contents, reused), partitions)


def generate_partition(work: Work, partition: Partition) -> Receipt:
    recipe = work.settings.recipe
    assert recipe
    columns, step = dataset.kept_columns(recipe, work.settings), batch_rows(recipe)
    tuned = {
        "id": "DELTA_BINARY_PACKED",
        "dungeon": "PLAIN",
    }  # a dictionary of distinct values is wasted work
    if work.settings.encoding == "nested":
        del tuned["dungeon"]
    with (
        work.run.published(partition.name) as sink,
        closing(encoding_writer(sink, work.schema, tuned)) as writer,
    ):
        part = Part(work, partition, writer)
        for start in range(partition.start, partition.stop, step):
            drawn = draw(recipe, np.arange(start, min(start + step, partition.stop)))
            part.add(
                {name: make(drawn) for name, (_, make) in columns.items()},
                drawn.batch,
                attempts=drawn.attempts,
            )
        return part.finish({}, "generated")
