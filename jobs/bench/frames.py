"""Dask frames against the command that does the same work."""

import sys

from bench import inputs
from bench.harness import OUT, Bench, Command, goal, ours

_MEAN = "db.solve_frame(frame).min_hp.mean().compute()"


def _script(expression: str, source: object, reader: str = "db.read") -> Command:
    imports = "import sys, dask.dataframe as dd, dungeon_batch as db"
    program = f"{imports}; frame = {reader}(sys.argv[1]); print({expression})"
    return [sys.executable, "-c", program, source]


def frames(bench: Bench) -> None:
    """Dask frames of 4 million nested dungeons, against `solve --drop dungeon` and Dask's own reader"""
    source = inputs.cached(bench.root, "nested", bench.scaled(4_000_000))
    expressions = {
        "the mean of min_hp": _MEAN,
        "len": "len(frame)",
        "the sum of the ids": "db.solve_frame(frame).id.sum().compute()",
    }
    timings = bench.race(
        {
            "solve --drop dungeon": ours("solve", source, "--output", OUT, "--drop", "dungeon"),
            **{name: _script(expression, source) for name, expression in expressions.items()},
            "the mean, from dd.read_parquet": _script(_MEAN, source, "dd.read_parquet"),
        }
    )
    command, mean, length, projection, dask_reader = (timing.seconds for timing in timings.values())
    goal("the command's time, for the mean", mean / command, most=1.3)
    goal("the mean's time, for len", length / mean)
    goal("the mean's time, for a column of the input", projection / mean)
    goal("db.read's speed against dd.read_parquet, for the mean", dask_reader / mean)
