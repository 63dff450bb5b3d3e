"""The client's side of `verify`: compare the directory with the seal, and have the workers check each part."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from dungeon_batch.engine.cluster.connection import Cluster
from dungeon_batch.engine.cluster.pool import open_pool
from dungeon_batch.engine.progress import Progress
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import DungeonBatchError, listed, option, quoted
from dungeon_batch.inputs.part_dungeons import Found, look_for
from dungeon_batch.inputs.read import FileState, Probe
from dungeon_batch.job.dispatch import FilePasses
from dungeon_batch.job.plan import bundled
from dungeon_batch.outputs.contents import Coverage
from dungeon_batch.outputs.output import RESUME, Output, open_output
from dungeon_batch.outputs.receipts import RECIPE
from dungeon_batch.results import Verification, VerificationError
from dungeon_batch.verification.check_part import Check, Finding, check_parts
from dungeon_batch.verification.check_rows import MOST_PLAIN_CELLS

_SAMPLE_ROWS, _SAMPLE_CELLS = 1000, 2**20  # plain Python takes about a second for these


def verify(
    path: str, *, sample: int | None, prove: Collection[str], quiet: bool, cluster: Cluster, stores: Stores
) -> Verification:
    """Check the output at `path` and return what was checked, or raise VerificationError."""
    began, directory, progress = time.monotonic(), stores.resolve(path), Progress(quiet)
    output = open_output(stores.of(directory), directory)
    every_part = {part.name for part in output.parts}
    sealed_parts = set(output.contents.seal.parts if output.contents.seal else ())
    if unknown := set(prove) - every_part - sealed_parts:
        raise DungeonBatchError(
            f"{option('prove')} names {listed(map(quoted, sorted(unknown)))}, which {directory} lacks."
        )
    findings: list[Finding] = []
    rows = sum(part.receipt.rows for part in output.parts)
    with cluster.shared():
        inputs = _inputs(FilePasses(stores, cluster, progress), output)
        proved = every_part if sample is None else set(prove)
        if checks := list(_checks(output, inputs, sample, proved)):
            probe = Probe.of(stores, [part.file for part in output.parts])
            with open_pool(cluster, probe, progress) as pool, progress.counting("Verifying", rows) as advance:
                bundles = bundled(checks, lambda check: check.part.entry.size, pool.cores)
                for (_, bundle), results in pool.results(
                    check_parts, ((stores, bundle) for bundle in bundles)
                ):
                    findings += results
                    advance(sum(check.part.receipt.rows for check in bundle))
    result = Verification(
        output=directory,
        parts=len(output.parts),
        rows=rows,
        rows_checked=sum(finding.rows_checked for finding in findings),
        problems=[
            *_seal_problems(output),
            *sorted({finding.problem for finding in findings if finding.problem}),
        ],
        notes=[*_notes(findings), *output.skip_notes()],
        seconds=time.monotonic() - began,
    )
    if result.problems:
        remedy = (
            "Verification failed. Where no other remedy is given, move each altered, wrong or extra file out of "
            f"the output. {RESUME}"
        )
        raise VerificationError("\n".join([listed(result.problems, most=20, between="\n"), remedy]), result)
    return result


def _inputs(passes: FilePasses, output: Output) -> dict[str, Found]:
    """Return the state of each input file. A changed file that the seal lists as skipped counts as damaged."""
    ids = {segment.input for part in output.parts for segment in part.receipt.segments}
    found = look_for(passes.stores, [output.contents.inputs[id] for id in sorted(ids)], passes.digests)
    skipped = {each.path for each in output.contents.seal.skipped} if output.contents.seal else set()
    return {
        id: Found(FileState.DAMAGED, source)
        if state is FileState.CHANGED and source.path in skipped
        else found[id]
        for id, (state, source) in found.items()
    }


def _checks(
    output: Output, inputs: Mapping[str, Found], sample: int | None, proved: Collection[str]
) -> Iterator[Check]:
    """Yield the check of each part, with the part's rows of one random sample of the whole output."""
    ends = np.cumsum([0, *(part.receipt.rows for part in output.parts)])
    rows, cells = int(ends[-1]), sum(part.receipt.cells for part in output.parts)
    if sample is None:
        sample = min(_SAMPLE_ROWS, _SAMPLE_CELLS * rows // max(cells, 1) + 1)
    # Seeded by the output's size: a failure can be repeated, and a growing output gets new samples.
    sampled = np.sort(np.random.default_rng(rows).choice(rows, min(sample, rows), replace=False))
    cuts = np.searchsorted(sampled, ends)
    for k, part in enumerate(output.parts):
        own = {segment.input: inputs[segment.input] for segment in part.receipt.segments}
        yield Check(part, own, sampled[cuts[k] : cuts[k + 1]] - ends[k], part.name in proved)


def _seal_problems(output: Output) -> list[str]:
    """Return the ways in which the directory differs from its seal."""
    problems = output.faults()
    problems += [
        f"{output.directory}/{name} is extra: the seal does not list it." for name in output.unlisted_files()
    ]
    if not output.finished:
        unfinished = f"{output.directory} is unfinished: it lacks its seal or _SUCCESS."
        problems.append(output.damaged_seal() or unfinished)
    return problems or list(_coverage_problems(output))


def _coverage_problems(output: Output) -> Iterator[str]:
    """Yield a problem for each input, or recipe, whose rows the parts do not hold exactly once each."""
    assert output.contents.seal
    inputs, covered = {input.id: input for input in output.contents.seal.inputs}, Coverage()
    wrong = {span.input for part in output.parts for span in part.receipt.spans if not covered.add([span])}
    totals = {id: input.rows for id, input in inputs.items()} | {RECIPE: covered.rows(RECIPE)}
    for id, total in totals.items():
        if id in wrong or covered.rows(id) != total or any(covered.gaps(id, total)):
            origin = inputs[id].path if id in inputs else "the recipe"
            yield f"{output.directory} does not hold each row of {origin} exactly once."


def _notes(findings: Sequence[Finding]) -> Iterator[str]:
    """Yield one note for each reason why something could not be checked."""
    inputs: dict[tuple[str, str], set[str]] = defaultdict(set)
    for gap in (gap for finding in findings for gap in finding.gaps):
        inputs[gap.state, gap.consequence].add(gap.origin)
    for (state, consequence), paths in sorted(inputs.items()):
        names = listed(sorted(paths), most=3)
        subject = f"{names} is" if len(paths) == 1 else f"{len(paths):,} inputs ({names}) are"
        yield f"{subject} {state}, so {consequence}."
    if too_large := sum(finding.too_large for finding in findings):
        yield (
            f"Sampled dungeons with more than {MOST_PLAIN_CELLS:,} cells: {too_large:,}. "
            "Their answers were proved, but their labels were not recomputed."
        )
