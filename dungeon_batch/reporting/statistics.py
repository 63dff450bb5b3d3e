"""Compute an output's report: the distribution of its answers, and the time that each stage took."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from dungeon_batch.engine.buffers import plain_type
from dungeon_batch.engine.cluster.connection import Cluster
from dungeon_batch.engine.cluster.pool import open_pool
from dungeon_batch.engine.progress import Progress
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import DungeonBatchError, listed, option, quoted
from dungeon_batch.inputs.read import Probe
from dungeon_batch.outputs.output import RESUME, Output, open_output
from dungeon_batch.outputs.receipts import Receipt
from dungeon_batch.reporting import page
from dungeon_batch.reporting.aggregate import Group, ReportPass, Window, list_hardest
from dungeon_batch.reporting.page import page_target
from dungeon_batch.reporting.tally import Histogram, RouteTally, Tally
from dungeon_batch.results import (
    Bar,
    Figures,
    GroupFigures,
    PartFigures,
    Report,
    RouteFigures,
    StageSeconds,
    WorkerFigures,
)
from dungeon_batch.solver.labels.catalogue import SHORTCUTS

_PERCENTS = (1, 5, 25, 50, 75, 90, 95, 99)
_ROUTE_COLUMNS = ("route_hp", *(f"{name}_hp" for name in SHORTCUTS))
_BARS = 24
_DRAWN = 6  # how many of the hardest dungeons the page draws
_DEFAULT_TOP = 10  # how many are listed if `name` is given without `top`
_Refine = Callable[[set[Window]], dict[Window, Histogram]]  # a further pass, for finer histograms


def report(
    path: str,
    *,
    by: tuple[str, ...],
    top: int | None,
    name: str | None,
    html: str | None,
    quiet: bool,
    cluster: Cluster,
    stores: Stores,
) -> Report:
    """Return the report of the output at `path`, and write its page if `html` is given."""
    directory, progress = stores.resolve(path), Progress(quiet)
    output = open_output(stores.of(directory), directory)
    if top is None:
        top = 0 if name is None else _DEFAULT_TOP
    report_pass = _first_pass(stores, output, by, name, top if html is None else max(top, _DRAWN))
    html = None if html is None else page_target(stores, html, output)
    with open_pool(cluster, Probe.of(stores, [part.file for part in output.parts]), progress) as pool:

        def refine(windows: set[Window]) -> dict[Window, Histogram]:
            grouped = defaultdict(set)
            for group, low, high in windows:
                grouped[group].add((low, high))
            return replace(report_pass, windows=grouped).run(pool, progress).histograms

        tallied = report_pass.run(pool, progress)
        no_rows = Tally.of(np.zeros(0, np.int64), Counter(), dict.fromkeys(report_pass.routes, RouteTally()))
        tallies = {(): no_rows} | tallied.tallies
        quantiles = _quantiles(tallies, refine)
        bars = _bars(tallies, quantiles, refine)
    receipts = [part.receipt for part in output.parts]
    groups: list[GroupFigures] = [
        {
            "key": {column: key.value for column, key in zip(by, group, strict=True)},
            **_figures(tallies[group], quantiles[group], bars[group]),
        }
        for group in sorted(filter(None, tallies))
    ]
    result = Report(
        output=directory,
        finished=output.finished,
        **_figures(tallies[()], quantiles[()], bars[()]),
        by=list(by),
        groups=groups,
        stages=_seconds(receipts),
        workers=_workers(receipts),
        partitions=list(map(_part_figures, receipts)),
        notes=_notes(output),
        name=name,
        top=list_hardest(output, tallied.hardest[:top]),
    )
    if html:
        walks = page.walks(stores, output, tallied.hardest[:_DRAWN])
        stores.of(html).write_whole(html, page.render(result, receipts, walks).encode())
    return result


def _first_pass(
    stores: Stores, output: Output, by: tuple[str, ...], name: str | None, most_hardest: int
) -> ReportPass:
    """Check the columns that the options name, and return the first pass over the output."""
    output.require_whole()
    if (added := output.settings.added) is None:
        raise DungeonBatchError(
            f"{output.directory} holds dungeons without answers. Run solve on it, and report on that."
        )
    types = {field.name: plain_type(field.type) for field in output.schema.arrow}
    usable = [column for column, kind in types.items() if not pa.types.is_nested(kind)]
    for keyword, column in [*(("by", column) for column in by), ("name", name)]:
        if column is not None and column not in usable:
            raise DungeonBatchError(
                f"{option(keyword)} cannot use {quoted(column)}. It takes: {listed(usable, most=50)}."
            )
    routes = tuple(column for column in _ROUTE_COLUMNS if types.get(added.prefix + column) == pa.int64())
    return ReportPass(stores, output.parts, added.prefix, by, routes, most_hardest, name)


def _quantiles(tallies: Mapping[Group, Tally], refine: _Refine) -> dict[Group, dict[str, int]]:
    """Return nearest-rank quantiles. Each pass narrows a quantile's bin about a thousandfold, until it is exact."""
    sought = {
        (group, percent): tally.histogram.locate(-(-total * percent // 100) - 1)
        for group, tally in tallies.items()
        if (total := tally.histogram.total)
        for percent in _PERCENTS
    }
    while wide := {key: found for key, found in sought.items() if found[0] < found[1]}:
        finer = refine({(group, low, high) for (group, _), (low, high, _) in wide.items()})
        sought |= {key: finer[key[0], low, high].locate(rank) for key, (low, high, rank) in wide.items()}
    return {
        group: {str(p / 100): sought[group, p][0] for p in _PERCENTS if (group, p) in sought}
        for group in tallies
    }


def _bars(
    tallies: Mapping[Group, Tally], quantiles: Mapping[Group, dict[str, int]], refine: _Refine
) -> dict[Group, list[Bar]]:
    """Return each group's bars, of equal width. A far tail gets one last bar, or it would flatten the others."""
    bars, with_tail = {}, {}
    for group, tally in tallies.items():
        whole, top = tally.histogram, quantiles[group].get("0.99", 0)
        if whole.greatest - whole.least < 2 * (top - whole.least) + _BARS:
            bars[group] = whole.bars(_BARS)
        else:
            with_tail[group, whole.least, top] = whole
    coarse = {window for window, whole in with_tail.items() if whole.shift}
    finer = refine(coarse) if coarse else {}  # one pass for all groups
    for (group, least, top), whole in with_tail.items():
        body = finer.get((group, least, top)) or Histogram(least, top, whole.counts[: top - least + 1])
        tail: Bar = {"low": top + 1, "high": whole.greatest, "count": whole.total - body.total}
        bars[group] = [*body.bars(_BARS), tail]
    return bars


def _figures(tally: Tally, quantiles: dict[str, int], bars: list[Bar]) -> Figures:
    solved, rejected = tally.histogram.total, tally.errors.total()
    return {
        "rows": solved + rejected,
        "solved": solved,
        "rejected": rejected,
        "errors": dict(sorted(tally.errors.items(), key=lambda item: (-item[1], item[0]))),
        "min": tally.histogram.least if solved else None,
        "max": tally.histogram.greatest if solved else None,
        "mean": tally.sum / solved if solved else None,
        "share_one": tally.ones / solved if solved else None,
        "quantiles": quantiles,
        "histogram": bars,
        "routes": {column: _route_figures(routes, solved) for column, routes in tally.routes.items()},
    }


def _route_figures(tally: RouteTally, solved: int) -> RouteFigures:
    return {
        "share_optimal": tally.optimal / solved if solved else None,
        "share_illegal": (solved - tally.legal) / solved if solved else None,
        "mean_excess": tally.excess / tally.legal if tally.legal else None,
    }


def _seconds(receipts: Sequence[Receipt]) -> StageSeconds:
    return {
        "read_seconds": sum(receipt.read_seconds for receipt in receipts),
        "solve_seconds": sum(receipt.solve_seconds for receipt in receipts),
        "write_seconds": sum(receipt.write_seconds for receipt in receipts),
    }


def _part_figures(receipt: Receipt) -> PartFigures:
    return {
        "part": receipt.name,
        "worker": receipt.worker,
        "started": datetime.fromtimestamp(receipt.started, UTC).isoformat(timespec="microseconds"),
        "rows": receipt.rows,
        "cells": receipt.cells,
        **_seconds([receipt]),
    }


def _workers(receipts: Sequence[Receipt]) -> list[WorkerFigures]:
    grouped = defaultdict(list)
    for receipt in receipts:
        grouped[receipt.worker].append(receipt)
    return [
        {
            "worker": name,
            "partitions": len(made),
            "rows": sum(receipt.rows for receipt in made),
            **_seconds(made),
        }
        for name, made in sorted(grouped.items())
    ]


def _notes(output: Output) -> list[str]:
    notes = []
    if not output.finished:
        notes.append(f"The output is unfinished, and these figures cover only its parts so far. {RESUME}")
    if unlisted := output.unlisted_files():
        notes.append(f"Left out, since the seal does not list them: {listed(unlisted, most=3)}.")
    return notes + output.skip_notes()
