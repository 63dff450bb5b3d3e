"""Parquet files that cannot be read, or not by the direct reader."""

import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as pe
import pytest
from support.files import flip, parts, random_table, receipt, results, write

from dungeon_batch import DungeonBatchError, reference


class OpenKeys(pe.KmsClient):
    def wrap_key(self, key, _):
        return key.hex()


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_encrypted_files(solve, tmp_path, plaintext_footer):
    how = pe.EncryptionConfiguration(
        "a", column_keys={"b": ["grid"]}, plaintext_footer=plaintext_footer, double_wrapping=False
    )
    keys = pe.CryptoFactory(lambda _: OpenKeys()).file_encryption_properties(pe.KmsConnectionConfig(), how)
    with pytest.raises(DungeonBatchError, match="is encrypted"):
        solve(write(tmp_path / "secret.parquet", {"grid": ["[[1]]"]}, encryption_properties=keys))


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
    assert any("good" in part.name for part in parts(tmp_path / "out"))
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
    right = list(map(reference.min_hp, grids))
    assert results(solve(path, keep=keep)) == [*right * 7, "missing", *right]
