"""Random histories of a landing zone, against a small model of which rows the output should hold."""

import json
import os
import shutil
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.clusters import threaded_cluster

import dungeon_batch as db

JOBS = [
    {},
    {"extras": "source"},
    {"extras": "hash"},
    {"drop": "dungeon"},
    {"drop": "dungeon", "extras": "source"},
    {"partition_by": "day"},
    {"partition_by": "day", "drop": "dungeon"},
]
picks = st.integers(0, 99)


@dataclass(frozen=True)
class Results:
    """The results of one file. A row is an id and the depth of its one trap, so its answer is one more."""

    path: Path
    rows: tuple[tuple[int, int], ...]
    archived: bool = False

    @property
    def day(self):
        return self.path.parent.parent.name.removeprefix("day=")

    @property
    def content(self):
        return {(*row, self.day) for row in self.rows}


class Refused(Exception):
    pass


def expected_after(held, files, damaged, on_missing, on_changed):
    """Return the results of the files that are there, and those that are kept. This is the model."""
    present = [Results(path, rows) for path, rows in files.items() if path not in damaged]
    arrivals = {new.path for new in present if all(old.content != new.content for old in held)}
    kept = []
    for old in held:
        if any(old.content == new.content for new in present):
            continue
        if old.path in damaged:
            kept.append(old)
        elif old.path in files and not old.archived:
            if on_changed is None and on_missing == "keep":
                raise Refused
            kept += [replace(old, archived=True)] * (on_changed == "keep")
        elif ((on_missing, on_changed) == ("keep", None) and old.path in arrivals) or (
            on_missing == "refuse" and old.path not in files
        ):
            raise Refused
        elif on_missing == "drop":
            kept += [old] * (on_changed == "keep" and old.path in files)
        elif on_missing == "by-directory" and any(path.parent == old.path.parent for path in damaged):
            kept.append(old)
        elif (
            on_missing != "by-directory"
            or old.archived
            or all(new.path.parent != old.path.parent for new in present)
        ):
            kept.append(replace(old, archived=True))
    if any(old.content <= new.content for old in kept for new in present):
        raise Refused
    return present, kept


class Watcher:
    """Follows a run's changes to its output, and copies the output as a kill before the nth would leave it."""

    current = None

    def __init__(self, out, kill_at):
        self.out, self.left, self.lock = out, kill_at, threading.RLock()
        self.began = self.committed = self.killed = self.busy = False

    @staticmethod
    def hook(event, arguments):
        if (self := Watcher.current) and event in ("os.rename", "os.remove"):
            with self.lock:
                self.see(Path(os.fsdecode(arguments[0])), Path(os.fsdecode(arguments[event == "os.rename"])))

    def see(self, source, target):
        is_change = self.out in target.parents and not target.name.startswith((".progress", ".draft", ".run"))
        if not is_change or self.killed or self.busy:
            return
        if self.left == 0:
            self.busy = self.killed = True
            shutil.copytree(self.out, self.out.with_name("killed"), ignore=shutil.ignore_patterns(".draft*"))
        elif source != target and target.name == ".unfinished":
            self.began = True
            self.committed |= json.loads(source.read_text()).get("swapping", False)
        elif source != target and target.name == "seal.parquet":
            self.committed = True
        self.left -= 1


sys.addaudithook(Watcher.hook)


class LandingZone(RuleBasedStateMachine):
    def __init__(self, client):
        super().__init__()
        self.client, self.root = client, Path(tempfile.mkdtemp()).resolve()
        self.out, self.numbers = self.root / "out", count(1000)
        self.files, self.damaged, self.archive = {}, set(), []
        self.held, self.job = [], {}

    def teardown(self):
        shutil.rmtree(self.root)

    @initialize(
        suffix=st.sampled_from([".parquet", ".parquet", ".jsonl"]), job=st.sampled_from(JOBS), size=picks
    )
    def begin(self, suffix, job, size):
        self.suffix, self.job = suffix, job
        for place in (0, 4, 2):
            self.add(place, 3)
        self.run("refuse", None, size, False, None, None, False)

    def free_path(self, pick):
        paths = [
            self.root / f"in/day={day}/{folder}/{name}{self.suffix}"
            for name in "abcdefghijklmnopqrstuvwxyz"
            for day in "12"
            for folder in "xy"
        ]
        return [path for path in paths if path not in self.files][pick % 8]

    def sound(self, pick=None):
        paths = sorted(self.files.keys() - self.damaged)
        return paths if pick is None else paths[pick % len(paths)]

    def write(self, path, rows):
        path.parent.mkdir(parents=True, exist_ok=True)
        records = [{"id": id, "dungeon": [[-depth, 1]]} for id, depth in rows]
        if self.suffix == ".jsonl":
            path.write_text("".join(json.dumps(record) + "\n" for record in records))
        else:
            pq.write_table(pa.Table.from_pylist(records), path, row_group_size=2, compression="none")
        self.files[path] = tuple(rows)
        self.damaged.discard(path)

    def move(self, old, new):
        new.parent.mkdir(parents=True, exist_ok=True)
        self.files[old.rename(new)] = self.files.pop(old)

    @rule(place=picks, rows=st.integers(1, 5))
    def add(self, place, rows):
        self.write(self.free_path(place), [(next(self.numbers), next(self.numbers)) for _ in range(rows)])

    @precondition(lambda self: self.sound())
    @rule(pick=picks)
    def rewrite_with_the_same_size_and_mtime(self, pick):
        before = (path := self.sound(pick)).stat()
        self.write(path, [(id, next(self.numbers)) for id, _ in self.files[path]])
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert path.stat().st_size == before.st_size

    @precondition(lambda self: self.sound())
    @rule(pick=picks, place=picks)
    def rename(self, pick, place):
        self.move(self.sound(pick), self.free_path(place))

    @precondition(lambda self: len(self.sound()) > 1)
    @rule(pick=picks)
    def swap(self, pick):
        one, other, aside = self.sound(pick), self.sound(pick + 1), self.root / "aside"
        for old, new in [(one, aside), (other, one), (aside, other)]:
            self.move(old, new)

    @precondition(lambda self: self.sound())
    @rule(pick=picks)
    def touch(self, pick):
        self.sound(pick).touch()

    @precondition(lambda self: self.sound())
    @rule(pick=picks, new_rows=st.integers(0, 2), under_old_name=st.booleans())
    def compact(self, pick, new_rows, under_old_name):
        paths = [path for path in self.sound() if path.parent == self.sound(pick).parent]
        target = paths[0] if under_old_name else paths[0].with_stem(f"all{next(self.numbers)}")
        rows = [row for path in reversed(paths) for row in self.files.pop(path)]
        list(map(os.remove, paths))
        self.write(target, rows + [(next(self.numbers), next(self.numbers)) for _ in range(new_rows)])

    @precondition(lambda self: self.sound())
    @rule(pick=picks, whole_directory=st.booleans())
    def archive_files(self, pick, whole_directory):
        chosen = self.sound(pick)
        for path in self.sound():
            if path == chosen or (whole_directory and path.parent == chosen.parent):
                self.archive.append((path, self.files.pop(path)))
                path.unlink()

    @precondition(lambda self: self.archive)
    @rule(pick=picks)
    def come_back(self, pick):
        path, rows = self.archive.pop(pick % len(self.archive))
        self.write(path.with_stem(f"back{next(self.numbers)}") if path in self.files else path, rows)

    @precondition(lambda self: self.sound())
    @rule(pick=picks, size=st.sampled_from([0, 40]))
    def damage(self, pick, size):
        self.damaged.add(path := self.sound(pick))
        os.truncate(path, size if self.suffix == ".parquet" else 0)

    @precondition(lambda self: self.damaged)
    @rule()
    def repair(self):
        self.write(min(self.damaged), self.files[min(self.damaged)])

    def visible(self):
        """Return, in order, the rows that a reader of every Parquet file in the output would find."""
        rows = []
        for part in self.out.rglob("*.parquet"):
            keys = dict(name.split("=") for name in part.relative_to(self.out).parts[:-1])
            rows += [row | keys for row in pq.read_table(part, partitioning=None).to_pylist()]
        return sorted(rows, key=lambda row: (row["id"], row["min_hp"], row["day"]))

    def assert_holds(self, results):
        found = [(row["id"], row["min_hp"] - 1, row["day"]) for row in self.visible()]
        assert found == sorted(row for each in results for row in each.content)

    def predict(self, job, overwrite, on_missing, on_changed):
        present, kept = expected_after(self.held, self.files, self.damaged, on_missing, on_changed)
        if not self.files and on_missing in ("refuse", "drop"):
            raise Refused
        if job != self.job and not overwrite:
            raise Refused
        needs_dungeons = "drop" not in job or job.get("extras") != self.job.get("extras")
        if kept and "drop" in self.job and needs_dungeons:
            raise Refused
        return present, kept

    runs = {  # noqa: RUF012
        "on_missing": st.sampled_from(["keep", "by-directory", "drop", "refuse"]),
        "on_changed": st.sampled_from([None, "replace", "keep"]),
        "size": picks,
        "skip": st.booleans(),
    }

    @rule(**runs)
    def run_again(self, on_missing, on_changed, size, skip):
        self.run(on_missing, on_changed, size, skip, None, None, False)

    @rule(**runs, job=st.sampled_from(JOBS), overwrite=st.sampled_from([True, True, False]))
    def change_settings(self, on_missing, on_changed, size, skip, job, overwrite):
        self.run(on_missing, on_changed, size, skip, job, None, overwrite)

    @rule(**runs, job=st.none() | st.sampled_from(JOBS), kill_at=st.integers(0, 14))
    def kill(self, on_missing, on_changed, size, skip, job, kill_at):
        self.run(on_missing, on_changed, size, skip, job, kill_at, job is not None)

    def run(self, on_missing, on_changed, size, skip, job, kill_at, overwrite):
        if not self.held and not self.sound():
            return
        job, overwrite = self.job if job is None else job, overwrite or not self.held
        options = job | {"on_missing": on_missing, "on_changed": on_changed, "overwrite": overwrite}
        options |= {
            "skip_unreadable": skip,
            "partition_size": [None, 1, 1500][size % 3],
            "client": self.client,
        }
        expected, summary, was_finished = None, None, (self.out / "_SUCCESS").exists()
        with suppress(Refused):
            expected = self.predict(job, overwrite, on_missing, on_changed)
        Watcher.current = watcher = Watcher(self.out, -1 if kill_at is None else kill_at)
        try:
            summary = db.solve(self.root / "in", self.out, quiet=True, **options)
        except db.DungeonBatchError:
            if expected and (skip or not self.damaged):
                raise
        finally:
            Watcher.current = None
        assert not summary or (expected and (skip or not self.damaged))

        if watcher.killed:
            shutil.rmtree(self.out)
            self.out.with_name("killed").rename(self.out)
            rows = [(row["id"], row["min_hp"], row["day"]) for row in self.visible()]
            assert len(rows) == len(set(rows))
            if summary and (watcher.committed or not self.after_stop(*expected, watcher, job)):
                summary = db.solve(self.root / "in", self.out, quiet=True, **options)
            elif summary:
                return
        if summary:
            self.after_success(*expected, job, options)
        elif watcher.began and not watcher.killed and not expected:
            self.after_stop(
                *expected_after(self.held, self.files, self.damaged, on_missing, on_changed), watcher, job
            )
        elif expected and not self.after_stop(*expected, watcher, job):
            self.finish_without_the_damaged(options, job, expected)
        else:
            self.assert_holds(self.held)
        if not summary and job != self.job and self.held and was_finished:
            assert len(db.read(self.out)) == len(self.visible())

    def finish_without_the_damaged(self, options, job, expected):
        options |= {"skip_unreadable": True}
        db.solve(self.root / "in", self.out, quiet=True, **options)
        self.after_success(*expected, job, options)

    def after_stop(self, present, kept, watcher, job):
        """Check that every earlier result is there. Return False if the run has also left a piece of a new file."""
        if watcher.began:  # it has recorded where the files are now, and which are archived
            now = {frozenset(each.content): each for each in present}
            now |= {frozenset(each.content): each for each in kept if each.path not in self.files}
            self.held = [now.get(frozenset(old.content), old) for old in self.held]
        new = {(row["id"], row["min_hp"] - 1, row["day"]) for row in self.visible()}
        new -= {row for old in self.held for row in old.content}
        arrived = [each for each in present if each.content & new]
        if any(each.content - new for each in arrived):
            return False
        self.job = job if arrived else self.job
        self.held += arrived
        self.assert_holds(self.held)
        return True

    def after_success(self, present, kept, job, options):
        self.held, self.job = present + kept, job
        self.assert_holds(self.held)
        if job.get("extras") == "source":
            places = {
                (id, depth + 1, each.day): (str(each.path), row)
                for each in self.held
                for row, (id, depth) in enumerate(each.rows)
            }
            for row in self.visible():
                assert (row["source_file"], row["source_row"]) == places[row["id"], row["min_hp"], row["day"]]
        assert [path.name for path in self.out.glob(".*")] == []
        db.verify(self.out, quiet=True, client=self.client)
        if self.held:
            states = {path: path.stat().st_ctime_ns for path in self.out.rglob("*")}
            db.solve(
                self.root / "in",
                self.out,
                quiet=True,
                **options | {"client": None, "scheduler": "tcp://127.0.0.1:1"},
            )
            assert {path: path.stat().st_ctime_ns for path in self.out.rglob("*")} == states


@pytest.fixture(scope="module")
def own_client():
    """A client of one worker thread, so that a history changes its output in the same order each time."""
    with threaded_cluster(1) as (_, client):
        yield client


@pytest.mark.hypothesis
def test_no_history_loses_doubles_or_keeps_stale_results(own_client):
    examples = 400 if settings.default.max_examples > 1000 else 8
    histories = settings(max_examples=int(os.environ.get("HISTORIES", examples)), stateful_step_count=30)
    run_state_machine_as_test(lambda: LandingZone(own_client), settings=histories)
