"""`verify --all` against the job that made the output."""

import shutil

from bench import inputs
from bench.harness import OUT, Bench, Command, goal, ours


def verify(bench: Bench) -> None:
    """`verify --all` against solving or generating the same 16 x 16 dungeons"""

    def solve(encoding: str, count: int) -> Command:
        return ["solve", inputs.cached(bench.root, encoding, bench.scaled(count))]

    def generate(count: int, *flags: str) -> Command:
        return ["generate", "--count", bench.scaled(count), "--cells", "-1000:1000", "--solve", *flags]

    jobs = {
        "4 million nested": solve("nested", 4_000_000),
        "2 million JSON": solve("json", 2_000_000),
        "2 million packed": solve("packed", 2_000_000),
        "4 million generated, nested": generate(4_000_000),
        "20 million generated, not stored": generate(20_000_000, "--drop", "dungeon"),
    }
    made = bench.root / "to-verify"
    for name, job in jobs.items():
        shutil.rmtree(made, ignore_errors=True)
        bench.prepare(ours(*job, "--output", made))
        bench.prepare(ours("verify", made))  # a user compiles the certificate once
        timings = bench.race(
            {name: ours(*job, "--output", OUT), "verify --all": ours("verify", made, "--all")}
        )
        goal("the time of making it", timings["verify --all"].seconds / timings[name].seconds, most=4)
        goal("the peak of verifying", timings["verify --all"].peak / 1e9, most=1, unit="GB")
    shutil.rmtree(made)
