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
from dungeon_batch.job.plan import bundled
from dungeon_batch.job.workers import Workers
from dungeon_batch.options import Chosen
from dungeon_batch.outputs.contents import Coverage
from dungeon_batch.outputs.output import RESUME, Output, open_output
from dungeon_batch.outputs.receipts import RECIPE
from dungeon_batch.results import Verification, VerificationError
from dungeon_batch.verification.check_part import Check, Finding, check_parts
from dungeon_batch.verification.proofs import MOST_PLAIN_CELLS

_SAMPLE_ROWS, _SAMPLE_CELLS = 1000, 2**20  # plain Python takes about a second for these


def verify(chosen: Chosen) -> Verification:
    began, cluster, stores = time.monotonic(), chosen.make(Cluster).checked(), Stores(chosen.storage_options)
    directory, progress = stores.resolve(chosen.output), Progress(chosen.quiet)
    output = open_output(stores.of(directory), directory)
    every_part = {part.name for part in output.parts}
    if (
        unknown := set(chosen.prove or ())
        - every_part
        - set(output.contents.seal.parts if output.contents.seal else ())
    ):
        raise DungeonBatchError(
            f"{option('prove')} names {listed(map(quoted, sorted(unknown)))}, which {directory} lacks."
        )
    findings: list[Finding] = []
    rows = sum(part.receipt.rows for part in output.parts)
    with cluster.shared():
        inputs = _inputs(Workers(stores, cluster, progress), output)
        proved = every_part if chosen.sample is None else set(chosen.prove or ())
        if checks := list(_checks(output, inputs, chosen.sample, proved)):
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
            *_against_the_seal(output),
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


def _inputs(workers: Workers, output: Output) -> dict[str, Found]:
    """Return what lies at each input's path. A run has kept the results of a file that it skipped, and said so."""
    ids = {segment.input for part in output.parts for segment in part.receipt.segments}
    found = look_for(workers.stores, [output.contents.inputs[id] for id in sorted(ids)], workers.digests)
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
    ends = np.cumsum([0, *(part.receipt.rows for part in output.parts)])
    rows, cells = int(ends[-1]), sum(part.receipt.cells for part in output.parts)
    if sample is None:
        sample = min(_SAMPLE_ROWS, _SAMPLE_CELLS * rows // max(cells, 1) + 1)
    # Seeded by the output's size: a failure can be repeated, and a growing output gets new samples.
    chosen = np.sort(np.random.default_rng(rows).choice(rows, min(sample, rows), replace=False))
    cuts = np.searchsorted(chosen, ends)
    for k, part in enumerate(output.parts):
        own = {segment.input: inputs[segment.input] for segment in part.receipt.segments}
        yield Check(part, own, chosen[cuts[k] : cuts[k + 1]] - ends[k], part.name in proved)


def _against_the_seal(output: Output) -> list[str]:
    problems = output.faults()
    problems += [
        f"{output.directory}/{name} is extra: the seal does not list it." for name in output.unlisted_files()
    ]
    if not output.finished:
        unfinished = f"{output.directory} is unfinished: it lacks its seal or _SUCCESS."
        problems.append(output.damaged_seal() or unfinished)
    return problems or list(_miscovered(output))


def _miscovered(output: Output) -> Iterator[str]:
    """Right rows are not enough: the parts must hold each row of each input once, or each id from 0."""
    assert output.contents.seal
    inputs, covered = {input.id: input for input in output.contents.seal.inputs}, Coverage()
    wrong = {span.input for part in output.parts for span in part.receipt.spans if not covered.add([span])}
    totals = {id: input.rows for id, input in inputs.items()} | {RECIPE: covered.rows(RECIPE)}
    for id, total in totals.items():
        if id in wrong or covered.rows(id) != total or any(covered.gaps(id, total)):
            origin = inputs[id].path if id in inputs else "the recipe"
            yield f"{output.directory} does not hold each row of {origin} exactly once."


def _notes(findings: Sequence[Finding]) -> Iterator[str]:
    """One line for each kind of gap, however many inputs or parts have it."""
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
