"""Summaries and reports as plain lines."""

import sys
from collections.abc import Iterator, Sequence

from dungeon_batch.codes import EXPLANATIONS
from dungeon_batch.errors import printable
from dungeon_batch.reporting.words import bar_label, count, key_label, number, percent, quantile_label
from dungeon_batch.results import Report, Summary, Verification

_MOST_LINES, _BAR_WIDTH = 20, 40


def table(rows: Sequence[Sequence[str]], left: int = 1) -> Iterator[str]:
    """Aligned columns: the first `left` of them hold text, the others numbers."""
    rows = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            c.ljust(w) if k < left else c.rjust(w) for k, (c, w) in enumerate(zip(row, widths, strict=True))
        )
        yield ("  " + "  ".join(cells)).rstrip()


def _first(lines: Sequence[str]) -> Iterator[str]:
    yield from lines[:_MOST_LINES]
    if len(lines) > _MOST_LINES:
        yield f"  and {len(lines) - _MOST_LINES:,} more; --json lists all"


def summary(result: Summary, verb: str) -> Iterator[str]:
    yield from _plan(result) if result.dry_run else _work(result, verb)
    if result.rejected:
        yield f"Rejected {count(result.rejected, 'row')}, kept with a null min_hp and the code in the error column:"
        yield from table([[code, EXPLANATIONS[code], number(n)] for code, n in result.errors.items()], left=2)
        yield "The first (rows count from 0):"
        yield from (f"  {each['file']}, row {each['row']}: {each['error']}" for each in result.examples)
    if result.skipped:
        yield f"{'Cannot read' if result.dry_run else 'Skipped'} {count(len(result.skipped), 'file')}:"
        yield from _first([f"  {each['reason']}" for each in result.skipped])
    yield from result.notes


def _plan(result: Summary) -> Iterator[str]:
    yield f"Plan for {result.output} (a dry run: nothing was written)"
    whole = f"{count(result.rows, 'dungeon')} in {count(result.partitions, 'partition')}"
    yield f"  {whole}, {result.partitions_reused:,} of them done"
    yield from _first(
        [
            f"  {each['source'] + ', row groups' if each['source'] else 'ids'} {each['start']} to {each['stop'] - 1}: "
            + count(each["rows"], "row")
            for each in result.plan
        ]
    )


def _work(result: Summary, verb: str) -> Iterator[str]:
    new = result.rows - result.rows_reused
    if result.partitions_reused and not new:
        yield f"Nothing new to do: {result.output} is finished."
    else:
        pace = f"{result.seconds:.1f} s ({new / result.seconds:,.0f}/s)"
        yield f"{verb} {count(new, 'dungeon')} into {result.output} in {pace}."
    reused = f", {result.partitions_reused:,} reused" if result.partitions_reused else ""
    counts = f"rows {result.rows:,}, rejected {result.rejected:,}, cells {result.cells:,}"
    yield f"  {counts}, parts {result.partitions:,}{reused}"
    if new:
        first = "drawing" if result.attempts else "reading"
        yield (
            f"  seconds over all threads: {first} {result.read_seconds:.1f}, solving {result.solve_seconds:.1f}, "
            f"writing {result.write_seconds:.1f}"
        )
    if result.attempts > result.rows:
        yield f"  yield {percent(result.rows / result.attempts)}: {result.attempts:,} dungeons were drawn"


def verification(result: Verification) -> Iterator[str]:
    yield f"Verified {result.output} in {result.seconds:.1f} s."
    yield f"  parts {result.parts:,}, all as sealed and unaltered"
    yield f"  rows {result.rows:,}, of which {result.rows_checked:,} recomputed"
    yield from _first([f"  {note}" for note in result.notes])


def report(result: Report) -> Iterator[str]:
    yield f"{result.output}: {count(result.rows, 'row')}, {result.solved:,} solved, {result.rejected:,} rejected"
    yield from result.notes
    yield from table([[code, number(n)] for code, n in result.errors.items()])
    if result.solved:
        yield f"\nmin_hp: mean {number(result.mean)}, equal to 1 in {percent(result.share_one)}"
        figures = {
            "min": result.min,
            **{quantile_label(q): v for q, v in result.quantiles.items()},
            "max": result.max,
        }
        yield from table([list(figures), list(map(number, figures.values()))], left=0)
        yield ""
        block, most = (
            "█" if "utf" in (sys.stdout.encoding or "").lower() else "#",
            max(b["count"] for b in result.histogram),
        )
        labels = table([[bar_label(bar), number(bar["count"])] for bar in result.histogram], left=0)
        for label, bar in zip(labels, result.histogram, strict=True):
            yield f"{label}  {block * round(_BAR_WIDTH * bar['count'] / most)}".rstrip()
    if result.groups:
        yield ""
        rows = [
            [
                *map(key_label, group["key"].values()),
                *map(number, (group["rows"], group["rejected"], group["min"])),
                *(number(group["quantiles"].get(level)) for level in ("0.25", "0.5", "0.75", "0.99")),
                *(number(group["max"]), number(group["mean"]), percent(group["share_one"])),
            ]
            for group in result.groups
        ]
        head = [
            *result.by,
            "dungeons",
            "rejected",
            "min",
            "25%",
            "median",
            "75%",
            "99%",
            "max",
            "mean",
            "equal to 1",
        ]
        yield from table([head, *rows], left=len(result.by))
    yield ""
    every = {
        "worker": "all",
        "partitions": sum(each["partitions"] for each in result.workers),
        "rows": result.rows,
    }
    workers = [*result.workers, every | result.stages] if len(result.workers) > 1 else result.workers
    rows = [
        [w["worker"], *(number(w[name]) for name in ("partitions", "rows", *result.stages))] for w in workers
    ]
    yield from table([["worker", "partitions", "rows", "reading s", "solving s", "writing s"], *rows])
