"""`report`: the distribution of an output's answers, and where the time went."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dungeon_batch import options
from dungeon_batch.cluster.connection import Client, Cluster
from dungeon_batch.cluster.pool import Probe, open_pool
from dungeon_batch.errors import DungeonBatchError, listed, quoted
from dungeon_batch.grids.buffers import plain_type
from dungeon_batch.inputs.listing import is_within
from dungeon_batch.options import WAIT, Names, PathLike
from dungeon_batch.outputs.output import RESUME, Output, grids_at, open_output, title, unreachable
from dungeon_batch.outputs.receipts import Receipt
from dungeon_batch.progress import Progress
from dungeon_batch.reporting import page
from dungeon_batch.reporting.scan import Found, Group, Scan, Window
from dungeon_batch.reporting.tally import Histogram, Tally
from dungeon_batch.reporting.walk import Walk
from dungeon_batch.results import Report
from dungeon_batch.stores.store import Store, locate, real

PERCENTS = (1, 5, 25, 50, 75, 90, 95, 99)
_BARS = 24
_STAGES = ("read", "solve", "write")
Refine = Callable[[set[Window]], dict[Window, Histogram]]


def report(
    output: PathLike,
    *,
    by: Names = None,
    html: PathLike | None = None,
    client: Client | None = None,
    scheduler: str | None = None,
    scheduler_file: PathLike | None = None,
    workers: int | None = None,
    threads: int | None = None,
    wait: int = WAIT,
    storage_options: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Report:
    """Counts, exact quantiles and a histogram of `min_hp`, whole and in groups. `html` names a page to write."""
    cluster, progress = Cluster.of(client, scheduler, scheduler_file, workers, threads, wait), Progress(quiet)
    store, by = Store(storage_options), options.names("--by", by)
    target = None if html is None else real(locate(options.path("--html", html)))
    source = open_output(store, real(locate(options.path("OUT", output))))
    _check(source, by, target)
    scan = Scan(store, source.parts, by)
    with open_pool(cluster, Probe.of(store, [part.file for part in source.parts]), progress) as pool:

        def refine(windows: set[Window]) -> dict[Window, Histogram]:
            grouped = defaultdict(set)
            for group, low, high in windows:
                grouped[group].add((low, high))
            return replace(scan, windows=grouped).run(pool, progress).histograms

        found = scan.run(pool, progress)
        tallies = {(): Tally.of(np.zeros(0, np.int64), Counter())} | found.tallies
        quantiles = _quantiles(tallies, refine)
        histogram = _bars(tallies[()].histogram, quantiles[()], refine)
    receipts = [part.receipt for part in source.parts]
    groups = sorted(
        filter(None, tallies), key=lambda group: [(v is None, isinstance(v, str), v) for v in group]
    )
    result = Report(
        output=source.directory,
        finished=source.finished,
        **_figures(tallies[()], quantiles[()]),
        histogram=histogram,
        by=list(by),
        groups=[{"key": dict(zip(by, g, strict=True)), **_figures(tallies[g], quantiles[g])} for g in groups],
        stages=_seconds(receipts),
        workers=_workers(receipts),
        notes=_notes(source),
    )
    if target:
        store.write_whole(target, page.render(result, receipts, _hardest(store, source, found)).encode())
    return result


def _check(source: Output, by: Sequence[str], html: str | None) -> None:
    source.require_whole()
    if not source.settings.solve:
        raise DungeonBatchError(
            f"{source.directory} holds dungeons without answers. Run solve on it, and report on that."
        )
    schema = source.schema.arrow
    for name in by:
        if name not in schema.names or pa.types.is_nested(plain_type(schema.field(name).type)):
            usable = [field.name for field in schema if not pa.types.is_nested(plain_type(field.type))]
            raise DungeonBatchError(f"--by cannot use {quoted(name)}. It takes: {listed(usable, most=50)}.")
    if html and is_within(html, source.directory):
        raise DungeonBatchError(
            "A page inside the output would break its readers. Choose a path outside it for --html."
        )


def _quantiles(tallies: Mapping[Group, Tally], refine: Refine) -> dict[Group, dict[str, int]]:
    """Nearest-rank quantiles. Each pass narrows the bin that holds one about a thousandfold, until it is one value."""
    sought = {
        (group, percent): tally.histogram.locate(-(-total * percent // 100) - 1)
        for group, tally in tallies.items()
        if (total := tally.histogram.total)
        for percent in PERCENTS
    }
    while wide := {key: found for key, found in sought.items() if found[0] < found[1]}:
        finer = refine({(group, low, high) for (group, _), (low, high, _) in wide.items()})
        sought |= {key: finer[key[0], low, high].locate(rank) for key, (low, high, rank) in wide.items()}
    return {
        group: {str(p / 100): sought[group, p][0] for p in PERCENTS if (group, p) in sought}
        for group in tallies
    }


def _bars(whole: Histogram, quantiles: dict[str, int], refine: Refine) -> list[dict[str, int]]:
    """Bars of equal width. A far tail gets one bar of its own, or it would flatten all the others."""
    top = quantiles.get("0.99", 0)
    if whole.greatest - whole.least < 2 * (top - whole.least) + _BARS:
        return whole.bars(_BARS)
    if whole.shift == 0:
        body = Histogram(whole.least, top, whole.counts[: top - whole.least + 1])
    else:
        (body,) = refine({((), whole.least, top)}).values()
    return [*body.bars(_BARS), {"low": top + 1, "high": whole.greatest, "count": whole.total - body.total}]


def _figures(tally: Tally, quantiles: dict[str, int]) -> dict[str, Any]:
    solved, rejected = tally.histogram.total, tally.errors.total()
    spread = {"min": tally.histogram.least, "max": tally.histogram.greatest}
    spread_or_none = spread | {"mean": tally.sum / solved, "share_one": tally.ones / solved} if solved else {}
    return {
        "rows": solved + rejected,
        "solved": solved,
        "rejected": rejected,
        "errors": dict(sorted(tally.errors.items(), key=lambda item: (-item[1], item[0]))),
        **{name: spread_or_none.get(name) for name in ("min", "max", "mean", "share_one")},
        "quantiles": quantiles,
    }


def _seconds(receipts: Sequence[Receipt]) -> dict[str, float]:
    return {f"{stage}_seconds": sum(getattr(r, f"{stage}_seconds") for r in receipts) for stage in _STAGES}


def _workers(receipts: Sequence[Receipt]) -> list[dict[str, Any]]:
    grouped = defaultdict(list)
    for receipt in receipts:
        grouped[receipt.worker].append(receipt)
    return [
        {
            "worker": name,
            "partitions": len(own),
            "rows": sum(receipt.rows for receipt in own),
            **_seconds(own),
        }
        for name, own in sorted(grouped.items())
    ]


def _notes(source: Output) -> list[str]:
    notes = (
        []
        if source.finished
        else [f"The output is unfinished, and these figures cover only its parts so far. {RESUME}"]
    )
    if extras := source.extras():
        notes.append(f"Left out, since the seal does not list them: {listed(extras, most=3)}.")
    return notes + source.skips()


def _hardest(store: Store, source: Output, found: Found) -> list[Walk]:
    parts = {part.receipt.name: part for part in source.parts}
    return [
        Walk.of(title(parts[name].receipt, row), batch)
        for _, name, row in found.hardest
        if not unreachable(store, parts[name].receipt)
        for _, batch in grids_at(store, parts[name], np.array([row]))
    ]
