"""Measure dungeon-batch beside its peers. docs/explanation/performance.md has the cases and the results.

python jobs/benchmark.py [CASE...] [--repeats 3] [--scale 1] [--directory data/bench]
"""

import argparse
import compileall
import os
from pathlib import Path

from bench import cluster, formats, inputs, release
from bench.first_run import show
from bench.frames import frames
from bench.gil import gil
from bench.harness import OUT, WARMING_ROWS, Bench, Command, Timing, goal, ours, peer
from bench.kernel import kernel
from bench.recipes import leak, target
from bench.verify import verify


def _solve(source: Path, *flags: object) -> Command:
    return ours("solve", source, "--output", OUT, *flags)


def _with_peers(
    bench: Bench, encoding: str, source: Path, *names: str, **others: Command
) -> dict[str, Timing]:
    """Race `solve` against these peers and the earlier release, and print how it compares with the release."""
    peers = {name: peer(name, source) for name in names}
    timings = bench.race(
        {"ours": _solve(source), **release.solving(bench, encoding, source), **peers, **others}
    )
    if release.NAME in timings:
        goal(f"faster than {release.NAME}", _speed(timings, release.NAME), least=1)
    return timings


def _speed(timings: dict[str, Timing], name: str) -> float:
    """Return how many times as fast as the named peer ours is."""
    return timings[name].seconds / timings["ours"].seconds


def nested(bench: Bench) -> None:
    """4 million dungeons as list<list<int64>>"""
    count, sliced = bench.scaled(4_000_000), bench.scaled(64_000)
    source, piece = (
        inputs.cached(bench.root, "nested", count),
        inputs.cached(bench.root, "nested", sliced, files=8),
    )
    peers = ("polars_copy", "duckdb_copy", "pyarrow_read")
    timings = _with_peers(bench, "nested", source, *peers, dask_apply=peer("dask_apply", piece))
    goal("faster than Polars copying", _speed(timings, "polars_copy"), least=5)
    goal("faster than DuckDB copying", _speed(timings, "duckdb_copy"))
    goal(
        f"faster than Dask's apply, timed on {sliced:,} rows",
        _speed(timings, "dask_apply") * count / sliced,
        least=25,
    )
    goal("the time of only reading the column", 1 / _speed(timings, "pyarrow_read"), most=1.5)


def polars(bench: Bench) -> None:
    """2 million nested dungeons as Polars writes them: plain int64 under zstd"""
    source = inputs.cached(bench.root, "polars", bench.scaled(2_000_000))
    timings = _with_peers(bench, "polars", source, "polars_copy")
    goal("faster than Polars copying", _speed(timings, "polars_copy"), least=2.25)


def json(bench: Bench) -> None:
    """2 million dungeons as JSON text"""
    source = inputs.cached(bench.root, "json", bench.scaled(2_000_000))
    timings = _with_peers(bench, "json", source, "polars_parse", "duckdb_parse")
    goal("faster than DuckDB parsing and copying", _speed(timings, "duckdb_parse"), least=3)
    goal("faster than Polars parsing and copying", _speed(timings, "polars_parse"))


def packed(bench: Bench) -> None:
    """20 million dungeons as packed int16, and a tenth of that"""
    large, small = (
        inputs.cached(bench.root, "packed", bench.scaled(count)) for count in (20_000_000, 2_000_000)
    )
    peers = ("polars_copy", "duckdb_copy", "file_copy")
    timings = _with_peers(bench, "packed", large, *peers, ours_a_tenth=_solve(small))
    goal("faster than Polars copying", _speed(timings, "polars_copy"), least=1.25)
    goal("or the time of copying the bytes with fsync", 1 / _speed(timings, "file_copy"), most=1.1)
    goal("faster than DuckDB copying", _speed(timings, "duckdb_copy"))
    goal("the time of a tenth", 1 / _speed(timings, "ours_a_tenth"), most=11)
    goal("the memory of a tenth", timings["ours"].peak / timings["ours_a_tenth"].peak, most=1.2)


def generate(bench: Bench) -> None:
    """Generating 6 million dungeons with the defaults, and 10 million packed int16 ones"""
    for rival, count, flags, least in (
        ("numpy_nested", bench.scaled(6_000_000), [], 3),
        ("numpy_packed", bench.scaled(10_000_000), ["--encoding", "packed", "--cells", "-1000:1000"], 1.2),
    ):
        bench.prepare(ours("generate", "--output", OUT, "--count", WARMING_ROWS, *flags))
        own = ours("generate", "--output", OUT, "--count", count, *flags)
        timings = bench.race({"ours": own, rival: peer(rival, count)})
        goal(
            "faster than NumPy and write_table", timings[rival].seconds / timings["ours"].seconds, least=least
        )


def fused(bench: Bench) -> None:
    """30 million 8 x 8 dungeons solved as they are drawn, against generating packed files and solving those"""
    recipe = ["--count", bench.scaled(30_000_000), "--rows", 8, "--cols", 8]
    stored = bench.root / f"generated-{recipe[1]}"
    bench.prepare(ours("generate", "--output", stored, *recipe, "--encoding", "packed"))
    timings = bench.race(
        {
            "one pass": ours("generate", "--output", OUT, *recipe, "--solve", "--drop", "dungeon"),
            "generate": ours("generate", "--output", OUT, *recipe, "--encoding", "packed"),
            "solve": _solve(stored),
        }
    )
    goal(
        "faster in one pass",
        (timings["generate"].seconds + timings["solve"].seconds) / timings["one pass"].seconds,
        least=2,
    )


def startup(bench: Bench) -> None:
    """A file of four rows, with the kernels cached"""
    source = inputs.cached(bench.root, "nested", 4, files=1)
    # So few rows take other kernels.
    for command in (_solve(source), *release.solving(bench, "nested", source).values()):
        bench.prepare(command)
    timings = _with_peers(bench, "nested", source, "empty_cluster")
    goal("the time of an empty cluster and the imports", 1 / _speed(timings, "empty_cluster"), most=1.3)


def memory(bench: Bench) -> None:
    """Peak memory on two threads"""
    sources = {
        "one row group of a million grids": inputs.cached(
            bench.root, "nested", bench.scaled(1_000_000), files=1
        ),
        "200 grids of 1000 x 1000": inputs.cached(
            bench.root, "nested", bench.scaled(200), files=2, side=1000
        ),
    }
    timings = bench.race({name: _solve(source, "--threads", 2) for name, source in sources.items()})
    goal("the larger peak", max(timing.peak for timing in timings.values()) / 1e9, most=1, unit="GB")


def files(bench: Bench) -> None:
    """10,000 files of ten rows"""
    count = bench.scaled(10_000)
    source = inputs.cached(bench.root, "nested", 10 * count, files=count)
    timings = _with_peers(bench, "nested", source, "pyarrow_copy")
    goal("the time of pyarrow copying them", 1 / _speed(timings, "pyarrow_copy"), most=2)


CASES = {
    case.__name__: case
    for case in (
        kernel,
        startup,
        show,
        nested,
        polars,
        json,
        packed,
        formats.jsonl,
        formats.npy,
        frames,
        gil,
        generate,
        fused,
        target,
        leak,
        memory,
        files,
        verify,
        cluster.workers,
        cluster.scheduler,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"some of: {', '.join(CASES)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--scale", type=float, default=1, help="a factor on every count of rows, for a quick look"
    )
    parser.add_argument(
        "--directory", type=Path, default=Path("data/bench"), help="keeps the inputs, about 25 GB"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    bench = Bench(arguments.directory.resolve(), arguments.repeats, arguments.scale)
    bench.root.mkdir(parents=True, exist_ok=True)
    print(
        f"{len(os.sched_getaffinity(0))} cores; medians of {bench.repeats} (least to most); scale {bench.scale:g}"
    )
    # Installing compiles the peers' bytecode, but not that of a checkout.
    compileall.compile_dir(Path(__file__).parents[1] / "dungeon_batch", quiet=1)
    for encoding in ("nested", "polars", "json", "packed"):
        bench.prepare(_solve(inputs.cached(bench.root, encoding, WARMING_ROWS, files=1)))
    for cells in ("-15:5", "-1000:1000"):
        bench.prepare(ours("generate", "--output", OUT, "--count", WARMING_ROWS, "--cells", cells, "--solve"))
    for name in arguments.cases or CASES:
        print(f"\n{name}: {CASES[name].__doc__}", flush=True)
        CASES[name](bench)


if __name__ == "__main__":
    main()
