import html
import json
import os
import re

import numpy as np
import pandas as pd
import pytest
from support.files import cli, parts, random_table, read, write

import dungeon_batch as db
from dungeon_batch.reporting import terminal

HOSTILE = "<script>alert(1)</script>\x1b[31m[bold]"


def assert_exact(figures, answers):
    levels = np.array(list(figures["quantiles"]), float)
    assert list(figures["quantiles"].values()) == np.quantile(answers, levels, method="inverted_cdf").tolist()
    assert (figures["solved"], figures["min"], figures["max"]) == (len(answers), answers.min(), answers.max())
    assert (figures["mean"], figures["share_one"]) == pytest.approx((answers.mean(), (answers == 1).mean()))
    bars = figures["histogram"]
    assert [bar["count"] for bar in bars] == [
        ((b["low"] <= answers) & (answers <= b["high"])).sum() for b in bars
    ]
    assert sum(bar["count"] for bar in bars) == len(answers)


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
    assert sum(each["rows"] for each in found.workers) == 5003


def test_groups_have_their_own_tails_and_are_drawn_on_one_scale(solve, client, tmp_path):
    answers = {
        "easy": [*range(1, 11)] * 30 + [500],
        "hard": [*range(51, 101)] * 6 + [10**9],  # too far apart for exact bins
        "same": [50] * 5,
    }
    dungeons = [f"[[{1 - answer}]]" for own in answers.values() for answer in own]
    kinds = [kind for kind, own in answers.items() for _ in own]
    solve({"dungeon": [*dungeons, "?"], "kind": [*kinds, "unsolved"]})
    *groups, unsolved = db.report(tmp_path / "out", by="kind", html=tmp_path / "r.html", client=client).groups
    for group, own in zip(groups, answers.values(), strict=True):
        assert_exact(group, np.array(own))
    assert groups[1]["histogram"][-1] == {"low": 101, "high": 10**9, "count": 1}
    assert unsolved["histogram"] == []

    outlines = re.findall(r'<path class="db-main" d="(.*?)"', (tmp_path / "r.html").read_text())
    edges = [list(map(float, re.findall(r"[MH]([\d.]+)", outline))) for outline in outlines]
    assert [(min(own), max(own)) for own in edges] == [
        (0, 1000),
        (500, 1000),
        (490, 500),
    ]  # ten for each answer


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
    solve(random_table(10_001), random_table(5), partition_size=1)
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


def route_figures(frame, column):
    solved = frame.dropna(subset="p_min_hp")
    excess = solved["p_" + column] - solved["p_min_hp"]
    return {
        "share_optimal": (excess == 0).sum() / len(solved),
        "share_illegal": excess.isna().mean(),
        "mean_excess": excess.mean(),
    }


def test_routes_are_scored_in_all_and_by_group(solve, client, tmp_path):
    columns = {
        "dungeon": [*random_table(59, side=3)["dungeon"].to_pylist(), None],
        "answer": ["RRDD", "DRDR", "DDRR", "RR", None] * 12,
        "model": ["a", "b", "b"] * 20,
        "greedy_hp": [1] * 60,
    }
    options = {
        "route_column": "answer",
        "extras": "greedy,forward,richest,total",
        "prefix": "p_",
        "partition_size": 1,
    }
    frame = solve(write(tmp_path / "a.parquet", columns, row_group_size=25), **options).to_pandas()
    report = db.report(tmp_path / "out", by="model", html=tmp_path / "r.html", client=client)
    assert list(report.routes) == ["route_hp", "greedy_hp", "forward_hp", "richest_hp", "total_hp"]
    for column, figures in report.routes.items():
        assert figures == pytest.approx(route_figures(frame, column))
        for group, (_, rows) in zip(report.groups, frame.groupby("model"), strict=True):
            assert group["routes"][column] == pytest.approx(route_figures(rows, column))
    for view in ("\n".join(terminal.report(report)), (tmp_path / "r.html").read_text(), report._repr_html_()):
        assert f"{23 / 59:.1%}" in view
        assert f"{report.groups[1]['routes']['route_hp']['mean_excess']:.2f}" in view


def test_no_legal_route_has_no_excess(solve, client, tmp_path):
    solve({"dungeon": ["[[1]]", "?"], "answer": ["R", "R"]}, route_column="answer")
    groups = db.report(tmp_path / "out", by="error", client=client).groups
    assert [list(group["routes"]["route_hp"].values()) for group in groups] == [[None] * 3, [0, 1, None]]


@pytest.mark.parametrize("partition_size", [1, "1MB"])
def test_the_hardest_are_listed_by_name_and_ties_in_row_order(solve, client, tmp_path, partition_size):
    columns = {
        "dungeon": [[[-(k % 4)]] for k in range(12)] + [None],
        "task": [f"task-{k}" for k in range(13)],
    }
    given = write(tmp_path / "a.parquet", columns, row_group_size=5)
    solve(given, drop="dungeon", partition_size=partition_size)
    out, page = tmp_path / "out", tmp_path / "r.html"
    report = db.report(out, top=4, name="task", html=page, client=client)
    assert report.top == [
        {"min_hp": k % 4 + 1, "name": f"task-{k}", "row": k, "origin": f"a.parquet row {k}"}
        for k in (3, 7, 11, 2)
    ]
    assert re.findall(r"task-(\d+)</b>", page.read_text()) == ["3", "7", "11", "2", "6", "10"]
    assert re.search(r"task-11 +a.parquet row 11 +11 +4", "\n".join(terminal.report(report)))
    given.unlink()
    assert db.report(out, top=4, name="task", html=page, client=client).top == report.top
    assert [
        len(db.report(out, client=client, **options).top) for options in ({}, {"top": 99}, {"name": "task"})
    ] == [0, 12, 10]
    with pytest.raises(db.DungeonBatchError, match=r"`name` cannot use .*task"):
        db.report(out, name="tusk", client=client)


def test_an_unfinished_output_counts_no_row_twice(solve, client, tmp_path):
    out = tmp_path / "out"
    solve(random_table(5))
    old_parts = {path: path.read_bytes() for path in parts(out)}
    solve(tmp_path / "in", extras="greedy", overwrite=True)
    for path, data in old_parts.items():
        path.write_bytes(data)
    (out / "seal.parquet").unlink()
    report = db.report(out, client=client)
    assert (len(parts(out)), report.rows, list(report.routes)) == (2, 5, ["greedy_hp"])


def test_groups_stay_apart_and_one_outlier_does_not_flatten_their_boxes(solve, client, tmp_path):
    names = ["", *(f"{'long/' * 20}level-{k}.txt" for k in (1, 2))]
    solve({"dungeon": [[[-(10**9)]]] + [[[-9]]] * 149, "file": names * 50})
    report = db.report(tmp_path / "out", by="file", client=client)
    assert "one scale of min_hp, from 10 to 10," in report._repr_html_()
    for view in ("\n".join(terminal.report(report)), html.unescape(report._repr_html_())):
        assert re.search(r'(?s)""[ <].*/level-1.txt.*/level-2.txt', view)


@pytest.mark.slow
def test_each_parts_timings_load_into_a_frame_and_leave_out_compiling(tmp_path):
    path, cold = write(tmp_path / "a.parquet", random_table(20), row_group_size=10), tmp_path / "cache"
    flags = ["--partition-size", 1, "--threads", 1, "--with", "stats", "--json"]
    run = cli(
        "solve", path, "--output", tmp_path / "out", *flags, env=os.environ | {"NUMBA_CACHE_DIR": str(cold)}
    )
    summary, frame = json.loads(run.stdout), pd.DataFrame(db.report(tmp_path / "out", quiet=True).partitions)
    assert frame[["rows", "cells"]].to_dict("list") == {"rows": [10, 10], "cells": [160, 160]}
    assert frame["part"].tolist() == [part.name for part in parts(tmp_path / "out")]
    assert str(pd.to_datetime(frame["started"]).dt.tz) == "UTC"
    assert frame["solve_seconds"].sum() == pytest.approx(summary["solve_seconds"])
    assert any(cold.rglob("*.nbc"))
    assert summary["solve_seconds"] < summary["seconds"] / 5  # compiling is nearly all of the run
    assert 0 < pd.read_parquet(tmp_path / "out")["solve_ns"].sum() / 1e9 < summary["solve_seconds"]
