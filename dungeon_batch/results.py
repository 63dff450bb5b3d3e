"""What the functions return. `--json` prints the same fields."""

from dataclasses import dataclass
from typing import Any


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
    examples: list[dict[str, Any]]  # the first rejects: file, row, error, explanation
    skipped: list[dict[str, str]]  # files: path, reason
    attempts: int  # dungeons drawn by `generate`; rows / attempts is the yield of `min_hp`
    notes: list[str]
    dry_run: bool
    plan: list[dict[str, Any]]  # of a dry run, the partitions to do: part, source, start, stop, rows


@dataclass(frozen=True, kw_only=True)
class Verification:
    """What `verify` has proved."""

    output: str
    parts: int
    rows: int
    rows_checked: int
    problems: list[str]
    notes: list[str]  # what could not be checked
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Report:
    """The distribution of `min_hp` in an output. docs/datasets.md describes the nested fields."""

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
    histogram: list[dict[str, int]]
    by: list[str]
    groups: list[dict[str, Any]]
    stages: dict[str, float]
    workers: list[dict[str, Any]]
    notes: list[str]
