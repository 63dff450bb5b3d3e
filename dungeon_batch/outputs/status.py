"""How far an output is, from its files alone."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime

from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.outputs import names
from dungeon_batch.outputs.contents import SealFile, inspect, list_files, read_journal, read_own_file
from dungeon_batch.outputs.heartbeat import BEAT_SECONDS, Heartbeat, read_heartbeat
from dungeon_batch.outputs.output import Output, no_output
from dungeon_batch.outputs.receipts import Seal
from dungeon_batch.results import Status
from dungeon_batch.settings import Settings
from dungeon_batch.stores.store import Entry, Store

_SILENT_SECONDS = 20  # a client that has not beaten for so long is taken for dead
_SKEW_SECONDS = 86_400  # the most that two hosts' clocks are thought to differ
_MOST_READ_PARTS = 1000  # of more, the counts are the heartbeat's


def status(store: Store, directory: str) -> Status:
    itself = store.stat(directory)
    entries = list_files(store, directory) if itself and itself.is_dir else {}
    parts = {name for name, entry in entries.items() if names.PART.fullmatch(entry.name)}
    markers, has_journal = set(filter(names.MARKER.fullmatch, entries)), names.JOURNAL in entries
    beat, seal = read_heartbeat(store, directory), _seal(store, entries)
    if not (parts or markers or seal or has_journal):
        raise no_output(store, directory)
    running = beat is not None and beat.marker in markers and _is_alive(store, directory, beat)
    if seal and names.SUCCESS in entries and seal.parts.keys() <= parts and not (running or has_journal):
        rows = sum(seal.parts.values())
        sealed_at = seal.sealed_at or _progress(store, directory)[2]
        return Status(directory, "finished", rows, rows, len(seal.parts), _iso(sealed_at))

    if beat and len(entries) > _MOST_READ_PARTS:
        rows_done, parts_done, last_part_at = beat.rows_done, beat.parts, beat.time
    else:
        rows_done, parts_done, last_part_at = _progress(store, directory)
    updated_at = _iso(max(last_part_at, beat.time if beat else 0))
    if running and beat:
        return Status(directory, "running", rows_done, beat.rows_planned, parts_done, updated_at)
    journal = read_journal(store, entries.get(names.JOURNAL))
    planned = journal.rows_planned if journal else sum(seal.parts.values()) if seal else 0
    # A run can stop with every planned row done: the rows of a file that it cannot read are not counted.
    rows_planned = planned if planned > rows_done else None
    reason = beat.reason if beat else None
    return Status(directory, "stopped", rows_done, rows_planned, parts_done, updated_at, reason)


def _seal(store: Store, entries: Mapping[str, Entry]) -> Seal[Settings] | None:
    for name, entry in entries.items():
        if entry.name == names.SEAL and not (entry.is_special or entry.is_dir):
            try:
                file = read_own_file(store, name, entry, {})
            except DungeonBatchError:  # it is damaged, or a run has just removed it
                continue
            if isinstance(file, SealFile):
                return file.seal
    return None


def _is_alive(store: Store, directory: str, beat: Heartbeat) -> bool:
    """A heartbeat that does not look fresh is watched, since this host's clock may not be the client's."""
    age = time.time() - beat.time
    if 0 <= age < _SILENT_SECONDS:
        return True
    deadline = time.monotonic() + (1.5 * BEAT_SECONDS if abs(age) < _SKEW_SECONDS else 0)
    while time.monotonic() < deadline:
        time.sleep(0.25)
        if (later := read_heartbeat(store, directory)) and later.time != beat.time:
            return True
    return False


def _progress(store: Store, directory: str) -> tuple[int, int, float]:
    """Return the rows and the parts that the newest run has or keeps, and when the last of them was made."""
    contents = inspect(store, directory)
    retired = set(contents.journal.retired if contents.journal else ())
    kept = [part for part in Output(directory, contents).parts if part.name not in retired]
    receipts = [part.receipt for part in (*kept, *contents.waiting.values())]
    last_end = max((receipt.started + receipt.seconds for receipt in receipts), default=0)
    return sum(receipt.rows for receipt in receipts), len(receipts), last_end


def _iso(seconds: float) -> str | None:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds") if seconds else None
