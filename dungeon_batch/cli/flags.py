"""The commands, and their flags, which are built from the signatures of the public functions.

Values reach the functions as they were typed, and the functions check them.
"""

import click

from dungeon_batch import api
from dungeon_batch.errors import flag_of
from dungeon_batch.options import JSON, QUIET, AnyOption

COMMANDS = {  # what each does, and an example
    "generate": (
        "Write random dungeons that depend only on the seed and their id.",
        "--output dungeons --count 100000",
    ),
    "solve": (
        "Add min_hp to the dungeons in files, directories, globs or URLs.",
        "dungeons --output solved",
    ),
    "verify": ("Prove that an output is whole, unaltered and right.", "solved --sample 5000"),
    "report": (
        "Describe an output's answers, and where the time went.",
        "solved --by rows,cols --html report.html",
    ),
    "status": ("Say whether an output is finished, running or stopped, and how far it is.", "solved --json"),
    "show": ("Draw one dungeon with its route.", "'[[-2,-3,3],[-5,-10,1],[10,30,-5]]'"),
}
_CONFIG = click.Option(
    ["--config"], metavar="FILE.toml", multiple=True, help="Read options from a file. Repeatable; flags win."
)


def options_of(command: str) -> dict[AnyOption, object]:
    """Return the options that a command takes as flags or config keys, each with its default."""
    every = api.OPTIONS[command] | {QUIET: False, JSON: False}
    return {option: default for option, default in every.items() if option.kind != "Python only"}


def parameters(command: str) -> list[click.Parameter]:
    return [*(_parameter(option, default) for option, default in options_of(command).items()), _CONFIG]


def _parameter(option: AnyOption, default: object) -> click.Parameter:
    if option.kind == "argument":  # not required here, since a config may give it
        return click.Argument(
            [option.name], metavar=option.metavar, required=False, nargs=-1 if option.is_list else 1
        )
    names = [flag_of(option.name), option.name]
    if option.is_switch:
        return click.Option(names, is_flag=True, help=option.help)
    help = option.help
    if default is api.REQUIRED:
        help += " Required."
    elif default not in (None, ""):
        help += f" [default: {default}]"
    return click.Option(names, metavar=option.metavar, multiple=option.is_list, help=help)
