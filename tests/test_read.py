"""`read`: files and outputs as a Dask DataFrame."""

import pandas as pd
import pyarrow as pa
import pytest
from support.files import ANSWERS, GRIDS, parts, random_table, read, results, write
from test_passthrough import COLUMNS

import dungeon_batch as db


def test_read_solve_and_write_with_nested_lists(tmp_path):
    table = pa.table({"dungeon": GRIDS, **COLUMNS})
    write(tmp_path / "in/tier=01/a.parquet", table)
    db.solve_frame(db.read(tmp_path / "in")).to_parquet(tmp_path / "out")
    found = read(tmp_path / "out")
    assert found.select(table.column_names).to_pydict() == table.to_pydict()
    assert (results(found), found["tier"].to_pylist()) == (ANSWERS, ["01"] * 4)
    assert db.read(tmp_path / "out")["min_hp"].sum().compute() == sum(ANSWERS)
    assert pd.read_parquet(tmp_path / "out", dtype_backend="pyarrow")["min_hp"].tolist() == ANSWERS


def test_read_gives_tensors_and_views_in_types_that_dask_can_write(tmp_path):
    kind = pa.fixed_shape_tensor(pa.int8(), [3, 2], permutation=[1, 0])
    tensors = pa.ExtensionArray.from_storage(kind, pa.array([[1, 2, 3, 4, 5, 6]], kind.storage_type))
    path = write(tmp_path / "a.parquet", {"grid": tensors, "name": pa.array(["a"], pa.string_view())})
    db.solve_frame(db.read(path)).to_parquet(tmp_path / "out")
    assert read(tmp_path / "out").select(["grid", "name"]).to_pylist() == [
        {"grid": [[1, 3, 5], [2, 4, 6]], "name": "a"}
    ]


def test_read_goes_by_the_seal(solve, tmp_path):
    solve(random_table(3), random_table(4))
    write(tmp_path / "out/stray.parquet", random_table(1))
    assert len(db.read(tmp_path / "out")) == 7
    parts(tmp_path / "out")[0].unlink()
    with pytest.raises(db.DungeonBatchError, match="is missing"):
        db.read(tmp_path / "out")
