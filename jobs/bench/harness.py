"""Run whole processes in turn, and measure their time and memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

Command = Sequence[object]
OUT = "{out}"  # stands for a fresh output path
# Enough for the kernels of a large job to be compiled, which a user waits for only once.
WARMING_ROWS = 20_000

# A child's peak memory starts at its parent's, so commands are started by a small process of their own.
_LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
open(sys.argv[1], "w").write(str(usage.ru_maxrss * 1024))
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass
class Timing:
    runs: list[float] = field(default_factory=list)
    peak: int = 0  # bytes, of the largest single process

    @property
    def seconds(self) -> float:
        return median(self.runs)


def ours(*arguments: object) -> Command:
    return [sys.executable, "-m", "dungeon_batch", *arguments]


def peer(name: str, source: object) -> Command:
    return [sys.executable, Path(__file__).with_name("peers.py"), name, source, OUT]


@dataclass(frozen=True)
class Bench:
    root: Path
    repeats: int
    scale: float

    def scaled(self, count: int) -> int:
        return max(int(count * self.scale), 32)

    def race(self, commands: Mapping[str, Command]) -> dict[str, Timing]:
        """Each round runs every command once, so that a slow spell of the machine hits all alike."""
        timings = {name: Timing() for name in commands}
        for round_ in range(self.repeats):
            for name, command in commands.items():
                self._run(command, timings[name], check=round_ == 0)
        for name, timing in timings.items():
            spread = f"{min(timing.runs):.2f} to {max(timing.runs):.2f}"
            print(f"  {name:<34}{timing.seconds:8.2f} s  ({spread})  {timing.peak / 1e6:6.0f} MB", flush=True)
        return timings

    def _run(self, command: Command, timing: Timing, check: bool) -> None:
        with tempfile.TemporaryDirectory(dir=self.root) as scratch:
            out, peak = Path(scratch, "out"), Path(scratch, "peak")
            words = [word.replace(OUT, str(out)) if isinstance(word, str) else str(word) for word in command]
            _cache(command)
            os.sync()  # or this command would wait for the last one's writes
            began = time.perf_counter()
            _checked([sys.executable, "-S", "-c", _LAUNCHER, peak, *words])
            timing.runs.append(time.perf_counter() - began)
            timing.peak = max(timing.peak, int(peak.read_text()))
            if check and "--output" in words:
                _checked(ours("verify", out))

    def prepare(self, command: Command) -> None:
        self._run(command, Timing(), check=False)


def _cache(command: Command) -> None:
    """Read the command's input, or the first in a round would fetch it from the disk for the others."""
    for directory in (word for word in command if isinstance(word, Path) and word.is_dir()):
        for path in directory.iterdir():
            with path.open("rb") as file:
                while file.read(2**20):
                    pass


def _checked(command: Command) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[-4:]} failed:\n{done.stderr}")


def goal(
    what: str, value: float, *, least: float | None = None, most: float | None = None, unit: str = "x"
) -> None:
    verdict = ""
    if least is not None:
        verdict = f"goal {least:g} or more: {'met' if value >= least else 'MISSED'}"
    elif most is not None:
        verdict = f"goal {most:g} or less: {'met' if value <= most else 'MISSED'}"
    print(f"  => {what}: {value:.2f} {unit}  {verdict}".rstrip(), flush=True)
