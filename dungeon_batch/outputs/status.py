"""How far an output is, from its files alone."""

import time
from datetime import UTC, datetime

from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.outputs.contents import MARKER, SUCCESS, UNFINISHED, inspect, own_file, read_unfinished
from dungeon_batch.outputs.output import no_output
from dungeon_batch.outputs.pulse import BEAT_SECONDS, Pulse, read_pulse
from dungeon_batch.outputs.receipts import PART_NAME, SEAL, Seal
from dungeon_batch.results import Status
from dungeon_batch.settings import Settings
from dungeon_batch.stores.store import Entry, Store

_SILENT_SECONDS = 20  # a client that has not beaten for so long is taken for dead
_SKEW_SECONDS = 86_400  # the most that two hosts' clocks are thought to differ
_MOST_READ_PARTS = 1000  # of more, the counts are the pulse's


def status(store: Store, directory: str) -> Status:
    itself = store.stat(directory)
    entries = {entry.name: entry for entry in store.list(directory)} if itself and itself.is_dir else {}
    part_names = set(filter(PART_NAME.fullmatch, entries))
    markers = set(filter(MARKER.fullmatch, entries))
    pulse, seal = read_pulse(store, directory), _seal(store, entries.get(SEAL))
    if not (part_names or markers or seal or UNFINISHED in entries):
        raise no_output(store, directory)

    running = pulse is not None and pulse.marker in markers and _is_alive(store, directory, pulse)
    if seal and SUCCESS in entries and seal.parts.keys() <= part_names and not running:
        rows = sum(seal.parts.values())
        sealed_at = seal.sealed_at or _progress(store, directory, part_names, None)[2]
        return Status(directory, "finished", rows, rows, len(seal.parts), _iso(sealed_at))

    rows_done, parts, last_part_at = _progress(store, directory, part_names, pulse)
    if running and pulse:
        rows_planned: int | None = pulse.rows_planned
    elif unfinished := read_unfinished(store, entries.get(UNFINISHED)):
        rows_planned = unfinished.rows_planned
    else:
        rows_planned = sum(seal.parts.values()) if seal else None
    updated_at = _iso(max(last_part_at, pulse.time if pulse else 0))
    return Status(directory, "running" if running else "stopped", rows_done, rows_planned, parts, updated_at)


def _seal(store: Store, entry: Entry | None) -> Seal[Settings] | None:
    try:
        file = own_file(store, entry, {}) if entry and not entry.is_special else None
    except DungeonBatchError:  # it is damaged, or a run has just removed it
        return None
    return file.record if file and isinstance(file.record, Seal) else None


def _is_alive(store: Store, directory: str, pulse: Pulse) -> bool:
    """A pulse that does not look fresh is watched, since this host's clock may not be the client's."""
    age = time.time() - pulse.time
    if 0 <= age < _SILENT_SECONDS:
        return True
    deadline = time.monotonic() + (1.5 * BEAT_SECONDS if abs(age) < _SKEW_SECONDS else 0)
    while time.monotonic() < deadline:
        time.sleep(0.25)
        if (later := read_pulse(store, directory)) and later.time != pulse.time:
            return True
    return False


def _progress(
    store: Store, directory: str, part_names: set[str], pulse: Pulse | None
) -> tuple[int, int, float]:
    """The rows and parts that are done, and when the last of them was."""
    if pulse and len(part_names) > _MOST_READ_PARTS:
        return pulse.rows_done, pulse.parts, pulse.time
    receipts = inspect(store, directory).current_receipts
    ends = (r.started + r.read_seconds + r.solve_seconds + r.write_seconds for r in receipts)
    return sum(receipt.rows for receipt in receipts), len(receipts), max(ends, default=0)


def _iso(seconds: float) -> str | None:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds") if seconds else None
