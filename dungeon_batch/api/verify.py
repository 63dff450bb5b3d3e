from collections.abc import Mapping
from typing import Any

from dungeon_batch.checks import Names, PathLike
from dungeon_batch.engine.cluster.connection import Client
from dungeon_batch.options import DEFAULTS, checked, documented
from dungeon_batch.results import Verification
from dungeon_batch.verification import check_output


@documented
def verify(
    output: PathLike,
    *,
    sample: int | None = None,
    all: bool = False,
    prove: Names = None,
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
    """Check every part against the seal, prove every answer, and recompute the labels of a sample.

    Raises VerificationError, naming each bad part, unless everything that could be checked is right.
    """
    return check_output.verify(checked("verify", locals()))
