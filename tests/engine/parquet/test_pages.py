"""The direct reader must give what pyarrow gives, or hand over to it."""

import io
import json

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from dungeon_batch.engine.parquet import page_kernels, page_reader, thrift
from dungeon_batch.engine.parquet.pages import Chunk, UnsupportedPage, WrongValueCount
from dungeon_batch.engine.parquet.structs import FileMetaData, PageHeader, columns_of

OPTIONS = st.fixed_dictionaries(
    {
        "compression": st.sampled_from(["snappy", "zstd", "gzip", "none"]),
        "data_page_version": st.sampled_from(["1.0", "2.0"]),
        "use_dictionary": st.booleans(),
        "dictionary_pagesize_limit": st.sampled_from([64, 2**20]),
        "data_page_size": st.sampled_from([16, 300, 2**20]),
        "write_batch_size": st.sampled_from([7, 1024]),
        "write_page_checksum": st.booleans(),
    }
)


def column(seed, kind):
    random = np.random.default_rng(seed)
    bound, widest = random.choice([1, 3, 1000, 2**31]), random.choice([2, 9, 40])
    own = [
        random.integers(-bound + 1, bound, random.integers(1, widest, 2)).tolist()
        for _ in range(random.integers(1, 25))
    ]
    return pa.array(own * 2 if pa.types.is_nested(kind) else list(map(json.dumps, own * 2))).cast(kind)


KINDS = st.sampled_from(
    [pa.list_(pa.list_(pa.int64())), pa.large_list(pa.list_(pa.int32())), pa.string(), pa.binary()]
)


def written(values, **options):
    pq.write_table(pa.table({"a": values}), stream := io.BytesIO(), **options)
    return stream.getvalue()


def chunk_of(data):
    footer = thrift.decode(FileMetaData, data[-8 - int.from_bytes(data[-8:-4], "little") :])[0]
    stated, leaf = footer.row_groups[0].columns[0].meta_data, columns_of(footer.schema)[0].leaves[0]
    return Chunk(lambda at, count: data[at : at + count], 1, stated, leaf, footer.created_by)


def read_directly(data, batch_bytes=2**22, kind=None):
    kind = kind or pq.read_schema(io.BytesIO(data)).types[0]
    return [
        value for batch in page_reader.read(chunk_of(data), kind, batch_bytes) for value in batch.to_pylist()
    ]


@given(st.integers(0, 9999), KINDS, OPTIONS, st.sampled_from([2, 200, 2**22]))
def test_ordinary_pages(seed, kind, options, batch_bytes):
    values = column(seed, kind)
    assert read_directly(written(values, **options), batch_bytes) == values.to_pylist()


def test_damaged_pages_are_read_within_bounds_and_as_pyarrow_reads_them():
    accepted, edits = [], st.lists(st.tuples(st.floats(0, 1), st.integers(0, 255)), min_size=1, max_size=3)

    @given(st.integers(0, 9999), KINDS, OPTIONS, edits)
    def check(seed, kind, options, edits):
        accepted.append(accepts_damage(seed, kind, options, edits))

    check()
    assert len(accepted) / 20 < sum(accepted) < len(accepted)  # a reader that refused all would prove nothing


def accepts_damage(seed, kind, options, edits):
    """Return whether the direct reader takes a damaged file. If so, it must give what pyarrow gives."""
    data = bytearray(
        written(column(seed, kind).cast(pa.binary() if kind == pa.string() else kind), **options)
    )
    size = len(data) - 12 - int.from_bytes(data[-8:-4], "little")
    for where, byte in edits:
        data[4 + int(where**3 * (size - 1))] = byte
    try:
        ours = read_directly(bytes(data))
    except UnsupportedPage:
        return False
    if len(ours) != pq.read_metadata(io.BytesIO(data)).num_rows:  # the reader refuses any other count
        return False
    assert ours == pq.ParquetFile(io.BytesIO(data), page_checksum_verification=True).read()["a"].to_pylist()
    return True


@pytest.mark.parametrize("kind", [pa.list_(pa.list_(pa.int8())), pa.list_(pa.list_(pa.int32(), 3))])
def test_values_that_do_not_fit_the_type_are_left_to_pyarrow(kind):
    with pytest.raises(UnsupportedPage):
        read_directly(written(pa.array([[[300, 1]]], pa.list_(pa.list_(pa.int32())))), kind=kind)


def test_a_page_of_many_grids_comes_in_several_batches():
    values = pa.array([[[k, 1, 2, 3]] for k in range(100)])
    batches = list(page_reader.read(chunk_of(written(values)), values.type, 20))
    assert max(map(len, batches)) == 10
    assert [grid for batch in batches for grid in batch.to_pylist()] == values.to_pylist()


@given(st.lists(st.integers(-(2**31), 2**31 - 1) | st.integers(0, 9), min_size=1, max_size=300), st.data())
def test_deltas(numbers, data):
    options = {"use_dictionary": False, "column_encoding": "DELTA_BINARY_PACKED"}
    chunk = chunk_of(written(pa.array(numbers, pa.int32()), **options))
    encoded, decoded = chunk.body(next(chunk.pages())).values, np.empty(len(numbers), np.int32)
    assert page_kernels.read_deltas(encoded, decoded)
    assert decoded.tolist() == numbers
    decoded[:] = 0
    if page_kernels.read_deltas(
        encoded[: data.draw(st.integers(0, len(encoded)))], decoded
    ):  # only padding was cut
        assert decoded.tolist() == numbers


@pytest.mark.parametrize("odd", [None, [], [[]], [[None]], [[2**31]]])
def test_anything_but_a_whole_grid_is_left_to_pyarrow(odd):
    with pytest.raises(UnsupportedPage):
        read_directly(written([[[1, 2]]] * 20 + [odd]))


@pytest.mark.parametrize("kind", [pa.list_(pa.list_(pa.int64())), pa.string()])
def test_other_writers(tmp_path, kind):
    for seed in range(8):
        table = pa.table({"a": column(seed, kind)})
        pl.from_arrow(table).write_parquet(tmp_path / "polars", data_page_size=100)
        duckdb.from_arrow(table).write_parquet(str(tmp_path / "duckdb"))
        for path in tmp_path.iterdir():
            assert read_directly(path.read_bytes(), 64) == table["a"].to_pylist()


def with_v2_header(values, **changes):
    data = written(values, data_page_version="2.0", use_dictionary=False, compression="none")
    header, length = thrift.decode(PageHeader, data[4:])
    header.data_page_header_v2 = replace(header.data_page_header_v2, **changes)
    assert len(thrift.encode(header)) == length
    return data[:4] + thrift.encode(header) + data[4 + length :]


def test_a_negative_count_of_rows_is_left_to_pyarrow():
    with pytest.raises(UnsupportedPage):
        read_directly(with_v2_header(pa.array(["[[1]]"] * 4), num_rows=-4))


def test_repetition_levels_in_a_flat_column_that_turn_values_into_nulls_are_damage():
    data = with_v2_header(pa.array(["x" * 26] * 4), repetition_levels_byte_length=2)
    assert pq.read_table(io.BytesIO(data))["a"].null_count == 4
    with pytest.raises(WrongValueCount):
        list(chunk_of(data).pages())
