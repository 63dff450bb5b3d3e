"""A run's sign of life: a small file that its client rewrites every two seconds."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from dungeon_batch.errors import StorageError
from dungeon_batch.stores.store import Store

PULSE = ".progress"
BEAT_SECONDS = 2.0


class Pulse(msgspec.Struct):
    marker: str  # of the run
    rows_planned: int
    rows_done: int
    parts: int
    time: float = 0.0  # seconds since 1970, by the client's clock


def read_pulse(store: Store, directory: str) -> Pulse | None:
    """None too if the file is replaced while it is read, since the next beat is near."""
    with suppress(StorageError, msgspec.DecodeError):
        if entry := store.stat(f"{directory}/{PULSE}"):
            return msgspec.json.decode(store.read(entry.path, 0, entry.size), type=Pulse)
    return None


@contextmanager
def beating(store: Store, directory: str, pulse: Pulse) -> Iterator[None]:
    """Store the pulse, as the caller changes it, for as long as the run's marker exists."""
    stopped = threading.Event()

    def beat() -> None:
        with suppress(StorageError):  # the run itself will say what is wrong with its store
            if store.stat(f"{directory}/{pulse.marker}"):
                pulse.time = time.time()
                # Of one size, so that a reader never gets the head of a longer pulse.
                store.write_whole(f"{directory}/{PULSE}", msgspec.json.encode(pulse).ljust(200))

    def keep_beating() -> None:
        while not stopped.wait(BEAT_SECONDS):
            beat()

    beat()
    thread = threading.Thread(target=keep_beating, name="dungeon-batch pulse", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
