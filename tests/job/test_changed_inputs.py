"""An input is known by its content, results go only when the user says so, and old ones stay until the end."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st
from support.clusters import wait_until
from support.faulty import fault
from support.files import (
    GRIDS,
    assert_solved,
    flip,
    parts,
    random_table,
    read,
    receipt,
    results,
    snapshot,
    write,
)

import dungeon_batch as db
from dungeon_batch.engine.storage.local import LocalStore
from dungeon_batch.engine.storage.versions import StretchDigest, add_digests

MIB = 2**20


def documented_digest(data):
    chunks = (xxhash.xxh3_128_intdigest(data[at : at + MIB], at // MIB) for at in range(0, len(data), MIB))
    return f"{sum(chunks) % 2**128:032x}"


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    path = tmp_path_factory.mktemp("noise") / "bytes"
    path.write_bytes(np.random.default_rng(0).bytes(3 * MIB + 5))
    return path, path.read_bytes()


@given(st.lists(st.integers(0, 3 * MIB), max_size=4), st.lists(st.integers(0, 3 * MIB), max_size=4))
def test_a_digest_is_the_same_however_the_file_is_cut_and_whatever_is_offered(noise, cuts, offers):
    (path, data), shares = noise, []
    for start, stop in zip([0, *sorted(cuts)], [*sorted(cuts), len(data)], strict=True):
        digest = StretchDigest(LocalStore(), str(path), len(data), range(start, stop))
        for at in offers:
            digest.offer(at, data[at : at + 700_000])
        shares.append(digest.finish())
    assert add_digests(shares) == documented_digest(data)


def test_the_seal_has_the_digest_of_an_input_that_many_tasks_read(solve, tmp_path):
    path = write(
        tmp_path / "a.parquet", random_table(6000, side=16), row_group_size=1000, use_dictionary=False
    )
    solve(path, partition_size=1, keep="id")
    (sealed,) = receipt(tmp_path / "out/seal.parquet")["inputs"]
    assert (len(parts(tmp_path / "out")), sealed["digest"]) == (6, documented_digest(path.read_bytes()))


@pytest.mark.parametrize("url", ["{}", "faulty://{}"])
def test_a_replacement_that_keeps_size_and_time_is_seen(solve, client, tmp_path, url):
    path = tmp_path / "a.jsonl"
    for trap in (2, 7):
        path.write_text(json.dumps({"grid": [[-trap]]}))
        os.utime(path, (1, 1))
        if trap == 7:
            with pytest.raises(db.VerificationError, match=r"stale: .*a.jsonl has changed"):
                db.verify(tmp_path / "out", client=client)
        assert results(solve(url.format(path))) == [trap + 1]
    path.touch()
    assert db.verify(tmp_path / "out", client=client).notes == []


@pytest.mark.parametrize("options", [{}, {"extras": "source", "prefix": "x_"}, {"keep": "source_file"}])
def test_a_renamed_file_keeps_its_answers_under_its_new_name(solve, client, tmp_path, options):
    np.save(old := tmp_path / "old.npy", np.full((3, 2, 2), -1))
    before = solve(old, **options)
    after = solve(new := old.rename(tmp_path / "new.npy"), **options)
    names = [name for name in after.column_names if name.endswith("source_file")]
    assert {path for name in names for path in after[name].to_pylist()} == {str(new)}
    assert (after.drop_columns(names), solve.summary.rows_reused) == (before.drop_columns(names), 3)
    assert db.verify(tmp_path / "out", client=client).rows_checked == 3


@pytest.mark.parametrize(("on_changed", "ids"), [("replace", [2]), ("keep", [0, 1, 2])])
def test_under_keep_the_user_says_what_a_changed_file_is(solve, client, tmp_path, on_changed, ids):
    solve(random_table(2))
    write(tmp_path / "in/0.parquet", random_table(1, first=2))
    with pytest.raises(db.DungeonBatchError, match=r'0.parquet.*on_changed="replace".*on_changed="keep"'):
        solve(tmp_path / "in", on_missing="keep")
    solve(tmp_path / "in", on_missing="keep", on_changed=on_changed)
    assert sorted(solve(tmp_path / "in")["id"].to_pylist()) == ids
    assert db.verify(tmp_path / "out", client=client).rows_checked == len(ids)


def as_json_lines(path, table):
    path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))


COMPACTIONS = {
    "shuffled among new rows": lambda at, old: write(
        at / "all.parquet",
        pa.concat_tables([old, random_table(900, first=5000)]).sort_by([("id", "descending")]),
    ),
    "another format": lambda at, old: as_json_lines(at / "all.jsonl", old),
    "narrower types": lambda at, old: write(
        at / "all.parquet", old.set_column(0, "ID", old["id"].cast(pa.int16()))
    ),
    "spread over files": lambda at, old: [write(at / f"all{k}.parquet", old[k::3]) for k in range(3)],
    "a few rows left out": lambda at, old: write(at / "all.parquet", old[5:]),
}


@pytest.mark.parametrize(  # JSON gives grids as text, which cannot share a column with lists
    ("compaction", "keep"),
    [
        *((name, []) for name in COMPACTIONS),
        *((name, None) for name in COMPACTIONS if name != "another format"),
    ],
)
def test_kept_rows_that_come_again_are_refused_before_anything_changes(solve, tmp_path, compaction, keep):
    solve(old := random_table(300), keep=keep)
    (tmp_path / "in/0.parquet").unlink()
    COMPACTIONS[compaction](tmp_path / "in", old)
    before = snapshot(tmp_path / "out")
    with pytest.raises(db.DungeonBatchError, match=r"0.parquet.*come again in .*all.*by-directory"):
        solve(tmp_path / "in", on_missing="keep", keep=keep)
    assert snapshot(tmp_path / "out") == before
    assert len(solve(tmp_path / "in", on_missing="by-directory", keep=keep)) == len(db.read(tmp_path / "in"))


@pytest.mark.parametrize(
    "new", [{"model": ["b"] * 4, "dungeon": GRIDS}, {"model": ["a"] * 2, "dungeon": [GRIDS[0], [[-99]]]}]
)
def test_equal_dungeons_in_other_rows_or_by_chance_are_no_doubles(solve, tmp_path, new):
    solve({"model": ["a"] * 4, "dungeon": GRIDS})
    assert len(solve(write(tmp_path / "new.parquet", new), on_missing="keep")) == 4 + len(new["model"])


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "jsonl", "json", "csv", "npy", "txt", "jsonl.gz"])
def test_a_file_of_no_bytes_is_damaged_in_every_format(solve, tmp_path, suffix):
    (path := tmp_path / f"a.{suffix}").touch()
    with pytest.raises(db.DungeonBatchError, match=r"(?s)is damaged.*skip_unreadable"):
        solve(path)


@pytest.mark.parametrize("size", [None, 1])
def test_damage_that_only_a_task_finds_costs_no_earlier_results(solve, client, tmp_path, size):
    solve(random_table(30), random_table(5, first=30), partition_size=size)
    bad = write(
        tmp_path / "in/0.parquet", random_table(40, first=100), row_group_size=20, write_page_checksum=True
    )
    flip(bad, pq.read_metadata(bad).row_group(1).column(1).data_page_offset + 150)
    write(tmp_path / "in/2.parquet", random_table(5, first=35))
    with pytest.raises(db.DungeonBatchError, match=r"0.parquet is damaged"):
        solve(tmp_path / "in", partition_size=size)
    for _ in range(2):
        solve(tmp_path / "in", partition_size=size, skip_unreadable=True)
        assert_solved(tmp_path / "out", 40)
    assert "0.parquet is damaged" in db.verify(tmp_path / "out", client=client).notes[0]


@pytest.mark.parametrize("on_missing", ["keep", "by-directory"])
@pytest.mark.parametrize("given", ["in", "in/*.parquet", "in/0.parquet"])
def test_a_night_with_everything_archived_is_a_success(solve, tmp_path, on_missing, given):
    solve(random_table(3))
    (tmp_path / "in/0.parquet").unlink()
    assert len(solve(f"{tmp_path}/{given}", on_missing=on_missing)) == 3
    for mistake, mode in [("in", "drop"), ("inn", on_missing)]:
        with pytest.raises(db.DungeonBatchError, match=r"no file to read|does not exist"):
            solve(tmp_path / mistake, on_missing=mode)


def test_a_failed_overwrite_leaves_the_old_output_whole_and_its_work_is_reused(client, tmp_path):
    own = [write(tmp_path / f"in/{k}.parquet", random_table(10, first=10 * k)) for k in range(3)]
    url, out, job = f"faulty://{tmp_path}/in", tmp_path / "out", {"partition_size": 1, "client": client}
    db.solve(url, out, **job)
    old = read(out)
    fault(own[1], "broken").touch()
    with pytest.raises(db.DungeonBatchError, match="Input/output error"):
        db.solve(url, out, extras="hash", overwrite=True, **job)
    fault(own[1], "broken").unlink()
    assert (read(out), len(db.read(out)), (out / "_SUCCESS").exists()) == (old, 30, True)
    assert db.verify(out, client=client).rows_checked == 30
    status = db.status(out)
    assert (status.state, status.rows_done, status.rows_planned) == ("stopped", 20, 30)
    assert "Input/output error" in status.reason

    given_up = shutil.copytree(out, tmp_path / "given_up")
    assert db.solve(url, given_up, **job).rows_reused == 30
    assert_solved(given_up, 30)
    assert db.solve(url, out, extras="hash", overwrite=True, **job).rows_reused == 20
    assert_solved(out, 30)


def test_parts_of_new_inputs_appear_while_replacements_wait(client, tmp_path):
    own = [write(tmp_path / f"in/{k}.parquet", random_table(10, first=10 * k)) for k in range(2)]
    url, out, job = f"faulty://{tmp_path}/in", tmp_path / "out", {"partition_size": 1, "client": client}
    db.solve(url, out, **job)
    write(own[0], random_table(4, first=100))
    own += [write(tmp_path / f"in/{k}.parquet", random_table(10, first=10 * k)) for k in (2, 3)]
    fault(own[3], "held").touch()
    with ThreadPoolExecutor() as threads:
        running = threads.submit(db.solve, url, out, **job)
        try:
            wait_until(lambda: len(parts(out)) == 3 and list(out.glob(".next-*")))
            assert read(out)["id"].to_pylist() == list(range(30))
        finally:
            fault(own[3], "held").unlink()
        running.result(timeout=60)
    assert sorted(read(out)["id"].to_pylist()) == [*range(10, 40), *range(100, 104)]


@pytest.mark.parametrize("command", ["solve", "generate"])
def test_a_part_that_no_seal_has_vouched_for_is_checked(client, tmp_path, command):
    path, out = write(tmp_path / "a.parquet", random_table(500)), tmp_path / "out"
    arguments = (path, out) if command == "solve" else (out, 500)
    options = {"client": client} | ({} if command == "solve" else {"solve": True, "size": 4})
    getattr(db, command)(*arguments, **options)
    flip(parts(out)[0], 200)
    for name in ("seal.parquet", "_SUCCESS"):
        (out / name).unlink()
    assert "damaged or altered" in getattr(db, command)(*arguments, **options).notes[0]
    assert_solved(out, 500)


def test_a_new_output_draws_its_seed_and_keeps_it(client, tmp_path):
    def generate(name, count, **options):
        return db.generate(tmp_path / name, count, size=4, client=client, **options).seed

    seed = generate("train", 10)
    assert generate("test", 10) != seed
    assert (generate("train", 20), generate("again", 20, seed=seed)) == (seed, seed)
    assert read(tmp_path / "again") == read(tmp_path / "train") != read(tmp_path / "test")
    assert generate("train", 20, solve=True, overwrite=True) == seed


def day(tmp_path, name, first, rows=20):
    return write(tmp_path / "in" / name, random_table(rows, first))


def test_a_run_between_a_compaction_and_the_deletion_of_its_originals_leaves_no_doubles(solve, tmp_path):
    originals = [day(tmp_path, f"{k}.parquet", 100 * k) for k in range(3)]
    write(tmp_path / "in/all.parquet", pa.concat_tables(map(pq.read_table, originals)))
    assert len(solve(tmp_path / "in", on_missing="keep")) == 120
    for path in originals:
        path.unlink()
    with pytest.raises(db.DungeonBatchError, match=r"0.parquet.*come again in .*all.parquet.*forget"):
        solve(tmp_path / "in", on_missing="keep")
    assert len(solve(tmp_path / "in", on_missing="keep", forget=tmp_path / "in")) == 60


def test_of_two_identical_files_one_may_be_archived(client, tmp_path):
    first = day(tmp_path, "a.parquet", 0)
    (tmp_path / "in/b.parquet").write_bytes(first.read_bytes())
    db.solve(tmp_path / "in", tmp_path / "out", client=client, quiet=True)
    first.unlink()
    done = db.solve(tmp_path / "in", tmp_path / "out", on_missing="keep", client=client, quiet=True)
    assert done.rows == 40
    assert "a.parquet was identical to" in " ".join(done.notes)


def test_rows_with_the_same_ids_and_grids_are_asked_about_whatever_else_differs(solve, tmp_path):
    rows = {"id": [1, 2, 3, 4], "dungeon": GRIDS}
    solve(rows | {"loaded": ["monday"] * 4})
    again = write(tmp_path / "again.parquet", rows | {"loaded": ["friday"] * 4})
    with pytest.raises(db.DungeonBatchError, match=r"come again in .*allow_doubles"):
        solve(again, on_missing="keep")
    assert len(solve(again, on_missing="keep", allow_doubles=True)) == 8
    assert len(solve(again, on_missing="keep")) == 8


@pytest.mark.parametrize("on_missing", ["keep", "by-directory"])
def test_an_archived_day_that_comes_back_compacted_can_replace_its_own_results(solve, tmp_path, on_missing):
    files = [
        day(tmp_path, name, 100 * k) for k, name in enumerate(["1/a.parquet", "1/b.parquet", "2/a.parquet"])
    ]
    compacted = pa.concat_tables(map(pq.read_table, files[:2]))
    solve(tmp_path / "in")
    for path in files:
        path.unlink()
    solve(tmp_path / "in", on_missing=on_missing)
    write(tmp_path / "in/1/a.parquet", compacted)
    with pytest.raises(db.DungeonBatchError, match=r"come again.*forget=") as refusal:
        solve(tmp_path / "in", on_missing=on_missing, on_changed="replace")
    assert "by-directory" not in str(refusal.value).replace(str(tmp_path), "")
    for _ in range(2):
        found = solve(tmp_path / "in", on_missing=on_missing, forget=tmp_path / "in/1")
        assert sorted(found["id"].to_pylist()) == [*range(20), *range(100, 120), *range(200, 220)]


def test_an_archived_input_whose_part_is_lost_can_be_forgotten_alone(solve, tmp_path):
    lost, archived = day(tmp_path, "a.parquet", 0), day(tmp_path, "b.parquet", 100)
    solve(tmp_path / "in", partition_size=1)
    lost.unlink(), archived.unlink(), parts(tmp_path / "out")[0].unlink()
    with pytest.raises(db.DungeonBatchError, match=r"rows of .*a.parquet.*forget="):
        solve(tmp_path / "in", on_missing="keep")
    assert solve(tmp_path / "in", on_missing="keep", forget=lost)["id"].to_pylist() == [*range(100, 120)]


def test_by_directory_keeps_an_archived_day_when_the_seal_is_lost(solve, tmp_path):
    archived = day(tmp_path, "1/a.parquet", 0)
    solve(tmp_path / "in")
    archived.unlink()
    solve(tmp_path / "in", on_missing="by-directory")
    day(tmp_path, "1/late.parquet", 100)
    solve(tmp_path / "in", on_missing="by-directory")
    (tmp_path / "out/seal.parquet").unlink()
    assert len(solve(tmp_path / "in", on_missing="by-directory")) == 40


def test_by_directory_takes_no_file_for_gone_that_is_only_not_named(solve, tmp_path):
    unnamed, named = day(tmp_path, "a.parquet", 0), day(tmp_path, "b.parquet", 100)
    solve(tmp_path / "in")
    assert len(solve(named, on_missing="by-directory")) == 40
    unnamed.unlink()
    assert len(solve(named, on_missing="by-directory")) == 20


def test_rejects_that_a_failed_run_left_count_as_new_in_its_retry(solve, tmp_path):
    day(tmp_path, "old.parquet", 0, rows=1000)
    solve(tmp_path / "in")
    write(
        tmp_path / "in/bad.parquet",
        random_table(3).set_column(
            1, "dungeon", pa.array([None, None, [[1]]], random_table(1)["dungeon"].type)
        ),
    )
    (damaged := tmp_path / "in/empty.parquet").touch()
    with pytest.raises(db.DungeonBatchError, match=r"empty.parquet"):
        solve(tmp_path / "in", max_reject_share=0.01)
    damaged.unlink()
    with pytest.raises(db.DungeonBatchError, match="2 of the 3 new rows"):
        solve(tmp_path / "in", max_reject_share=0.01)


def test_a_dry_run_gives_no_seed_that_the_real_run_would_not_use(client, tmp_path):
    options = {"output": tmp_path / "out", "count": 3, "client": client, "quiet": True}
    assert db.generate(**options, dry_run=True).seed is None
    assert db.generate(**options).seed == db.generate(**options, dry_run=True).seed


def test_no_advice_removes_results_that_are_not_doubled(solve, tmp_path):
    compacted, archived = day(tmp_path, "1/a.parquet", 0), day(tmp_path, "2/a.parquet", 100)
    day(tmp_path, "2/b.parquet", 200)
    solve(tmp_path / "in")
    write(tmp_path / "in/1/all.parquet", pq.read_table(compacted), compression="zstd")
    compacted.unlink(), archived.unlink()
    with pytest.raises(db.DungeonBatchError, match="come again") as refusal:
        solve(tmp_path / "in", on_missing="keep")
    assert "by-directory" not in str(refusal.value)
    assert len(solve(tmp_path / "in", on_missing="keep", forget=compacted)) == 60


def test_the_advice_to_forget_names_earlier_files_of_that_name(solve, tmp_path):
    solve(day(tmp_path, "a.parquet", 0))
    solve(second := day(tmp_path, "a.parquet", 100), on_changed="keep")
    write(tmp_path / "in/all.parquet", pq.read_table(second), compression="zstd")
    second.unlink()
    with pytest.raises(db.DungeonBatchError, match="also removes those of 1 earlier file of that name"):
        solve(tmp_path / "in", on_missing="keep")


@pytest.mark.parametrize("left", ["\n", "id,grid\n"])
def test_a_text_file_that_has_lost_its_rows_costs_its_results_only_on_request(solve, tmp_path, left):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f'id,grid\n{name},"[[-1]]"\n')
    files = tmp_path / "a.csv", tmp_path / "b.csv"
    solve(*files)
    files[0].write_text(left)
    with pytest.raises(db.DungeonBatchError, match=r"a\.csv, which now has no rows"):
        solve(*files, skip_unreadable=True)
    assert len(read(tmp_path / "out")) == 2
    assert solve(*files, on_changed="replace")["id"].to_pylist() == ["b"]


def test_a_compaction_is_noticed_although_pandas_numbers_its_rows_anew(solve, tmp_path):
    frames = [pd.DataFrame({"grid": [[[-k, -first]] for k in range(9)]}) for first in (1, 2)]
    for name, frame in zip("ab", frames, strict=True):
        frame.to_csv(tmp_path / f"{name}.csv")
    solve(tmp_path / "a.csv", tmp_path / "b.csv")
    pd.concat(frames).sample(frac=1, random_state=0, ignore_index=True).to_csv(tmp_path / "all.csv")
    with pytest.raises(db.DungeonBatchError, match=r"a\.csv, .*b\.csv.*come again in"):
        solve(tmp_path / "all.csv", on_missing="keep")


def test_a_file_of_no_rows_is_no_compaction(solve, tmp_path):
    solve(archived := day(tmp_path, "a.parquet", 0))
    write(tmp_path / "in/all.parquet", pq.read_table(archived)[:0])
    archived.unlink()
    assert len(solve(tmp_path / "in", on_missing="by-directory")) == 20


@pytest.mark.parametrize(("is_correction", "rows"), [(True, 20), (False, 40)])
def test_under_keep_the_user_says_what_a_file_of_an_archived_name_is(solve, tmp_path, is_correction, rows):
    solve(path := day(tmp_path, "a.parquet", 0))
    path.unlink()
    solve(tmp_path / "in", on_missing="keep")
    day(tmp_path, "a.parquet", 100)
    with pytest.raises(db.DungeonBatchError, match="that name now has other content"):
        solve(path, on_missing="keep")
    answer = {"forget": path} if is_correction else {"on_changed": "keep"}
    assert len(solve(path, on_missing="keep", **answer)) == len(solve(path, on_missing="keep")) == rows


def test_forgetting_a_directory_spares_a_damaged_file_and_says_that_it_did_nothing(solve, tmp_path):
    solve(damaged := day(tmp_path, "a.parquet", 0), day(tmp_path, "b.parquet", 100))
    damaged.write_bytes(b"")
    assert len(solve(tmp_path / "in", forget=tmp_path / "in", skip_unreadable=True)) == 40
    assert "Nothing to forget" in " ".join(solve.summary.notes)


def test_a_dropped_column_is_not_looked_for_when_every_file_is_skipped(solve, tmp_path):
    solve(day(tmp_path, "a.parquet", 0))
    (tmp_path / "in/a.parquet").rename(damaged := tmp_path / "in/b.parquet")
    damaged.write_bytes(b"")
    assert len(solve(damaged, drop="dungeon", on_missing="drop", overwrite=True, skip_unreadable=True)) == 0
