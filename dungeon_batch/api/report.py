from collections.abc import Mapping
from typing import Any

from dungeon_batch.checks import Names, PathLike
from dungeon_batch.engine.cluster.connection import Client
from dungeon_batch.options import DEFAULTS, checked, documented
from dungeon_batch.reporting import statistics
from dungeon_batch.results import Report


@documented
def report(
    output: PathLike,
    *,
    by: Names = None,
    top: int | None = None,
    name: str | None = None,
    html: PathLike | None = None,
    client: Client | None = None,
    scheduler: str | None = None,
    scheduler_file: PathLike | None = None,
    workers: int | None = None,
    threads: int | None = None,
    wait: int = DEFAULTS["wait"],
    dashboard: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Report:
    """Counts, exact quantiles and a histogram of `min_hp`, whole and in groups."""
    return statistics.report(checked("report", locals()))
