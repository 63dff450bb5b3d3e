"""What the scripts in jobs/ share: configs in, and the exit status is the verdict."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from dungeon_batch.cli.boundary import exit_with
from dungeon_batch.cli.config import Config
from dungeon_batch.errors import UsageError


def run_job(job: Callable[[Config], int]) -> NoReturn:
    def body() -> int:
        paths = sys.argv[1:]
        if not paths or paths[0].startswith("-"):
            raise UsageError(f"Usage: python jobs/{Path(sys.argv[0]).name} CONFIG.toml [CONFIG.toml ...]")
        return job(Config(paths))

    exit_with(body)
