"""Scripts that run several commands from config files, as those in jobs/ do."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from dungeon_batch.cli.config import Config, merged
from dungeon_batch.cli.console import DONE, exit_status, owning_the_process
from dungeon_batch.cli.main import run, status_of
from dungeon_batch.errors import UsageError


class Script:
    """Runs commands with the options of some config files. Each prints as it does on the command line."""

    def __init__(self, configs: Sequence[str]) -> None:
        self._config, self._status = Config(configs), DONE

    @property
    def tables(self) -> list[str]:
        """The names of the tables that the configs have."""
        return list(self._config.tables)

    def run(self, command: str, **defaults: Any) -> Any:
        """Run a command with its keys from the configs, and return its result. The configs win over `defaults`."""
        keywords = merged(defaults, self._config.keywords(command))
        result = run(command, keywords)
        self._status = max(self._status, status_of(result, keywords))
        return result

    @classmethod
    def main(cls, body: Callable[["Script"], None]) -> NoReturn:
        """Call `body` with the configs that the command line names, and exit as the command would."""

        def status() -> int:
            configs = sys.argv[1:]
            if not configs or configs[0].startswith("-"):
                raise UsageError(f"Usage: python {Path(sys.argv[0])} CONFIG.toml [CONFIG.toml ...]")
            body(script := cls(configs))
            return script._status

        with owning_the_process():
            sys.exit(exit_status(status))
