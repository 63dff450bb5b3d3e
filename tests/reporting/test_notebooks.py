"""Results display themselves as HTML that is safe to put in someone else's page."""

import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
from support.files import GRIDS, write

import dungeon_batch as db

HOSTILE = '"><img src=x onerror=alert(1)>&amp;'
ELEMENTS = {"div", "style", "b", "span", "code", "table", "tr", "th", "td", "figure", "figcaption"}
SHAPES = {"svg", "g", "rect", "text", "title", "polyline", "circle", "path", "line"}


class View(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.text, self.style, self.open = "", "", []
        self.feed(result._repr_html_())
        assert self.open == []

    def handle_starttag(self, tag, attrs):
        assert tag in ELEMENTS | SHAPES
        assert not [name for name, _ in attrs if name.startswith("on") or name in ("id", "src", "href")]
        self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if self.open[-1:] == ["style"]:
            self.style += data
        else:
            self.text += data


def test_users_text_stays_text(client, tmp_path):
    columns = {"dungeon": [*map(str, GRIDS), "?"], HOSTILE: [HOSTILE + "\x1b"] * 5}
    given, out = write(tmp_path / f"in{HOSTILE}.parquet", columns), tmp_path / HOSTILE
    plan = db.solve(given, out, dry_run=True, client=client)
    summary = db.solve(given, out, extras="greedy", client=client)
    verification = db.verify(out, client=client)
    report = db.report(out, by=[HOSTILE], name=HOSTILE, client=client)
    for result, expected in [
        (plan, "dry run"),
        (summary, "unparsable"),
        (replace(summary, skipped=[{"path": "", "reason": "why " + HOSTILE}]), "why " + HOSTILE),
        (verification, "Verified"),
        (replace(verification, problems=[HOSTILE]), "1 problem found"),
        (db.status(out), "Finished"),
        (report, HOSTILE + "\\x1b"),
        (db.show(given, row=0), "min_hp 7"),
    ]:
        text = View(result).text
        assert HOSTILE in text
        assert expected in text


def test_styles_stay_inside_the_view():
    style = re.sub(r"/\*.*?\*/|@container.*?\{|\(.*?\)", "", View(db.show(GRIDS[0])).style)
    selectors = [selector for rule in re.findall(r"([^{}]+)\{", style) for selector in rule.split(",")]
    assert {selector.split()[0] for selector in selectors} == {".dungeon-batch"}


def test_a_large_grid_gives_a_small_view():
    for shape in [(700, 900), (1, 200_000)]:
        drawn = db.show(np.random.default_rng(0).integers(-9, 9, shape))
        assert "averaged" in View(drawn).text
        assert len(drawn._repr_html_()) < 250_000
        assert len(repr(drawn)) < 5_000


def test_a_dry_run_counts_nothing_that_it_has_not_read(tmp_path):
    text = View(db.generate(tmp_path / "out", 5, dry_run=True)).text
    assert ("5rows" in text, "cells" in text, "rejected" in text) == (True, False, False)


def test_long_numbers_shrink_to_fit_their_cells():
    assert "--digits: 5" in db.show([[-9999, 5]])._repr_html_()
