"""A fast path that is no longer taken gives right answers slowly, so only these tests would notice."""

import json
import logging

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from fsspec.implementations.local import LocalFileSystem
from support.files import flip, parts, random_table, read, results, write
from support.tasks import planned_task

import dungeon_batch as db
from dungeon_batch.engine.parquet import reader
from dungeon_batch.engine.parquet.footer import read_footer
from dungeon_batch.engine.storage.local import LocalStore
from dungeon_batch.job.task import make_parts
from dungeon_batch.verification.reference import plain_dp

GRIDS = random_table(1500, side=12)["dungeon"].to_pylist()
TABLES = {
    "nested": {"dungeon": GRIDS},
    "json": {"dungeon": list(map(json.dumps, GRIDS))},
    "packed": {
        "dungeon": [np.array(grid, "<i2").tobytes() for grid in GRIDS],
        "rows": [12] * len(GRIDS),
        "cols": [12] * len(GRIDS),
        "cell_type": ["int16"] * len(GRIDS),
    },
}


@pytest.fixture
def rows_read_directly(caplog):
    """A function that returns how many rows the direct reader has read in this process, by the reader's log."""
    caplog.set_level(logging.DEBUG, reader.__name__)
    return lambda: sum(record.args["rows"] for record in caplog.records if record.name == reader.__name__)


@pytest.mark.parametrize("encoding", TABLES)
def test_a_task_reads_ordinary_dungeons_directly_and_copies_their_chunks(
    tmp_path, encoding, rows_read_directly
):
    path, out = write(tmp_path / "a.parquet", TABLES[encoding]), tmp_path / "out"
    with planned_task(path, out) as task:
        (outcome,) = make_parts(task)
    assert (rows_read_directly(), outcome.part.receipt.writer) == (len(GRIDS), "copy")
    assert results(read(out)) == list(map(plain_dp.min_hp, GRIDS))


def large_input(path, encoding="json"):
    """Two row groups of several pages each, and a column after the dungeons."""
    table = pa.table({"id": range(len(GRIDS)), **TABLES[encoding], "note": ["a", "b"] * (len(GRIDS) // 2)})
    table = pa.concat_tables([table] * 8).combine_chunks()
    return write(path, table, row_group_size=len(table) // 2, use_dictionary=False, compression="none")


class Counted(LocalFileSystem):
    protocol, fetched = "counted", 0

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("counted://"))

    def cat_file(self, path, start=None, end=None, **_):
        data = super().cat_file(path, start, end)
        Counted.fetched += len(data)
        return data


@pytest.mark.parametrize("options", [{}, {"keep": ("note",)}])
def test_a_task_fetches_each_byte_of_a_remote_input_once(tmp_path, options):
    fsspec.register_implementation("counted", Counted, clobber=True)
    path = large_input(tmp_path / "a.parquet")
    with planned_task(f"counted://{path}", tmp_path / "out", **options) as task:
        Counted.fetched = 0
        make_parts(task)
    # The footer comes on top, and the rest of the MiB in which a partition ends, for the digest.
    assert 1 < Counted.fetched / path.stat().st_size < 1.15
    assert results(read(tmp_path / "out")) == list(map(plain_dp.min_hp, GRIDS)) * 8


@pytest.mark.parametrize(
    ("job", "column"),
    [
        (lambda at, **run: db.generate(at / "out", 16_000, **run), "dungeon"),
        (lambda at, **run: db.generate(at / "out", 16_000, encoding="packed", **run), "dungeon"),
        (lambda at, **run: db.solve(at / "a.parquet", at / "out", extras="table", **run), "need"),
        (lambda at, **run: db.solve(at / "a.npy", at / "out", **run), "dungeon"),
    ],
)
def test_large_columns_of_grids_get_our_own_pages(tmp_path, client, job, column):
    write(tmp_path / "a.parquet", TABLES["nested"])
    np.save(tmp_path / "a.npy", GRIDS)
    job(tmp_path, client=client, partition_size=2**27)
    (part,) = parts(tmp_path / "out")
    footer = read_footer(LocalStore(), str(part), part.stat().st_size)
    (leaf,) = footer.leaves[column]
    # pyarrow writes encoding_stats, and our own encoder does not.
    assert footer.stated.row_groups[0].columns[leaf.number].meta_data.encoding_stats is None
    assert db.verify(tmp_path / "out", all=True, client=client).rows_checked


def test_a_dask_frame_decodes_and_solves_only_what_a_computation_needs(tmp_path, rows_read_directly):
    path = write(
        tmp_path / "a.parquet", {"id": range(len(GRIDS)), **TABLES["nested"]}, write_page_checksum=True
    )
    solved = db.solve_frame(db.read(path), on_error="fail")
    mean = solved["min_hp"].mean
    expected = np.mean(list(map(plain_dp.min_hp, GRIDS)))
    before = rows_read_directly()
    assert mean().compute() == expected
    assert rows_read_directly() - before == len(GRIDS)

    flip(path, path.stat().st_size // 2)  # now whatever decodes a grid fails
    frame = db.read(path)
    for lazy in (frame, db.solve_frame(frame), db.solve_frame(frame.assign(other=1))):
        assert (len(lazy), lazy["id"].sum().compute()) == (len(GRIDS), sum(range(len(GRIDS))))
        with pytest.raises(db.DungeonBatchError, match="damaged"):
            lazy.compute()
    assert len(db.read(path, filters=[("id", "<", 7)])) == 7
