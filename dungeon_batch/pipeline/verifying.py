"""Prove that an output is whole, unaltered and right."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dungeon_batch import codes, reference
from dungeon_batch.cluster.connection import Cluster
from dungeon_batch.cluster.pool import open_pool
from dungeon_batch.errors import DamagedFileError, DungeonBatchError, StorageError, listed
from dungeon_batch.inputs.dungeons import dungeons_at
from dungeon_batch.inputs.opening import reopen
from dungeon_batch.inputs.probe import Probe
from dungeon_batch.inputs.reading import FileState, rows_at, state_of
from dungeon_batch.kernels.jit import Array
from dungeon_batch.options import Chosen
from dungeon_batch.outputs.output import RESUME, Output, Part, open_output
from dungeon_batch.outputs.receipts import SEAL, GenerateReceipt, SolveReceipt
from dungeon_batch.planning.sizes import bundled
from dungeon_batch.progress import Progress
from dungeon_batch.recipes.draw import draw
from dungeon_batch.results import Verification
from dungeon_batch.stores.registry import Stores
from dungeon_batch.stores.retries import retrying

_SAMPLE_ROWS, _SAMPLE_CELLS = 1000, 5_000_000  # the reference does about a million cells a second


class VerificationError(DungeonBatchError):
    def __init__(self, message: str, result: Verification | None = None) -> None:
        super().__init__(message)
        self.result = result


@dataclass(frozen=True, slots=True)
class _Check:
    part: Part
    rows: Array | None  # those whose answers are checked; None for all


@dataclass(frozen=True, slots=True)
class _Finding:
    rows_checked: int = 0
    problem: str = ""
    note: str = ""


def verify(chosen: Chosen) -> Verification:
    began, cluster, stores = time.monotonic(), Cluster.of(chosen), Stores(chosen.storage_options)
    directory, progress = stores.resolve(chosen.output), Progress(chosen.quiet)
    output = open_output(stores.of(directory), directory)
    checks = (
        [_Check(part, None) for part in output.parts] if chosen.all else list(_sampled(output, chosen.sample))
    )
    findings: list[_Finding] = []
    rows = sum(part.receipt.rows for part in output.parts)
    if checks:
        probe = Probe.of(stores, [part.file for part in output.parts])
        with open_pool(cluster, probe, progress) as pool, progress.counting("Verifying", rows) as advance:
            bundles = bundled(checks, lambda check: check.part.file.size, pool.cores)
            for (_, bundle), found in pool.results(_check_parts, ((stores, bundle) for bundle in bundles)):
                findings += found
                advance(sum(check.part.receipt.rows for check in bundle))
    result = Verification(
        output=directory,
        parts=len(output.parts),
        rows=rows,
        rows_checked=sum(finding.rows_checked for finding in findings),
        problems=_against_the_seal(output)
        + sorted(finding.problem for finding in findings if finding.problem),
        notes=sorted({finding.note for finding in findings if finding.note}) + output.skip_notes(),
        seconds=time.monotonic() - began,
    )
    if result.problems:
        remedy = f"Verification failed. Remove any altered or extra file. {RESUME}"
        raise VerificationError("\n".join([listed(result.problems, most=20, between="\n"), remedy]), result)
    return result


def _against_the_seal(output: Output) -> list[str]:
    problems = output.faults()
    problems += [
        f"{output.directory}/{name} is extra: the seal does not list it." for name in output.unlisted_files()
    ]
    if not output.finished:
        unfinished = f"{output.directory} is unfinished: it lacks its seal or _SUCCESS."
        problems.append(output.contents.damaged.get(SEAL, unfinished))
    return problems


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


def _check_parts(task: tuple[Stores, tuple[_Check, ...]]) -> list[_Finding]:
    stores, checks = task
    findings = []
    for check in checks:
        try:
            findings.append(_check_part(stores, check))
        except DamagedFileError as error:
            findings.append(_Finding(problem=str(error)))
    return findings


@retrying
def _check_part(stores: Stores, check: _Check) -> _Finding:
    part, receipt, note = check.part, check.part.receipt, ""
    if not part.is_unaltered(stores.of(part.file.path)):
        return _Finding(problem=f"{part.file.path} is altered: its data does not match its receipt.")
    if isinstance(receipt, SolveReceipt):
        source = receipt.source.path
        try:
            state = state_of(stores, receipt.source)
        except StorageError:
            state = FileState.OUT_OF_REACH
        if state is FileState.CHANGED:
            return _Finding(problem=f"{part.file.path} is stale: {source} has changed since it was solved.")
        if state is not FileState.SAME and not receipt.holds_dungeons:
            return _Finding(
                note=f"{source} is {state} and its dungeons were not kept, so its answers could not be checked."
            )
        if state is not FileState.SAME:
            note = f"{source} is {state}, so its answers were checked against the kept dungeons."
    rows = np.arange(receipt.rows) if check.rows is None else check.rows
    faults = (fault for compare in (_wrong_dungeons, _wrong_answers) for fault in compare(stores, part, rows))
    problem = next(faults, "") if len(rows) else ""
    return _Finding(len(rows), problem and f"{part.file.path} is wrong in {problem}.", note)


def _wrong_dungeons(stores: Stores, part: Part, rows: Array) -> Iterator[str]:
    if isinstance(receipt := part.receipt, GenerateReceipt):
        columns = receipt.settings.columns
        for chosen in rows_at(stores, reopen(stores, part.file), columns, rows):
            drawn = draw(receipt.origin, receipt.start + chosen.rows)
            for name, column in columns.items():
                if not chosen.table[name].take(chosen.places).equals(column.make(drawn)):
                    yield f"column {name}: it is not what the recipe gives"


def _wrong_answers(stores: Stores, part: Part, rows: Array) -> Iterator[str]:
    if (added := part.receipt.settings.added) is None:
        return
    names = [added.prefix + "min_hp", added.prefix + "error"]
    stored = (
        pair
        for chosen in rows_at(stores, reopen(stores, part.file), names, rows)
        for pair in zip(*(chosen.table[name].take(chosen.places).to_pylist() for name in names), strict=True)
    )
    for some, batch in dungeons_at(stores, part, rows):
        for place, row in enumerate(some):
            code = batch.codes[place]
            right = (None, codes.NAMES[code]) if code else (reference.min_hp(batch.grid(place)), None)
            if (given := next(stored)) != right:
                yield f"row {row}: it says {given[1] or given[0]}, and the reference gives {right[1] or right[0]}"
