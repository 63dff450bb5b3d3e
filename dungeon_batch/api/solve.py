from collections.abc import Mapping, Sequence
from typing import Any

from dungeon_batch.checks import Names, PathLike, Split
from dungeon_batch.engine.cluster.connection import Client
from dungeon_batch.job import solve as solving
from dungeon_batch.options import DEFAULTS, checked, documented
from dungeon_batch.results import Summary


@documented
def solve(
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    format: str | None = None,
    as_files: bool = False,
    header: str = DEFAULTS["header"],
    column: str | None = None,
    cell_type: str | None = None,
    keep: Names = None,
    drop: Names = None,
    extras: Names = None,
    split: Split = None,
    route_column: str | None = None,
    prefix: str = "",
    no_timing: bool = False,
    on_error: str = DEFAULTS["on_error"],
    max_reject_share: float | None = None,
    skip_unreadable: bool = False,
    on_missing: str = DEFAULTS["on_missing"],
    on_changed: str | None = None,
    forget: PathLike | Sequence[PathLike] | None = None,
    allow_doubles: bool = False,
    partition_by: Names = None,
    partition_size: int | str | None = None,
    compression: str = DEFAULTS["compression"],
    log: PathLike | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    client: Client | None = None,
    scheduler: str | None = None,
    scheduler_file: PathLike | None = None,
    workers: int | None = None,
    threads: int | None = None,
    wait: int = DEFAULTS["wait"],
    dashboard: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Summary:
    """Solve every dungeon in the inputs into the directory `output`. Calling it again resumes.

    Rejected rows and skipped files are in the Summary; any other fault raises DungeonBatchError.
    """
    return solving.solve(checked("solve", locals()))
