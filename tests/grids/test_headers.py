"""A size or labels before the cells of a text."""

from typing import get_args

import msgspec
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.strategies import decoded, grids, small

from dungeon_batch import DungeonBatchError, min_hp
from dungeon_batch.grids import grammar, headers, objects
from dungeon_batch.grids.layout import Header, Layout

HEADERS = get_args(Header)


def lines(grid, gap=" ", end="\n"):
    return end.join(gap.join(map(str, row)) for row in grid)


SIZED = [
    lambda grid: f"{len(grid)} {len(grid[0])}\n{lines(grid)}",
    lambda grid: f"{len(grid)} {len(grid[0])} {lines(grid, end=' ')}",
    lambda grid: f"{len(grid)}\r\n{len(grid[0])}\r\n\r\n{lines(grid, ',')}\r\n",
    lambda grid: f"{len(grid)};{len(grid[0])}\n{lines(grid, ';')}",
    lambda grid: f"{len(grid)}, {len(grid[0])}\n" + lines(grid, "\n"),
]
LABELLED = [
    lambda grid: lines([range(len(grid[0])), *grid], ";"),
    lambda grid: lines([["", *range(len(grid[0]))], *([i, *row] for i, row in enumerate(grid))], "\t"),
    lambda grid: lines([range(1, len(grid[0]) + 1), *grid]),
    lambda grid: lines([[f'"V{j}"' for j in range(len(grid[0]))], *grid], ","),
]
pieces = st.sampled_from([*"0123 ,;\n\r\t[]a", "\n\n", "\r\n", "-1", "0 1", "1.0", "nan", "null", "a=", "é"])


@st.composite
def near_misses(draw):
    text = draw(st.sampled_from([lines, *SIZED, *LABELLED]))(draw(grids(st.integers(0, 2), side=3)))
    for _ in range(draw(st.integers(0, 2))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(pieces) + text[at + draw(st.integers(0, 2)) :]
    return text


@given(grids(small))
def test_a_stated_header_is_passed_over(grid):
    for header, notations in (("size", SIZED), ("labels", LABELLED)):
        texts = [write(grid) for write in (*notations, str)]
        assert decoded(texts, header=header) == [grid] * len(texts)


@given(st.lists(near_misses() | st.lists(pieces, max_size=9).map("".join), min_size=1, max_size=8))
def test_any_text_agrees_with_the_plain_parser(texts):
    for header in HEADERS:
        assert decoded(texts, header=header) == [grammar.parse(text.encode(), header) for text in texts]


@given(near_misses())
def test_a_typed_text_is_read_as_the_kernels_read_it(text):
    def outcome(read, header):
        try:
            return read(text, header).tolist()
        except DungeonBatchError as error:
            return str(error)

    for header in ("auto", "none", "size", "labels"):
        compiled = outcome(lambda *given: objects.decode_one(*given).array(0), header)
        assert outcome(objects.cells_of, header) == compiled


def test_what_pandas_writes():
    frame = pd.DataFrame(grid := [[-2, -3, 3], [-5, 10, 1]])
    assert decoded([frame.to_csv(), frame.to_csv(sep=";"), str(frame)], header="auto") == [grid] * 3
    assert decoded([frame.to_csv(index=False), frame.add_prefix("c").to_csv()], header="labels") == [grid] * 2


@pytest.mark.parametrize(
    ("header", "text", "code"),
    [
        ("size", "3 2\n1 2 3\n4 5 6", "shape_mismatch"),
        ("size", "2 2\n1 2", "shape_mismatch"),
        ("size", "-1 -2\n1 2", "shape_mismatch"),
        ("size", "1 2\n3 4\n1 2\n3 4", "shape_mismatch"),
        ("size", "0 0", "empty"),
        ("size", "5", "unparsable"),
        ("labels", "-2 -3\n-5 10", "unparsable"),
        ("labels", "0 1 2\n-5 10", "shape_mismatch"),
        ("labels", "0 1\n7 -5 10", "shape_mismatch"),
        ("labels", ",0,1\n0,5", "shape_mismatch"),
    ],
)
def test_a_text_that_lacks_the_stated_header(header, text, code):
    assert decoded([text], header=header) == [code]


BARE, ONLY_SIZED, MAYBE_SIZED, MAYBE_LABELLED = "-1 -2\n3 4", "1 3\n4 5 6", "1 2\n3 4", "0,1\n3,4"


@pytest.mark.parametrize(
    ("texts", "header"),
    [
        ([BARE, "?", None], "none"),
        ([MAYBE_SIZED, MAYBE_LABELLED, BARE], "none"),
        ([MAYBE_SIZED, ONLY_SIZED, BARE], "size"),
        ([MAYBE_LABELLED, ",0\n0,5"], "range"),
        ([ONLY_SIZED, BARE, BARE, MAYBE_SIZED], "unknown"),
        (["[[1]]", MAYBE_SIZED], "unknown"),
        (["[[1]]", ""], "unknown"),
        ([None], "unknown"),
    ],
)
def test_auto_goes_by_the_texts_that_read_one_way(texts, header):
    assert headers.infer(text and text.encode() for text in texts) == header


@pytest.mark.parametrize(
    ("texts", "choice"),
    [
        ([MAYBE_SIZED, None, "?"], "size"),
        (["1 2 3 4", "2 1 3 4"], "size"),
        (["1 2 3 4"] * 3 + ["1 2 3"], "size"),
        ([MAYBE_LABELLED, "0\n5"], "labels"),
    ],
)
def test_auto_refuses_to_guess(texts, choice):
    with pytest.raises(DungeonBatchError, match=f'`header="{choice}"` or `header="none"`'):
        decoded(texts, header="auto")


def test_the_header_of_text_in_a_struct():
    assert decoded([{"grid": ONLY_SIZED}, {"grid": MAYBE_SIZED}], header="auto") == [[[4, 5, 6]], [[3, 4]]]


def test_one_text():
    text = "2 2\n-3 5\n-10 -6"
    assert (min_hp(text, header="size"), min_hp(text, header="none"), min_hp("1 3\n-1 -1 -1")) == (5, 1, 4)
    with pytest.raises(DungeonBatchError, match=r"The text begins with .* `header="):
        min_hp(text)


def test_a_stored_layout_without_a_header_fits_a_file_that_shows_none():
    stored = msgspec.json.decode(b'{"column":"grid","kind":"text"}', type=Layout)
    for text, fits in (("[[1]]", True), (BARE, True), (ONLY_SIZED, False)):
        assert (headers.resolve_header(stored, pa.record_batch({"grid": [text]}), "auto") == stored) is fits


def test_layouts_that_are_equal_do_not_differ():
    plain = Layout("grid", "text")
    assert [plain != plain.with_header(header) for header in ("none", "unknown", "size")] == [
        False,
        False,
        True,
    ]
