"""What happens in a run, for monitoring: to Python's `logging`, and as JSON lines to the user's file."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import IO

from dungeon_batch.engine.storage.paths import base_name, is_url, is_within, locate
from dungeon_batch.engine.storage.retries import retried_errors
from dungeon_batch.errors import DungeonBatchError, UsageError, option
from dungeon_batch.outputs.receipts import Receipt
from dungeon_batch.outputs.status import Heartbeat

logger = logging.getLogger("dungeon_batch")
logger.addHandler(logging.NullHandler())  # or Python would print each warning beside our own message

_LEVELS = {"retry": logging.WARNING, "worker_lost": logging.WARNING, "failure": logging.ERROR}
_LINE_START = b'{"time": '


class Events:
    def __init__(self, file: IO[bytes] | None = None) -> None:
        self._file = file
        self.retried: list[str] = []  # the client's own storage errors, until the next event
        self.outcome: dict[str, object] = {}  # what the last event is to say of a run that ends well

    def emit(self, event: str, **fields: object) -> None:
        while self.retried:
            self._write("retry", {"error": self.retried.pop(0)})
        self._write(event, fields)

    def part(self, receipt: Receipt, progress: Heartbeat) -> None:
        segments = receipt.segments
        self.emit(
            "part",
            part=receipt.name,
            source=segments[0].source.path if segments else None,
            sources=len(segments),
            rows=receipt.rows,
            rejected=sum(receipt.errors.values()),
            worker=receipt.worker,
            seconds=receipt.seconds,
            rows_done=progress.rows_done,
            rows_planned=progress.rows_planned,
        )

    def worker_lost(self, worker: str) -> None:
        self.emit("worker_lost", worker=worker)

    def _write(self, event: str, fields: dict[str, object]) -> None:
        record = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "event": event, **fields}
        line = json.dumps(record)
        logger.log(_LEVELS.get(event, logging.INFO), "%s", line, extra={"event": record})
        if self._file:
            try:
                self._file.write(f"{line}\n".encode())
            except OSError as error:
                self._file = None
                raise _unwritable(error) from None


@contextmanager
def recorded(command: str, output: str, log: str | None) -> Iterator[Events]:
    """Emit `start` and `end` around the block, however it ends."""
    with ExitStack() as stack:
        events = Events(None if log is None else stack.enter_context(_open_log(locate(log), output)))
        stack.callback(retried_errors.reset, retried_errors.set(events.retried))
        events.emit("start", command=command, output=output)
        try:
            yield events
        except BaseException as error:
            state = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            events.emit("end", state=state, error=str(error) or type(error).__name__)
            raise
        events.emit("end", state="finished", **events.outcome)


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
