"""The `dungeon-batch` command. Heavy modules load only once a command runs."""

import sys
from dataclasses import asdict
from typing import Any, NoReturn

import click
from click.core import ParameterSource

import dungeon_batch
from dungeon_batch.cli import flags
from dungeon_batch.cli.boundary import DONE, DONE_WITH_REJECTS, exit_with
from dungeon_batch.cli.config import Config, Table, merged
from dungeon_batch.cli.printing import print_json, print_result, promise_json
from dungeon_batch.errors import UsageError
from dungeon_batch.results import Summary

_HELP = {
    "generate": (
        "Write random dungeons that depend only on the seed and their id.",
        "--output dungeons --count 100000",
    ),
    "solve": (
        "Add min_hp to the dungeons in Parquet files, directories, globs or URLs.",
        "dungeons --output solved",
    ),
    "verify": ("Prove that an output is whole, unaltered and right.", "solved --sample 5000"),
    "report": (
        "Describe an output's answers, and where the time went.",
        "solved --by rows,cols --html report.html",
    ),
    "show": ("Draw one dungeon with its route.", "'[[-2,-3,3],[-5,-10,1],[10,30,-5]]'"),
}
_REQUIRED = {
    "generate": {"output": "--output", "count": "--count"},
    "solve": {"inputs": "INPUT", "output": "--output"},
    "verify": {"output": "OUT"},
    "report": {"output": "OUT"},
    "show": {"target": "a GRID or a PATH"},
}


def _example(command: str) -> str:
    return f"dungeon-batch {command} {_HELP[command][1]}"


def run(command: str, keywords: Table) -> Any:
    """Call a command's function, print its result, and return it."""
    keywords = dict(keywords)
    promise_json(as_json := keywords.pop("json", False))
    for name, flag in _REQUIRED[command].items():
        if name not in keywords:
            raise UsageError(
                f"{command} needs {flag} (in a config: {name} in [{command}]). Example: {_example(command)}"
            )
    if command == "show":
        from dungeon_batch.api.show import show
        from dungeon_batch.reporting import drawing

        keywords.pop("quiet", None)
        result: Any = show(**keywords)
        print_json(drawing.as_json(result)) if as_json else drawing.draw(result)
        return result
    result = getattr(dungeon_batch, command)(**keywords)
    if as_json:
        print_json(asdict(result))
    elif not keywords.get("quiet") or command == "report" or keywords.get("dry_run"):
        print_result(command, result)
        if keywords.get("html"):
            print(f"Wrote {keywords['html']!r}.", file=sys.stderr)
    return result


def status_of(result: object) -> int:
    flawed = isinstance(result, Summary) and not result.dry_run and (result.rejected or result.skipped)
    return DONE_WITH_REJECTS if flawed else DONE


def _invoke(**values: Any) -> int:
    context = click.get_current_context()
    config = Config(values.pop("config"))
    typed = {
        name: value
        for name, value in values.items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
    # A list flag may be repeated, as well as hold commas.
    typed = {
        name: ",".join(value) if isinstance(value, tuple) and name != "inputs" else value
        for name, value in typed.items()
    }
    command = str(context.command.name)
    return status_of(run(command, merged(config.keywords(command), typed)))


def _command(name: str) -> click.Command:
    return click.Command(
        name,
        callback=_invoke,
        params=[
            *flags.COMMANDS[name],
            *(flags.CLUSTER if name != "show" else ()),
            *flags.PRINTING,
            flags.CONFIG,
        ],
        help=_HELP[name][0],
        short_help=_HELP[name][0],
        epilog=f"\b\nExample:\n  {_example(name)}",
        context_settings={"ignore_unknown_options": name == "show"},  # a grid may begin with a minus
    )


group = click.version_option(
    dungeon_batch.__version__, prog_name="dungeon-batch", message="%(prog)s %(version)s"
)(
    click.Group(
        commands=list(map(_command, flags.COMMANDS)),
        help="Solve millions of Dungeon Game grids from Parquet on Dask. Safe to kill and run again.",
        epilog="\b\nExample:\n"
        + "\n".join(f"  {_example(name)}" for name in ("generate", "solve", "report")),
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
)


def main() -> NoReturn:
    promise_json("--json" in sys.argv)
    exit_with(lambda: int(group.main(prog_name="dungeon-batch", standalone_mode=False) or DONE))
