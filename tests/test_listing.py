"""Finding files."""

from support.files import random_table, results, write


def test_finding_files(solve, tmp_path):
    folder = tmp_path / "données [1] *"
    for k, name in enumerate(
        ["a b.parquet", "deep/er/é.Parquet", "_tmp/x.parquet", ".x.parquet", "named.bin"]
    ):
        write(folder / name, random_table(1, first=k))
    write(folder / "none.parquet", random_table(0))
    for name in ("_SUCCESS", ".a.crc", "notes.txt"):
        (folder / name).write_text("x")
    (folder / "again.parquet").symlink_to(folder / "a b.parquet")
    (folder / "deep/circle").symlink_to(folder)
    (folder / "deep/er/circle").symlink_to(folder)
    assert solve(folder, folder / "named.bin", folder / "a b.parquet").sort_by("id")["id"].to_pylist() == [
        0,
        1,
        4,
    ]
    assert solve(f"{folder}/**/*.[pP]arquet", overwrite=True).sort_by("id")["id"].to_pylist() == [0, 1]
    assert solve(f"{folder}/_t*/x.*", overwrite=True)["id"].to_pylist() == [2]
    assert solve(f"{folder}/d*/er/**", overwrite=True).sort_by("id")["id"].to_pylist() == [0, 1]


def test_hive_keys_keep_their_text_and_can_give_the_shape(solve, tmp_path):
    for tier in ("01", "a%2Fb%20c", "__HIVE_DEFAULT_PARTITION__"):
        write(
            tmp_path / f"in/tier={tier}/rows=2/ID=9/x.parquet",
            {"id": [1], "grid": [[-2, -3, -5, 10]], "cols": [2]},
        )
    expanded = sorted((tmp_path / "in").rglob("*.parquet"))
    for inputs in ([tmp_path / "in"], expanded):
        table = solve(*inputs)
        assert sorted(table["tier"].to_pylist(), key=str) == ["01", None, "a/b c"]
        assert (results(table), table["id"].to_pylist(), "ID" in table.column_names) == (
            [6] * 3,
            [1] * 3,
            False,
        )
    assert solve.summary.partitions_reused == 3
