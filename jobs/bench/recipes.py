"""What it costs to choose a dungeon's answer, and how much the dungeon then says about it."""

import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import dungeon_batch as db
from bench.harness import OUT, WARMING_ROWS, Bench, goal, ours

_LEAK_ROWS = 20_000


def target(bench: Bench) -> None:
    """5 million dungeons built to an answer, against drawing and solving as many"""
    bench.prepare(
        ours("generate", "--output", OUT, "--count", WARMING_ROWS, "--solve", "--target-hp", "1:466")
    )
    for encoding in ("nested", "packed"):
        plain = ours(
            "generate", "--output", OUT, "--count", bench.scaled(5_000_000), "--solve", "--encoding", encoding
        )
        targeted = {f"{encoding}, to {span}": [*plain, "--target-hp", span] for span in ("1:100", "1:466")}
        timings = bench.race({f"{encoding}, by chance": plain, **targeted})
        by_chance = timings[f"{encoding}, by chance"].seconds
        for name in targeted:
            goal(f"the time of plain generate --solve, {name}", timings[name].seconds / by_chance, most=6)


def leak(bench: Bench) -> None:
    """the share of the answers' variance that least squares explains, on 20,000 grids with half held out"""
    for size, span in [(16, None), (16, "30:60"), (16, "1:100"), (16, "1:466"), (8, None), (8, "1:100")]:
        with tempfile.TemporaryDirectory(dir=bench.root) as scratch:
            out = Path(scratch, "out")
            db.generate(out, _LEAK_ROWS, seed=0, size=size, target_hp=span, solve=True, quiet=True)
            frame = db.read(out).compute()
        cells, answers = db.to_numpy(frame).reshape(_LEAK_ROWS, -1), frame["min_hp"].to_numpy("int64")
        counts = np.stack([(cells == value).sum(axis=1) for value in np.unique(cells)], axis=1)
        has_goal, name = (size, span) == (16, "1:100"), f"{size} x {size}, {span or 'by chance'}"
        for source, features, most in [("the counts of values", counts, 10), ("the cells", cells, 55)]:
            goal(
                f"{name}, from {source}",
                _explained(features, answers),
                most=most if has_goal else None,
                unit="%",
            )


def _explained(features: NDArray[np.int64], answers: NDArray[np.int64]) -> float:
    """Return R squared in percent, of a line that is fitted to the first half and tested on the second."""
    terms, half = np.column_stack([features, np.ones(len(answers))]), len(answers) // 2
    weights = np.linalg.lstsq(terms[:half], answers[:half])[0]
    errors = terms[half:] @ weights - answers[half:]
    return float(100 * (1 - np.mean(errors**2) / answers[half:].var()))
