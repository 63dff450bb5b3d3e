from collections.abc import Mapping
from typing import Any

from dungeon_batch.checks import PathLike
from dungeon_batch.cluster.connection import Client
from dungeon_batch.options import DEFAULTS, checked, documented
from dungeon_batch.pipeline.verifying import run
from dungeon_batch.results import Verification


@documented
def verify(
    output: PathLike,
    *,
    sample: int | None = None,
    all: bool = False,
    client: Client | None = None,
    scheduler: str | None = None,
    scheduler_file: PathLike | None = None,
    workers: int | None = None,
    threads: int | None = None,
    wait: int = DEFAULTS["wait"],
    dashboard: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Verification:
    """Check every part against the seal, recompute a sample of rows, and with `all` prove every answer.

    Raises VerificationError, naming each bad part, unless everything that could be checked is right.
    """
    return run.verify(checked("verify", locals()))
