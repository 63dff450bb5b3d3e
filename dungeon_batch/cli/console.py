"""Print a command's result, and turn its errors and signals into a message and an exit status."""

import ctypes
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
_M_ARENA_MAX = -8  # from glibc's malloc.h
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_json_expected = False


def _ignore_stop_signals() -> None:
    for each in _STOP_SIGNALS:
        signal.signal(each, signal.SIG_IGN)


def _interrupt(*_: object) -> None:
    _ignore_stop_signals()  # a second signal must not cut the clean-up short
    raise KeyboardInterrupt


@contextmanager
def owning_the_process() -> Iterator[None]:
    """Set up signals, logging and memory for a program that exits at the end of the block."""
    for each in _STOP_SIGNALS:
        signal.signal(each, _interrupt)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing here multiplies matrices
    gc.set_threshold(100_000)  # the imports make many objects and hardly any garbage
    # glibc would keep freed memory for each thread, and a task that waits for the disk adds one.
    if set_malloc_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_malloc_option(_M_ARENA_MAX, 2)
    if not os.environ.get("DUNGEON_BATCH_DEBUG"):
        logging.disable(logging.CRITICAL)  # Dask would repeat our error messages, with tracebacks
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        yield
    finally:
        _ignore_stop_signals()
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
        _print_json_error(error)
        return WRONG_USAGE
    except DungeonBatchError as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        _print_json_error(error)
        return WRONG_USAGE if isinstance(error, UsageError) else FAILED
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except BaseException:
        # Libraries may turn an interrupt into another error, so ask whether `_interrupt` has run.
        if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
            raise
        message = "Interrupted. Finished parts are kept: run the same command again to resume."
        print(message, file=sys.stderr)
        _print_json_error(Exception(message))
        return INTERRUPTED
    finally:
        in_command.reset(token)


def expect_json(wanted: bool) -> None:
    """Record whether --json was given. If so, stdout gets one object even if the command fails."""
    global _json_expected
    _json_expected = wanted


def print_json(fields: dict[str, Any]) -> None:
    print(json.dumps(_finite(fields), default=str))
    expect_json(False)


def _finite(value: Any) -> Any:
    """Replace infinities and NaN, which a user's column may hold and JSON cannot, by text."""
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


def _print_json_error(error: Exception) -> None:
    """Print the error with its result, if it has one, as the object that --json still has to print."""
    if _json_expected:
        result = getattr(error, "result", None)
        print_json({**(asdict(result) if result else {}), "error": str(error)})
