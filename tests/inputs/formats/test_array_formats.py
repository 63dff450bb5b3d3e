"""NumPy and Arrow files."""

import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support.formats import batches_of, grids_of, opened, saved, table_of

from dungeon_batch import DungeonBatchError
from dungeon_batch.grids.grammar import validated
from dungeon_batch.inputs.formats import arrow

STACK = np.arange(-12, 12).reshape(4, 2, 3)
TABLE = pa.table({"name": pa.array(list("abab")).dictionary_encode(), "grid": STACK.tolist()})


def written(save, *positional, **named):
    save(file := io.BytesIO(), *positional, **named)
    return file.getvalue()


def ipc(new, table=TABLE, rows=1, **options):
    with new(file := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return file.getvalue()


@given(
    stack=arrays.arrays(np.int8, arrays.array_shapes(min_dims=2, max_dims=3, max_side=5)),
    dtype=st.sampled_from(["i1", "<i2", ">i4", "<i8", "<f2", ">f8"]),
    order=st.sampled_from("CF"),
    save=st.sampled_from([np.save, np.savez, np.savez_compressed]),
    wrap=st.sampled_from([bytes, gzip.compress]),
)
def test_arrays_come_back_as_saved(tmp_path, stack, dtype, order, save, wrap):
    path = saved(tmp_path / "a.npy", wrap(written(save, stack.astype(dtype, order))))
    assert grids_of(path) == stack.reshape(-1, *stack.shape[-2:]).tolist()


@pytest.mark.parametrize(
    ("save", "order", "is_split"), [(np.save, "C", True), (np.save, "F", False), (np.savez, "C", False)]
)
def test_a_large_stack_gives_each_grid_once(tmp_path, save, order, is_split):
    stack = np.random.default_rng(0).integers(-99, 99, (301, 61, 67), np.int16)
    path = saved(tmp_path / "a.npy", written(save, stack.astype(">i2", order)))
    file = opened(path)
    assert (len(file.blocks) > 1, len(batches_of(file)) > 1) == (is_split, True)
    assert grids_of(path) == stack.tolist()


def test_arrays_with_a_row_for_each_grid_become_columns(tmp_path):
    others = {"seed": np.arange(4), "level": np.array(["a", "bé", "", "d"]), "start": np.ones((4, 2), bool)}
    path = saved(
        tmp_path / "a.npz", written(np.savez, maps=STACK, about={"by": "me"}, sizes=[2, 3], **others)
    )
    assert grids_of(path) == STACK.tolist()
    assert table_of(path).drop_columns("maps").to_pydict() == {
        name: array.tolist() for name, array in others.items()
    }


def test_column_chooses_among_arrays(tmp_path):
    path = saved(tmp_path / "a.npz", written(np.savez, old=STACK, new=-STACK))
    with pytest.raises(DungeonBatchError, match=r"Several arrays.*old \(4, 2, 3\).*`column`"):
        grids_of(path)
    assert grids_of(path, column="new") == (-STACK).tolist()


@pytest.mark.parametrize(
    "others", [{"id": np.arange(2)}, {"maps": STACK}], ids=["a value for each row", "a stack"]
)
def test_one_grid_is_not_taken_where_there_may_be_many(tmp_path, others):
    path = saved(tmp_path / "a.npz", written(np.savez, board=STACK[0], **others))
    with pytest.raises(DungeonBatchError, match="`column"):
        grids_of(path)
    assert grids_of(path, column="board") == STACK[:1].tolist()


@pytest.mark.parametrize(
    "values", [np.array(["a\0b", "é"], ">U3"), np.array([1, 2], "M8[10s]"), np.array([1, 2], ">m8[5ms]")]
)
def test_values_that_pyarrow_would_alter_are_kept(tmp_path, values):
    path = saved(tmp_path / "a.npz", written(np.savez, grid=STACK[:2], x=values))
    assert table_of(path)["x"].to_pylist() == values.tolist()


def test_the_categories_of_polars_pass_through(solve, tmp_path):
    kind = pl.col("kind")
    frame = pl.DataFrame({"grid": STACK, "kind": pl.Series(["b", None, "a", "b"], dtype=pl.Categorical)})
    frame = frame.with_columns(
        tier=kind.cast(pl.String).cast(pl.Enum(["b", "a"])),
        tags=pl.concat_list(kind),
        pair=pl.concat_list(kind, kind).list.to_array(2),
        about=pl.struct(kind, note=pl.lit("too long to lie within its view")),
    )
    frame.write_ipc(tmp_path / "a.arrow")
    assert solve(tmp_path / "a.arrow").select(frame.columns).to_pylist() == frame.to_dicts()


def test_a_named_index_that_feather_keeps_as_metadata_is_a_column(solve, tmp_path):
    frame = pd.DataFrame({"grid": STACK.tolist()}, index=pd.RangeIndex(10, 18, 2, name="id"))
    frame.to_feather(path := tmp_path / "a.feather", chunksize=1)
    assert table_of(path)["id"].to_pylist() == solve(path)["id"].to_pylist() == [10, 12, 14, 16]


def test_a_hugging_face_folder_is_solved_without_a_warning(solve, tmp_path):
    saved(tmp_path / "saved/data-00000-of-00001.arrow", ipc(pa.ipc.new_stream))
    saved(tmp_path / "saved/state.json", '{"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}')
    saved(tmp_path / "saved/dataset_info.json", "{}")
    assert solve(tmp_path / "saved")["grid"].to_pylist() == STACK.tolist()
    assert solve.summary.warnings == []


def test_a_bad_cell_costs_only_its_row(tmp_path):
    path = saved(tmp_path / "a.npy", written(np.save, [[[0.5]], [[np.nan]], [[2.0**40]], [[-3]]]))
    assert grids_of(path) == ["not_integer", "not_integer", "out_of_range", [[-3]]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npy", written(np.save, STACK.astype(object)), "pickle"),
        ("a.npz", written(np.savez, grid=STACK, names=np.array([None] * 4)), '"names".*pickle'),
        ("a.npz", written(np.savez, grid=STACK, z=np.zeros(4, complex)), '"z".*complex'),
        ("a.npy", written(np.save, STACK[None]), r"shape \(1, 4, 2, 3\)"),
        ("a.npy", written(np.save, STACK > 0), "bool"),
        ("a.npy", written(np.save, STACK[:, :0]), "1 to 16,777,216 cells"),
        ("a.npy", written(np.save, STACK)[:-1], "cut short"),
        ("a.npy.gz", gzip.compress(written(np.save, STACK)[:-1]), "cut short"),
        ("a.npy", written(np.save, STACK) * 2, "goes on after"),
        ("a.npy.gz", gzip.compress(written(np.save, STACK) * 2), "goes on after"),
        ("a.npy", b"", "damaged"),
        ("a.arrow", ipc(pa.ipc.new_file)[:-20], "damaged"),
        ("a.arrow", ipc(pa.ipc.new_stream)[:-20], "damaged"),
        ("a.arrow", ipc(pa.ipc.new_stream) * 2, "goes on after"),
        ("a.arrow", b"name,grid\n", "not Arrow"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, name, content, message):
    with pytest.raises(DungeonBatchError, match=message):
        grids_of(saved(tmp_path / name, content))


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
@pytest.mark.parametrize("compression", [None, "lz4"])
@pytest.mark.parametrize(("new", "blocks"), [(pa.ipc.new_file, 4), (pa.ipc.new_stream, 1)])
def test_arrow_files_and_streams(tmp_path, new, blocks, compression, wrap):
    path = saved(tmp_path / "a.arrow", wrap(ipc(new, compression=compression)))
    assert len(opened(path).blocks) == blocks
    assert table_of(path).equals(TABLE)


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_large_record_batch_is_refused(tmp_path, compression):
    class Sparse(io.FileIO):
        def write(self, data):
            if len(data) < arrow.LARGEST_BATCH:
                return super().write(data)
            self.seek(len(data), io.SEEK_CUR)
            return len(data)

    table = pa.table({"grid": np.zeros(arrow.LARGEST_BATCH + 1, np.int8)})
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with (
        Sparse(tmp_path / "a.arrow", "w") as file,
        pa.ipc.new_file(file, table.schema, options=options) as writer,
    ):
        writer.write_table(table)
    with pytest.raises(DungeonBatchError, match=r"a record batch may have at most.*max_chunksize"):
        opened(tmp_path / "a.arrow")


def by_pyarrow(open_reader):
    return lambda file: open_reader(file).read_all().columns[-1].to_pylist()


@pytest.mark.filterwarnings("ignore")  # NumPy warns of some altered headers
@pytest.mark.parametrize(
    ("name", "content", "by_library"),
    [
        ("a.npy", written(np.save, STACK), lambda file: np.load(file).tolist()),
        ("a.npz", written(np.savez_compressed, grid=STACK), lambda _: STACK.tolist()),  # it has a checksum
        ("a.arrow", ipc(pa.ipc.new_file, rows=4), by_pyarrow(pa.ipc.open_file)),
        ("a.arrow", ipc(pa.ipc.new_stream, rows=4), by_pyarrow(pa.ipc.open_stream)),
        ("a.arrow", ipc(pa.ipc.new_file, rows=4, compression="lz4"), by_pyarrow(pa.ipc.open_file)),
    ],
    ids=["npy", "npz", "file", "stream", "lz4"],
)
def test_a_flipped_bit_is_refused_or_read_as_the_format_s_library_reads_it(
    tmp_path, name, content, by_library
):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(150):
        flipped = bytearray(content)
        flipped[rng.integers(len(content))] ^= 1 << rng.integers(8)
        try:
            grids = grids_of(saved(tmp_path / name, flipped))
        except DungeonBatchError:
            refused += 1
        else:
            expected = by_library(io.BytesIO(flipped))
            assert grids == ["missing" if grid is None else validated(grid) for grid in expected]
    assert 20 < refused < 130
