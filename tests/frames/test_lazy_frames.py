"""Whatever Dask's optimizer does with a solved frame, each answer stays beside its dungeon."""

import dask.dataframe as dd
import pandas as pd
import pytest
from support.files import random_table, write

import dungeon_batch as db

GRIDS = random_table(300, side=4)["dungeon"].to_pylist()
KINDS = pd.DataFrame({"kind": range(5), "bonus": range(5)})
SOURCES = {
    "read": db.read,
    "read_parquet": dd.read_parquet,
    "arrow filesystem": lambda path: dd.read_parquet(path, filesystem="arrow", dtype_backend="pyarrow"),
}
STEPS = {
    "none": lambda frame: frame,
    "filter": lambda frame: frame[frame["kind"] > 2],
    "repartition": lambda frame: frame.repartition(partition_size="60kB"),
    "merge": lambda frame: frame.merge(
        dd.from_pandas(KINDS.astype(frame["kind"].dtype), 2), on="kind", broadcast=False
    ),
    "set_index": lambda frame: frame.set_index("kind"),
    "concat": lambda frame: dd.concat([frame, frame[frame["kind"] == 1]]),
    "nlargest": lambda frame: frame.nlargest(20, "id"),
    "solve": lambda frame: db.solve_frame(frame, prefix="first_"),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lazy")
    for first in range(0, len(GRIDS), 50):
        ids = range(first, first + 50)
        columns = {"id": ids, "dungeon": GRIDS[first : ids.stop], "kind": [id % 7 for id in ids]}
        # Dask reads more files in a task when it can leave out a large column.
        write(
            directory / f"{first}.parquet",
            {**columns, "note": [f"{id:0600}" for id in ids]},
            compression="none",
        )
    return directory


def pairs(frame):
    return sorted(zip(frame["id"], frame["min_hp"], strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("source", SOURCES)
def test_a_lazy_frame_gives_what_the_computed_one_gives(files, source, step):
    frame = STEPS[step](SOURCES[source](files))
    lazy, eager = db.solve_frame(frame), db.solve_frame(frame.compute(scheduler="sync"))
    assert pairs(lazy[["min_hp", "id"]].compute(scheduler="sync")) == pairs(eager)
    assert lazy["min_hp"].sum().compute(scheduler="sync") == eager["min_hp"].sum()
    assert lazy["id"].sum().compute(scheduler="sync") == eager["id"].sum()
    assert len(lazy) == len(lazy["min_hp"]) == len(eager)
