"""Progress on stderr: a bar on a terminal, occasional lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from dungeon_batch.errors import printable

_LINE_SECONDS = 10


class Progress:
    """Prints messages and progress for the user. If `quiet`, it prints only warnings."""

    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet

    def say(self, message: str) -> None:
        if not self.quiet:
            print(printable(message), file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        """Print a warning even if quiet, since it is about rows that may be missing, doubled or wrong."""
        print(printable(f"Warning: {message}"), file=sys.stderr, flush=True)

    @contextmanager
    def counting(self, verb: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yield a function that takes the number of rows just finished."""
        began = shown = time.monotonic()
        done = 0

        def status() -> str:
            rate = done / max(time.monotonic() - began, 1e-9)
            left = timedelta(seconds=round((total - done) / rate)) if done else "?"
            return f"{done:,} of {total:,} rows, {rate:,.0f}/s, {left} left"

        def advance_lines(rows: int) -> None:
            nonlocal done, shown
            done += rows
            if time.monotonic() - shown >= _LINE_SECONDS:
                shown = time.monotonic()
                self.say(f"{verb}: {status()}")

        if self.quiet or not sys.stderr.isatty():
            yield advance_lines
            return
        # Importing rich takes 30 ms, so the lines above cannot use its columns for the rate and the time left.
        from rich import console, progress

        columns = progress.TextColumn(verb), progress.BarColumn(), progress.TextColumn("{task.description}")
        with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
            task = bar.add_task(status(), total=total)

            def advance_bar(rows: int) -> None:
                nonlocal done
                done += rows
                bar.update(task, completed=done, description=status())

            yield advance_bar
