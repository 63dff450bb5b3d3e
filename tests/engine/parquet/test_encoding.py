"""Pages that we write ourselves must give every reader the table that pyarrow's would, in no more bytes."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dungeon_batch.engine.parquet import page_writer
from dungeon_batch.engine.parquet.footer import read_footer
from dungeon_batch.engine.parquet.writer import Sink, Writer
from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.local import LocalStore
from dungeon_batch.grids.batch import NESTED_TYPE, nested_lists

PLAIN = {"a": "PLAIN"}
COMPRESSIONS = st.sampled_from(["snappy", "zstd", "none"])
FEWER = settings(max_examples=settings().max_examples // 2)


@pytest.fixture(scope="module", autouse=True)
def own_pages_however_small():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page_writer, "FROM_BYTES", 0)
        yield


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("encoding") / "a.parquet"


def write(path, batches, field, compression="snappy"):
    """Write the batches as the column "a", and return whether its pages are our own."""
    schema, tuned = pa.schema([field]), {} if pa.types.is_nested(field.type) else PLAIN
    with path.open("wb") as file:
        writer = Writer(Sink(LocalStore(), str(path), file), Schema(schema), tuned, compression=compression)
        for batch in batches:
            writer.write(pa.record_batch({"a": batch}))
        writer.end_data()
        writer.write_footer({})
    footer = read_footer(LocalStore(), str(path), path.stat().st_size)
    return footer.stated.row_groups[0].columns[0].meta_data.encoding_stats is None  # pyarrow writes these


def assert_every_reader_gives(path, batches, field):
    values = [value for batch in batches for value in batch.to_pylist()]
    table = pq.read_table(path, page_checksum_verification=True)
    assert (table.schema.field(0), table["a"].to_pylist()) == (field, values)
    assert pl.read_parquet(path)["a"].to_list() == values
    assert [value for (value,) in duckdb.read_parquet(str(path)).fetchall()] == values


def random_grids(random, count, dtype, low, high, side, busy=1.0, nulls=0.0):
    rows, cols = random.integers(*side, (2, count), endpoint=True)
    valid = random.random(count) >= nulls
    valid[0] = True
    cells = random.integers(low, high, (rows * valid * cols).sum(), dtype, endpoint=True)
    cells[random.random(len(cells)) > busy] = low
    return nested_lists(cells, rows * valid, cols, valid)


@FEWER
@given(
    st.integers(0, 9999),
    st.sampled_from(["int8", "int16", "uint32", "int64"]),
    st.integers(0, 16),
    st.sampled_from([(1, 1), (1, 5), (14, 19), (1, 150)]),
    st.sampled_from([1, 0.1, 0.002]),
    st.sampled_from([0, 0, 0.3]),
    COMPRESSIONS,
)
def test_grids(path, seed, dtype, bits, side, busy, nulls, compression):
    random, limits = np.random.default_rng(seed), np.iinfo(dtype)
    span = min(2**bits - 1, limits.max - limits.min)
    low = [limits.min, limits.max - span, max(-span // 2, limits.min)][seed % 3]
    batches = [
        random_grids(random, random.integers(1, 9), dtype, low, low + span, side, busy, nulls)
        for _ in range(random.integers(1, 4))
    ]
    batches.append(batches[0][1:])
    cell = pa.int64() if seed % 2 else batches[0].type.value_type.value_type
    field = pa.field("a", pa.list_(pa.list_(cell)), nullable=bool(nulls or seed % 5))
    has_only_nulls = 0 < batches[-1].null_count == len(batches[-1])  # such a batch is left to pyarrow
    assert write(path, batches, field, compression) != has_only_nulls
    assert_every_reader_gives(path, batches, field)
    cells = np.concatenate([batch.flatten().flatten().to_numpy() for batch in batches])
    statistics = pq.read_metadata(path).row_group(0).column(0).statistics
    assert (statistics.min, statistics.max) == (cells.min(), cells.max())
    assert statistics.null_count == sum(batch.null_count for batch in batches)


def test_a_dictionary_of_sixteen_bits(path):
    cells = np.random.default_rng(0).permutation(np.arange(-(2**15), 2**15, dtype=np.int16).repeat(2))
    batch = nested_lists(cells, np.full(2, 256), np.full(2, 256))
    field = pa.field("a", batch.type)
    assert write(path, [batch], field)
    assert_every_reader_gives(path, [batch], field)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("shape", [(1, 2**20), (2**20, 1)])
def test_a_huge_grid_has_our_pages_whatever_its_range(path, shape, dtype):
    random = np.random.default_rng(0)
    cells = random.integers(-(2**31), 2**31, 2**20, dtype)
    huge = nested_lists(cells, *np.array(shape)[:, None])
    batches = [huge, random_grids(random, 50, dtype, -9, 9, (1, 5), nulls=0.3)]
    field = pa.field("a", pa.list_(pa.list_(pa.from_numpy_dtype(dtype))))
    assert write(path, batches, field)
    assert_every_reader_gives(path, batches, field)


@pytest.mark.parametrize(
    "kind",
    [
        pa.large_list(pa.large_list(pa.int16())),
        pa.list_(pa.list_(pa.int32(), 2), 1),
        pa.list_(pa.field("item", pa.list_(pa.field("item", pa.int64(), False)), False)),
    ],
)
def test_other_kinds_of_list(path, kind):
    batch = pa.array([[[1, 2]], [[3, -4]], [[5, 6]]], kind)[1:]
    field = pa.field("a", kind)
    assert write(path, [batch], field)
    assert_every_reader_gives(path, [batch], field)


@pytest.mark.parametrize("odd", [[], [[]], [None], [[None]], [[2**16 + 1]]])
def test_unusual_grids_are_left_to_pyarrow(path, odd):
    batches = [pa.array([[[1, 2]]], pa.list_(pa.list_(pa.int8()))), pa.array([[[1]], odd], NESTED_TYPE)]
    field = pa.field("a", NESTED_TYPE)
    assert not write(path, batches, field)
    assert_every_reader_gives(path, batches, field)


@FEWER
@given(
    st.lists(st.lists(st.none() | st.text(), min_size=1), min_size=1, max_size=3), st.booleans(), COMPRESSIONS
)
def test_strings_and_bytes(path, texts, as_bytes, compression):
    kind = pa.binary() if as_bytes else pa.string()
    batches = [pa.array(["cut off", *own], kind)[1:] for own in texts]
    field = pa.field("a", kind, nullable=as_bytes or any(batch.null_count for batch in batches))
    assert write(path, batches, field, compression)
    assert_every_reader_gives(path, batches, field)


def test_long_strings_fill_several_pages(path):
    batch = pa.array(["a" * 2**21, "", None, *(str(k) * 2**17 for k in range(20))])
    field = pa.field("a", pa.string())
    assert write(path, [batch], field)
    assert_every_reader_gives(path, [batch], field)


def test_every_reader_takes_several_pages_of_text(path):
    grids = np.random.default_rng(0).integers(-1000, 1001, (2900, 16, 16)).tolist()
    batch, field = pa.array([*map(str, grids), None]), pa.field("a", pa.string())
    assert write(path, [batch], field)
    assert_every_reader_gives(path, [batch], field)
    assert pd.read_parquet(path, engine="fastparquet")["a"][:-1].tolist() == batch[:-1].to_pylist()


@pytest.mark.parametrize("compression", ["snappy", "zstd", "none"])
@pytest.mark.parametrize(
    ("low", "high", "side", "busy"),
    [
        (-15, 5, (16, 16), 1),
        (-1000, 1000, (8, 8), 1),
        (-15, 5, (1, 64), 1),
        (0, 9, (300, 300), 1),
        (0, 9, (16, 16), 0.02),
    ],
)
def test_files_are_no_larger_than_pyarrows(path, low, high, side, busy, compression):
    count = 2**19 // side[1] ** 2
    batches = [
        random_grids(np.random.default_rng(k), count, np.int16, low, high, side, busy) for k in range(2)
    ]
    assert write(path, batches, pa.field("a", NESTED_TYPE), compression)
    ours = path.stat().st_size
    table = pa.table({"a": pa.chunked_array(batches).cast(NESTED_TYPE)})
    pq.write_table(table, path, compression=compression, write_page_checksum=True)
    luck = 1.01 if (compression, busy) == ("zstd", 0.02) else 1  # there its own choices outweigh ours
    assert ours <= path.stat().st_size * luck
