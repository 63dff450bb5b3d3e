"""The CPU and memory limits of a process's cgroups, of version 1 or 2.

A limit on any ancestor applies too: Slurm sets it on the job, and systemd often on a slice. Dask reads the memory limit
of the root cgroup alone, and the CPU quota of one cgroup. It does see CPU sets, through the process's affinity.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_THIS_PROCESS = Path("/proc/self")
# Past memory.high a process is throttled almost to a halt.
_MEMORY_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")


def cores(most: int, process: Path = _THIS_PROCESS) -> int:
    """Return the tightest CPU quota, rounded up to whole cores, or `most` if that is less."""
    for group in _groups(process, "cpu"):
        words = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():  # else "max" or -1
            most = min(most, math.ceil(int(words[0]) / int(words[1])))
    return most


def memory(most: int, process: Path = _THIS_PROCESS) -> int:
    """Return the tightest memory limit in bytes, or `most` if that is less."""
    words = _words(*(group / name for group in _groups(process, "memory") for name in _MEMORY_FILES))
    return min([most, *(int(word) for word in words if word.isdigit())])


def _groups(process: Path, controller: str) -> Iterator[Path]:
    """Yield the directory of the process's cgroup, and of each ancestor that is mounted."""
    memberships = [line.split(":", 2) for line in _lines(process / "cgroup")]
    for line in _lines(process / "mountinfo"):
        mount, _, file_system = line.partition(" - ")
        kind, *_, options = file_system.split(" ")
        if kind == "cgroup2":
            own = [Path(path) for _, names, path in memberships if not names]
        elif kind == "cgroup" and controller in options.split(","):
            own = [Path(path) for _, names, path in memberships if controller in names.split(",")]
        else:
            continue
        root, point = map(_unescaped, mount.split(" ")[3:5])  # a container mounts only its own branch
        for path in own:
            if path.is_relative_to(root) and ".." not in (below := path.relative_to(root)).parts:
                yield from (point / each for each in (below, *below.parents))


def _unescaped(path: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path))


def _words(*files: Path) -> list[str]:
    return [word for file in files for line in _lines(file) for word in line.split()]


def _lines(file: Path) -> list[str]:
    with suppress(OSError):  # not Linux, or the controller is off for this cgroup
        return [os.fsdecode(line) for line in file.read_bytes().splitlines()]
    return []
