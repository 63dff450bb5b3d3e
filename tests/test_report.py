import re

import numpy as np
import pytest
from support.files import GRIDS, parts, random_table, read, write

import dungeon_batch as db
from dungeon_batch.api.show import show
from dungeon_batch.reporting import drawing, terminal

HOSTILE = "<script>alert(1)</script>\x1b[31m[bold]"


def assert_exact(figures, answers):
    levels = np.array(list(figures["quantiles"]), float)
    assert list(figures["quantiles"].values()) == np.quantile(answers, levels, method="inverted_cdf").tolist()
    assert (figures["solved"], figures["min"], figures["max"]) == (len(answers), answers.min(), answers.max())
    assert (figures["mean"], figures["share_one"]) == pytest.approx((answers.mean(), (answers == 1).mean()))


@pytest.mark.parametrize(
    "cells", ["-15:5", "-2000000000:1000000000"], ids=["few answers", "nearly all differ"]
)
def test_figures_are_exact(client, tmp_path, cells):
    db.generate(
        tmp_path, 5003, rows="1:3", cols=4, cells=cells, solve=True, partition_size="30kB", client=client
    )
    table, found = read(tmp_path), db.report(tmp_path, by="rows", client=client)
    answers, rows = table["min_hp"].to_numpy(), table["rows"].to_numpy()
    assert_exact(vars(found), answers)
    assert [group["key"] for group in found.groups] == [{"rows": 1}, {"rows": 2}, {"rows": 3}]
    for group in found.groups:
        assert_exact(group, answers[rows == group["key"]["rows"]])
    assert [bar["count"] for bar in found.histogram] == [
        ((b["low"] <= answers) & (answers <= b["high"])).sum() for b in found.histogram
    ]
    assert sum(bar["count"] for bar in found.histogram) == sum(each["rows"] for each in found.workers) == 5003


def test_rejects_outliers_odd_keys_and_hostile_text(solve, client, tmp_path):
    dungeons = [f"[[{-k % 9 - 9}]]" for k in range(300)] + ["[[-2000000000]]", "?", None]
    solve(
        {"dungeon": dungeons, HOSTILE: [HOSTILE] * 301 + [None] * 2, "x": [float("nan"), 1.0, None] * 101},
        prefix="p_",
    )
    found = db.report(tmp_path / "out", by=[HOSTILE, "x"], html=tmp_path / "r.html", client=client)
    assert (found.rows, found.errors, len(found.groups)) == (303, {"missing": 1, "unparsable": 1}, 5)
    assert found.histogram[-1] == {"low": 11, "high": 2_000_000_001, "count": 1}
    page = (tmp_path / "r.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert not re.search("(src|href)=", page)
    assert page.count("<figure>") == 6
    assert "min_hp 2,000,000,001" in page
    assert "\x1b" not in "".join(terminal.report(found))


@pytest.mark.parametrize("dungeons", [[], ["?"], ["[[1]]"]])
def test_hardly_any_rows(solve, client, tmp_path, dungeons):
    solve({"dungeon": np.array(dungeons, str)})
    found = db.report(tmp_path / "out", by="error", html=tmp_path / "r.html", client=client)
    assert (found.rows, found.max) == (len(dungeons), 1 if dungeons == ["[[1]]"] else None)
    assert f"{len(dungeons)} row" in next(iter(list(terminal.report(found))))


def test_unfinished_and_incomplete_outputs(solve, client, tmp_path):
    solve(random_table(10_001), random_table(5))
    out = tmp_path / "out"
    for options, message in [
        ({"by": "id"}, "more than 10,000 groups"),
        ({"by": "dungeon"}, "cannot use"),
        ({"html": out / "r.html"}, "outside"),
    ]:
        with pytest.raises(db.DungeonBatchError, match=message):
            db.report(out, client=client, **options)
    parts(out)[0].unlink()
    with pytest.raises(db.DungeonBatchError, match="is missing"):
        db.report(out, client=client)
    (out / "seal.parquet").unlink()
    found = db.report(out, client=client)
    assert (found.finished, found.rows, "unfinished" in found.notes[0]) == (False, 5, True)


def test_show_finds_a_dungeon_wherever_it_is(solve, client, tmp_path):
    path = write(tmp_path / "a.parquet", {"id": list("wxyy"), "dungeon": GRIDS}, row_group_size=1)
    solve(path, keep="id", partition_size=1)
    for target in (str(path), str(tmp_path / "out")):
        assert show(target, id="x").cells.tolist() == GRIDS[1]
        assert show(target, row=3).cells.tolist() == GRIDS[3]
        for options, message in [
            ({"id": "y"}, "2 rows with the id"),
            ({"row": 4}, "has 4 rows"),
            ({}, "`row` or `id`"),
        ]:
            with pytest.raises(db.DungeonBatchError, match=message):
                show(target, **options)
    db.generate(tmp_path / "kept", 9, client=client)
    db.generate(tmp_path / "dropped", 9, solve=True, drop="dungeon", client=client)
    assert (
        show(str(tmp_path / "dropped"), id=8).cells.tolist() == read(tmp_path / "kept")["dungeon"][8].as_py()
    )


def test_a_drawing_is_readable_without_colour_and_cropped_when_large(capsys):
    drawing.draw(show(str(GRIDS[0])))
    drawn = capsys.readouterr().out
    assert "0  -2> -3>  3v" in drawn
    assert "7 at the start, then 5 2 5 6 1!" in drawn
    drawing.draw(show(str([[-1] * 200] * 100)))
    assert "Cropped to rows 68 to 99" in capsys.readouterr().out
