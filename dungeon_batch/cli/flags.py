"""Every flag, defined once. Values go to the functions as they were typed: those check them and hold the defaults."""

from typing import Any

import click

from dungeon_batch import options


def _value(flag: str, metavar: str, help: str, name: str = "", **more: Any) -> click.Option:
    return click.Option([flag, *filter(None, [name])], metavar=metavar, help=help, **more)


def _switch(flag: str, help: str) -> click.Option:
    return click.Option([flag], is_flag=True, help=help)


def _one_of(choices: tuple[str, ...]) -> str:
    return "|".join(choices)


_OUTPUT = _value("--output", "OUT", "The directory or URL to write to. Required.")
_OUT = click.Argument(["output"], metavar="OUT", required=False)
_EXTRAS = _value(
    "--with", "EXTRA,..", f"Labels to add: {', '.join(options.EXTRAS)}.", "extras", multiple=True
)
_DROP = _value("--drop", "COL,..", "Columns to leave out.", multiple=True)
_COLUMN = [
    _value("--column", "NAME", "The column of dungeons, if it is not found by itself."),
    _value("--cell-type", "T", "The type of the cells in raw bytes, such as int8 or int64."),
]
_WRITING = [
    _switch("--no-timing", "Leave out solve_ns, solved_at and worker, so that two runs give equal tables."),
    _value("--partition-size", "SIZE", "The stored bytes that one partition aims for, such as 64MB."),
    _switch("--overwrite", "Allow removing this tool's parts that do not fit the job."),
    _switch("--dry-run", "Print the plan and write nothing."),
]

CLUSTER = [
    _value("--scheduler", "ADDRESS", "A running Dask scheduler. [default: a local cluster]"),
    _value("--scheduler-file", "F", "The file in which a scheduler wrote its address."),
    _value("--workers", "N", "Start this many local worker processes. [default: threads in this process]"),
    _value("--threads", "N", "Threads for each local worker. [default: the usable cores]"),
    _value("--wait", "SECONDS", f"How long to wait for a scheduler or a worker. [default: {options.WAIT}]"),
]
PRINTING = [
    _switch("--quiet", "Print no progress and no summary."),
    _switch("--json", "Print the result as one JSON object."),
]
CONFIG = _value("--config", "FILE.toml", "Read options from a file. Repeatable; flags win.", multiple=True)

COMMANDS: dict[str, list[click.Parameter]] = {
    "generate": [
        _OUTPUT,
        _value("--count", "N", "How many dungeons. Required."),
        _value("--seed", "S", "[default: 0]"),
        _value("--rows", "A[:B]", "A dungeon's height, or a range to draw it from. [default: 16]"),
        _value("--cols", "A[:B]", "Its width. [default: 16]"),
        _value("--cells", "LO:HI", "The range of the cells. [default: -15:5]"),
        _value("--encoding", _one_of(options.ENCODINGS), "packed is by far the fastest. [default: nested]"),
        _value(
            "--traps",
            "P,..",
            "The share of negative cells. Of several, each dungeon draws one.",
            multiple=True,
        ),
        _value(
            "--potions",
            "P,..",
            "The share of positive cells. With either flag, the rest are 0.",
            multiple=True,
        ),
        _value("--min-hp", "A:B", "Redraw each dungeon until its answer is in this range."),
        _switch("--solve", "Solve in the same pass."),
        _EXTRAS,
        _DROP,
        *_WRITING,
    ],
    "solve": [
        click.Argument(["inputs"], metavar="INPUT...", nargs=-1),
        _OUTPUT,
        *_COLUMN,
        _value("--keep", "COL,..", "The input's columns to keep. [default: all]", multiple=True),
        _DROP,
        _EXTRAS,
        _value("--route-column", "NAME", "Replay the routes in this column, and add route_hp."),
        _value("--prefix", "P", "Text to put before each added column's name."),
        _value("--on-error", _one_of(options.ON_ERROR), "What a bad row does. [default: keep]"),
        _switch("--skip-unreadable", "Leave damaged files out, and finish."),
        _value(
            "--on-missing", _one_of(options.ON_MISSING), "For results whose input is gone. [default: refuse]"
        ),
        *_WRITING,
    ],
    "verify": [
        _OUT,
        _value("--sample", "N", "How many answers to recompute. [default: 1000, fewer of large grids]"),
        _switch("--all", "Recompute every answer."),
    ],
    "report": [
        _OUT,
        _value("--by", "COL,..", "Columns to group by.", multiple=True),
        _value("--html", "FILE", "Also write a self-contained page."),
    ],
    "show": [
        click.Argument(["target"], metavar="(GRID | PATH)", required=False),
        _value("--row", "N", "The dungeon's row in PATH, from 0."),
        _value("--id", "ID", "Its value in the id column."),
        *_COLUMN,
    ],
}
