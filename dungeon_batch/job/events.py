"""A run's one stream of events, and the log that listens to it. The progress bar and the heartbeat listen too."""

import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import IO, Any, NamedTuple, TypeAlias

import msgspec

from dungeon_batch.engine.storage.failures import retried_errors
from dungeon_batch.engine.storage.paths import base_name, is_url, is_within, locate
from dungeon_batch.errors import DungeonBatchError, UsageError, option
from dungeon_batch.inputs.files import Failure
from dungeon_batch.outputs.receipts import Receipt, Removal
from dungeon_batch.results import Summary

logger = logging.getLogger("dungeon_batch")
logger.addHandler(logging.NullHandler())  # or Python would print each warning beside our own message

_LEVELS = {"retry": logging.WARNING, "worker_lost": logging.WARNING, "failure": logging.ERROR}
_LINE_START = b'{"time": '


class Started(NamedTuple):
    command: str
    output: str


class Advanced(NamedTuple):
    """The run has a new plan, or is done with a partition. The counts are those of the whole output."""

    rows_planned: int
    rows_done: int
    parts: int
    rows_tried: int = 0  # those of the partition, even if it failed
    receipt: Receipt | None = None  # of its part


class Retried(NamedTuple):
    error: str
    worker: str | None = None  # None if the client met the error


class WorkerLost(NamedTuple):
    worker: str


class Finished(NamedTuple):
    summary: Summary | None


class Stopped(NamedTuple):
    error: BaseException


Event: TypeAlias = Started | Advanced | Retried | WorkerLost | Removal | Failure | Finished | Stopped
Listener: TypeAlias = Callable[[Event], None]


@dataclass(slots=True)
class Events:
    """Hands each event to all who are listening."""

    summary: Summary | None = None  # for the last event of a run that ends well
    retried: list[str] = field(default_factory=list)  # the client's own storage errors, until the next event
    _listeners: list[Listener] = field(default_factory=list)

    def emit(self, *events: Event) -> None:
        while self.retried:
            self._deliver(Retried(self.retried.pop(0)))
        for event in events:
            self._deliver(event)

    def _deliver(self, event: Event) -> None:
        for listener in tuple(self._listeners):  # the cluster's thread reports lost workers
            listener(event)

    @contextmanager
    def heard_by(self, listener: Listener) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)


@contextmanager
def recorded(command: str, output: str, log: str | None) -> Iterator[Events]:
    """Yield a stream that is logged. It begins with `Started`, and ends with `Finished` or `Stopped`."""
    with ExitStack() as stack:
        events = Events()
        file = None if log is None else stack.enter_context(_open_log(locate(log), output))
        stack.enter_context(events.heard_by(_Log(file)))
        stack.callback(retried_errors.reset, retried_errors.set(events.retried))
        events.emit(Started(command, output))
        try:
            yield events
        except BaseException as error:
            events.emit(Stopped(error))
            raise
        events.emit(Finished(events.summary))


class _Log:
    """Writes events as lines of JSON to Python's `logging`, and to the user's file."""

    def __init__(self, file: IO[bytes] | None) -> None:
        self._file = file

    def __call__(self, event: Event) -> None:
        if not (fields := _log_fields(event)):
            return
        record = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), **fields}
        line = json.dumps(record)
        logger.log(_LEVELS.get(record["event"], logging.INFO), "%s", line, extra={"event": record})
        if self._file:
            try:
                self._file.write(f"{line}\n".encode())
            except OSError as error:
                self._file = None
                raise _unwritable(error) from None


def _log_fields(event: Event) -> dict[str, Any]:
    """Return what the log says of an event: nothing, for a new plan or a partition that gave no part."""
    match event:
        case Started(command, output):
            return {"event": "start", "command": command, "output": output}
        case Advanced(receipt=receipt) if receipt:
            return {
                "event": "part",
                "part": receipt.name,
                "source": receipt.segments[0].source.path if receipt.segments else None,
                "sources": len(receipt.segments),
                "rows": receipt.rows,
                "rejected": sum(receipt.errors.values()),
                "worker": receipt.worker,
                "seconds": receipt.seconds,
                "rows_done": event.rows_done,
                "rows_planned": event.rows_planned,
            }
        case Retried(message, worker):
            return {"event": "retry", **({"worker": worker} if worker else {}), "error": message}
        case WorkerLost(worker):
            return {"event": "worker_lost", "worker": worker}
        case Removal():
            return {"event": "removal", **msgspec.structs.asdict(event), "parts": list(event.parts)}
        case Failure():
            return {"event": "failure", "source": event.path, "error": event.message}
        case Finished(summary):
            names = ("rows", "rows_reused", "rejected", "seconds") if summary else ()
            return {"event": "end", "state": "finished", **{name: getattr(summary, name) for name in names}}
        case Stopped(error):
            state = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            return {"event": "end", "state": state, "error": str(error) or type(error).__name__}
    return {}


def _open_log(path: str, output: str) -> IO[bytes]:
    if is_url(path):
        raise UsageError(f"{option('log')} takes a local file, since an object store cannot append.")
    if is_within(os.path.realpath(path), output) and not base_name(path).startswith("."):
        raise UsageError(f"A log inside the output would break its readers. Choose another {option('log')}.")
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                if not _LINE_START.startswith(file.read(len(_LINE_START))):
                    raise UsageError(
                        f"{path} holds something other than a log. Choose another {option('log')}."
                    )
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return open(path, "ab", buffering=0)  # a line is one write, so runs can share a file
    except OSError as error:
        raise _unwritable(error) from None


def _unwritable(error: OSError) -> DungeonBatchError:
    return DungeonBatchError(f"Cannot write the log ({error}). Choose another {option('log')}.")
