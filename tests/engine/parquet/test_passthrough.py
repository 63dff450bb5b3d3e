"""The input's columns reach the output exactly, copied or encoded, and for every reader."""

import datetime as dt
import json

import dask.dataframe as dd
import duckdb
import fastparquet
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.columns import COLUMNS, MOMENT
from support.files import ANSWERS, GRIDS, parts, random_table, read, receipt, results, snapshot, write
from support.footers import edited_footer

import dungeon_batch as db
from dungeon_batch.engine.parquet.structs import Converted, Physical, Repetition, SchemaElement
from dungeon_batch.verification.reference import plain_dp

READERS = [
    lambda out: read(out).to_pydict(),
    lambda out: pd.read_parquet(out).astype(str).to_dict("list"),
    lambda out: (
        dd.read_parquet(out, split_row_groups=False).compute(scheduler="sync").astype(str).to_dict("list")
    ),
    lambda out: pl.read_parquet(out).to_arrow().to_pydict(),
    lambda out: duckdb.read_parquet(f"{out}/*.parquet").to_arrow_table().to_pydict(),
]


def as_old_parquet_mr(path):
    """Name a writer whose chunks may not be copied, so that the file is re-encoded."""
    with edited_footer(path) as footer:
        footer.created_by = b"parquet-mr version 1.2.8 (build 0)"
    return path


def writers(out):
    return {receipt(part)["writer"] for part in parts(out)}


@settings(max_examples=10)
@given(
    names=st.permutations([*COLUMNS, "dungeon"]),
    dropped=st.sets(st.sampled_from([*COLUMNS, "dungeon"]), max_size=4),
    options=st.fixed_dictionaries(
        {
            "row_group_size": st.sampled_from([1, 3, 9]),
            "compression": st.sampled_from(["snappy", "zstd", "none"]),
            "use_dictionary": st.booleans(),
            "write_page_index": st.booleans(),
            "data_page_version": st.sampled_from(["1.0", "2.0"]),
        }
    ),
)
def test_copying_and_encoding_give_equal_tables_to_every_reader(
    client, tmp_path_factory, names, dropped, options
):
    root, table = tmp_path_factory.mktemp("writers"), pa.table({"dungeon": GRIDS, **COLUMNS}).select(names)
    inputs = {
        "copy": write(root / "a.parquet", table, **options),
        "encode": as_old_parquet_mr(write(root / "b.parquet", table, **options)),
    }
    for writer, path in inputs.items():
        db.solve(path, root / writer, drop=sorted(dropped), no_timing=True, extras="table", client=client)
        assert writers(root / writer) == {writer}
        found = read(root / writer)
        assert (
            found.drop_columns(["min_hp", "error", "need"]).to_pydict()
            == table.drop_columns(list(dropped)).to_pydict()
        )
        assert found.schema.types[:-3] == pq.read_table(path).drop_columns(list(dropped)).schema.types
        assert results(found) == ANSWERS
    for reader in READERS:
        assert reader(root / "copy") == reader(root / "encode")


@pytest.mark.parametrize("prepare", [lambda path: path, as_old_parquet_mr])
def test_int96_stays_int96_even_in_far_years(solve, tmp_path, prepare):
    times = [MOMENT, None, dt.datetime(9999, 12, 31), dt.datetime(1500, 1, 1)]
    table = solve(
        prepare(
            write(
                tmp_path / "a.parquet",
                {"at": times, "dungeon": GRIDS},
                use_deprecated_int96_timestamps=True,
                store_schema=False,
            )
        )
    )
    assert table.schema.field("solved_at").type == pa.timestamp("us", "UTC")
    for path in (tmp_path / "out").glob("*.parquet"):
        assert pq.read_metadata(path).schema.column(0).physical_type == "INT96"
    assert [
        row[0] for row in duckdb.read_parquet(str(parts(tmp_path / "out")[0])).select('"at"').fetchall()
    ] == times


def test_new_columns_too_large_to_hold_are_re_encoded(client, tmp_path):
    # A batch has eight of these grids, and the tables of three batches pass the limit before the last comes.
    db.generate(tmp_path / "a", 32, rows=1000, cols=1000, cells="0:0", encoding="packed", client=client)
    path = write(tmp_path / "one.parquet", read(tmp_path / "a"))
    db.solve(path, tmp_path / "out", extras="table", client=client)
    (part,) = parts(tmp_path / "out")
    assert "memory" in receipt(part)["writer_reason"]
    assert pq.read_table(part, columns=["min_hp"])["min_hp"].to_pylist() == [1] * 32


def test_the_batch_that_ends_a_row_group_need_not_wait_so_any_one_grid_is_copied(client, tmp_path):
    db.generate(tmp_path / "a", 1, rows=1, cols=2**24, cells="0:1", encoding="packed", client=client)
    db.solve(tmp_path / "a", tmp_path / "out", extras="table", client=client)
    (part,) = parts(tmp_path / "out")
    assert not receipt(part).get("writer_reason")


def test_pandas_gets_its_index_and_dtypes_back(solve, tmp_path):
    frame = pd.DataFrame(
        {"dungeon": GRIDS, "n": pd.array([1, None, 3, 4], "Int8")}, index=pd.Index(list("wxyz"), name="key")
    )
    frame["dungeon"] = frame["dungeon"].astype(pd.ArrowDtype(pa.list_(pa.list_(pa.int64()))))
    frame.loc["x", "dungeon"] = None
    frame.to_parquet(tmp_path / "a.parquet")
    table, found = solve(tmp_path / "a.parquet", extras="hash"), pd.read_parquet(tmp_path / "out")
    pd.testing.assert_series_equal(found["n"], frame["n"])
    assert found["grid_hash"].iloc[0] == table["grid_hash"][0].as_py()


def test_a_named_range_index_becomes_a_column(solve, tmp_path):
    pd.DataFrame({"dungeon": GRIDS}, index=pd.RangeIndex(10, 18, 2, name="id")).to_parquet(
        tmp_path / "a.parquet", row_group_size=1
    )
    assert solve(tmp_path / "a.parquet", partition_size=1)["id"].to_pylist() == [10, 12, 14, 16]


def test_footer_metadata_is_kept_true(solve, tmp_path):
    spark = b"org.apache.spark.sql.parquet.row.metadata"
    fields = [{"name": name, "type": "was", "nullable": True, "metadata": {}} for name in ("id", "dungeon")]
    own = {
        spark: json.dumps({"type": "struct", "fields": fields}),
        b"mine": b"1",
        b"parquet.avro.schema": b"{}",
    }
    solve(random_table(2).replace_schema_metadata(own), drop="dungeon", no_timing=True)
    found = pq.read_metadata(parts(tmp_path / "out")[0]).metadata
    assert [(f["name"], f["type"]) for f in json.loads(found[spark])["fields"]] == [
        ("id", "was"),
        ("min_hp", "long"),
        ("error", "string"),
    ]
    assert (found[b"mine"], b"parquet.avro.schema" in found) == (b"1", False)


def test_an_output_can_be_solved_again_under_a_prefix(solve, client, tmp_path):
    solve(random_table(9))
    db.solve(tmp_path / "out", tmp_path / "again", prefix="new_", client=client)
    table = read(tmp_path / "again")
    assert table["new_min_hp"] == table["min_hp"]
    assert db.verify(tmp_path / "again", client=client).rows_checked == 9


@pytest.mark.parametrize("prepare", [lambda path: path, as_old_parquet_mr], ids=["copy", "encode"])
def test_logical_types_that_arrow_lacks(solve, tmp_path, prepare):
    columns = {
        "v": "{'a': i, 'd': 1.5::DECIMAL(4, 1), 'e': 1.5::DECIMAL(30, 1)}::VARIANT",
        "t": "INTERVAL (i * 200) DAY",
        "ts": "[{'t': INTERVAL (i) MONTH}]",
        "z": "'01:02:03+00'::TIMETZ",
        "g": "'POINT(1 2)'::GEOMETRY",
    }
    chosen = ", ".join(f"{value} AS {name}" for name, value in columns.items())
    path = tmp_path / "b.parquet"
    duckdb.sql(
        f"COPY (SELECT [[-i]] AS dungeon, {chosen} FROM range(3) r(i)) TO '{path}' (GEOPARQUET_VERSION 'V2')"
    )

    def ask(files):
        shown = ", ".join(f"typeof({name}), {name}::VARCHAR" for name in columns)
        return duckdb.sql(f"SELECT {shown} FROM '{files}' WHERE t > INTERVAL 300 DAY").fetchall()

    before = ask(path)
    solve(write(tmp_path / "a.parquet", {"dungeon": GRIDS}), prepare(path))
    assert len(before) == 1
    assert ask(tmp_path / "out/*.parquet") == before
    for file in (tmp_path / "out").glob("*.parquet"):
        assert "Interval" in str(pq.read_metadata(file).schema)


def test_a_logical_type_that_cannot_be_written_again_is_refused(solve, tmp_path):
    names = pa.field("x", pa.list_(pa.field("element", pa.binary(), False)), False)
    table = pa.table([[[b"a"]], [[[1]]]], pa.schema([names, ("dungeon", pa.list_(pa.list_(pa.int64())))]))
    path = write(tmp_path / "a.parquet", table, store_schema=False)
    with edited_footer(path) as footer:  # a repeated enum, as Protocol Buffers are stored
        enum = {"type": Physical.BYTE_ARRAY, "converted_type": Converted.ENUM}
        footer.schema[1:4] = [SchemaElement(name=b"x", repetition_type=Repetition.REPEATED, **enum)]
        footer.row_groups[0].columns[0].meta_data.path_in_schema = [b"x"]
    assert solve(path)["x"].to_pylist() == [[b"a"]]
    with pytest.raises(db.DungeonBatchError, match=r'"x" has to be encoded again.*`drop`'):
        solve(as_old_parquet_mr(path))


@pytest.mark.parametrize("prepare", [lambda path: path, as_old_parquet_mr], ids=["copy", "encode"])
def test_pyarrow_sees_the_schema_metadata_of_each_input(solve, tmp_path, prepare):
    tables = [
        random_table(2).replace_schema_metadata({"huggingface": "{}", "shard": shard}) for shard in "01"
    ]
    table = solve(*(prepare(write(tmp_path / f"{k}.parquet", table)) for k, table in enumerate(tables)))
    assert table.schema.metadata[b"huggingface"] == b"{}"
    assert [pq.read_schema(part).metadata[b"shard"] for part in parts(tmp_path / "out")] == [b"0", b"1"]
    assert set(pq.read_schema(tmp_path / "out/seal.parquet").metadata) == {b"huggingface", b"pandas"}


@pytest.mark.parametrize("engine", ["fastparquet", "pyarrow"])
def test_fastparquet_reads_an_output(solve, tmp_path, engine):
    grids = np.random.default_rng(0).integers(-60, 10, (400, 4, 4)).tolist()
    frame = pd.DataFrame({"dungeon": pd.Series(map(json.dumps, grids), dtype=object), "n": range(400)})
    frame["kind"] = pd.Categorical(["a", "b"] * 200)
    if engine == "fastparquet":
        fastparquet.write(str(tmp_path / "a.parquet"), frame)
    else:
        frame.to_parquet(tmp_path / "a.parquet")
    times = {"at": [MOMENT], "day": [MOMENT.date()], "zoned": COLUMNS["zoned"][:1]}
    other = write(tmp_path / "b.parquet", {"dungeon": ["[[1]]"], **times}, use_dictionary=engine == "pyarrow")
    solve(tmp_path / "a.parquet", other)
    ours, theirs = (
        pd.read_parquet(tmp_path / "out"),
        fastparquet.ParquetFile(str(tmp_path / "out")).to_pandas(),
    )
    ours["day"] = pd.to_datetime(ours["day"])
    assert ours["min_hp"].tolist() == [*map(plain_dp.min_hp, grids), 1]
    for name in ours:
        assert theirs[name].isna().tolist() == ours[name].isna().tolist(), name
        assert theirs[name].dropna().tolist() == ours[name].dropna().tolist(), name


def test_fastparquet_reads_more_routes_than_a_dictionary_holds(client, tmp_path):
    db.generate(tmp_path / "out", 50_000, solve=True, extras="route", client=client, partition_size="1GB")
    routes = fastparquet.ParquetFile(str(tmp_path / "out")).to_pandas(["route"])["route"]
    assert routes.tolist() == pq.read_table(tmp_path / "out", columns=["route"])["route"].to_pylist()


@pytest.mark.parametrize(("compression", "codec"), [("zstd", "ZSTD"), ("none", "UNCOMPRESSED")])
def test_compression_is_of_the_encoded_columns_and_no_part_of_the_job(
    solve, client, tmp_path, compression, codec
):
    def codecs(part):
        group = pq.read_metadata(part).row_group(0)
        return [group.column(k).compression for k in range(group.num_columns)]

    paths = [
        write(tmp_path / name, {"dungeon": GRIDS}, compression="gzip") for name in ("a.parquet", "b.parquet")
    ]
    solve(paths[0], as_old_parquet_mr(paths[1]), compression=compression, no_timing=True, partition_size=1)
    assert list(map(codecs, parts(tmp_path / "out"))) == [["GZIP", codec, codec], [codec] * 3]
    before = snapshot(tmp_path / "out")
    solve(*paths, no_timing=True)
    assert snapshot(tmp_path / "out") == before
    db.generate(tmp_path / "drawn", 3, compression=compression, client=client)
    assert {name for part in parts(tmp_path / "drawn") for name in codecs(part)} == {codec}
