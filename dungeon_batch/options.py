"""Every option, defined once. Flags, config keys, defaults, checks, `--help` and docstrings come from here."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, Literal, TypeVar

from dungeon_batch import checks, codes
from dungeon_batch.checks import DEFAULT_CELLS, DEFAULT_SIDE
from dungeon_batch.errors import UsageError, in_command, option
from dungeon_batch.file_formats import SUFFIXES
from dungeon_batch.solver.labels.catalogue import LABELS, SHORTCUTS

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
REQUIRED: Any = inspect.Parameter.empty


@dataclass(frozen=True)
class Option:
    """`name` is the keyword and the config key. With dashes, it is the flag."""

    name: str
    takers: str  # the functions that take it, and so their commands; every command takes those of "printing"
    check: Callable[[str, Any], Any]
    metavar: str  # what stands for the value in `--help`; a switch has none, and a list's ends in ",.."
    help: str
    default: Any = None
    typed_as: Literal["flag", "argument", "keyword only"] = "flag"
    table: str | None = None  # in a config, if not its command's
    choices: tuple[str, ...] = ()

    @property
    def is_switch(self) -> bool:
        return self.check is checks.switch

    @property
    def spelt(self) -> str:
        """As a message names it."""
        return (
            self.metavar.rstrip(".")
            if self.typed_as == "argument" and in_command.get()
            else option(self.name)
        )

    @property
    def is_list(self) -> bool:
        return self.metavar.endswith("..")


def _switch(name: str, takers: str, help: str) -> Option:
    return Option(name, takers, checks.switch, "", help, False)


def _choice(name: str, takers: str, choices: tuple[str, ...], help: str) -> Option:
    """The first choice is the default."""
    check = partial(checks.choice, choices=choices)
    return Option(name, takers, check, "|".join(choices), help, choices[0], choices=choices)


def _cluster(
    name: str, check: Callable[[str, Any], Any], metavar: str, help: str, default: Any = None
) -> Option:
    return Option(name, _ON_CLUSTER, check, metavar, help, default, table="cluster")


def _whole(least: int, most: int | None = None) -> Callable[[str, Any], int]:
    return partial(checks.whole, least=least, most=most)


def _span(least: int, most: int) -> Callable[[str, Any], tuple[int, int]]:
    return partial(checks.span, least=least, most=most)


_lengths, _LENGTHS = partial(checks.lengths, most=codes.MAX_CELLS), "N|A:B|A,B,.."
_WRITING, _SOLVING, _ON_CLUSTER = "generate solve", "solve solve_frame", "generate solve verify report"
_ADDING = "generate solve solve_frame"

# fmt: off
OPTIONS = (
    Option("inputs", "solve", checks.paths, "INPUT...",
           "Files, directories, globs or URLs.", REQUIRED, "argument"),
    Option("output", _WRITING, checks.path, "OUT",
           "The directory or URL to write to.", REQUIRED),
    Option("output", "verify report status", checks.path, "OUT",
           "The directory or URL that generate or solve wrote.", REQUIRED, "argument"),
    Option("path", "read", checks.paths, "",
           "An output, or any files, directories, globs or URLs.", REQUIRED, "argument"),
    Option("target", "show", checks.anything, "(GRID | PATH)",
           "A grid, a file or directory of dungeons, or - for standard input.", REQUIRED, "argument"),
    Option("grid", "min_hp", checks.anything, "",
           "Lists, a 2-D NumPy array, or text.", REQUIRED, "argument"),
    Option("frame", "solve_frame to_numpy", checks.anything, "",
           "A pandas, Dask or Polars frame, or an Arrow table.", REQUIRED, "argument"),
    Option("stack", "solve_array", checks.anything, "",
           "A NumPy or Dask array of shape (N, H, W).", REQUIRED, "argument"),

    # The recipe
    Option("count", "generate", _whole(0, 10**12), "N",
           "How many dungeons.", REQUIRED),
    Option("seed", "generate", _whole(0, 2**64 - 1), "S",
           "Another seed gives other dungeons. If left out: the output's own, or for a new output a random one."),
    Option("size", "generate", _lengths, _LENGTHS,
           "The side of square dungeons, or a range or a list to draw it from."),
    Option("rows", "generate", _lengths, _LENGTHS,
           f"A dungeon's height, or a range or a list to draw it from: {DEFAULT_SIDE} if left out."),
    Option("cols", "generate", _lengths, _LENGTHS,
           f"A dungeon's width, or a range or a list to draw it from: {DEFAULT_SIDE} if left out."),
    Option("cells", "generate", partial(checks.spans, least=codes.CELL_MIN, most=codes.CELL_MAX), "LO:HI,..",
           "The range of the cells: {}:{} if left out. Of several, each dungeon draws one.".format(*DEFAULT_CELLS)),
    Option("traps", "generate", checks.shares, "P,..",
           "The share of negative cells. Of several, each dungeon draws one."),
    Option("potions", "generate", checks.shares, "P,..",
           "The share of positive cells. With either share, the other cells are 0."),
    Option("min_hp", "generate", _span(1, codes.LARGEST_ANSWER), "A:B",
           "Redraw each dungeon until its answer is in this range."),
    Option("target_hp", "generate", _span(1, codes.LARGEST_ANSWER), "A[:B]",
           "Rearrange each dungeon to an exact answer. The answers of a range come out evenly."),
    Option("hard", "generate", partial(checks.some_of, choices=SHORTCUTS), "SHORTCUT,..",
           f"Keep only dungeons that each of these shortcuts gets wrong: {', '.join(SHORTCUTS)}."),
    Option("generator", "generate", checks.function, "MODULE:FUNCTION",
           "Draw with your own function, which takes a NumPy generator and a count, and returns that many grids."),
    _choice("encoding", "generate", ("nested", "packed", "json"),
            "How the grids are stored. packed is by far the fastest."),
    _switch("solve", "generate", "Solve in the same pass."),

    # Finding the dungeons
    Option("row", "show", _whole(0), "N",
           "The dungeon's row, counted from 0 through the files in name order."),
    Option("id", "show", checks.anything, "ID",
           "The dungeon's value in the id column."),
    Option("format", "solve read show", partial(checks.choice, choices=tuple(SUFFIXES)), "|".join(SUFFIXES),
           "The format of the files, if not the one that their suffix gives.", choices=tuple(SUFFIXES)),
    _switch("as_files", "solve read show",
            "Take a directory's files as they lie, whatever its table log, marker or seal says."),
    _choice("header", f"{_SOLVING} read show min_hp to_numpy", ("auto", "size", "labels", "none"),
            "What stands before the cells of a grid of plain numbers: its size, column labels, or nothing."),
    Option("column", f"{_SOLVING} show to_numpy read", checks.text, "NAME",
           "The column of dungeons, if it is not found by itself."),
    Option("cell_type", f"{_SOLVING} show to_numpy", partial(checks.choice, choices=codes.CELL_TYPES), "T",
           "The type of the cells in raw bytes, such as int8 or int64."),
    Option("pad", "to_numpy", _whole(codes.CELL_MIN, codes.CELL_MAX), "N",
           "The cell that fills smaller grids, below and to the right, up to the largest shape."),

    # The columns of the result
    Option("keep", _SOLVING, checks.sorted_names, "COL,..",
           "The input's columns to keep, if not all."),
    Option("drop", _ADDING, lambda name, value: checks.sorted_names(name, value) or None, "COL,..",
           "Columns to leave out."),
    Option("extras", _ADDING, partial(checks.some_of, choices=tuple(LABELS)), "EXTRA,..",
           f"Labels to add: {', '.join(LABELS)}."),
    Option("split", _ADDING, checks.split, "NAME=SHARE,..",
           "Add the column split. Equal and transposed grids never fall on two sides."),
    Option("route_column", _SOLVING, checks.text, "NAME",
           "Replay the routes in this column, and add route_hp."),
    Option("prefix", _SOLVING, checks.text, "P",
           "Text to put before each added column's name.", ""),
    _switch("no_timing", _ADDING, "Leave out solve_ns, solved_at and worker, so that two runs give equal tables."),

    # The run
    _choice("on_error", _SOLVING, ("keep", "fail"),
            "Keep a bad row with its code, or stop at it."),
    Option("max_reject_share", "solve", checks.share, "X",
           "Succeed with rejects up to this share, among the new rows and in the whole output, and fail with more."),
    _switch("skip_unreadable", "solve", "Leave damaged files out, and finish."),
    _choice("on_missing", "solve", ("refuse", "keep", "drop", "by-directory"),
            "What becomes of results whose input is gone. by-directory drops them if its directory has an input."),
    Option("on_changed", "solve", partial(checks.choice, choices=("replace", "keep")), "replace|keep",
           "What becomes of the results of a file that now has other content. If left out they are replaced, "
           "unless missing inputs are kept: then the job is refused.", choices=("replace", "keep")),
    Option("forget", "solve", checks.paths, "PATH...",
           "Remove the results of this file, or of those in this directory, that are no longer inputs. Repeatable."),
    _switch("allow_doubles", "solve", "Keep the results of a file that is gone even if other files hold its rows."),
    Option("partition_by", "solve", checks.names, "KEY,..",
           "Hive keys of the input that become directories of the output."),
    Option("partition_size", _WRITING, checks.size, "SIZE",
           "The stored bytes that one partition aims for, such as 64MB."),
    _choice("compression", _WRITING, ("snappy", "zstd", "none"),
            "The codec of the columns that are encoded; copied ones keep theirs."),
    Option("log", _WRITING, checks.path, "FILE",
           "Append a line of JSON for the start, each part, each retry, failure or removal, and the end."),
    _switch("overwrite", _WRITING, "Allow replacing this tool's parts that do not fit the job."),
    _switch("dry_run", _WRITING, "Give the plan, and write nothing."),

    # Looking at an output
    Option("sample", "verify", _whole(0), "N",
           "Check only this many rows, labels included, in place of proving every answer."),
    _switch("all", "verify", "Prove every answer, as is the default, even if a config gives a sample."),
    Option("prove", "verify", checks.names, "PART,..",
           "Parts whose every answer is proved in spite of a sample, such as the new parts of a run."),
    Option("by", "report", checks.names, "COL,..",
           "Columns to group by."),
    Option("top", "report", _whole(0, 10_000), "N",
           "List this many of the hardest dungeons: 10 if only their name is given."),
    Option("name", "report", checks.text, "COL",
           "The column that names a dungeon in that list and on the page."),
    Option("html", "report", checks.path, "FILE",
           "Also write a self-contained page."),
    Option("columns", "read", checks.names, "COL,..",
           "The columns to read, if not all."),
    Option("filters", "read", checks.anything, "",
           "The rows to read, as in pyarrow: an expression, or lists of (column, operator, value)."),
    _switch("unfinished", "read", "Read the parts that an unfinished output has so far."),

    # Where it runs
    Option("client", _ON_CLUSTER, checks.anything, "",
           "A distributed.Client to run on. It is left open.", None, "keyword only"),
    _cluster("scheduler", checks.text, "ADDRESS", "A running Dask scheduler, in place of a local cluster."),
    _cluster("scheduler_file", checks.path, "F", "The file in which a scheduler wrote its address."),
    _cluster("workers", _whole(1), "N", "Local worker processes. By default, only many cores get any."),
    _cluster("threads", _whole(1), "N", "Threads for each local worker. Alone: one worker, in this process."),
    _cluster("wait", _whole(1), "SECONDS", "How long to wait for a scheduler, or a worker that works.", 30),
    _cluster("dashboard", checks.switch, "",
             "Serve Dask's dashboard on loopback, where any user of this machine can look at it.", False),
    Option("storage_options", f"{_ON_CLUSTER} read show status", checks.table, "",
           "Options for fsspec's file systems, such as credentials.", None, "keyword only"),
    _switch("quiet", f"{_ON_CLUSTER} printing", "Print no progress and no summary."),
    _switch("json", "printing", "Print the result as one JSON object."),
)
# fmt: on

DEFAULTS = {record.name: record.default for record in OPTIONS}
EXCLUSIVE = (
    ("keep", "drop"),
    ("sample", "all"),
    ("row", "id"),
    ("size", "rows"),
    ("size", "cols"),
    ("min_hp", "target_hp"),
    *(("generator", name) for name in ("size", "rows", "cols", "cells", "traps", "potions", "target_hp")),
)


@cache
def taken_by(taker: str) -> dict[str, Option]:
    return {record.name: record for record in OPTIONS if taker in record.takers.split()}


class Chosen(SimpleNamespace):
    """A call's options, checked and made uniform."""

    def make(self, kind: type[T], **others: Any) -> T:
        """A record whose fields are named after options. Those that were left out keep the record's defaults."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        return kind(**{name: given[name] for name in kind.__annotations__ if name in given} | others)


def checked(taker: str, arguments: Mapping[str, Any]) -> Chosen:
    """`arguments` are a public function's `locals()`, on entry."""
    values = {}
    for name, record in taken_by(taker).items():
        left_out = arguments[name] is None and record.default is None
        values[name] = None if left_out else record.check(record.spelt, arguments[name])
    for pair in EXCLUSIVE:
        if all(values.get(name) is not None and values[name] is not False for name in pair):
            raise UsageError(f"{option(pair[0])} and {option(pair[1])} exclude each other. Pass one of them.")
    return Chosen(**values)


def documented(function: F) -> F:
    """End a public function's docstring with the help of each of its parameters."""
    records = taken_by(function.__name__)
    lines = [inspect.cleandoc(function.__doc__ or ""), "", "Args:"]
    for name in inspect.signature(function).parameters:
        choices = f" One of: {', '.join(records[name].choices)}." if records[name].choices else ""
        lines += textwrap.wrap(
            f"{name}: {records[name].help}{choices}", 110, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
    function.__doc__ = "\n".join(lines)
    return function
