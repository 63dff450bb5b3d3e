"""The cases whose input is not Parquet."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bench import inputs
from bench.harness import OUT, WARMING_ROWS, Bench, goal, ours, peer

_SIDE, _ROUND = 16, 50_000


def write_jsonl(directory: Path, count: int, around_id: tuple[str, str] = ('"id": ', "")) -> None:
    """As `json.dumps` writes records."""
    head, middle = "{" + around_id[0], around_id[1] + ', "dungeon": '
    with (directory / "dungeons.jsonl").open("wb") as file:
        for first in range(0, count, _ROUND):
            table = inputs.table("json", first, min(_ROUND, count - first), _SIDE)
            ids = table["id"].cast(pa.string())
            lines = pc.binary_join_element_wise(head, ids, middle, table["dungeon"], "}\n", "")
            file.write("".join(lines.to_pylist()).encode())


def write_named_jsonl(directory: Path, count: int) -> None:
    write_jsonl(directory, count, around_id=('"name": "cave-', '"'))


def write_npy(directory: Path, count: int) -> None:
    stack = np.random.default_rng(0).integers(-1000, 1001, (count, _SIDE, _SIDE), np.int16)
    np.save(directory / "dungeons.npy", stack)


def _cached(bench: Bench, write: Callable[[Path, int], None], count: int) -> Path:
    directory = bench.root / f"{write.__name__.removeprefix('write_')}-{count}"
    if not directory.exists():
        shutil.rmtree(draft := bench.root / "draft", ignore_errors=True)
        draft.mkdir()
        write(draft, count)
        draft.rename(directory)
    return directory


def _race(bench: Bench, write: Callable[[Path, int], None], count: int, rival: str) -> float:
    """How many times as fast as the rival we are."""
    bench.prepare(ours("solve", _cached(bench, write, WARMING_ROWS), "--output", OUT))  # compiles the kernels
    source = _cached(bench, write, bench.scaled(count))
    timings = bench.race({"ours": ours("solve", source, "--output", OUT), rival: peer(rival, source)})
    goal("our peak memory", timings["ours"].peak / 1e9, most=1, unit="GB")
    return timings[rival].seconds / timings["ours"].seconds


def jsonl(bench: Bench) -> None:
    """A million dungeons in one JSON Lines file"""
    goal("faster than only converting it", _race(bench, write_jsonl, 1_000_000, "duckdb_convert"), least=1.5)
    named = _race(bench, write_named_jsonl, 1_000_000, "duckdb_convert")
    goal("the same, with a name in place of the id", named, least=1.5)


def npy(bench: Bench) -> None:
    """2 million int16 dungeons in one .npy stack"""
    goal("faster than only converting it", _race(bench, write_npy, 2_000_000, "numpy_convert"))
