"""Parquet files that cannot be read, or not by the direct reader."""

import json
import os

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as pe
import pytest
from support.files import ANSWERS, GRIDS, flip, random_table, read, receipt, results, write
from support.footers import edited_footer

from dungeon_batch import DungeonBatchError
from dungeon_batch.engine.parquet import thrift
from dungeon_batch.engine.parquet.structs import KeyValue, PageHeader, Statistics
from dungeon_batch.verification.reference import plain_dp


class OpenKeys(pe.KmsClient):
    def wrap_key(self, key, _):
        return key.hex()


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_encrypted_files(solve, tmp_path, plaintext_footer):
    how = pe.EncryptionConfiguration(
        "a", column_keys={"b": ["grid"]}, plaintext_footer=plaintext_footer, double_wrapping=False
    )
    keys = pe.CryptoFactory(lambda _: OpenKeys()).file_encryption_properties(pe.KmsConnectionConfig(), how)
    path = write(tmp_path / "secret.parquet", {"grid": ["[[1]]"]}, encryption_properties=keys)
    assert_refused_as_sound(solve, path, "is encrypted")


def assert_refused_as_sound(solve, path, message):
    with pytest.raises(DungeonBatchError, match=message) as refusal:
        solve(path, skip_unreadable=True)
    assert "damaged" not in str(refusal.value)


def test_a_git_lfs_pointer(solve, tmp_path):
    (path := tmp_path / "a.parquet").write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    assert_refused_as_sound(solve, path, "git lfs pull")


@pytest.mark.slow
def test_a_footer_past_the_limit(solve, tmp_path):
    path = write(tmp_path / "a.parquet", random_table(1))
    with edited_footer(path) as footer:
        footer.key_value_metadata.append(KeyValue(key=b"long", value=bytes(100_000_001)))
    assert_refused_as_sound(solve, path, "over 100 MB")


def test_a_type_that_pyarrow_lacks_can_be_dropped(solve, tmp_path):
    columns = {"wide": pl.Series([1] * 4, dtype=pl.Int128), "dungeon": GRIDS, "kind": list("abab")}
    pl.DataFrame(columns).cast({"kind": pl.Categorical}).write_parquet(path := tmp_path / "a.parquet")
    assert_refused_as_sound(solve, path, '"wide" in .* a type that pyarrow lacks.*`drop`')
    table = solve(path, drop="wide")
    assert results(table) == ANSWERS
    assert pa.types.is_dictionary(table["kind"].type)


@pytest.mark.parametrize(
    ("text", "format"),
    [("id,grid\n1,[[1]]\n", "csv"), ("[[[1]]]", "json"), ('{"a": 1}\n{"a": 2}\n', "jsonl")],
)
def test_another_format_under_the_name_of_parquet(solve, tmp_path, text, format):
    (path := tmp_path / "a.parquet").write_text(text)
    with pytest.raises(DungeonBatchError, match=f"looks like .*`format=.{format}.`"):
        solve(path)


@pytest.mark.parametrize("columns", [["id", "dungeon"], ["dungeon"]])
@pytest.mark.parametrize("count", [20, 3000], ids=["through pyarrow", "direct"])
def test_a_row_count_that_is_too_low_loses_no_rows(solve, tmp_path, columns, count):
    path = write(tmp_path / "a.parquet", random_table(count).select(columns), use_dictionary=False)
    with edited_footer(path) as footer:
        footer.num_rows = footer.row_groups[0].num_rows = count - 4
    with pytest.raises(DungeonBatchError, match=r"a\.parquet is damaged"):
        solve(path)


def test_a_wrong_total_of_rows_is_no_damage(solve, tmp_path):
    path = write(tmp_path / "a.parquet", {"dungeon": GRIDS}, row_group_size=3)
    with edited_footer(path) as footer:
        footer.num_rows = 0
    assert results(solve(path)) == ANSWERS


@pytest.mark.parametrize("field", [99, -16384], ids=["unknown", "extension"])
@pytest.mark.parametrize(
    "struct",
    [
        lambda footer: footer,
        lambda footer: footer.schema[1],
        lambda footer: footer.row_groups[0],
        lambda footer: footer.row_groups[0].columns[0],
        lambda footer: footer.row_groups[0].columns[0].meta_data,
    ],
)
def test_unknown_fields_are_no_damage(solve, tmp_path, struct, field):
    path = write(tmp_path / "a.parquet", {"dungeon": GRIDS})
    with edited_footer(path) as footer:
        struct(footer).unknown = (thrift.Unknown(field, thrift.BINARY.code, b"\x03abc"),)
    assert results(solve(path)) == ANSWERS


def test_compressed_pages_that_pyarrow_2_calls_uncompressed(solve, tmp_path):
    grids = np.random.default_rng(0).integers(-999, 999, (200, 12, 12)).tolist()
    path = write(tmp_path / "a.parquet", {"dungeon": grids}, data_page_version="2.0", use_dictionary=False)
    data = bytearray(path.read_bytes())
    header, length = thrift.decode(PageHeader, bytes(data[4:]))
    assert header.data_page_header_v2.is_compressed
    header.data_page_header_v2.is_compressed = False
    data[4 : 4 + length] = thrift.encode(header)
    path.write_bytes(data)
    with edited_footer(path) as footer:
        footer.created_by = b"parquet-cpp version 1.5.1-SNAPSHOT"
    assert results(solve(path)) == list(map(plain_dp.min_hp, grids))


@pytest.mark.parametrize("column", [None, 0, 1], ids=["footer", "passed through", "dungeons"])
def test_a_damaged_file_is_named_and_the_rest_finish(solve, tmp_path, column):
    write(tmp_path / "in/good.parquet", random_table(5))
    options = {
        "row_group_size": 1500,
        "write_page_checksum": True,
        "compression": "none",
        "use_dictionary": False,
    }
    bad = write(tmp_path / "in/bad.parquet", random_table(3000, first=5), **options)
    if column is None:
        os.truncate(bad, 5000)
    else:
        flip(bad, pq.read_metadata(bad).row_group(1).column(column).data_page_offset + 9000)
    with pytest.raises(DungeonBatchError, match=r"(?s)bad.parquet is damaged.*`skip_unreadable=True`"):
        solve(tmp_path / "in")
    assert not (tmp_path / "out/_SUCCESS").exists()
    assert set(range(5)) <= set(read(tmp_path / "out")["id"].to_pylist())
    assert solve(tmp_path / "in", skip_unreadable=True)["id"].to_pylist() == list(range(5))
    assert [each["path"] for each in solve.summary.skipped] == [str(bad)]
    assert [each["path"] for each in receipt(tmp_path / "out/seal.parquet")["skipped"]] == [str(bad)]


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("keep", [None, []])
def test_pyarrow_takes_over_in_the_middle_of_a_large_chunk(solve, tmp_path, as_text, keep):
    grids = random_table(97, side=64)["dungeon"].to_pylist()
    values = pa.array(list(map(json.dumps, grids)) if as_text else grids)
    column = pa.concat_arrays([*[values] * 7, pa.nulls(1, values.type), values])
    path = write(
        tmp_path / "a.parquet", {"id": np.arange(len(column)), "dungeon": column}, max_rows_per_page=50
    )
    right = list(map(plain_dp.min_hp, grids))
    assert results(solve(path, keep=keep)) == [*right * 7, "missing", *right]


def test_statistics_that_pyarrow_cannot_decode_are_not_copied(solve, tmp_path):
    path = write(
        tmp_path / "a.parquet",
        {"dungeon": np.random.default_rng(0).integers(-999, 999, (500, 16, 16)).tolist()},
    )
    sound = pq.read_table(path)["dungeon"]
    with edited_footer(path) as footer:
        short = Statistics(min_value=b"", max_value=bytes(8), null_count=0)
        footer.row_groups[0].columns[0].meta_data.statistics = thrift.encode(short)
    with pytest.raises(OSError, match="end of stream"):
        pq.read_table(path)
    assert solve(path)["dungeon"].equals(sound)
