"""The `dungeon-batch` command, and `Script`, which runs several commands. Heavy modules load only once one runs."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

import click
from click.core import ParameterSource

from dungeon_batch import __version__, api
from dungeon_batch.cli import flags
from dungeon_batch.cli.config import Config, Table, merged
from dungeon_batch.cli.console import (
    DONE,
    DONE_WITH_REJECTS,
    exit_status,
    expect_json,
    owning_the_process,
    print_json,
    print_result,
)
from dungeon_batch.errors import UsageError
from dungeon_batch.results import Summary, TooManyRejectsError


def _example(command: str) -> str:
    return f"dungeon-batch {command} {flags.COMMANDS[command][1]}"


def _run(command: str, keywords: Table) -> Any:
    """Call a command's function, print its result, and return it."""
    keywords = dict(keywords)
    expect_json(as_json := keywords.pop("json", False))
    for option, default in api.OPTIONS[command].items():
        if default is api.REQUIRED and option.name not in keywords:
            raise UsageError(
                f"{command} needs {option.display_name} (in a config: {option.name} in [{command}]). "
                f"Example: {_example(command)}"
            )
    if command in ("show", "status"):
        keywords.pop("quiet", None)
    try:
        result = getattr(api, command)(**keywords)
    except TooManyRejectsError as error:
        if not (as_json or keywords.get("quiet")):
            print_result(command, error.result)
        raise
    if command == "show":
        from dungeon_batch.reporting import drawing

        print_json(drawing.as_json(result)) if as_json else drawing.draw(result)
    elif as_json:
        print_json(asdict(result))
    elif not keywords.get("quiet") or command == "report" or keywords.get("dry_run"):
        print_result(command, result)
        if keywords.get("html"):
            print(f"Wrote {keywords['html']!r}.", file=sys.stderr)
    return result


def _status_of(result: object, keywords: Table) -> int:
    """Return the exit status of a command that has finished. Rejects within a given threshold count as success."""
    if not isinstance(result, Summary) or result.dry_run:
        return DONE
    has_rejects = result.rejected and keywords.get("max_reject_share") is None
    return DONE_WITH_REJECTS if has_rejects or result.skipped else DONE


def _invoke(**values: Any) -> int:
    """Run the current command with the typed flags and the configs, and return its exit status."""
    context = click.get_current_context()
    command, config = str(context.command.name), Config(values.pop("config"))
    typed = {}
    for option in flags.options_of(command):
        if context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
            value = values[option.name]
            typed[option.name] = ",".join(value) if option.metavar.endswith(",..") else value
    keywords = merged(config.keywords(command), typed)
    return _status_of(_run(command, keywords), keywords)


def _command(name: str) -> click.Command:
    return click.Command(
        name,
        callback=_invoke,
        params=flags.parameters(name),
        help=flags.COMMANDS[name][0],
        short_help=flags.COMMANDS[name][0],
        epilog=f"\b\nExample:\n  {_example(name)}",
        context_settings={"ignore_unknown_options": name == "show"},  # a grid may begin with a minus
    )


class _Group(click.Group):
    """A group of commands that exits with our messages and statuses, in place of click's."""

    def main(self, args: Sequence[str] | None = None, *_: Any, **__: Any) -> NoReturn:
        arguments, invoke = list(sys.argv[1:] if args is None else args), super().main
        expect_json("--json" in arguments)
        sys.exit(exit_status(lambda: int(invoke(arguments, "dungeon-batch", standalone_mode=False) or DONE)))


group = _Group(
    commands=list(map(_command, flags.COMMANDS)),
    help="Solve millions of Dungeon Game grids on Dask, from files to Parquet. Safe to kill and run again.",
    epilog="\b\nExample:\n" + "\n".join(f"  {_example(name)}" for name in ("generate", "solve", "report")),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
click.version_option(__version__, prog_name="dungeon-batch", message="%(prog)s %(version)s")(group)


def main() -> NoReturn:
    with owning_the_process():
        group.main()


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
        result = _run(command, keywords)
        self._status = max(self._status, _status_of(result, keywords))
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
