"""Read, solve, take an ordinary step and write: plain pandas and Dask must open the files."""

import datetime as dt
import json
import subprocess
import sys
from decimal import Decimal

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dungeon_batch as db
from dungeon_batch.verification.reference import plain_dp

STACK = np.random.default_rng(0).integers(-20, 10, (12, 2, 3))
GRIDS, IDS = STACK.tolist(), list(range(len(STACK)))
ANSWERS = list(map(plain_dp.min_hp, GRIDS))
SHAPE = {"rows": [2] * len(IDS), "cols": [3] * len(IDS)}
FLAT = STACK.reshape(len(IDS), -1).tolist()
LAYOUTS = {
    "nested": {"grid": GRIDS},
    "large": {"grid": pa.array(GRIDS, pa.large_list(pa.large_list(pa.int16())))},
    "fixed": {"grid": pa.array(GRIDS, pa.list_(pa.list_(pa.int32(), 3), 2))},
    "flat": {"grid": FLAT, **SHAPE},
    "text": {"grid": list(map(str, GRIDS))},
    "bytes": {"grid": [grid.astype("i1").tobytes() for grid in STACK], **SHAPE, "cell_type": ["int8"] * 12},
    "struct": {"grid": [{"cells": cells, "rows": 2, "cols": 3} for cells in FLAT]},
}
OTHERS = {
    "id": IDS,
    "tags": [None if id % 6 == 1 else ["a"] * (id % 3) for id in IDS],
    "owner": [{"name": f"n{id}", "keys": [id]} for id in IDS],
    "price": [Decimal(f"1.{id:02}") for id in IDS],
    "day": [dt.date(2026, 1, id + 1) for id in IDS],
    "digest": [bytes([0, id]) for id in IDS],
}
WRITERS = {
    "pyarrow": pq.write_table,
    "pandas": lambda table, path: table.to_pandas().to_parquet(path),
    "polars": lambda table, path: pl.DataFrame(table).write_parquet(path),
    "duckdb": lambda table, path: duckdb.from_arrow(table).write_parquet(str(path)),
}
SOURCES = {
    "read": db.read,
    "read_parquet": dd.read_parquet,
    "arrow dtypes": lambda path: dd.read_parquet(path, dtype_backend="pyarrow"),
    "arrow filesystem": lambda path: dd.read_parquet(str(path), filesystem="arrow"),
    "from_pandas": lambda path: dd.from_pandas(pd.read_parquet(path), 2),
    "persisted": lambda path: dd.read_parquet(path).persist(),
}
HARD = [id for id in IDS if ANSWERS[id] > 20]
NAMES = pd.DataFrame({"id": IDS, "name": list("abcdefghijkl")})
STEPS = {  # each with the ids that it leaves
    "filter": (lambda frame: frame[frame["min_hp"] > 20], HARD),
    "empty partition": (lambda frame: frame[frame["id"] > 8], IDS[9:]),
    "assign": (lambda frame: frame.assign(twice=frame["min_hp"] * 2), IDS),
    "merge": (lambda frame: frame.merge(dd.from_pandas(NAMES, 3), on="id", broadcast=False), IDS),
    "merge with pandas": (lambda frame: frame.merge(NAMES[:5], on="id"), IDS[:5]),
    "sort": (lambda frame: frame.sort_values("min_hp"), IDS),
    "set_index": (lambda frame: frame.set_index("min_hp").reset_index(), IDS),
    "repartition": (lambda frame: frame.repartition(npartitions=1).repartition(npartitions=3), IDS),
    "persist": (lambda frame: frame.persist(), IDS),
    "concat": (lambda frame: dd.concat([frame, frame[frame["min_hp"] > 20]]), sorted(IDS + HARD)),
    "drop_duplicates": (lambda frame: dd.concat([frame, frame]).drop_duplicates("id"), IDS),
    "map_partitions": (lambda frame: frame.map_partitions(pd.DataFrame.assign, one=1), IDS),
}
OPEN = """
import json, pathlib, sys
import dask.dataframe as dd, pandas as pd

def plain(value):
    return value.tolist() if hasattr(value, "tolist") else str(value)

found = {}
for path in pathlib.Path(sys.argv[1]).iterdir():
    frames = pd.read_parquet(path), dd.read_parquet(path).compute()
    found[path.name] = [frame.sort_values("id").to_dict("list") for frame in frames]
assert "dungeon_batch" not in sys.modules
print(json.dumps(found, default=plain))
"""


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    if request.param == "threads":
        settings = {"scheduler": "threads"}
    else:
        settings = {"scheduler": request.getfixturevalue("client"), "dataframe.shuffle.method": "p2p"}
    with dask.config.set(settings):
        yield


def written(directory, layout="nested", writer="pyarrow"):
    table = pa.table(LAYOUTS[layout] | OTHERS)
    directory.mkdir(parents=True)
    for first in (0, 6):
        WRITERS[writer](table[first : first + 6], directory / f"{first}.parquet")
    return directory


def check(directory, expected):
    """Open each output in another process, and compare it with its layout and its ids."""
    done = subprocess.run([sys.executable, "-c", OPEN, directory], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found.keys() == expected.keys()
    for name, (layout, ids) in expected.items():
        table = pa.table(LAYOUTS[layout] | OTHERS | {"min_hp": ANSWERS}).take(ids)
        wanted = json.loads(json.dumps(table.to_pydict(), default=str))
        for columns in found[name]:
            assert {column: columns[column] for column in wanted} == wanted, name
            assert [table[0][0] for table in columns["need"]] == wanted["min_hp"], name


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Merging dataframes with merge column data type mismatches")
@pytest.mark.parametrize("source", SOURCES)
def test_every_step_can_be_written(scheduler, source, tmp_path):
    solved = db.solve_frame(SOURCES[source](written(tmp_path / "in")), extras="table")
    for name, (step, _) in STEPS.items():
        step(solved).to_parquet(tmp_path / "out" / name)
    check(tmp_path / "out", {name: ("nested", ids) for name, (_, ids) in STEPS.items()})


@pytest.mark.slow
@pytest.mark.parametrize("writer", WRITERS)
def test_every_layout_can_be_written(writer, tmp_path):
    expected = {}
    (tmp_path / "out").mkdir()
    for layout in LAYOUTS:
        path = written(tmp_path / layout, layout, writer)
        for source, read in SOURCES.items():
            if (layout, source) == ("bytes", "from_pandas"):
                continue  # Dask itself fails, as it decodes bytes to text
            solved = db.solve_frame(read(path), extras="table")
            solved[solved["min_hp"] > 20].to_parquet(tmp_path / "out" / f"{layout} {source}")
            expected[f"{layout} {source}"] = (layout, HARD)
        for backend in ({}, {"dtype_backend": "pyarrow"}):
            solved = db.solve_frame(pd.read_parquet(path, **backend), extras="table")
            solved.to_parquet(tmp_path / "out" / (name := f"{layout} {len(backend)}.parquet"))
            expected[name] = (layout, IDS)
    check(tmp_path / "out", expected)


def test_a_shuffle_keeps_the_dtype_and_exact_values(scheduler, tmp_path):
    keys = [[2**60 + 1, None], None, [], [3]]  # as NumPy arrays, these would be floats
    pq.write_table(pa.table({"id": IDS[:4], "grid": GRIDS[:4], "keys": keys}), tmp_path / "a.parquet")
    solved = db.solve_frame(dd.read_parquet(tmp_path)).repartition(npartitions=2)
    shuffled = solved.shuffle("id").compute().sort_values("id")
    assert shuffled.dtypes.equals(solved.dtypes)
    assert pa.array(shuffled["keys"]).to_pylist() == keys


def test_files_of_different_types_are_written_in_one_that_holds_all(tmp_path):
    (tmp_path / "in").mkdir()
    pd.DataFrame({"grid": [[[-1]]], "tags": [None]}).to_parquet(tmp_path / "in/a.parquet")
    pd.DataFrame({"grid": [[[-1.5]]], "tags": [["x"]]}).to_parquet(tmp_path / "in/b.parquet")
    db.solve_frame(dd.read_parquet(tmp_path / "in")).to_parquet(tmp_path / "out")
    assert pq.read_table(tmp_path / "out", columns=["grid", "tags", "min_hp"]).to_pydict() == {
        "grid": [[[-1]], [[-1.5]]],
        "tags": [None, ["x"]],
        "min_hp": [2, None],
    }


def test_a_result_can_be_appended_and_partitioned(tmp_path):
    solved = db.solve_frame(dd.read_parquet(written(tmp_path / "in"), columns=["id", "grid"]), no_timing=True)
    for append in (False, True):
        solved.to_parquet(tmp_path / "out", append=append, partition_on="id", write_index=False)
    assert sorted(pd.read_parquet(tmp_path / "out")["min_hp"]) == sorted(ANSWERS * 2)


def test_from_pandas_does_not_abbreviate_large_grids():
    stack = np.random.default_rng(0).integers(-9, 9, (3, 40, 40))
    frame = dd.from_pandas(pd.DataFrame({"id": range(3), "grid": list(stack)}), 2)
    solved = db.solve_frame(frame[frame["id"] > 0])
    assert solved["min_hp"].compute().tolist() == list(map(plain_dp.min_hp, stack[1:].tolist()))
    assert np.array_equal(db.to_numpy(solved), stack[1:])
    assert np.array_equal(db.to_numpy(frame), stack)


def test_a_step_that_uses_the_grids_before_solving_sees_them_as_dask_gave_them():
    frame = dd.from_pandas(pd.DataFrame({"id": [0, 1], "grid": [[[-1]], [[-1, -2]]]}), 2)
    twins = frame.merge(frame, on="id")
    for given, column in [(frame, "grid"), (twins, "grid_x")]:
        solved = db.solve_frame(given[given[column].str.contains(",")], column=column)
        assert solved["min_hp"].compute().tolist() == [4]


@pytest.mark.slow
def test_a_frame_of_very_many_partitions_is_read(tmp_path):
    pq.write_table(pa.table({"grid": [[[-1]]] * 1100}), tmp_path / "a.parquet", row_group_size=1)
    solved = db.solve_frame(dd.read_parquet(tmp_path, split_row_groups=True))
    assert solved["min_hp"].sum().compute() == 2200
