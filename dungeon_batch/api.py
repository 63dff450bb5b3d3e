"""The public functions. Each checks its options and passes them on, typed, to the code that does the work.

That code is imported when a function is called, because `--help` reads these signatures and must not wait for
Numba, Arrow or Dask.
"""

import inspect
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast, get_args

from dungeon_batch import options as opt
from dungeon_batch.results import Report, Status, Summary, Verification

if TYPE_CHECKING:
    import dask.dataframe as dd
    import numpy as np
    from numpy.typing import NDArray

    from dungeon_batch.engine.cluster.connection import Cluster
    from dungeon_batch.engine.storage.registry import Stores
    from dungeon_batch.job.run import Run
    from dungeon_batch.reporting.drawing import Drawing

Frame = TypeVar("Frame")
Stack = TypeVar("Stack")
Function = TypeVar("Function", bound=Callable[..., object])

REQUIRED = inspect.Parameter.empty
# By function: its options, with their defaults or REQUIRED.
OPTIONS: dict[str, dict[opt.AnyOption, object]] = {}
_DOCSTRING_WIDTH = 110


def _public(function: Function) -> Function:
    """Record a function's options in OPTIONS, and add their help to its docstring.

    Its annotations become the plain types, so that `help()` shows those.
    """
    taken = OPTIONS[function.__name__] = {}
    lines = [inspect.cleandoc(function.__doc__ or ""), "", "Args:"]
    for name, parameter in inspect.signature(function).parameters.items():
        function.__annotations__[name], option = get_args(parameter.annotation)
        taken[option] = parameter.default
        choices = f" One of: {', '.join(option.choices)}." if option.choices else ""
        line = f"    {name}: {option.help}{choices}"
        fits = len(line) <= _DOCSTRING_WIDTH  # wrapping every line would slow the start
        lines += [line] if fits else textwrap.wrap(line, _DOCSTRING_WIDTH, subsequent_indent=" " * 8)
    function.__doc__ = "\n".join(lines)
    return function


@_public
def generate(
    output: opt.Output,
    count: opt.Count,
    *,
    seed: opt.Seed = None,
    size: opt.Size = None,
    rows: opt.Rows = None,
    cols: opt.Cols = None,
    cells: opt.Cells = None,
    traps: opt.Traps = None,
    potions: opt.Potions = None,
    min_hp: opt.MinHp = None,
    target_hp: opt.TargetHp = None,
    hard: opt.Hard = None,
    generator: opt.Generator = None,
    encoding: opt.Encoding = opt.ENCODING.default,
    solve: opt.Solve = False,
    drop: opt.Drop = None,
    extras: opt.Extras = None,
    split: opt.Split = None,
    no_timing: opt.NoTiming = False,
    partition_size: opt.PartitionSize = None,
    compression: opt.Compression = opt.COMPRESSION.default,
    log: opt.Log = None,
    overwrite: opt.Overwrite = False,
    dry_run: opt.DryRun = False,
    client: opt.Client = None,
    scheduler: opt.Scheduler = None,
    scheduler_file: opt.SchedulerFile = None,
    workers: opt.Workers = None,
    threads: opt.Threads = None,
    wait: opt.Wait = opt.DEFAULT_WAIT,
    dashboard: opt.Dashboard = False,
    storage_options: opt.StorageOptions = None,
    quiet: opt.Quiet = False,
) -> Summary:
    """Write `count` dungeons into the directory `output`. Each depends only on the recipe, the seed and its id.

    Calling it again resumes, and a larger `count` extends the dataset. For `size`, `rows` and `cols`, a
    sequence of two numbers is a range; a list of two is written as text, "4,8". `cells` also takes a list of
    ranges, such as ["-15:5", (-30, 15)].
    """
    from dungeon_batch.generation.recipe import Recipe, grid_fields
    from dungeon_batch.job import generate as job

    recipe = Recipe(
        seed=0,  # the job settles it, since an existing output keeps its own
        **grid_fields(opt.SIZE(size), opt.ROWS(rows), opt.COLS(cols), opt.CELLS(cells), generator is None),
        traps=opt.TRAPS(traps),
        potions=opt.POTIONS(potions),
        min_hp=opt.MIN_HP(min_hp),
        target_hp=opt.TARGET_HP(target_hp),
        hard=opt.HARD(hard),
    )
    options = job.GenerateOptions(
        count=opt.COUNT(count),
        seed=opt.SEED(seed),
        recipe=recipe,
        generator=opt.GENERATOR(generator),
        encoding=opt.ENCODING(encoding),
        solve=opt.SOLVE(solve),
        drop=opt.DROP(drop),
        extras=opt.EXTRAS(extras),
        split=opt.SPLIT(split),
        no_timing=opt.NO_TIMING(no_timing),
    )
    opt.refuse_conflicts(
        {
            opt.SIZE: size,
            opt.ROWS: rows,
            opt.COLS: cols,
            opt.CELLS: cells,
            opt.TRAPS: traps,
            opt.POTIONS: potions,
            opt.MIN_HP: min_hp,
            opt.TARGET_HP: target_hp,
            opt.GENERATOR: generator,
        }
    )
    cluster = _cluster(client, scheduler, scheduler_file, workers, threads, wait, dashboard)
    run = _run(output, partition_size, compression, log, overwrite, dry_run, cluster, storage_options, quiet)
    return job.generate(run, options)


@_public
def solve(
    inputs: opt.Inputs,
    output: opt.Output,
    *,
    format: opt.Format = None,
    as_files: opt.AsFiles = False,
    header: opt.Header = opt.HEADER.default,
    column: opt.Column = None,
    cell_type: opt.CellType = None,
    keep: opt.Keep = None,
    drop: opt.Drop = None,
    extras: opt.Extras = None,
    split: opt.Split = None,
    route_column: opt.RouteColumn = None,
    prefix: opt.Prefix = "",
    no_timing: opt.NoTiming = False,
    on_error: opt.OnError = opt.ON_ERROR.default,
    max_reject_share: opt.MaxRejectShare = None,
    skip_unreadable: opt.SkipUnreadable = False,
    on_missing: opt.OnMissing = opt.ON_MISSING.default,
    on_changed: opt.OnChanged = None,
    forget: opt.Forget = None,
    allow_doubles: opt.AllowDoubles = False,
    partition_by: opt.PartitionBy = None,
    partition_size: opt.PartitionSize = None,
    compression: opt.Compression = opt.COMPRESSION.default,
    log: opt.Log = None,
    overwrite: opt.Overwrite = False,
    dry_run: opt.DryRun = False,
    client: opt.Client = None,
    scheduler: opt.Scheduler = None,
    scheduler_file: opt.SchedulerFile = None,
    workers: opt.Workers = None,
    threads: opt.Threads = None,
    wait: opt.Wait = opt.DEFAULT_WAIT,
    dashboard: opt.Dashboard = False,
    storage_options: opt.StorageOptions = None,
    quiet: opt.Quiet = False,
) -> Summary:
    """Solve every dungeon in the inputs, and write the results into the directory `output`.

    Calling it again resumes. The Summary lists rejected rows and skipped files; any other fault raises
    DungeonBatchError.
    """
    from dungeon_batch.job import solve as job
    from dungeon_batch.settings import SolveSettings

    settings = SolveSettings(
        header=opt.HEADER(header),
        column=opt.COLUMN(column),
        cell_type=opt.CELL_TYPE(cell_type),
        keep=opt.KEEP(keep),
        drop=opt.DROP(drop),
        extras=opt.EXTRAS(extras),
        split=opt.SPLIT(split),
        route_column=opt.ROUTE_COLUMN(route_column),
        prefix=opt.PREFIX(prefix),
        no_timing=opt.NO_TIMING(no_timing),
        partition_by=opt.PARTITION_BY(partition_by),
    )
    options = job.SolveOptions(
        inputs=opt.INPUTS(inputs),
        settings=settings,
        format=opt.FORMAT(format),
        as_files=opt.AS_FILES(as_files),
        on_error=opt.ON_ERROR(on_error),
        max_reject_share=opt.MAX_REJECT_SHARE(max_reject_share),
        skip_unreadable=opt.SKIP_UNREADABLE(skip_unreadable),
        on_missing=opt.ON_MISSING(on_missing),
        on_changed=opt.ON_CHANGED(on_changed),
        forget=opt.FORGET(forget) or [],
        allow_doubles=opt.ALLOW_DOUBLES(allow_doubles),
    )
    opt.refuse_conflicts({opt.KEEP: settings.keep, opt.DROP: settings.drop or None})
    cluster = _cluster(client, scheduler, scheduler_file, workers, threads, wait, dashboard)
    run = _run(output, partition_size, compression, log, overwrite, dry_run, cluster, storage_options, quiet)
    return job.solve(run, options)


@_public
def verify(
    output: opt.ExistingOutput,
    *,
    sample: opt.Sample = None,
    all: opt.All = False,
    prove: opt.Prove = None,
    client: opt.Client = None,
    scheduler: opt.Scheduler = None,
    scheduler_file: opt.SchedulerFile = None,
    workers: opt.Workers = None,
    threads: opt.Threads = None,
    wait: opt.Wait = opt.DEFAULT_WAIT,
    dashboard: opt.Dashboard = False,
    storage_options: opt.StorageOptions = None,
    quiet: opt.Quiet = False,
) -> Verification:
    """Check every part against the seal, prove every answer, and recompute the labels of a sample.

    Raises VerificationError, which names each bad part, if any check fails.
    """
    from dungeon_batch.verification import check_output

    opt.refuse_conflicts({opt.SAMPLE: sample, opt.ALL: opt.ALL(all) or None})
    return check_output.verify(
        opt.EXISTING_OUTPUT(output),
        sample=opt.SAMPLE(sample),
        prove=opt.PROVE(prove),
        quiet=opt.QUIET(quiet),
        cluster=_cluster(client, scheduler, scheduler_file, workers, threads, wait, dashboard),
        stores=_stores(storage_options),
    )


@_public
def report(
    output: opt.ExistingOutput,
    *,
    by: opt.By = None,
    top: opt.Top = None,
    name: opt.Name = None,
    html: opt.Html = None,
    client: opt.Client = None,
    scheduler: opt.Scheduler = None,
    scheduler_file: opt.SchedulerFile = None,
    workers: opt.Workers = None,
    threads: opt.Threads = None,
    wait: opt.Wait = opt.DEFAULT_WAIT,
    dashboard: opt.Dashboard = False,
    storage_options: opt.StorageOptions = None,
    quiet: opt.Quiet = False,
) -> Report:
    """Return counts, exact quantiles and a histogram of `min_hp`, for a whole output and for each group."""
    from dungeon_batch.reporting import statistics

    return statistics.report(
        opt.EXISTING_OUTPUT(output),
        by=opt.BY(by),
        top=opt.TOP(top),
        name=opt.NAME(name),
        html=opt.HTML(html),
        quiet=opt.QUIET(quiet),
        cluster=_cluster(client, scheduler, scheduler_file, workers, threads, wait, dashboard),
        stores=_stores(storage_options),
    )


@_public
def status(output: opt.ExistingOutput, *, storage_options: opt.StorageOptions = None) -> Status:
    """Return whether an output is finished, running or stopped, and its progress. No cluster is started."""
    from dungeon_batch.outputs.status import status as status_of

    stores = _stores(storage_options)
    directory = stores.resolve(opt.EXISTING_OUTPUT(output))
    return status_of(stores.of(directory), directory)


@_public
def show(
    target: opt.Target,
    *,
    row: opt.Row = None,
    id: opt.Id = None,
    format: opt.Format = None,
    as_files: opt.AsFiles = False,
    header: opt.Header = opt.HEADER.default,
    column: opt.Column = None,
    cell_type: opt.CellType = None,
    storage_options: opt.StorageOptions = None,
) -> "Drawing":
    """Return a drawing of one dungeon with its optimal route, for a terminal or a notebook.

    The target is anything that `min_hp` takes, or a path. If it holds several dungeons, pass `row` or `id`.
    """
    from dungeon_batch.reporting.show import ShowOptions, find

    options = ShowOptions(
        row=opt.ROW(row),
        id=opt.ID(id),
        format=opt.FORMAT(format),
        as_files=opt.AS_FILES(as_files),
        header=opt.HEADER(header),
        column=opt.COLUMN(column),
        cell_type=opt.CELL_TYPE(cell_type),
        stores=_stores(storage_options),
    )
    opt.refuse_conflicts({opt.ROW: row, opt.ID: id})
    return find(target, options)


@_public
def read(
    path: opt.Path,
    columns: opt.Columns = None,
    filters: opt.Filters = None,
    unfinished: opt.Unfinished = False,
    *,
    format: opt.Format = None,
    as_files: opt.AsFiles = False,
    header: opt.Header = opt.HEADER.default,
    column: opt.Column = None,
    storage_options: opt.StorageOptions = None,
) -> "dd.DataFrame":
    """Return files as a lazy Dask DataFrame, in which list and nullable columns keep their types.

    An output must be finished, and only the parts that its seal lists are read.
    """
    from dungeon_batch.frames import read_frame

    return read_frame.read(
        opt.PATH(path),
        columns=opt.COLUMNS(columns),
        filters=opt.FILTERS(filters),
        unfinished=opt.UNFINISHED(unfinished),
        format=opt.FORMAT(format),
        as_files=opt.AS_FILES(as_files),
        header=opt.HEADER(header),
        column=opt.COLUMN(column),
        stores=_stores(storage_options),
    )


@_public
def min_hp(grid: opt.Grid, *, header: opt.Header = opt.HEADER.default) -> int:
    """Return the least starting health for one dungeon."""
    from dungeon_batch.grids import objects
    from dungeon_batch.solver import dp

    return int(dp.min_hps(objects.decode_one(grid, opt.HEADER(header)))[0])


@_public
def solve_frame(
    frame: opt.Frame[Frame],
    *,
    header: opt.Header = opt.HEADER.default,
    column: opt.Column = None,
    cell_type: opt.CellType = None,
    keep: opt.Keep = None,
    drop: opt.Drop = None,
    extras: opt.Extras = None,
    split: opt.Split = None,
    route_column: opt.RouteColumn = None,
    prefix: opt.Prefix = "",
    no_timing: opt.NoTiming = False,
    on_error: opt.OnError = opt.ON_ERROR.default,
) -> Frame:
    """Return a new frame of the same kind, with the columns that `solve` adds. A lazy frame stays lazy."""
    from dungeon_batch.frames import solve_frame as frames
    from dungeon_batch.settings import SolveSettings

    settings = SolveSettings(
        header=opt.HEADER(header),
        column=opt.COLUMN(column),
        cell_type=opt.CELL_TYPE(cell_type),
        keep=opt.KEEP(keep),
        drop=opt.DROP(drop),
        extras=opt.EXTRAS(extras),
        split=opt.SPLIT(split),
        route_column=opt.ROUTE_COLUMN(route_column),
        prefix=opt.PREFIX(prefix),
        no_timing=opt.NO_TIMING(no_timing),
    )
    opt.refuse_conflicts({opt.KEEP: settings.keep, opt.DROP: settings.drop or None})
    return cast(Frame, frames.solve_frame(frame, settings, strict=opt.ON_ERROR(on_error) == "fail"))


@_public
def solve_array(stack: opt.Stack[Stack]) -> Stack:
    """Return the answers as an int64 array of the same kind.

    A Dask array stays lazy. An invalid grid is an error.
    """
    from dungeon_batch.frames import arrays

    return cast(Stack, arrays.solve_array(stack))


@_public
def to_numpy(
    frame: opt.Frame[Any],
    column: opt.Column = None,
    pad: opt.Pad = None,
    *,
    header: opt.Header = opt.HEADER.default,
    cell_type: opt.CellType = None,
) -> "NDArray[np.int32]":
    """Return a frame's grids, in any encoding, as one int32 array of shape (N, H, W).

    An invalid grid is an error.
    """
    from dungeon_batch.frames import arrays
    from dungeon_batch.settings import SolveSettings

    settings = SolveSettings(
        header=opt.HEADER(header), column=opt.COLUMN(column), cell_type=opt.CELL_TYPE(cell_type)
    )
    return arrays.to_numpy(frame, settings, opt.PAD(pad))


def _run(
    output: opt.Output,
    partition_size: opt.PartitionSize,
    compression: opt.Compression,
    log: opt.Log,
    overwrite: opt.Overwrite,
    dry_run: opt.DryRun,
    cluster: "Cluster",
    storage_options: opt.StorageOptions,
    quiet: opt.Quiet,
) -> "Run":
    from dungeon_batch.engine.progress import Progress
    from dungeon_batch.job.run import Run

    stores = _stores(storage_options)
    return Run(
        output=stores.resolve(opt.OUTPUT(output)),
        partition_size=opt.PARTITION_SIZE(partition_size),
        compression=opt.COMPRESSION(compression),
        log=opt.LOG(log),
        overwrite=opt.OVERWRITE(overwrite),
        dry_run=opt.DRY_RUN(dry_run),
        cluster=cluster,
        stores=stores,
        progress=Progress(opt.QUIET(quiet)),
    )


def _cluster(
    client: opt.Client,
    scheduler: opt.Scheduler,
    scheduler_file: opt.SchedulerFile,
    workers: opt.Workers,
    threads: opt.Threads,
    wait: opt.Wait,
    dashboard: opt.Dashboard,
) -> "Cluster":
    from dungeon_batch.engine.cluster.connection import Cluster

    return Cluster(
        client=opt.CLIENT(client),
        scheduler=opt.SCHEDULER(scheduler),
        scheduler_file=opt.SCHEDULER_FILE(scheduler_file),
        workers=opt.WORKERS(workers),
        threads=opt.THREADS(threads),
        wait=opt.WAIT(wait),
        dashboard=opt.DASHBOARD(dashboard),
    ).checked()


def _stores(storage_options: opt.StorageOptions) -> "Stores":
    from dungeon_batch.engine.storage.registry import Stores

    return Stores(opt.STORAGE_OPTIONS(storage_options))
