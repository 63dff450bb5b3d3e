"""How much of a task's time holds the GIL, which bounds the threads that one process can keep busy."""

import re
import sys
from pathlib import Path

from bench import inputs, release
from bench.harness import OUT, Bench, Command, goal, ours

_TASK = re.compile(r";make_parts \([^)]*task\.py")


def _samples_in_tasks(bench: Bench, command: Command, *flags: str) -> int:
    """py-spy samples only the threads that are running, so waiting for the disk does not flatter the share."""
    stacks, py_spy = bench.root / "stacks.txt", Path(sys.executable).with_name("py-spy")
    bench.prepare([py_spy, "record", "--format", "raw", "--rate", 200, "-o", stacks, *flags, "--", *command])
    lines = stacks.read_text().splitlines()
    stacks.unlink()
    # A process imports and loads each kernel once, however many tasks follow.
    once = ("_compiled (", "_find_and_load (")
    own = [line for line in lines if _TASK.search(line) and not any(name in line for name in once)]
    return sum(int(line.rpartition(" ")[2]) for line in own)


def gil(bench: Bench) -> None:
    """The share of a task's samples that hold the GIL, on one thread"""
    for encoding, count in (("nested", 4_000_000), ("json", 2_000_000), ("packed", 20_000_000)):
        source = inputs.cached(bench.root, encoding, bench.scaled(count))
        commands = {"ours": ours("solve", source, "--output", OUT, "--threads", 1)}
        for name, command in (commands | release.solving(bench, encoding, source, "--threads", 1)).items():
            holding = running = 0
            for _ in range(bench.repeats):
                holding += _samples_in_tasks(bench, command, "--gil")
                running += _samples_in_tasks(bench, command)
            what = f"{encoding}, {name}, {holding:,} of {running:,} samples"
            goal(what, 100 * holding / running, most=8 if name == "ours" else None, unit="%")
