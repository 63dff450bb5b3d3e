"""`report` destroys nothing, and takes whatever names and values an output holds."""

import datetime as dt
import json
import os
from dataclasses import asdict
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support.files import GRIDS, parts, write

import dungeon_batch as db
from dungeon_batch.cli.console import print_json
from dungeon_batch.engine.storage.local import LocalStore
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.inputs.describe import reopen
from dungeon_batch.outputs.output import open_output
from dungeon_batch.reporting import aggregate, terminal


def test_a_page_replaces_no_data(solve, client, tmp_path):
    given = write(tmp_path / "in/a.parquet", {"dungeon": GRIDS})
    solve(given)
    db.generate(tmp_path / "other", 3, client=client)
    (tmp_path / "grids.txt").write_text("[[1]]")
    os.mkfifo(tmp_path / "pipe")
    refusals = {
        given: "an input of this output",
        parts(tmp_path / "out")[0]: "inside the output",
        tmp_path / "out/seal.parquet": "inside the output",
        parts(tmp_path / "other")[0]: "inside another output",
        tmp_path / "other/_SUCCESS": "inside another output",
        write(tmp_path / "b.parquet", {"dungeon": GRIDS}): "no HTML page",
        write(tmp_path / "parquet.html", {"dungeon": GRIDS}): "no HTML page",
        tmp_path / "grids.txt": "no HTML page",
        tmp_path / "pipe": "is a pipe",
        tmp_path / "in": "is a directory",
    }
    for number, (path, message) in enumerate(refusals.items()):
        before, link = path.stat(), tmp_path / f"link{number}.html"
        link.symlink_to(path)
        for target in (path, link):
            # Nothing listens at this address, so the refusal comes before the work.
            with pytest.raises(db.DungeonBatchError, match=message):
                db.report(tmp_path / "out", html=target, scheduler="tcp://127.0.0.1:1", wait=1)
        assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_page_replaces_a_page_or_an_empty_file(solve, client, tmp_path):
    solve({"dungeon": GRIDS})
    (tmp_path / "old.html").write_text("anything")
    (tmp_path / "page").touch()
    (tmp_path / "link").symlink_to("page")
    for name in ("old.html", "page", "link"):
        db.report(tmp_path / "out", html=tmp_path / name, client=client)
        assert "Dungeon report" in (tmp_path / name).read_text()
    assert (tmp_path / "link").is_symlink()


REPEATED_HOUR = [1_698_539_400, 1_698_543_000]  # 02:30 in Berlin, twice
ODD = {  # two values in their order, and what the report gives for them
    "": (pa.array(["a", "b"]), ["a", "b"]),
    ".a.b[0]": (pa.array([1, 2]), [1, 2]),
    "row": (pa.array([Decimal("1.5"), None]), [Decimal("1.5"), None]),
    "key0": (pa.array([-np.inf, np.nan]), [-np.inf, "NaN"]),
    "half": (pa.array(np.float16([1, 2])), [1, 2]),
    "far": (
        pa.array([0, 2**63 - 1], pa.timestamp("us")),
        [dt.datetime(1970, 1, 1), "294247-01-10T04:00:54.775807"],
    ),
    "day": (pa.array([-(10**6), 0], pa.date32()), ["-768-02-04", dt.date(1970, 1, 1)]),
    "span": (pa.array([0, 2**62], pa.duration("s")), [dt.timedelta(), f"{2**62} s"]),
    "midnight": (pa.array([0, 86_400 * 10**6], pa.time64("us")), [dt.time(), "86400000000 us"]),
    "zone": (pa.array([0, None], pa.timestamp("ms", "Mars/Olympus")), ["1970-01-01T00:00:00.000Z", None]),
    "latin": (pa.array([b"a", b"\xe9"]).view(pa.string()), ["a", "\\xe9"]),
}


def test_any_name_and_any_value_can_be_a_group(client, tmp_path, capsys):
    columns = {name: column.take([1, 0]) for name, (column, _) in ODD.items()}
    db.solve(
        write(tmp_path / "a.parquet", {"dungeon": GRIDS[:2], **columns}), tmp_path / "out", client=client
    )
    report = db.report(tmp_path / "out", by=list(ODD), name="far", html=tmp_path / "r.html", client=client)
    keys = [group["key"] for group in report.groups]
    assert keys == [{name: values[k] for name, (_, values) in ODD.items()} for k in (0, 1)]
    assert [dungeon["name"] for dungeon in report.top] == ODD["far"][1][::-1]
    assert "294247-01-10" in "".join(terminal.report(report))
    assert "294247-01-10" in (tmp_path / "r.html").read_text()
    print_json(asdict(report))
    printed = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert [group["key"]["key0"] for group in printed["groups"]] == ["-Infinity", "NaN"]


def test_times_are_grouped_and_ordered_as_instants(client, tmp_path):
    seconds = [2**50, *REPEATED_HOUR, -(2**50)]
    times = pa.array(np.multiply(seconds, 1000), pa.timestamp("ms", "Europe/Berlin"))
    db.solve(write(tmp_path / "a.parquet", {"dungeon": GRIDS, "at": times}), tmp_path / "out", client=client)
    groups = db.report(tmp_path / "out", by="at", client=client).groups
    assert [group["max"] for group in groups] == [7, 6, 1, 7]
    assert groups[0]["key"]["at"].startswith("-")
    assert [group["key"]["at"].timestamp() for group in groups[1:3]] == REPEATED_HOUR


def test_a_scan_opens_a_part_a_few_times_however_many_row_groups_it_has(solve, tmp_path):
    solve(write(tmp_path / "a.parquet", {"dungeon": ["[[-1]]"] * 50}, row_group_size=1), partition_size="1MB")
    opened = []

    class Counting(LocalStore):
        def open(self, path, size):
            opened.append(path)
            return super().open(path, size)

    class CountingStores(Stores):
        def of(self, path):
            return Counting()

    (part,) = open_output(LocalStore(), str(tmp_path / "out")).parts
    assert len(reopen(Stores(), part.file).blocks) == 50
    assert aggregate.run_here(aggregate.ReportPass(CountingStores(), [part], "")).tallies[()].sum == 100
    assert len(opened) <= 3
