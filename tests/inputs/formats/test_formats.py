"""Files that are taken for Parquet, and are not."""

import pytest

from dungeon_batch import DungeonBatchError


@pytest.mark.parametrize(
    ("name", "content", "target", "message"),
    [
        ("a.data", "id,grid\n1,2\n", "a.data", "looks like CSV.*format"),
        ("a.parquet", '{"grid": [[1]]}', "", "looks like JSON"),
        ("a.parquet", "", "", "it is empty"),
        ("a.parquet", "", "*.pq", r"\*.pq has no file"),
        ("a.parquet", "", "b.parquet", "does not exist"),
    ],
)
def test_what_is_not_parquet_is_named(solve, tmp_path, name, content, target, message):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / name).write_text(content)
    with pytest.raises(DungeonBatchError, match=message):
        solve(tmp_path / "in" / target)
