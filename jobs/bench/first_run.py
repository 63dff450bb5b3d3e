"""What a new user waits for."""

import shutil

from bench.harness import OUT, Bench, goal, ours


def show(bench: Bench) -> None:
    """`show` of a typed grid with no compiled kernels, against a later run"""
    command = ours("show", "[[-2, -3, 3], [-5, -10, 1], [10, 30, -5]]")
    env = shutil.which("env")
    bench.prepare(command)
    timings = bench.race({"first": [env, f"NUMBA_CACHE_DIR={OUT}", *command], "later": command})
    goal("the time of a later run", timings["first"].seconds / timings["later"].seconds, most=2)
