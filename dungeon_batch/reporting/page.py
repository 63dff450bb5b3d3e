"""The report as one self-contained HTML page: inline SVG and CSS, no script."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from dungeon_batch.codes import EXPLANATIONS
from dungeon_batch.outputs.receipts import Receipt
from dungeon_batch.reporting.walk import Walk
from dungeon_batch.results import Report
from dungeon_batch.views import words

_MOST_GROUPS, _MOST_BARS, _MOST_WORKERS, _MOST_SIDE = 200, 3000, 64, 48
_LONGEST_PAUSE = 5.0  # seconds; a longer one, as between two runs, is cut from the timeline


def render(report: Report, receipts: Sequence[Receipt], hardest: Sequence[Walk]) -> str:
    import jinja2

    loader = jinja2.PackageLoader("dungeon_batch.reporting", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    for word in (
        words.number,
        words.percent,
        words.count,
        words.bar_label,
        words.quantile_label,
        words.key_label,
    ):
        environment.filters["counted" if word is words.count else word.__name__] = word
    return environment.get_template("page.html").render(
        report=report,
        explanations=EXPLANATIONS,
        groups=report.groups[:_MOST_GROUPS],
        workers=report.workers[:_MOST_WORKERS],
        timeline=_timeline(receipts),
        maps=list(map(_heat_map, hardest)),
    )


def _timeline(receipts: Sequence[Receipt]) -> dict[str, Any]:
    """Each worker's latest partitions, in as many lanes as it ran at once."""
    shown = sorted(receipts, key=lambda receipt: receipt.started)[-_MOST_BARS:]
    lanes: dict[str, list[list[dict[str, Any]]]] = defaultdict(list)
    origin, end, cut = shown[0].started if shown else 0.0, 0.0, False
    for receipt in shown:
        if receipt.started - origin > end + _LONGEST_PAUSE:
            origin, cut = receipt.started - end * 1.02, True
        start, seconds = (
            receipt.started - origin,
            receipt.read_seconds + receipt.solve_seconds + receipt.write_seconds,
        )
        own = lanes[receipt.worker]
        lane = next((lane for lane in own if lane[-1]["start"] + lane[-1]["seconds"] <= start), None)
        if lane is None:
            own.append(lane := [])
        lane.append({"start": start, "seconds": seconds, "receipt": receipt})
        end = max(end, start + seconds)
    workers = sorted(lanes.items())[:_MOST_WORKERS]
    return {"workers": workers, "seconds": end, "cut": cut, "shown": len(shown), "total": len(receipts)}


def _heat_map(walk: Walk) -> dict[str, Any]:
    """A large grid is drawn as the means of blocks of cells."""
    height, width = walk.cells.shape
    tops, lefts = (np.arange(0, side, -(-side // _MOST_SIDE)) for side in (height, width))
    talls, wides = np.diff([*tops, height]), np.diff([*lefts, width])
    sums = np.add.reduceat(np.add.reduceat(walk.cells, tops, 0, dtype=np.int64), lefts, 1)
    means = sums / np.outer(talls, wides)
    strengths = np.abs(means) / max(np.abs(means).max(), 1e-9)
    places = np.concatenate([walk.places[:: -(-len(walk.places) // 1000)], walk.places[-1:]])

    def point(place: Sequence[int]) -> tuple[float, float]:
        return round((place[1] + 0.5) / wides[0], 2), round((place[0] + 0.5) / talls[0], 2)

    return {
        "walk": walk,
        "height": len(tops),
        "width": len(lefts),
        "averaged": means.shape != walk.cells.shape,
        "labelled": max(height, width) <= 20 and np.abs(means).max() < 10_000,
        "cells": [
            (j, i, int(means[i, j]), means[i, j] < 0, round(0.8 * strengths[i, j], 2))
            for i, j in np.ndindex(means.shape)
        ],
        "route": " ".join("{},{}".format(*point(place)) for place in places),
        "lowest": point(walk.lowest),
    }
