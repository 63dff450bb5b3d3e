"""The one place where errors and signals become a message and an exit status."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

import click

from dungeon_batch.cli.printing import print_failure
from dungeon_batch.errors import DungeonBatchError, UsageError
from dungeon_batch.spelling import in_command

DONE, FAILED, WRONG_USAGE, DONE_WITH_REJECTS, INTERRUPTED = 0, 1, 2, 3, 130


def _interrupt(*_: object) -> None:
    for each in (signal.SIGINT, signal.SIGTERM):  # a second signal must not cut the clean-up short
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt


def exit_with(action: Callable[[], int]) -> NoReturn:
    """Run a program's body and end the process with its status."""
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, _interrupt)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing here multiplies matrices
    gc.set_threshold(100_000)  # the imports make many objects and hardly any garbage
    if not os.environ.get("DUNGEON_BATCH_DEBUG"):
        logging.disable(logging.CRITICAL)  # Dask logs, with tracebacks, what our own messages say better
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    in_command.set(True)
    status = _status(action)
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)
    gc.freeze()  # spares the exit a last collection of everything imported
    sys.exit(status)


def _status(action: Callable[[], int]) -> int:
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
