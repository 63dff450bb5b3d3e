"""An output's state and progress, read from its files and its run's heartbeat."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import msgspec

from dungeon_batch.engine.storage.store import Entry, Store
from dungeon_batch.errors import DungeonBatchError, StorageError
from dungeon_batch.outputs import names
from dungeon_batch.outputs.contents import SealFile, inspect, list_files, read_journal, read_own_file
from dungeon_batch.outputs.names import HEARTBEAT
from dungeon_batch.outputs.output import Output, no_output
from dungeon_batch.outputs.receipts import Seal
from dungeon_batch.results import Status
from dungeon_batch.settings import Settings

_BEAT_SECONDS = 2.0
_SILENT_SECONDS = 20  # a client with no heartbeat for this long counts as dead
_SKEW_SECONDS = 86_400  # the most that two hosts' clocks are thought to differ
_MOST_READ_PARTS = 1000  # with more files, the counts come from the heartbeat, not from footers


class Heartbeat(msgspec.Struct, omit_defaults=True):
    marker: str  # of the run
    rows_planned: int
    rows_done: int
    parts: int
    time: float = 0.0  # seconds since 1970, by the client's clock
    reason: str | None = None  # why the run has stopped


def read_heartbeat(store: Store, directory: str) -> Heartbeat | None:
    """Return the heartbeat, or None if there is none or it is replaced while it is read."""
    with suppress(StorageError, msgspec.DecodeError):
        if entry := store.stat(f"{directory}/{HEARTBEAT}"):
            return msgspec.json.decode(store.read(entry.path, 0, entry.size), type=Heartbeat)
    return None


@contextmanager
def beating(store: Store, directory: str, heartbeat: Heartbeat) -> Iterator[None]:
    """Keep storing the heartbeat while the run's marker exists. If the block fails, store the reason last."""
    stopped = threading.Event()

    def write() -> None:
        heartbeat.time = time.time()
        # Padded to one size, so that a reader who saw the size of the last beat does not cut this one short.
        store.write_whole(f"{directory}/{HEARTBEAT}", msgspec.json.encode(heartbeat).ljust(200))

    def beat() -> None:
        with suppress(StorageError):  # the run itself will say what is wrong with its store
            if store.stat(f"{directory}/{heartbeat.marker}"):
                write()

    def keep_beating() -> None:
        while not stopped.wait(_BEAT_SECONDS):
            beat()

    beat()
    thread = threading.Thread(target=keep_beating, name="dungeon-batch heartbeat", daemon=True)
    thread.start()
    try:
        yield
    except BaseException as error:
        heartbeat.reason = (
            "Interrupted." if isinstance(error, KeyboardInterrupt) else str(error) or repr(error)
        )
        raise
    finally:
        stopped.set()
        thread.join()
        # The marker may be withdrawn by now. A newer run would have replaced or removed the file.
        if (
            heartbeat.reason
            and (last := read_heartbeat(store, directory))
            and last.marker == heartbeat.marker
        ):
            with suppress(StorageError):
                write()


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
    """Whether the run's client is alive. An old heartbeat is watched for a while, since clocks may differ."""
    age = time.time() - beat.time
    if 0 <= age < _SILENT_SECONDS:
        return True
    deadline = time.monotonic() + (1.5 * _BEAT_SECONDS if abs(age) < _SKEW_SECONDS else 0)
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
