"""What it costs to choose a dungeon's answer."""

from bench.harness import OUT, WARMING_ROWS, Bench, goal, ours


def target(bench: Bench) -> None:
    """5 million dungeons built to every answer from 1 to 466, against drawing and solving as many"""
    bench.prepare(
        ours("generate", "--output", OUT, "--count", WARMING_ROWS, "--solve", "--target-hp", "1:466")
    )
    for encoding in ("nested", "packed"):
        plain = ours(
            "generate", "--output", OUT, "--count", bench.scaled(5_000_000), "--solve", "--encoding", encoding
        )
        timings = bench.race(
            {f"{encoding}, by chance": plain, f"{encoding}, to a target": [*plain, "--target-hp", "1:466"]}
        )
        by_chance, to_target = (timing.seconds for timing in timings.values())
        goal(f"the time of plain generate --solve, {encoding}", to_target / by_chance, most=4)
