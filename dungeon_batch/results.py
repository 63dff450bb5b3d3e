"""The results that the public functions return. `--json` prints the same fields."""

from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypedDict, TypeVar

from dungeon_batch.errors import DungeonBatchError

R = TypeVar("R")


class Example(TypedDict):
    """A rejected row."""

    file: str
    row: int
    error: str
    explanation: str


class SkippedFile(TypedDict):
    """An input that could not be read and was left out."""

    path: str
    reason: str


class PlannedPart(TypedDict):
    """A part that a dry run would write."""

    part: str
    source: str | None  # None for `generate`
    start: int
    stop: int
    rows: int


class Bar(TypedDict):
    """A bar of a histogram: the number of answers from `low` to `high`, both included."""

    low: int
    high: int
    count: int


class RouteFigures(TypedDict):
    """How good the routes of a shortcut or of `route_column` are. Shares are of the solved rows."""

    share_optimal: float | None
    share_illegal: float | None  # missing, or no route from corner to corner
    mean_excess: float | None  # the health needed beyond `min_hp`, over the legal routes


class HardDungeon(TypedDict):
    """One of the dungeons with the largest answers."""

    min_hp: int
    name: Any  # its value in the `name` column; None without one
    row: int  # its row in the output, which `show` takes
    origin: str  # its id, or its input file and row


class Figures(TypedDict):
    """The distribution of `min_hp` in some rows."""

    rows: int
    solved: int
    rejected: int
    errors: dict[str, int]
    min: int | None
    max: int | None
    mean: float | None
    share_one: float | None
    quantiles: dict[str, int]
    histogram: list[Bar]
    routes: dict[str, RouteFigures]  # by column, without the prefix


class GroupFigures(Figures):
    key: dict[str, Any]  # the values of the `by` columns


class StageSeconds(TypedDict):
    read_seconds: float
    solve_seconds: float
    write_seconds: float


class WorkerFigures(StageSeconds):
    worker: str
    partitions: int
    rows: int


class PartFigures(StageSeconds):
    part: str
    worker: str
    started: str  # in ISO 8601
    rows: int
    cells: int


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The outcome of `generate` or `solve`. Counts cover the whole output, reused parts too."""

    output: str
    rows: int
    rejected: int
    cells: int
    partitions: int
    partitions_reused: int
    rows_reused: int
    rejected_reused: int
    seconds: float
    read_seconds: float  # these three are summed over this run's tasks
    solve_seconds: float
    write_seconds: float
    errors: dict[str, int]  # rejected rows by code
    examples: list[Example]  # the first rejected rows
    skipped: list[SkippedFile]
    attempts: int  # dungeons drawn by `generate`; rows / attempts is the share that it kept
    notes: list[str]
    dry_run: bool
    plan: list[PlannedPart]  # in a dry run, the parts that would be written
    warnings: list[str] = field(default_factory=list)  # about rows that may be missing, doubled or wrong
    seed: int | None = None  # only from `generate`
    columns_read: list[str] = field(default_factory=list)  # from `solve`, like '"grid" as nested lists'
    new_parts: list[str] = field(default_factory=list)  # the parts that no earlier seal listed

    def _repr_html_(self) -> str:
        return _html("summary", summary=self)


@dataclass(frozen=True, kw_only=True)
class Verification:
    """The outcome of `verify`."""

    output: str
    parts: int
    rows: int
    rows_checked: int
    problems: list[str]
    notes: list[str]  # what could not be checked
    seconds: float

    def _repr_html_(self) -> str:
        return _html("verification", verification=self)


class _ErrorWithResult(DungeonBatchError, Generic[R]):
    def __init__(self, message: str, result: R) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[type[Self], tuple[str, R]]:
        return type(self), (str(self), self.result)


class VerificationError(_ErrorWithResult[Verification]):
    """`verify` has found problems, and `result` lists them all."""


class TooManyRejectsError(_ErrorWithResult[Summary]):
    """`solve` has finished its output, with more rejects than `max_reject_share` allows. `result` is its Summary."""


@dataclass(frozen=True)
class Status:
    """The state and progress of an output."""

    output: str
    state: str  # "finished", "running" or "stopped"
    rows_done: int
    rows_planned: int | None  # None if it is not known
    parts: int
    updated_at: str | None  # the last activity, in ISO 8601; None if there has been none
    reason: str | None = None  # why a stopped run stopped, if it could record that

    def _repr_html_(self) -> str:
        return _html("status", status=self)


@dataclass(frozen=True, kw_only=True)
class Report:
    """The distribution of `min_hp` in an output."""

    output: str
    finished: bool
    rows: int
    solved: int
    rejected: int
    errors: dict[str, int]
    min: int | None
    max: int | None
    mean: float | None
    quantiles: dict[str, int]
    share_one: float | None
    histogram: list[Bar]
    by: list[str]
    groups: list[GroupFigures]
    stages: StageSeconds
    workers: list[WorkerFigures]
    notes: list[str]
    routes: dict[str, RouteFigures] = field(default_factory=dict)
    name: str | None = None  # the column that names the dungeons in `top`
    top: list[HardDungeon] = field(default_factory=list)
    partitions: list[PartFigures] = field(default_factory=list)

    def _repr_html_(self) -> str:
        return _html("report", report=self)


def _html(template: str, **values: object) -> str:
    """Return a result as a notebook shows it."""
    from dungeon_batch.reporting.rendering import render  # a higher layer, which only notebooks need here

    return render(template, **values)
