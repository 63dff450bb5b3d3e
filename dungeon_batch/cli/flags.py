"""Click's parameters, built from the options. Values go to the functions as they were typed: those check them."""

import click

from dungeon_batch.errors import flag_of
from dungeon_batch.options import REQUIRED, Option, taken_by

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
CONFIG = click.Option(
    ["--config"], metavar="FILE.toml", multiple=True, help="Read options from a file. Repeatable; flags win."
)


def options_of(command: str) -> dict[str, Option]:
    """What can be typed after a command, or put in a config."""
    every = taken_by(command) | taken_by("printing")
    return {name: record for name, record in every.items() if record.typed_as != "keyword only"}


def parameter(record: Option) -> click.Parameter:
    if record.typed_as == "argument":
        return click.Argument(
            [record.name], metavar=record.metavar, required=False, nargs=-1 if record.is_list else 1
        )
    names = [flag_of(record.name), record.name]
    if record.is_switch:
        return click.Option(names, is_flag=True, help=record.help)
    help = record.help
    if record.default is REQUIRED:
        help += " Required."
    elif record.default not in (None, ""):
        help += f" [default: {record.default}]"
    return click.Option(names, metavar=record.metavar, multiple=record.is_list, help=help)
