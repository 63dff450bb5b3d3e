"""What the seal vouches for, and how it is stored."""

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.files import assert_solved, flip, parts, random_table, read, snapshot, write

import dungeon_batch as db
from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.local import LocalStore
from dungeon_batch.outputs.contents import inspect
from dungeon_batch.outputs.lock import OutputLock
from dungeon_batch.outputs.names import SEAL
from dungeon_batch.outputs.receipts import FORMAT, Input, Seal
from dungeon_batch.settings import SolveSettings


def change_a_statistic(part):
    data, top = part.read_bytes(), read(part)["min_hp"].to_numpy().max()
    flip(part, data.rindex(b"\x08" + top.tobytes()) + 1)


def test_a_changed_footer_fails_verify_and_is_never_sealed_again(solve, client, tmp_path):
    solve(random_table(9))
    change_a_statistic(parts(tmp_path / "out")[0])
    with pytest.raises(db.DungeonBatchError, match="is altered: its footer"):
        db.verify(tmp_path / "out", client=client)
    solve(tmp_path / "in")
    assert solve.summary.rows_reused == 0
    assert db.verify(tmp_path / "out", client=client).rows_checked == 9


def test_the_digests_outlast_a_failed_run(solve, tmp_path):
    solve(random_table(9))
    bad = write(tmp_path / "in/bad.parquet", {"id": [9], "dungeon": [[[1], []]]})
    with pytest.raises(db.DungeonBatchError, match="ragged"):
        solve(tmp_path / "in", on_error="fail")
    change_a_statistic(parts(tmp_path / "out")[0])
    bad.unlink()
    solve(tmp_path / "in")
    assert solve.summary.rows_reused == 0


@pytest.mark.parametrize("content", [b"my notes", b"", b"PAR1 cut short", None])
def test_somebodys_own_seal_is_never_replaced(solve, tmp_path, content):
    path = write(tmp_path / "out/seal.parquet", {"species": ["harbour seal"]})
    if content is not None:
        path.write_bytes(content)
    before = snapshot(tmp_path / "out")
    with pytest.raises(db.DungeonBatchError, match=r"seal.parquet.*did not write"):
        solve(random_table(1), overwrite=True)
    assert snapshot(tmp_path / "out") == before


def test_our_own_damaged_seal_is_made_again(solve, tmp_path):
    solve(random_table(3))
    (tmp_path / "out/seal.parquet").write_bytes(b"PAR1 cut short")
    solve(tmp_path / "in")
    assert solve.summary.rows_reused == 3
    assert_solved(tmp_path / "out", 3)


def test_a_seal_past_thrifts_limit_opens_for_us_and_for_every_reader(tmp_path):
    # 108 MB of paths.
    inputs = tuple(Input(f"/{'deep/' * 800}{k}.parquet", 1, "1", 0, id=str(k)) for k in range(27_000))
    seal = Seal(
        format=FORMAT,
        name=SEAL,
        package="",
        int96=(),
        settings=SolveSettings(),
        inputs=inputs,
        parts={},
        skipped=(),
    )
    lock = OutputLock(LocalStore(), str(tmp_path))
    with lock.announced():
        lock.seal(seal, Schema(pa.schema({"id": pa.int64()})))
    assert inspect(lock.store, lock.directory).seal == seal
    assert pq.read_table(tmp_path).column_names == pl.read_parquet(tmp_path).columns == ["id"]
    assert list(pd.read_parquet(tmp_path)) == duckdb.read_parquet(f"{tmp_path}/*.parquet").columns == ["id"]
    flip(tmp_path / SEAL, 100)
    assert inspect(lock.store, lock.directory).seal is None


def test_too_many_parts_are_refused_at_planning(tmp_path):
    with pytest.raises(db.DungeonBatchError, match=r"at most 4,000,000.*partition_size"):
        db.generate(tmp_path / "out", 10**9, partition_size=1)
    assert not (tmp_path / "out").exists()
