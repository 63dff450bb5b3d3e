"""`show`: one dungeon, wherever it is."""

import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from support.files import GRIDS, cli, parts, read, write

import dungeon_batch as db
from dungeon_batch.reporting import drawing
from dungeon_batch.reporting.drawing import PLAIN_CELLS
from dungeon_batch.verification.reference import plain_labels


def test_show_finds_a_dungeon_wherever_it_is(solve, client, tmp_path):
    path = write(tmp_path / "a.parquet", {"id": list("wxyy"), "dungeon": GRIDS}, row_group_size=1)
    solve(path, keep="id", partition_size=1)
    for target in (str(path), str(tmp_path / "out")):
        assert db.show(target, id="x").cells.tolist() == GRIDS[1]
        assert db.show(target, row=3).cells.tolist() == GRIDS[3]
        for options, message in [
            ({"id": "y"}, "2 rows with the id"),
            ({"row": 4}, "has 4 rows"),
            ({}, "`row` or `id`"),
        ]:
            with pytest.raises(db.DungeonBatchError, match=message):
                db.show(target, **options)
    db.generate(tmp_path / "kept", 9, seed=3, client=client)
    db.generate(tmp_path / "dropped", 9, seed=3, solve=True, drop="dungeon", client=client)
    assert (
        db.show(str(tmp_path / "dropped"), id=8).cells.tolist()
        == read(tmp_path / "kept")["dungeon"][8].as_py()
    )


def test_a_drawing_is_readable_without_colour_and_cropped_when_large(capsys):
    drawing.draw(db.show(str(GRIDS[0])))
    drawn = capsys.readouterr().out
    assert "0  -2> -3>  3v" in drawn
    assert "7 at the start, then 5 2 5 6 1!" in drawn
    drawing.draw(db.show(str([[-1] * 200] * 100)))
    assert "Cropped to rows 68 to 99" in capsys.readouterr().out


def test_show_takes_what_min_hp_takes_and_prints_nothing(capsys):
    for grid in (GRIDS[0], np.array(GRIDS[0]), str(GRIDS[0]), "-2 -3 3\n-5 -10 1\n10 30 -5"):
        assert (db.show(grid).min_hp, db.show(grid).route) == (7, "RRDD")
    assert db.show("2 2\n-2 -3\n-5 10", header="size").cells.tolist() == GRIDS[1]
    assert db.show("2 2\n-2 -3\n-5 10", header="none").cells.shape == (3, 2)
    assert "0  -2> -3>  3v" in repr(db.show(GRIDS[0]))
    assert capsys.readouterr() == ("", "")
    for target, options, message in [
        ([[1], [2, 3]], {}, "ragged"),
        (GRIDS[0], {"row": 0}, "takes a path"),
        ("misspelt.csv", {}, "does not exist"),
        ("data/misspelt", {}, "does not exist"),
    ]:
        with pytest.raises(db.DungeonBatchError, match=message):
            db.show(target, **options)


def test_a_typed_grid_compiles_nothing(tmp_path):
    grids = [GRIDS[0], "1 3\n-1 -1 -1"]
    script = f"import dungeon_batch as db; print(*(db.show(grid).min_hp for grid in {grids}))"
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == "7 4\n"
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_large_grid_is_walked_as_a_small_one_is():
    grid = np.random.default_rng(0).integers(-9, 7, (101, 100))
    assert grid.size > PLAIN_CELLS
    shown, dungeon = db.show(grid), plain_labels.Dungeon(grid.tolist())
    assert (shown.min_hp, shown.route) == (dungeon.need[0][0], dungeon.optimal_route)
    assert (*shown.lowest, *shown.trap) == plain_labels.bottleneck(dungeon)


def test_a_file_of_one_dungeon_needs_no_row(tmp_path):
    write(tmp_path / "a,b.parquet", {"dungeon": GRIDS[:1]})
    np.save(tmp_path / "a.npy", GRIDS[0])
    for name, text in {
        "a.csv": "-2,-3,3\n-5,-10,1\n10,30,-5\n",
        "a.txt": "1\n3 3\n-2 -3 3\n-5 -10 1\n10 30 -5\n",
        "a.json": str(GRIDS[0]),
        "a.jsonl": json.dumps({"id": 1, "grid": GRIDS[0]}),
    }.items():
        (tmp_path / name).write_text(text)
    for path in tmp_path.iterdir():
        assert db.show(path).cells.tolist() == db.show(str(path)).cells.tolist() == GRIDS[0]
    assert db.show((tmp_path / "a.jsonl").rename(tmp_path / "a.dat"), format="jsonl", id=1).min_hp == 7


def test_standard_input(monkeypatch, tmp_path):
    def piped(data, **options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return db.show("-", **options).cells.tolist()

    records = "".join(json.dumps({"id": k, "grid": grid}) + "\n" for k, grid in enumerate(GRIDS)).encode()
    assert piped(b"\xef\xbb\xbf-2 -3\r\n-5 10\r\n") == GRIDS[1]
    assert piped(json.dumps(GRIDS[0], indent=2).encode()) == GRIDS[0]
    assert piped("\n".join(map(str, GRIDS)).encode(), row=3) == GRIDS[3]
    assert piped(records, format="jsonl", id=2) == GRIDS[2]
    assert piped(write(tmp_path / "a", {"grid": GRIDS}).read_bytes(), format="parquet", row=1) == GRIDS[1]
    for data in (b"", records):
        with pytest.raises(db.DungeonBatchError, match=r"standard input.*`format`"):
            piped(data, row=0)
    assert json.loads(cli("show", "-", "--json", input=str(GRIDS[0])).stdout)["min_hp"] == 7


def test_a_part_of_an_unfinished_output_is_shown_if_named(solve, tmp_path):
    solve({"dungeon": GRIDS})
    for name in ("seal.parquet", "_SUCCESS"):
        (tmp_path / "out" / name).unlink()
    with pytest.raises(db.DungeonBatchError, match="unfinished"):
        db.show(tmp_path / "out", row=1)
    assert db.show(parts(tmp_path / "out")[0], row=1).min_hp == 6
    assert db.show(tmp_path / "out", row=1, as_files=True).min_hp == 6
