"""Files as their own tools write them are read. One that is sound but cannot be read is never called damaged."""

import bz2
import gzip
import io
import lzma
import struct
import tarfile
import zipfile

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.formats import grids_of, saved, table_of

from dungeon_batch import DungeonBatchError
from dungeon_batch.errors import DamagedFileError

GRID = [[-2, -3], [5, 10]]


def zipped(*members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for k, data in enumerate(members):
            archive.writestr(f"folder/{k}", data)
        archive.writestr("__MACOSX/folder/._0", b"attributes")
    return stream.getvalue()


def tarred(data):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as archive:
        member = tarfile.TarInfo("a")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def as_pzstd(data):
    frame = pa.compress(data, "zstd", asbytes=True)
    return struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame


def with_longest_window(data):
    return b"\x28\xb5\x2f\xfd\x00\xa8" + struct.pack("<I", len(data) << 3 | 1)[:3] + data


def arrow_stream(*batches):
    with pa.ipc.new_stream(stream := io.BytesIO(), batches[0].schema) as writer:
        for batch in batches:
            writer.write(batch)
    return stream.getvalue()


CODECS = [
    (".gz", lambda data: gzip.compress(data[:5]) + gzip.compress(data[5:]) + bytes(512)),
    (".zst", as_pzstd),
    (".zst", with_longest_window),
    (".bz2", bz2.compress),
    (".xz", lzma.compress),
    (".zip", zipped),
]
FILES = {
    "a.jsonl": f'{{"grid": {GRID}}}\n'.encode(),
    "a.json": f"[\n{GRID}]".encode(),
    "a.csv": f'name,grid\ncave,"{GRID}"\n'.encode(),
    "a.txt": b"-2 -3\n5 10\n",
    "a.arrow": arrow_stream(pa.record_batch({"grid": [GRID]})),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(("suffix", "compress"), CODECS)
def test_compressed_files_are_read_whole_or_found_damaged(tmp_path, name, suffix, compress):
    data = compress(FILES[name])
    assert grids_of(saved(tmp_path / (name + suffix), data)) == [GRID]
    with pytest.raises(DungeonBatchError, match="damaged"):
        grids_of(saved(tmp_path / (name + suffix), data.rstrip(b"\0")[:-12]))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("padding", [0, 8, 2**17])
def test_no_stream_after_the_first_is_lost(tmp_path, compress, padding):
    stream = compress(FILES["a.jsonl"] * 1000) + bytes(padding)
    assert grids_of(saved(tmp_path / "a.jsonl", stream * 2)) == [GRID] * 2000
    with pytest.raises(DungeonBatchError, match="damaged"):
        grids_of(saved(tmp_path / "a.jsonl", stream + stream[1:]))


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.csv.zip", zipped(b"1", b"2"), "zip archive of 2 files"),
        ("a.jsonl", b"\x04\x22\x4d\x18 and more", "compressed with lz4"),
        ("a.csv.tar", tarred(FILES["a.csv"]), "with tar"),
        ("a.jsonl", tarred(FILES["a.jsonl"]), "with tar"),
        ("a.jsonl.gz", gzip.compress(tarred(FILES["a.jsonl"])), "tar inside gzip"),
        ("a.jsonl.gz", gzip.compress(gzip.compress(FILES["a.jsonl"])), "gzip inside gzip"),
        ("a.csv", b"1," * 2**22, "a row of a sheet may have at most"),
        ("a.parquet.gz", gzip.compress(b"PAR1"), "compressed as a whole"),
        ("a.data", FILES["a.jsonl"], "looks like JSON"),
        ("a.parquet", FILES["a.arrow"], "looks like an Arrow file"),
        ("a.orc", b"ORC and more", "a format that is not read"),
        ("a.tsv", f'name\tgrid\n"Big" cave\t{GRID}\n', "goes on after its closing quote"),
        ("a.csv", f"name,grid\ncave,{GRID}\n", "more than the header's 2 fields"),
        ("a.jsonl", f"{GRID} {GRID}\n", "line 1 holds several JSON values"),
        ("a.txt", f"Level one\n{GRID}\n", "outside the brackets"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_sound_file_is_not_skipped(solve, tmp_path, name, content, reason):
    with pytest.raises(DungeonBatchError, match=reason) as refusal:
        solve({"grid": [GRID]}, saved(tmp_path / name, content), skip_unreadable=True)
    assert not isinstance(refusal.value, DamagedFileError)


def test_deltas_that_pyarrow_cannot_read_are_not_damage(solve, tmp_path):
    cells = np.random.default_rng(0).integers(-(2**31), 2**31, (500, 8, 8)).tolist()
    table = pa.table({"grid": pa.array(cells, pa.list_(pa.list_(pa.int32())))})
    duckdb.from_arrow(table).query("t", f"COPY t TO '{tmp_path}/a.parquet' (PARQUET_VERSION V2)")
    with pytest.raises(DungeonBatchError, match="wide deltas of DuckDB"):
        solve(tmp_path / "a.parquet", skip_unreadable=True)


def test_an_empty_batch_of_unions(solve, tmp_path):
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1]), pa.array(["a"])])
    batch = pa.record_batch({"tag": union, "grid": [GRID]})
    path = saved(tmp_path / "a.arrow", arrow_stream(batch[:0], batch))
    assert solve(path, drop="tag")["grid"].to_pylist() == [GRID]
    with pytest.raises(DungeonBatchError, match=r'"tag".*`drop`'):
        solve(path, overwrite=True)


def test_nulls_among_a_dictionarys_values(tmp_path):
    kinds = pa.DictionaryArray.from_arrays(pa.array([2, 1, None, 0], pa.int8()), ["a", None, "b"])
    columns = {
        "kind": kinds,
        "in_struct": pa.StructArray.from_arrays([kinds], ["kind"]),
        "in_list": pa.ListArray.from_arrays([0, 2, 2, 3, 4], kinds),
    }
    batch = pa.record_batch({"grid": [GRID] * 4, **columns})
    pq.write_table(table_of(saved(tmp_path / "a.arrow", arrow_stream(batch))), tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == batch.to_pylist()
