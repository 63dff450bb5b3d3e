"""`verify`: prove that an output is whole, unaltered and right."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from dungeon_batch import codes, options, reference
from dungeon_batch.cluster.connection import Client, Cluster
from dungeon_batch.cluster.pool import Probe, open_pool
from dungeon_batch.errors import DamagedFileError, DungeonBatchError, StorageError, UsageError, listed
from dungeon_batch.kernels.jit import Array
from dungeon_batch.options import WAIT, PathLike
from dungeon_batch.outputs.claim import SEAL
from dungeon_batch.outputs.output import (
    RESUME,
    Output,
    PartFile,
    grids_at,
    holds_grids,
    open_output,
    rows_at,
)
from dungeon_batch.parquet.reader import Reader, state_of
from dungeon_batch.planning.plan import bundled
from dungeon_batch.progress import Progress
from dungeon_batch.recipes import columns as dataset
from dungeon_batch.recipes.draw import draw
from dungeon_batch.results import Verification
from dungeon_batch.stores.store import Store, locate, real, retried

_SAMPLE_ROWS, _SAMPLE_CELLS = 1000, 5_000_000  # the reference does about a million cells a second
_BLOCK = 2**23


class VerificationError(DungeonBatchError):
    def __init__(self, message: str, result: Verification | None = None) -> None:
        super().__init__(message)
        self.result = result


@dataclass(frozen=True, slots=True)
class _Check:
    part: PartFile
    positions: Array | None  # the rows whose answers are checked; None for all


@dataclass(frozen=True, slots=True)
class _Finding:
    rows_checked: int = 0
    problem: str = ""
    note: str = ""


def verify(
    output: PathLike,
    *,
    sample: int | None = None,
    all: bool = False,
    client: Client | None = None,
    scheduler: str | None = None,
    scheduler_file: PathLike | None = None,
    workers: int | None = None,
    threads: int | None = None,
    wait: int = WAIT,
    storage_options: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Verification:
    """Check every part against the seal and its digest, and a sample of answers (or `all`) against the reference.

    Raises DungeonBatchError, naming each bad part, unless everything that could be checked is right.
    """
    began = time.monotonic()
    if all and sample is not None:
        raise UsageError("--sample and --all exclude each other. Pass one of them.")
    sample = None if sample is None else options.whole("--sample", sample, 0)
    cluster, progress = Cluster.of(client, scheduler, scheduler_file, workers, threads, wait), Progress(quiet)
    store = Store(storage_options)
    found = open_output(store, real(locate(options.path("OUT", output))))
    problems = found.faults() + [
        f"{found.directory}/{name} is extra: the seal does not list it." for name in found.extras()
    ]
    if not found.finished:
        problems.append(
            found.contents.damaged.get(SEAL)
            or f"{found.directory} is unfinished: it lacks its seal or _SUCCESS."
        )
    checks = [_Check(part, None) for part in found.parts] if all else list(_sampled(found, sample))
    findings: list[_Finding] = []
    rows = sum(part.receipt.rows for part in found.parts)
    if checks:
        with open_pool(cluster, Probe.of(store, [part.file for part in found.parts]), progress) as pool:
            tasks = (
                (store, some) for some in bundled(checks, lambda check: check.part.file.size, pool.cores)
            )
            with progress.counting("Verifying", rows) as advance:
                for (_, some), own in pool.results(_check_parts, tasks):
                    findings += own
                    advance(sum(check.part.receipt.rows for check in some))
    result = Verification(
        output=found.directory,
        parts=len(found.parts),
        rows=rows,
        rows_checked=sum(finding.rows_checked for finding in findings),
        problems=problems + sorted(finding.problem for finding in findings if finding.problem),
        notes=sorted({f.note for f in findings if f.note}) + found.skips(),
        seconds=time.monotonic() - began,
    )
    if result.problems:
        remedy = f"Verification failed. Remove any altered or extra file. {RESUME}"
        raise VerificationError("\n".join([listed(result.problems, most=20, between="\n"), remedy]), result)
    return result


def _sampled(output: Output, sample: int | None) -> Iterator[_Check]:
    ends = np.cumsum([0, *(part.receipt.rows for part in output.parts)])
    rows, cells = int(ends[-1]), sum(part.receipt.cells for part in output.parts)
    if sample is None:
        sample = min(_SAMPLE_ROWS, _SAMPLE_CELLS * rows // max(cells, 1) + 1)
    # Seeded by the output's size: a failure can be repeated, and a growing output gets new samples.
    chosen = np.sort(np.random.default_rng(rows).choice(rows, min(sample, rows), replace=False))
    cuts = np.searchsorted(chosen, ends)
    for k, part in enumerate(output.parts):
        yield _Check(part, chosen[cuts[k] : cuts[k + 1]] - ends[k])


def _check_parts(task: tuple[Store, tuple[_Check, ...]]) -> list[_Finding]:
    store, checks = task

    def attempt(check: _Check) -> _Finding:
        try:
            return retried(lambda: _check_part(store, check))
        except DamagedFileError as error:
            return _Finding(problem=str(error))

    return list(map(attempt, checks))


def _check_part(store: Store, check: _Check) -> _Finding:
    part, receipt = check.part, check.part.receipt
    with Reader(store, part.file) as reader:
        digest, size = xxhash.xxh3_64(), reader.footer.data_size
        for at in range(0, size, _BLOCK):
            digest.update(reader.read_bytes(at, min(_BLOCK, size - at)))
        if digest.hexdigest() != receipt.digest or sum(reader.footer.group_rows) != receipt.rows:
            return _Finding(problem=f"{part.file.path} is altered: its data does not match its receipt.")
    try:
        state: str = state_of(store, receipt.source) if receipt.source else "the same"
    except StorageError:
        state = "out of reach"
    source = receipt.source.path if receipt.source else ""
    if state == "changed":
        return _Finding(problem=f"{part.file.path} is stale: {source} has changed since it was solved.")
    if state != "the same" and not holds_grids(receipt):
        return _Finding(
            note=f"{source} is {state} and its dungeons were not kept, so its answers could not be checked."
        )
    note = (
        ""
        if state == "the same"
        else f"{source} is {state}, so its answers were checked against the kept dungeons."
    )
    positions = np.arange(receipt.rows) if check.positions is None else check.positions
    faults = (
        fault for compare in (_wrong_dungeons, _wrong_answers) for fault in compare(store, part, positions)
    )
    problem = next(faults, "") if len(positions) else ""
    return _Finding(len(positions), problem and f"{part.file.path} is wrong in {problem}.", note)


def _wrong_dungeons(store: Store, part: PartFile, positions: Array) -> Iterator[str]:
    if recipe := part.receipt.settings.recipe:
        columns = dataset.kept_columns(recipe, part.receipt.settings)
        for some, table, within in rows_at(store, part.file, columns, positions):
            drawn = draw(recipe, part.receipt.start + some)
            for name, (_, make) in columns.items():
                if not table[name].take(within).equals(make(drawn)):
                    yield f"column {name}: it is not what the recipe gives"


def _wrong_answers(store: Store, part: PartFile, positions: Array) -> Iterator[str]:
    settings = part.receipt.settings
    if not settings.solve:
        return
    names = [settings.prefix + "min_hp", settings.prefix + "error"]
    stored = (
        pair
        for _, table, within in rows_at(store, part.file, names, positions)
        for pair in zip(*(table[name].take(within).to_pylist() for name in names), strict=True)
    )
    for some, batch in grids_at(store, part, positions):
        for d, row in enumerate(some):
            right = (
                (None, codes.NAMES[batch.codes[d]])
                if batch.codes[d]
                else (reference.min_hp(batch.grid(d)), None)
            )
            if (given := next(stored)) != right:
                yield f"row {row}: it says {given[1] or given[0]}, and the reference gives {right[1] or right[0]}"
