"""The report as one self-contained HTML page: inline SVG and CSS, no script."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from dungeon_batch.engine.storage.paths import base_name, is_within, locate, parent
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.engine.storage.store import Entry, Store
from dungeon_batch.errors import DungeonBatchError, option
from dungeon_batch.inputs.part_dungeons import dungeon_at
from dungeon_batch.outputs.names import SEAL, SUCCESS
from dungeon_batch.outputs.output import Output
from dungeon_batch.outputs.receipts import Receipt
from dungeon_batch.reporting import rendering
from dungeon_batch.reporting.aggregate import HardRow
from dungeon_batch.reporting.drawing import Walk, heat_map
from dungeon_batch.results import Report

_MOST_BARS, _MOST_WORKERS = 3000, 64
_LONGEST_PAUSE = 5.0  # seconds; a longer one, as between two runs, is cut from the timeline
_HEAD_BYTES = 1024  # enough to tell whether a file is a page


def render(report: Report, receipts: Sequence[Receipt], hardest: Sequence[Walk]) -> str:
    return rendering.render(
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
        start, seconds = receipt.started - origin, receipt.seconds
        of_worker = lanes[receipt.worker]
        lane = next((lane for lane in of_worker if lane[-1]["start"] + lane[-1]["seconds"] <= start), None)
        if lane is None:
            of_worker.append(lane := [])
        lane.append({"start": start, "seconds": seconds, "receipt": receipt})
        end = max(end, start + seconds)
    workers = sorted(lanes.items())[:_MOST_WORKERS]
    return {"workers": workers, "seconds": end, "cut": cut, "shown": len(shown), "total": len(receipts)}


def page_target(stores: Stores, given: str, output: Output) -> str:
    """Return the real path to write to. Only a page or an empty file is ever replaced."""
    if reason := _why_not_writable(stores, given, output):
        raise DungeonBatchError(f"{given} {reason}. Choose another path for {option('html')}.")
    return stores.resolve(given)


def _why_not_writable(stores: Stores, given: str, output: Output) -> str | None:
    """Return why the page must not be written to this path, or None if it may be."""
    path = stores.resolve(given)
    if is_within(path, output.directory):
        return "is inside the output, where a page would break its readers. It belongs outside"
    if path in _inputs(output):
        return "is an input of this output"
    entry = stores.stat(locate(given))  # the real path of /dev/stdout may name nothing
    if entry and entry.is_dir:
        return "is a directory"
    if entry and entry.is_special:
        return "is a pipe, a device or a socket, and the page would take its place"
    if all(stores.stat(f"{parent(path)}/{name}") for name in (SEAL, SUCCESS)):
        return "is inside another output, where a page would break its readers"
    if base_name(path) in (SEAL, SUCCESS):
        return "has a name that marks a dataset as finished"
    if entry and entry.size and not _is_page(stores.of(path), entry, base_name(path)):
        return "is there already, and is no HTML page"
    return None


def _inputs(output: Output) -> set[str]:
    skipped = output.contents.seal.skipped if output.contents.seal else ()
    return {each.path for each in output.contents.inputs.values()} | {each.path for each in skipped}


def _is_page(store: Store, entry: Entry, name: str) -> bool:
    head = store.read(entry.path, 0, min(entry.size, _HEAD_BYTES))
    if name.lower().endswith((".html", ".htm")):
        return b"\0" not in head  # Parquet, Arrow and NumPy files all have a NUL near the start
    return head.lstrip().lower().startswith((b"<!doctype html", b"<html"))


def walks(stores: Stores, output: Output, hardest: Sequence[HardRow]) -> list[Walk]:
    """Return the dungeons with their routes, leaving out any whose grid was dropped and whose input is gone."""
    parts = {part.receipt.name: part for part in output.parts}
    result = []
    for hard in hardest:
        part = parts[hard.part]
        if not isinstance(batch := dungeon_at(stores, output, part, hard.row), str):
            title = output.origin(part, hard.row) if hard.name is None else rendering.key_label(hard.name)
            result.append(Walk.of(title, batch.array(0)))
    return result
