"""Print a command's result, and turn its errors and signals into a message and an exit status."""

import gc
import json
import logging
import math
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import click

from dungeon_batch.errors import DungeonBatchError, UsageError, in_command, printable
from dungeon_batch.results import Report, Status, Summary, Verification

DONE, FAILED, WRONG_USAGE, DONE_WITH_REJECTS, INTERRUPTED = 0, 1, 2, 3, 130


def _interrupt(*_: object) -> None:
    for each in (signal.SIGINT, signal.SIGTERM):  # a second signal must not cut the clean-up short
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt


@contextmanager
def owning_the_process() -> Iterator[None]:
    """Set up signals, logging and garbage collection for a program that exits at the end of the block."""
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, _interrupt)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing here multiplies matrices
    gc.set_threshold(100_000)  # the imports make many objects and hardly any garbage
    if not os.environ.get("DUNGEON_BATCH_DEBUG"):
        logging.disable(logging.CRITICAL)  # Dask logs, with tracebacks, what our own messages say better
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        yield
    finally:
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, signal.SIG_IGN)
        gc.freeze()  # so that the exit skips a last collection of everything imported


def exit_status(action: Callable[[], int]) -> int:
    """Return the status that `action` returns. If it fails, print the error and return the status for that."""
    token = in_command.set(True)
    try:
        status = action()
        sys.stdout.flush()
        return status
    except click.ClickException as error:
        error.show()
        if isinstance(error, click.UsageError) and error.ctx and error.ctx.parent:
            print(str(error.ctx.command.epilog).lstrip("\b"), file=sys.stderr)  # the command's example
        print_failure(error, said=True)
        return WRONG_USAGE
    except DungeonBatchError as error:
        print_failure(error)
        return WRONG_USAGE if isinstance(error, UsageError) else FAILED
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except BaseException:
        # Libraries turn an interrupt into other errors, above all during an import.
        if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
            raise
        print_failure(
            Exception("Interrupted. Finished parts are kept: run the same command again to resume."),
            prefix="",
        )
        return INTERRUPTED
    finally:
        in_command.reset(token)


_json_owed = False


def promise_json(wanted: bool) -> None:
    """With --json, stdout is one object even if the command fails."""
    global _json_owed
    _json_owed = wanted


def print_json(fields: dict[str, Any]) -> None:
    print(json.dumps(_finite(fields), default=str))
    promise_json(False)


def _finite(value: Any) -> Any:
    """JSON has no infinity, which a user's column may hold, so that becomes text."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return list(map(_finite, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def print_result(command: str, result: Summary | Verification | Report | Status) -> None:
    from dungeon_batch.reporting import terminal  # `--help` does not need it

    if isinstance(result, Summary):
        lines = terminal.summary(result, f"{command.capitalize()}d")
    elif isinstance(result, Status):
        lines = terminal.status(result)
    else:
        lines = terminal.report(result) if isinstance(result, Report) else terminal.verification(result)
    print(printable("\n".join(lines)), flush=True)


def print_failure(error: Exception, prefix: str = "Error: ", said: bool = False) -> None:
    if not said:
        print(printable(f"{prefix}{error}"), file=sys.stderr)
    if _json_owed:
        result = getattr(error, "result", None)
        print_json({**(asdict(result) if result else {}), "error": str(error)})
