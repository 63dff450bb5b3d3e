"""What `status` and the log say about a job."""

import json
import logging
import shutil
import time
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime

import pytest
from support.clusters import wait_until
from support.faulty import fault, open_gate
from support.files import ROOT, cli, parts, random_table, write

import dungeon_batch as db


def figures(out):
    status = db.status(out)
    return status.state, status.rows_done, status.rows_planned, status.parts


def set_heartbeat_time(out, seconds):
    heartbeat = json.loads((out / ".progress").read_text())
    (out / ".next").write_text(json.dumps(heartbeat | {"time": seconds}).ljust(300))
    (out / ".next").replace(out / ".progress")


@pytest.mark.slow
def test_status_tells_running_finished_and_killed_jobs_apart(client, tmp_path):
    out, path = tmp_path / "out", write(tmp_path / "a.parquet", random_table(80), row_group_size=10)
    open_gate(out, parts=2)
    with ThreadPoolExecutor() as threads:
        job = threads.submit(db.solve, path, out, partition_size=1, client=client)
        try:
            wait_until(lambda: len(parts(out)) >= 2)
            state, done, planned, count = figures(out)
            killed = shutil.copytree(out, tmp_path / "killed", ignore=shutil.ignore_patterns(".draft*"))
        finally:
            open_gate(out)
        job.result(timeout=60)
    assert (state, done, planned, count in (2, 3)) == ("running", 10 * count, 80, True)
    assert figures(out) == ("finished", 80, 80, 8)
    assert abs((datetime.now(UTC) - datetime.fromisoformat(db.status(out).updated_at)).total_seconds()) < 600

    set_heartbeat_time(killed, time.time() - 21)
    assert figures(killed) == ("stopped", 10 * len(parts(killed)), 80, len(parts(killed)))
    set_heartbeat_time(killed, time.time() - 3600)  # a live client whose clock is an hour behind
    with ThreadPoolExecutor(1) as threads:
        status = threads.submit(db.status, killed)
        while wait([status], timeout=0.2).not_done:
            set_heartbeat_time(killed, time.time() - 3600)
    assert status.result().state == "running"


def test_a_failed_run_is_stopped_at_once(solve, tmp_path):
    write(tmp_path / "in/a.parquet", random_table(5))
    (tmp_path / "in/b.parquet").write_bytes(b"PAR1")
    with pytest.raises(db.DungeonBatchError, match="damaged"):
        solve(tmp_path / "in")
    said = json.loads(cli("status", tmp_path / "out", "--json").stdout)
    assert (said["state"], said["rows_done"], said["parts"]) == ("stopped", 5, 1)
    assert db.read(tmp_path / "out", unfinished=True)["id"].compute(scheduler="sync").tolist() == list(
        range(5)
    )


def test_status_of_an_output_of_format_1_and_of_other_directories(tmp_path):
    out = shutil.copytree(ROOT / "tests/stored/format-1/generated", tmp_path / "out")
    assert figures(out) == ("finished", 20, 20, 1)
    (out / "seal.parquet").unlink()
    assert figures(out) == ("stopped", 20, None, 1)
    for path, message in [(tmp_path, "is not an output"), (tmp_path / "none", "does not exist")]:
        with pytest.raises(db.DungeonBatchError, match=message):
            db.status(path)


def test_the_log_file_and_the_logger_get_every_event(client, tmp_path, caplog):
    caplog.set_level(logging.INFO, "dungeon_batch")
    path, log = (
        write(tmp_path / "in/a.parquet", random_table(20), row_group_size=10),
        tmp_path / "logs/run.jsonl",
    )
    fault(path, "flaky").write_text("x")
    options = {"partition_size": 1, "log": log, "client": client}
    db.solve(f"faulty://{tmp_path}/in", tmp_path / "out", **options)
    (tmp_path / "in/b.parquet").write_bytes(b"PAR1")
    with pytest.raises(db.DungeonBatchError, match=r"b.parquet is damaged"):
        db.solve(f"faulty://{tmp_path}/in", tmp_path / "out", **options)
    events = list(map(json.loads, log.read_text().splitlines()))
    assert events == [record.event for record in caplog.records if record.name == "dungeon_batch"]
    assert [event["event"] for event in events if event["event"] != "retry"] == [
        *("start", "part", "part", "end"),
        *("start", "failure", "end"),
    ]
    assert any("Connection reset" in event["error"] for event in events if event["event"] == "retry")
    assert [event["rows_done"] for event in events if event["event"] == "part"] == [10, 20]
    assert [event["state"] for event in events if event["event"] == "end"] == ["finished", "failed"]


def test_a_log_never_overwrites_another_file(tmp_path):
    path = write(tmp_path / "a.parquet", random_table(1))
    for log, message in [
        (path, "other than a log"),
        (tmp_path / "out/log", "inside the output"),
        ("s3://b/log", "local"),
    ]:
        with pytest.raises(db.DungeonBatchError, match=message):
            db.solve(path, tmp_path / "out", log=log)
    assert not (tmp_path / "out").exists()
