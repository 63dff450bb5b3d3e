"""Writing inputs and looking at outputs."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dungeon_batch.verification.reference import plain_dp

ROOT = Path(__file__).parents[2]
GRIDS = [[[-2, -3, 3], [-5, -10, 1], [10, 30, -5]], [[-2, -3], [-5, 10]], [[4]], [[-1, -2, -3]]]
ANSWERS = [7, 6, 1, 7]
COMMAND = [sys.executable, "-m", "dungeon_batch"]


def write(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), path, **options)
    return path


def random_table(count, first=0, side=4):
    grids = np.random.default_rng(first).integers(-20, 10, (count, side, side)).tolist()
    return pa.table({"id": np.arange(first, first + count), "dungeon": grids})


def read(out):
    return pq.read_table(out, partitioning=None)


def results(table):
    """Return each row's error code, or its `min_hp` if it has none."""
    return [
        error or hp for hp, error in zip(table["min_hp"].to_pylist(), table["error"].to_pylist(), strict=True)
    ]


def assert_solved(out, count):
    """Check that the output is sealed, and has each id once with the right answer."""
    table = read(out).sort_by("id")
    assert table["id"].to_pylist() == list(range(count))
    assert results(table) == list(map(plain_dp.min_hp, table["dungeon"].to_pylist()))
    assert {path.name for path in out.iterdir()} - {path.name for path in parts(out)} == {
        "seal.parquet",
        "_SUCCESS",
    }


def parts(out):
    return sorted(out.glob("part-*.parquet"))


def receipt(path):
    return json.loads(pq.read_metadata(path).metadata[b"dungeon_batch"])


def snapshot(directory):
    """Return the time and inode of each file, which change when it is written or replaced."""
    return {path.name: (path.stat().st_mtime_ns, path.stat().st_ino) for path in directory.iterdir()}


_watching = []
sys.addaudithook(lambda event, arguments: event == "open" and [own.add(arguments[0]) for own in _watching])


@contextmanager
def files_opened():
    """Yield the paths that Python opens in this process during the block."""
    _watching.append(set())
    try:
        yield _watching[-1]
    finally:
        _watching.pop()


def flip(path, at):
    """Flip one bit of the byte at this offset."""
    data = bytearray(path.read_bytes())
    data[at] ^= 0x10
    path.write_bytes(data)


def cli(*arguments, status=0, command=COMMAND, **options):
    """Run a command in a new process, and check its exit status and that it shows no traceback or warning."""
    done = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    assert "Warning" not in done.stderr
    return done
