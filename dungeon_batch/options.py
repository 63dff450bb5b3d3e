"""Every option of the public functions: its type, check, help and default.

`NAME` is the option, and calling it checks a value. `Name` is its type, for the signatures in `api.py`. The
flags, config keys and docstrings are built from those signatures. None and False always mean "left out".
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, TypeVar

from dungeon_batch import checks, codes
from dungeon_batch.checks import DEFAULT_CELLS, DEFAULT_SIDE, Names, PathLike, Paths, Range, optional
from dungeon_batch.errors import UsageError, in_command, option
from dungeon_batch.file_formats import SUFFIXES
from dungeon_batch.solver.labels.catalogue import LABELS, SHORTCUTS

if TYPE_CHECKING:
    from dungeon_batch.engine.cluster import connection

Given = TypeVar("Given")
Checked = TypeVar("Checked")


@dataclass(frozen=True, eq=False)
class Option(Generic[Given, Checked]):
    """An option that takes a `Given` from the user, and hands a `Checked` to the code that uses it."""

    name: str  # the keyword and the config key; with dashes, the flag
    check: Callable[[str, Given], Checked]
    metavar: str  # the value's placeholder in `--help`; if it ends in "..", the flag can be repeated
    help: str
    kind: Literal["flag", "argument", "Python only"] = "flag"
    table: str | None = None  # its table in a config, if not the command's
    choices: tuple[str, ...] = ()

    def __call__(self, value: Given) -> Checked:
        """Return the value in its standard form, or raise UsageError."""
        return self.check(self.display_name, value)

    @property
    def display_name(self) -> str:
        """The option's name in a message: a keyword in Python, else a flag or an argument."""
        if self.kind == "argument" and in_command.get():
            return self.metavar.rstrip(".")
        return option(self.name)

    @property
    def is_switch(self) -> bool:
        return self.check is checks.switch

    @property
    def is_list(self) -> bool:
        return self.metavar.endswith("..")


class _Choice(Option[str, str]):
    """An option that takes one of some words. The first is the default."""

    def __init__(self, name: str, choices: tuple[str, ...], help: str) -> None:
        super().__init__(name, checks.one_of(choices), "|".join(choices), help, choices=choices)

    @property
    def default(self) -> str:
        return self.choices[0]


def _optional_choice(name: str, choices: tuple[str, ...], help: str) -> Option[str | None, str | None]:
    return Option(name, optional(checks.one_of(choices)), "|".join(choices), help, choices=choices)


def _switch(name: str, help: str, table: str | None = None) -> Option[bool, bool]:
    return Option(name, checks.switch, "", help, table=table)


def _argument(name: str, metavar: str, help: str) -> Option[object, object]:
    """Return a positional argument that the code which uses it checks."""
    return Option(name, checks.unchecked, metavar, help, "argument")


def _whole(least: int, most: int | None = None) -> Callable[[str, int], int]:
    return partial(checks.whole, least=least, most=most)


# What to read and write

INPUTS = Option("inputs", checks.paths, "INPUT...", "Files, directories, globs or URLs.", "argument")
Inputs = Annotated[Paths, INPUTS]

OUTPUT = Option("output", checks.path, "OUT", "The directory or URL to write to.")
Output = Annotated[PathLike, OUTPUT]

EXISTING_OUTPUT = Option(
    "output", checks.path, "OUT", "The directory or URL that generate or solve wrote.", "argument"
)
ExistingOutput = Annotated[PathLike, EXISTING_OUTPUT]

PATH = Option("path", checks.paths, "", "An output, or any files, directories, globs or URLs.", "argument")
Path = Annotated[Paths, PATH]

TARGET = _argument(
    "target", "(GRID | PATH)", "A grid, a file or directory of dungeons, or - for standard input."
)
Target = Annotated[Any, TARGET]

GRID = _argument("grid", "", "Lists, a 2-D NumPy array, or text.")
Grid = Annotated[Any, GRID]

FRAME = _argument("frame", "", "A pandas, Dask or Polars frame, or an Arrow table.")
Frame = Annotated[Given, FRAME]

STACK = _argument("stack", "", "A NumPy or Dask array of shape (N, H, W).")
Stack = Annotated[Given, STACK]

# What to generate

_LENGTHS = "N|A:B|A,B,.."
_answers = optional(partial(checks.span, least=1, most=codes.LARGEST_ANSWER))

COUNT = Option("count", _whole(0, 10**12), "N", "The number of dungeons.")
Count = Annotated[int, COUNT]

SEED = Option(
    "seed",
    optional(_whole(0, 2**64 - 1)),
    "S",
    "The random seed. If left out, an existing output keeps its seed and a new one gets a random seed.",
)
Seed = Annotated[int | None, SEED]

SIZE = Option(
    "size",
    optional(checks.lengths),
    _LENGTHS,
    "The side of square dungeons, or a range or a list to draw it from.",
)
Size = Annotated[Range | None, SIZE]

ROWS = Option(
    "rows",
    optional(checks.lengths),
    _LENGTHS,
    f"A dungeon's height, or a range or a list to draw it from: {DEFAULT_SIDE} if left out.",
)
Rows = Annotated[Range | None, ROWS]

COLS = Option(
    "cols",
    optional(checks.lengths),
    _LENGTHS,
    f"A dungeon's width, or a range or a list to draw it from: {DEFAULT_SIDE} if left out.",
)
Cols = Annotated[Range | None, COLS]

CELLS = Option(
    "cells",
    optional(checks.cell_ranges),
    "LO:HI,..",
    "The range of the cells: {}:{} if left out. Given several, each dungeon draws one.".format(
        *DEFAULT_CELLS
    ),
)
Cells = Annotated[checks.Ranges | None, CELLS]

TRAPS = Option(
    "traps", checks.shares, "P,..", "The share of negative cells. Given several, each dungeon draws one."
)
Traps = Annotated[checks.Shares, TRAPS]

POTIONS = Option(
    "potions",
    checks.shares,
    "P,..",
    "The share of positive cells. If traps or potions is given, the remaining cells are 0.",
)
Potions = Annotated[checks.Shares, POTIONS]

MIN_HP = Option("min_hp", _answers, "A:B", "Redraw each dungeon until its answer is in this range.")
MinHp = Annotated[Range | None, MIN_HP]

TARGET_HP = Option(
    "target_hp",
    _answers,
    "A[:B]",
    "Rearrange each dungeon to have exactly this answer. Given a range, each answer is equally frequent.",
)
TargetHp = Annotated[Range | None, TARGET_HP]

HARD = Option(
    "hard",
    checks.some_of(SHORTCUTS),
    "SHORTCUT,..",
    f"Keep only dungeons that each of these shortcuts gets wrong: {', '.join(SHORTCUTS)}.",
)
Hard = Annotated[Names, HARD]

GENERATOR = Option(
    "generator",
    optional(checks.function),
    "MODULE:FUNCTION",
    "Draw with your own function, which takes a NumPy generator and a count, and returns that many grids.",
)
Generator = Annotated[checks.GridFunction | str | None, GENERATOR]

ENCODING = _Choice(
    "encoding", ("nested", "packed", "json"), "How the grids are stored. packed is by far the fastest."
)
Encoding = Annotated[str, ENCODING]

SOLVE = _switch("solve", "Also solve the dungeons, in the same pass.")
Solve = Annotated[bool, SOLVE]

# How to find the dungeons in the input

ROW = Option(
    "row", optional(_whole(0)), "N", "The dungeon's row, counted from 0 through the files in name order."
)
Row = Annotated[int | None, ROW]

ID: Option[int | str | None, int | str | None] = Option(
    "id", checks.unchecked, "ID", "The dungeon's value in the id column."
)
Id = Annotated[int | str | None, ID]

FORMAT = _optional_choice(
    "format", tuple(SUFFIXES), "The format of the files. If left out, their suffix decides."
)
Format = Annotated[str | None, FORMAT]

AS_FILES = _switch(
    "as_files",
    "Read every data file in a directory. Skip the checks for deleted table files and unfinished outputs.",
)
AsFiles = Annotated[bool, AS_FILES]

HEADER = _Choice(
    "header",
    ("auto", "size", "labels", "none"),
    "What comes before the cells in a grid of plain numbers: its size, column labels, or nothing.",
)
Header = Annotated[str, HEADER]

COLUMN = Option(
    "column", optional(checks.text), "NAME", "The column that holds the dungeons. Detected if left out."
)
Column = Annotated[str | None, COLUMN]

CELL_TYPE = Option(
    "cell_type",
    optional(checks.one_of(codes.CELL_TYPES)),
    "T",
    "The type of the cells in raw bytes, such as int8 or int64.",
)
CellType = Annotated[str | None, CELL_TYPE]

PAD = Option(
    "pad",
    optional(_whole(codes.CELL_MIN, codes.CELL_MAX)),
    "N",
    "The value that pads smaller grids, below and to the right, to the largest shape.",
)
Pad = Annotated[int | None, PAD]

# The columns of the result

KEEP = Option("keep", optional(checks.sorted_names), "COL,..", "The input's columns to keep, if not all.")
Keep = Annotated[Names, KEEP]

DROP = Option("drop", checks.sorted_names, "COL,..", "Columns to leave out.")
Drop = Annotated[Names, DROP]

EXTRAS = Option("extras", checks.some_of(tuple(LABELS)), "EXTRA,..", f"Labels to add: {', '.join(LABELS)}.")
Extras = Annotated[Names, EXTRAS]

SPLIT = Option(
    "split",
    checks.split,
    "NAME=SHARE,..",
    "Add the column split, with these names in these shares. Equal and transposed grids get the same name.",
)
Split = Annotated[checks.Split, SPLIT]

ROUTE_COLUMN = Option(
    "route_column", optional(checks.text), "NAME", "Replay the routes in this column, and add route_hp."
)
RouteColumn = Annotated[str | None, ROUTE_COLUMN]

PREFIX = Option("prefix", checks.text_or_empty, "P", "Text to put before each added column's name.")
Prefix = Annotated[str, PREFIX]

NO_TIMING = _switch(
    "no_timing", "Leave out solve_ns, solved_at and worker, so that two runs give equal tables."
)
NoTiming = Annotated[bool, NO_TIMING]

# How a job runs

ON_ERROR = _Choice(
    "on_error", ("keep", "fail"), "Whether to keep an invalid row with its error code, or to fail at it."
)
OnError = Annotated[str, ON_ERROR]

MAX_REJECT_SHARE = Option(
    "max_reject_share",
    optional(checks.share),
    "X",
    "Fail if more than this share of the new rows, or of the whole output, is rejected. Otherwise succeed.",
)
MaxRejectShare = Annotated[float | None, MAX_REJECT_SHARE]

SKIP_UNREADABLE = _switch("skip_unreadable", "Skip damaged files, and finish the job without them.")
SkipUnreadable = Annotated[bool, SKIP_UNREADABLE]

ON_MISSING = _Choice(
    "on_missing",
    ("refuse", "keep", "drop", "by-directory"),
    "What to do with results whose input file is gone. by-directory drops them if the file's directory still "
    "has an input, and otherwise keeps them.",
)
OnMissing = Annotated[str, ON_MISSING]

ON_CHANGED = _optional_choice(
    "on_changed",
    ("replace", "keep"),
    "What to do with the results of a file whose content has changed. If left out, they are replaced, but a "
    "job that keeps the results of missing inputs is refused.",
)
OnChanged = Annotated[str | None, ON_CHANGED]

FORGET = Option(
    "forget",
    optional(checks.paths),
    "PATH...",
    "Remove the results of this file, or of the files in this directory, if they are no longer inputs. "
    "Repeatable.",
)
Forget = Annotated[Paths | None, FORGET]

ALLOW_DOUBLES = _switch(
    "allow_doubles", "Keep the results of a missing file even if other files hold the same rows."
)
AllowDoubles = Annotated[bool, ALLOW_DOUBLES]

PARTITION_BY = Option(
    "partition_by", checks.names, "KEY,..", "Hive keys of the input that become directories of the output."
)
PartitionBy = Annotated[Names, PARTITION_BY]

PARTITION_SIZE = Option(
    "partition_size",
    optional(checks.size),
    "SIZE",
    "The target size of a partition in stored bytes, such as 64MB.",
)
PartitionSize = Annotated[int | str | None, PARTITION_SIZE]

COMPRESSION = _Choice(
    "compression",
    ("snappy", "zstd", "none"),
    "The codec of the output. Columns that are copied from a Parquet input keep their own.",
)
Compression = Annotated[str, COMPRESSION]

LOG = Option(
    "log",
    optional(checks.path),
    "FILE",
    "Append a line of JSON to this file for the start, each part, each retry, failure or removal, and the end.",
)
Log = Annotated[PathLike | None, LOG]

OVERWRITE = _switch("overwrite", "Replace parts that dungeon-batch wrote for a different job.")
Overwrite = Annotated[bool, OVERWRITE]

DRY_RUN = _switch("dry_run", "Plan the job and report the plan, but write nothing.")
DryRun = Annotated[bool, DRY_RUN]

# How to check, describe or read an output

SAMPLE = Option(
    "sample",
    optional(_whole(0)),
    "N",
    "Check only this many rows, labels included, instead of proving every answer.",
)
Sample = Annotated[int | None, SAMPLE]

ALL = _switch("all", "Prove every answer. This is the default; the option overrides a config's sample.")
All = Annotated[bool, ALL]

PROVE = Option(
    "prove",
    checks.names,
    "PART,..",
    "Prove every answer in these parts, even with a sample. Meant for the new parts of a run.",
)
Prove = Annotated[Names, PROVE]

BY = Option("by", checks.names, "COL,..", "Columns to group by.")
By = Annotated[Names, BY]

TOP = Option(
    "top",
    optional(_whole(0, 10_000)),
    "N",
    "List this many of the hardest dungeons. If left out: 10 when a name column is given, else none.",
)
Top = Annotated[int | None, TOP]

NAME = Option(
    "name", optional(checks.text), "COL", "The column that names the hardest dungeons in the report."
)
Name = Annotated[str | None, NAME]

HTML = Option("html", optional(checks.path), "FILE", "Also write the report as a self-contained HTML page.")
Html = Annotated[PathLike | None, HTML]

COLUMNS = Option("columns", optional(checks.names), "COL,..", "The columns to read, if not all.")
Columns = Annotated[Names, COLUMNS]

FILTERS: Option[object, object] = Option(
    "filters",
    checks.unchecked,
    "",
    "The rows to read, as in pyarrow: an expression, or lists of (column, operator, value).",
)
Filters = Annotated[Any, FILTERS]

UNFINISHED = _switch("unfinished", "Read the parts that an unfinished output has so far.")
Unfinished = Annotated[bool, UNFINISHED]

# Where a job runs

CLIENT: "Option[connection.Client | None, connection.Client | None]" = Option(
    "client", checks.unchecked, "", "A distributed.Client to run on. It is left open.", "Python only"
)
if TYPE_CHECKING:
    Client = Annotated[connection.Client | None, CLIENT]
else:  # naming the class would import Dask
    Client = Annotated[Any, CLIENT]

SCHEDULER = Option(
    "scheduler",
    optional(checks.text),
    "ADDRESS",
    "The address of a running Dask scheduler, to use instead of a local cluster.",
    table="cluster",
)
Scheduler = Annotated[str | None, SCHEDULER]

SCHEDULER_FILE = Option(
    "scheduler_file",
    optional(checks.path),
    "F",
    "The file in which a scheduler wrote its address.",
    table="cluster",
)
SchedulerFile = Annotated[PathLike | None, SCHEDULER_FILE]

WORKERS = Option(
    "workers",
    optional(_whole(1)),
    "N",
    "The number of local worker processes. If left out, only a machine with many cores starts any.",
    table="cluster",
)
Workers = Annotated[int | None, WORKERS]

THREADS = Option(
    "threads",
    optional(_whole(1)),
    "N",
    "The number of threads for each local worker. Without workers, they run in this process.",
    table="cluster",
)
Threads = Annotated[int | None, THREADS]

DEFAULT_WAIT = 30
WAIT = Option(
    "wait", _whole(1), "SECONDS", "How long to wait for a scheduler or a usable worker.", table="cluster"
)
Wait = Annotated[int, WAIT]

DASHBOARD = _switch(
    "dashboard",
    "Serve Dask's dashboard on loopback, where any user of this machine can look at it.",
    table="cluster",
)
Dashboard = Annotated[bool, DASHBOARD]

STORAGE_OPTIONS = Option(
    "storage_options",
    optional(checks.storage_options),
    "",
    "Options for fsspec's file systems, such as credentials.",
    "Python only",
)
StorageOptions = Annotated[Mapping[str, Any] | None, STORAGE_OPTIONS]

# What is printed

QUIET = _switch("quiet", "Print no progress and no summary.")
Quiet = Annotated[bool, QUIET]

JSON = _switch("json", "Print the result as one JSON object.")  # only the commands take it


AnyOption = Option[Any, Any]

EXCLUSIVE: tuple[tuple[AnyOption, AnyOption], ...] = (
    (KEEP, DROP),
    (SAMPLE, ALL),
    (ROW, ID),
    (SIZE, ROWS),
    (SIZE, COLS),
    (MIN_HP, TARGET_HP),
    *((GENERATOR, other) for other in (SIZE, ROWS, COLS, CELLS, TRAPS, POTIONS, TARGET_HP)),
)


def refuse_conflicts(values: Mapping[AnyOption, object]) -> None:
    """Raise UsageError if two options that exclude each other both have a value other than None."""
    for one, other in EXCLUSIVE:
        if values.get(one) is not None and values.get(other) is not None:
            raise UsageError(
                f"{one.display_name} and {other.display_name} exclude each other. Pass one of them."
            )
