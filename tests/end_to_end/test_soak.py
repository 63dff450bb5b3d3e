"""Random kills of the client, the workers and the scheduler during one job. `make soak` runs this."""

import random
import time
from collections import Counter

import pyarrow.parquet as pq
import pytest
from support.clusters import ProcessCluster, Processes, wait_until
from support.files import COMMAND, cli, parts, read, snapshot, write

KILLS, ROWS = 100, 2_000_000


@pytest.mark.soak
def test_a_hundred_kills_end_as_an_undisturbed_run_does(tmp_path):
    chance, out, kills = random.Random(2026), tmp_path / "out", Counter()
    cli(
        "generate",
        "--output",
        tmp_path / "made",
        "--count",
        ROWS,
        "--rows",
        "1:8",
        "--cols",
        "1:8",
        "--encoding",
        "packed",
    )
    for k, part in enumerate(parts(tmp_path / "made")):
        write(tmp_path / f"in/{k:02d}.parquet", read(part), row_group_size=400)
    solve = ["solve", tmp_path / "in", "--no-timing", "--with", "route,source"]
    cli(*solve, "--output", tmp_path / "calm")
    seen, cluster, job = {}, None, None
    with Processes() as own:
        try:
            while kills.total() < KILLS:
                cluster = cluster or ProcessCluster(tmp_path, workers=2)
                size = chance.choice(["1", "30kB"])
                job = job or own.start(
                    [
                        *COMMAND,
                        *solve,
                        "--output",
                        out,
                        "--partition-size",
                        size,
                        "--scheduler",
                        cluster.address,
                    ]
                )
                # Mostly while parts are being published, else during start-up or planning.
                if chance.random() < 0.8:
                    count = len(parts(out))
                    wait_until(lambda: len(parts(out)) > count)  # noqa: B023
                    time.sleep(chance.uniform(0, 0.1))
                else:
                    time.sleep(chance.uniform(0, 1.5))
                assert job.poll() is None, "the job ended before the kills did"
                kills[victim := chance.choice(["client", "client", "worker", "worker", "scheduler"])] += 1
                if victim == "worker":
                    cluster.kill(cluster.workers.pop(chance.randrange(2)))
                    cluster.workers.append(cluster.add_worker(f"w{kills.total() + 2}"))
                    continue
                if victim == "scheduler":
                    cluster.kill(cluster.scheduler)
                    assert job.wait(timeout=60) == 1
                    cluster.__exit__()
                    cluster.file.unlink()
                    cluster = None
                own.kill(job)
                job = None
                assert not (out / "_SUCCESS").exists()
                for part in set(parts(out)) - seen.keys():
                    seen[part] = len(pq.read_table(part))  # no reader sees half a part
        finally:
            if cluster:
                cluster.__exit__()
    before = {name: state for name, state in snapshot(out).items() if name.startswith("part-")}
    cli(*solve, "--output", out)
    assert before.items() <= snapshot(out).items()
    assert not [name for name in snapshot(out) if name.startswith(".")]
    assert read(out).equals(read(tmp_path / "calm"))
    cli("verify", out)
    print(
        f"\n{dict(kills)}; {len(before)} parts were made under fire, and all were reused; {ROWS:,} rows equal."
    )
