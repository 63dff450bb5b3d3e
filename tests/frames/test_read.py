"""`read`: files and outputs as a Dask DataFrame."""

import datetime as dt
import json
import math
import operator
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.columns import COLUMNS
from support.files import ANSWERS, GRIDS, parts, random_table, read, results, write

import dungeon_batch as db


def test_read_solve_and_write_with_nested_lists(tmp_path):
    table = pa.table({"dungeon": GRIDS, **COLUMNS})
    write(tmp_path / "in/tier=01/a.parquet", table)
    db.solve_frame(db.read(tmp_path / "in")).to_parquet(tmp_path / "out")
    found = read(tmp_path / "out")
    assert found.select(table.column_names).to_pydict() == table.to_pydict()
    assert (results(found), found["tier"].to_pylist()) == (ANSWERS, ["01"] * 4)
    assert db.read(tmp_path / "out")["min_hp"].sum().compute() == sum(ANSWERS)
    assert pd.read_parquet(tmp_path / "out")["min_hp"].tolist() == ANSWERS


def test_read_takes_the_views_that_polars_writes_within_lists_and_structs(solve, tmp_path):
    values = {"tags": [["a"], []], "meta": [{"a": ["x"]}, None], "pair": [["a", "b"], ["c", "d"]]}
    frame = pl.DataFrame(
        {**values, "grid": [[[-1]], [[1]]]}, schema_overrides={"pair": pl.Array(pl.String, 2)}
    )
    frame.write_ipc(tmp_path / "a.arrow")
    solve(tmp_path / "a.arrow")
    for path in ("a.arrow", "out"):
        read = db.read(tmp_path / path, list(values)).compute(scheduler="sync")
        assert pa.Table.from_pandas(read, preserve_index=False).to_pydict() == values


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


def rows(frame):
    return pa.Table.from_pandas(frame.compute(scheduler="sync"), preserve_index=False).to_pydict()


def test_columns_come_in_the_order_given_and_filters_may_use_others(tmp_path):
    write(tmp_path / "a.parquet", {"id": [0, 1, 2, 3], "dungeon": GRIDS, "odd": [1, 2, 3, 4], **COLUMNS})
    write(tmp_path / "b.parquet", {"id": [4], "dungeon": GRIDS[:1], "odd": ["text"]})
    frame = db.read(tmp_path, ["dungeon", "id"], [[("id", "<", 1)], [("id", ">", 1), ("id", "!=", 3)]])
    assert list(rows(frame).items()) == [("dungeon", [GRIDS[0], GRIDS[2], GRIDS[0]]), ("id", [0, 2, 4])]
    assert (len(frame), frame["id"].sum().compute()) == (3, 6)
    assert rows(db.read(tmp_path, "dungeon", pc.field("id") * 2 == 6)) == {"dungeon": GRIDS[3:]}
    assert rows(db.read(tmp_path, "id", [("id", ">", 9)])) == {"id": []}
    assert len(db.read(tmp_path, [], [("id", ">", 2)]).compute()) == 2
    assert len(db.read(tmp_path / "a.parquet", filters=[("id", "in", [1, 3])]).compute()) == 2
    with pytest.raises(db.DungeonBatchError, match="Leave the column out with `columns`"):
        db.read(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["di"]}, '"di", which the files do not have'),
        ({"filters": [("di", "=", 1)]}, r"No match.*di.*They are: id \(int64\)"),
        ({"filters": [("tier", "=", 1)]}, "hive directories are text"),
        ({"filters": [("id", "~", 1)]}, "not a valid operator"),
        ({"filters": "id > 1"}, "takes a pyarrow expression"),
        ({"filters": ("id", ">", 1)}, "takes a pyarrow expression"),
        ({"filters": pc.field("id")}, "does not fit"),
        ({"filters": pc.field(0) > 1}, "by name"),
    ],
)
def test_wrong_columns_and_filters_are_refused_at_once(tmp_path, options, message):
    write(tmp_path / "tier=1/a.parquet", random_table(2))
    with pytest.raises(db.UsageError, match=message):
        db.read(tmp_path, **options)


def spoil(path, groups):
    """Overwrite every page of these row groups, so that reading one fails."""
    data, metadata = bytearray(path.read_bytes()), pq.read_metadata(path)
    for group in map(metadata.row_group, groups):
        for chunk in map(group.column, range(group.num_columns)):
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            data[start : start + chunk.total_compressed_size] = b"\xff" * chunk.total_compressed_size
    path.write_bytes(data)


def test_what_a_filter_excludes_is_not_read(tmp_path):
    table = random_table(30).append_column("share", pa.array(np.arange(30) / 100))
    table = table.append_column("kind", pa.array(np.repeat(list("abc"), 10)))
    spoil(write(tmp_path / "tier=easy/a.parquet", table, row_group_size=10), [0, 1, 2])
    spoil(write(tmp_path / "tier=hard/a.parquet", table, row_group_size=10), [0, 2])
    spoil(write(tmp_path / "no_tier.parquet", table), [0])
    for within, ids in [
        ([("id", ">=", 12), ("id", "<", 15)], [12, 13, 14]),
        ([("id", "in", [11, 19])], [11, 19]),
        ([("share", ">", 0.175), ("share", "<", 0.195)], [18, 19]),
        ([("kind", "=", "b")], list(range(10, 20))),
    ]:
        frame = db.read(tmp_path, ["id", "dungeon"], [("tier", "=", "hard"), *within])
        assert (frame.npartitions, rows(frame)["id"]) == (1, ids)
    with pytest.raises(db.DungeonBatchError, match="damaged"):
        rows(db.read(tmp_path, filters=[("tier", "=", "hard"), ("id", ">=", 12)]))


VALUES = {
    "n": [1, 2, 2**40],
    "x": [-0.0, 0.0, 1.5, math.nan],
    "text": ["", "a", "é"],
    "kind": ["a", "b"],
    "at": [dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, 0, 0, 0, 500)],
    "tier": ["01", "b"],
}
OPERATORS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def comparisons(name):
    field, values = pc.field(name), st.sampled_from(VALUES[name])
    return st.one_of(
        st.builds(lambda compare, value: compare(field, value), st.sampled_from(OPERATORS), values),
        st.builds(lambda value, null: field.isin([value, *null]), values, st.sampled_from([[], [None]])),
        st.sampled_from([field.is_null(), field.is_null(nan_is_null=True), field.is_valid()]),
    )


EXPRESSIONS = st.recursive(
    st.one_of(*map(comparisons, VALUES), st.just(pc.field("pair", "x") != 1.5)),
    lambda inner: (
        st.builds(operator.invert, inner)
        | st.builds(operator.and_, inner, inner)
        | st.builds(operator.or_, inner, inner)
    ),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Row groups of two rows, in files that differ in their keys, columns and types; and all their rows."""
    root, rng, tables = tmp_path_factory.mktemp("mixed"), random.Random(0), []
    for number, tier in enumerate(["01", "__HIVE_DEFAULT_PARTITION__", "b"]):
        columns = {name: rng.choices([*VALUES[name], None], k=16) for name in VALUES if name != "tier"}
        columns["x"][:2] = [1.5, math.nan]
        columns |= {"id": range(16 * number, 16 * number + 16), "pair": [{"x": x} for x in columns["x"]]}
        if tier == "b":
            del columns["text"]
            columns |= {"n": [1, 2] * 8, "at": VALUES["at"][:1] * 16}
        tables.append(
            pa.table({**columns, "tier": pa.array([None if "_" in tier else tier] * 16, pa.string())})
        )
        columns["kind"] = pa.array(columns["kind"]).dictionary_encode()
        if tier == "b":
            columns |= {
                "n": pa.array(columns["n"], pa.int8()),
                "at": pa.array(columns["at"], pa.timestamp("ms")),
            }
        if "_" in tier:
            columns["N"] = columns.pop("n")
        write(root / f"tier={tier}/a.parquet", columns, row_group_size=2)
    return root, pa.concat_tables(tables, promote_options="default")


@given(EXPRESSIONS)
@example(pc.field("x").isin([0.0]))
@example(pc.field("x") != 1.5)
@example((pc.field("x") == 1.5) & ~(pc.field("x") < math.nan))
def test_skipping_loses_no_row_that_passes(mixed, expression):
    root, table = mixed
    assert rows(db.read(root, "id", expression))["id"] == table.filter(expression)["id"].to_pylist()


def test_an_unfinished_output_is_read_only_when_asked(solve, tmp_path):
    solve(random_table(3), random_table(4, first=3), partition_size=1)
    for path in (tmp_path / "out/seal.parquet", tmp_path / "out/_SUCCESS", parts(tmp_path / "out")[0]):
        path.unlink()
    with pytest.raises(db.DungeonBatchError, match="unfinished"):
        db.read(tmp_path / "out")
    assert rows(db.read(tmp_path / "out", "id", [("id", ">", 4)], True)) == {"id": [5, 6]}
    assert len(db.read(tmp_path / "out", as_files=True)) == 4


def test_every_format_takes_columns_and_filters(tmp_path):
    table = pa.table({"id": range(4), "grid": GRIDS})
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    (tmp_path / "a.dat").write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    table.to_pandas().assign(grid=list(map(str, GRIDS))).to_csv(tmp_path / "a.csv", index=False)
    np.savez(tmp_path / "a.npz", grids=np.zeros((4, 2, 2), int), id=np.arange(4))
    for name, format, value in [
        ("a.arrow", None, 2),
        ("a.dat", "jsonl", 2),
        ("a.csv", None, "2"),
        ("a.npz", None, 2),
    ]:
        assert rows(db.read(tmp_path / name, "id", [("id", "=", value)], format=format)) == {"id": [value]}
    (tmp_path / "a.txt").write_text("2 2\n1 2\n3 4\n2 2\n5 6\n7 8\n")
    for header, answers in [("size", [1]), ("none", [])]:
        frame = db.read(tmp_path / "a.txt", filters=[("source_row", ">", 0)], header=header)
        assert rows(db.solve_frame(frame))["min_hp"] == answers
