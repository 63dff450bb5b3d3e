"""The client's side of `verify`: compare the directory with the seal, and have the workers check each part."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from dungeon_batch.cluster.connection import Cluster
from dungeon_batch.cluster.pool import open_pool
from dungeon_batch.errors import listed
from dungeon_batch.inputs.probe import Probe
from dungeon_batch.options import Chosen
from dungeon_batch.outputs.output import RESUME, Output, open_output
from dungeon_batch.outputs.receipts import SEAL, Origin
from dungeon_batch.pipeline.verifying.old_inputs import OldInputs
from dungeon_batch.pipeline.verifying.parts import Check, Finding, check_parts
from dungeon_batch.pipeline.verifying.proofs import MOST_PLAIN_CELLS
from dungeon_batch.planning.plan import gaps
from dungeon_batch.planning.resume import by_origin
from dungeon_batch.planning.sizes import bundled
from dungeon_batch.progress import Progress
from dungeon_batch.results import Verification, VerificationError
from dungeon_batch.stores.registry import Stores

_SAMPLE_ROWS, _SAMPLE_CELLS = 1000, 2**20  # plain Python takes about a second for these


def verify(chosen: Chosen) -> Verification:
    began, cluster, stores = time.monotonic(), Cluster.of(chosen), Stores(chosen.storage_options)
    directory, progress = stores.resolve(chosen.output), Progress(chosen.quiet)
    output = open_output(stores.of(directory), directory)
    checks = list(_checks(output, chosen.sample, chosen.all))
    findings: list[Finding] = []
    rows = sum(part.receipt.rows for part in output.parts)
    if checks:
        probe = Probe.of(stores, [part.file for part in output.parts])
        with open_pool(cluster, probe, progress) as pool, progress.counting("Verifying", rows) as advance:
            bundles = bundled(checks, lambda check: check.part.file.size, pool.cores)
            for (_, bundle), results in pool.results(check_parts, ((stores, bundle) for bundle in bundles)):
                findings += results
                advance(sum(check.part.receipt.rows for check in bundle))
    old_inputs = OldInputs(stores, output)
    checksums = {finding.part: finding.checksum for finding in findings}
    result = Verification(
        output=directory,
        parts=len(output.parts),
        rows=rows,
        rows_checked=sum(finding.rows_checked for finding in findings),
        problems=[
            *_against_the_seal(output),
            *old_inputs.problems(checksums),
            *sorted({finding.problem for finding in findings if finding.problem}),
        ],
        notes=[*_notes(findings), *old_inputs.notes(), *output.skip_notes()],
        seconds=time.monotonic() - began,
    )
    if result.problems:
        remedy = (
            "Verification failed. Where no other remedy is given, move each altered, wrong or extra file out of "
            f"the output. {RESUME}"
        )
        raise VerificationError("\n".join([listed(result.problems, most=20, between="\n"), remedy]), result)
    return result


def _checks(output: Output, sample: int | None, every_row: bool) -> Iterator[Check]:
    ends = np.cumsum([0, *(part.receipt.rows for part in output.parts)])
    rows, cells = int(ends[-1]), sum(part.receipt.cells for part in output.parts)
    if sample is None:
        sample = min(_SAMPLE_ROWS, _SAMPLE_CELLS * rows // max(cells, 1) + 1)
    # Seeded by the output's size: a failure can be repeated, and a growing output gets new samples.
    chosen = np.sort(np.random.default_rng(rows).choice(rows, min(sample, rows), replace=False))
    cuts = np.searchsorted(chosen, ends)
    for k, part in enumerate(output.parts):
        yield Check(part, chosen[cuts[k] : cuts[k + 1]] - ends[k], every_row)


def _against_the_seal(output: Output) -> list[str]:
    problems = output.faults()
    problems += [
        f"{output.directory}/{name} is extra: the seal does not list it." for name in output.unlisted_files()
    ]
    if not output.finished:
        unfinished = f"{output.directory} is unfinished: it lacks its seal or _SUCCESS."
        problems.append(output.contents.damaged.get(SEAL, unfinished))
    return problems or list(_miscovered(output))


def _miscovered(output: Output) -> Iterator[str]:
    """Right rows are not enough: the parts must hold each row of each input once, or each id from 0."""
    assert output.contents.seal
    totals: dict[Origin, int] = {source: source.rows for source in output.contents.seal.inputs}
    grouped = by_origin((part.receipt for part in output.parts), output.contents.moves)
    for origin in dict.fromkeys([*totals, *grouped]):
        receipts = grouped.get(origin, [])
        rows = sum(receipt.rows for receipt in receipts)
        if rows != totals.get(origin, rows) or any(gaps(receipts, rows)):
            yield f"{output.directory} does not hold each row of {origin.title} exactly once."


def _notes(findings: Sequence[Finding]) -> Iterator[str]:
    """One line for each kind of gap, however many inputs or parts have it."""
    inputs: dict[tuple[str, str], set[str]] = defaultdict(set)
    for gap in (finding.gap for finding in findings if finding.gap):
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
