"""The kernel against scalar C, on one core and the same arrays."""

import ctypes
import subprocess
import time
from pathlib import Path
from statistics import median

import numpy as np

from bench.harness import Bench, goal
from dungeon_batch.solver import dp

_CELLS = 2**21  # a batch, as the reader makes it of packed int16


def kernel(bench: Bench) -> None:
    """The DP alone, on int16 cells, against gcc -O3 -march=native"""
    library = bench.root / "scalar.so"
    source = Path(__file__).with_name("scalar.c")
    subprocess.run(["gcc", "-O3", "-march=native", "-shared", "-fPIC", source, "-o", library], check=True)
    scalar, random = ctypes.CDLL(str(library)).solve, np.random.default_rng(0)
    shapes = {f"{n} x {n}": (np.full((2, _CELLS // n**2 // 8 * 8), n), 3.0) for n in (8, 16, 200)}
    shapes["mixed, 1 to 64"] = random.integers(1, 65, (2, _CELLS // 32**2)), 1.5
    shapes["one 2000 x 2000"] = np.full((2, 1), 2000), 1.5
    for name, ((rows, cols), least) in shapes.items():
        counts = rows * cols
        cells, starts = random.integers(-1000, 1001, counts.sum(), np.int16), np.cumsum(counts) - counts
        need, theirs = np.empty(cols.max(), np.int32), np.empty(len(rows), np.int64)
        pointers = [ctypes.c_void_p(each.ctypes.data) for each in (cells, starts, rows, cols, need, theirs)]
        ours, c = [], []
        for _ in range(100 * bench.repeats):
            began = time.perf_counter()
            answers = dp.solve(cells, starts, rows, cols)
            between = time.perf_counter()
            scalar(*pointers[:4], ctypes.c_int64(len(rows)), *pointers[4:])
            c.append(time.perf_counter() - between)
            ours.append(between - began)
        if not np.array_equal(answers, theirs):
            raise SystemExit(f"The kernel and C disagree on {name}.")
        rates = f"{len(cells) / median(ours) / 1e6:,.0f} against {len(cells) / median(c) / 1e6:,.0f} million cells/s"
        goal(f"{name}, {rates}", median(c) / median(ours), least=least)
