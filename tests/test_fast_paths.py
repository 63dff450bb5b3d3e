"""A fast path that is no longer taken gives right answers slowly, so only these tests would notice."""

import json
import sys

import numpy as np
import pyarrow as pa
import pytest
from support.files import random_table, read, results, write
from support.tasks import planned_task

from dungeon_batch import reference
from dungeon_batch.parquet import direct
from dungeon_batch.pipeline.task import make_parts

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


def rows_read_directly(action):
    """Run the action, and count the rows that leave the direct reader meanwhile."""
    rows = []

    def watch(frame, event, value):
        leaves = event == "return" and frame.f_code.co_filename == direct.__file__
        if leaves and isinstance(value, pa.Array) and frame.f_back.f_code.co_filename != direct.__file__:
            rows.append(len(value))

    sys.setprofile(watch)
    try:
        return action(), sum(rows)
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("encoding", TABLES)
def test_a_task_reads_ordinary_dungeons_directly_and_copies_their_chunks(tmp_path, encoding):
    path, out = write(tmp_path / "a.parquet", TABLES[encoding]), tmp_path / "out"
    with planned_task(path, out) as task:
        make_parts(task)  # compiling under a profiler is slow
        (receipt,), rows = rows_read_directly(lambda: make_parts(task))
    assert (rows, receipt.writer) == (len(GRIDS), "copy")
    assert results(read(out)) == list(map(reference.min_hp, GRIDS))
