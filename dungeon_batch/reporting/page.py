"""The report as one self-contained HTML page: inline SVG and CSS, no script."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from dungeon_batch.outputs.receipts import Receipt
from dungeon_batch.reporting.heat_map import heat_map
from dungeon_batch.reporting.walk import Walk
from dungeon_batch.results import Report
from dungeon_batch.views import templates

_MOST_BARS, _MOST_WORKERS = 3000, 64
_LONGEST_PAUSE = 5.0  # seconds; a longer one, as between two runs, is cut from the timeline


def render(report: Report, receipts: Sequence[Receipt], hardest: Sequence[Walk]) -> str:
    return templates.render(
        "page",
        report=report,
        workers=report.workers[:_MOST_WORKERS],
        timeline=_timeline(receipts),
        maps=list(map(heat_map, hardest)),
    )


def _timeline(receipts: Sequence[Receipt]) -> dict[str, Any]:
    """Return the timeline's values: the latest partitions by worker, in as many lanes as each ran at once."""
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
        of_worker = lanes[receipt.worker]
        lane = next((lane for lane in of_worker if lane[-1]["start"] + lane[-1]["seconds"] <= start), None)
        if lane is None:
            of_worker.append(lane := [])
        lane.append({"start": start, "seconds": seconds, "receipt": receipt})
        end = max(end, start + seconds)
    workers = sorted(lanes.items())[:_MOST_WORKERS]
    return {"workers": workers, "seconds": end, "cut": cut, "shown": len(shown), "total": len(receipts)}
