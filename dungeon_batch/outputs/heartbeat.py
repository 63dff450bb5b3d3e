"""A run's sign of life: a small file that its client rewrites every two seconds."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from dungeon_batch.errors import StorageError
from dungeon_batch.outputs.names import HEARTBEAT
from dungeon_batch.stores.store import Store

BEAT_SECONDS = 2.0


class Heartbeat(msgspec.Struct, omit_defaults=True):
    marker: str  # of the run
    rows_planned: int
    rows_done: int
    parts: int
    time: float = 0.0  # seconds since 1970, by the client's clock
    reason: str | None = None  # why the run has stopped


def read_heartbeat(store: Store, directory: str) -> Heartbeat | None:
    """Return None also if the file is replaced while it is read, since the next beat is near."""
    with suppress(StorageError, msgspec.DecodeError):
        if entry := store.stat(f"{directory}/{HEARTBEAT}"):
            return msgspec.json.decode(store.read(entry.path, 0, entry.size), type=Heartbeat)
    return None


@contextmanager
def beating(store: Store, directory: str, heartbeat: Heartbeat) -> Iterator[None]:
    """Store the heartbeat, as the caller changes it, while the run's marker exists. An error is its last word."""
    stopped = threading.Event()

    def write() -> None:
        heartbeat.time = time.time()
        # Of one size, so that a reader never gets the head of a longer one.
        store.write_whole(f"{directory}/{HEARTBEAT}", msgspec.json.encode(heartbeat).ljust(200))

    def beat() -> None:
        with suppress(StorageError):  # the run itself will say what is wrong with its store
            if store.stat(f"{directory}/{heartbeat.marker}"):
                write()

    def keep_beating() -> None:
        while not stopped.wait(BEAT_SECONDS):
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
