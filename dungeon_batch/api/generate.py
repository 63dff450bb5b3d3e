from collections.abc import Mapping
from typing import Any

from dungeon_batch.checks import GridFunction, Names, PathLike, Range, Ranges, Shares, Split
from dungeon_batch.engine.cluster.connection import Client
from dungeon_batch.job import generate as generating
from dungeon_batch.options import DEFAULTS, checked, documented
from dungeon_batch.results import Summary


@documented
def generate(
    output: PathLike,
    count: int,
    *,
    seed: int | None = None,
    size: Range | None = None,
    rows: Range | None = None,
    cols: Range | None = None,
    cells: Ranges | None = None,
    encoding: str = DEFAULTS["encoding"],
    traps: Shares = None,
    potions: Shares = None,
    min_hp: Range | None = None,
    target_hp: Range | None = None,
    hard: Names = None,
    generator: GridFunction | str | None = None,
    solve: bool = False,
    extras: Names = None,
    split: Split = None,
    drop: Names = None,
    no_timing: bool = False,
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
    """Write `count` dungeons into the directory `output`. Each depends only on the recipe, the seed and its id.

    Calling it again resumes, and a larger `count` extends the dataset. For `size`, `rows` and `cols`, a
    sequence of two numbers is a range; a list of two is written as text, "4,8". `cells` also takes a list of
    ranges, such as ["-15:5", (-30, 15)].
    """
    return generating.generate(checked("generate", locals()))
