"""Decide, once for a whole column of texts, whether a size, labels or an index precede the cells."""

import re
from collections.abc import Iterable
from itertools import accumulate, islice
from typing import cast

import numpy as np
import pyarrow as pa

from dungeon_batch.engine import buffers
from dungeon_batch.errors import DungeonBatchError, option
from dungeon_batch.grids import grammar
from dungeon_batch.grids.layout import Header, Layout

SAMPLE_ROWS, _SAMPLE_BYTES = 1000, 2**20  # the sample ends with the row that reaches either limit
_BRACKETED_TEXTS = 16  # the sample also ends if it begins with this many texts in brackets
_BRACKET = re.compile(rb"[\[({=]")
# How a text must begin to have each header. Few do, which spares parsing the others.
_BEGINNINGS = {
    "size": re.compile(rb"\+?[1-9][\d.]*[\s,;]+\+?[1-9]|np\.|[\d.]+e"),
    "range": re.compile(rb"(?![-+\d])|0[\d.e+]*(\s|[,;] ?1)"),
    "index": re.compile(rb'"?[01]"?[ \t,;][^\r\n]*\s+"?[12]'),
}
_GAPS_TO_SPACES = bytes.maketrans(b"\t\r\n,;", b"     ")
_DOUBTS = {
    "size": ("with numbers that could be a size (rows and columns)", "size"),
    "range": ("with numbers that could be column labels", "labels"),
}


def resolve_header(layout: Layout, sample: pa.RecordBatch, header: str) -> Layout:
    """Return the layout with its header: the stated one, or for `auto` the one that the first rows show."""
    if header != "auto" or not layout.holds_text:
        return with_stated(layout, header)
    has_values = buffers.plain(sample[layout.column]).null_count < len(sample)
    texts = layout.cells_in(sample[:SAMPLE_ROWS]).cast(pa.large_binary()).to_pylist() if has_values else []
    return layout.with_header(infer(texts))


def with_stated(layout: Layout, header: str) -> Layout:
    """Return the layout with a header that needs no inferring. Only text has one."""
    return layout.with_header(cast(Header, header)) if layout.holds_text else layout


def is_sample_enough(texts: pa.Array) -> bool:
    """Return True if no later row could change the decision."""
    data, offsets = buffers.byte_runs(texts)
    firsts = data[offsets[:-1][np.diff(offsets) > 0]][:_BRACKETED_TEXTS]
    is_bracketed = np.count_nonzero(firsts == ord("[")) == _BRACKETED_TEXTS
    return len(texts) >= SAMPLE_ROWS or len(data) >= _SAMPLE_BYTES or bool(is_bracketed)


def infer(column: Iterable[bytes | None]) -> Header:
    """Return a column's header, going by the texts that can be read in only one way. Refuse if too few can."""
    texts = [text for text in islice(column, SAMPLE_ROWS) if text]
    texts = texts[: 1 + sum(size < _SAMPLE_BYTES for size in accumulate(map(len, texts)))]
    if all(text.startswith(b"[") for text in texts[:_BRACKETED_TEXTS]):
        return "unknown"
    bodies = list(map(_body, texts))
    # Each set below holds indices of texts. Only a text without brackets can have a header.
    plain = {d for d, body in enumerate(bodies) if not _BRACKET.search(body) or body.startswith(b"np.int")}
    fitting = {header: {d for d in plain if _fits(texts[d], bodies[d], header)} for header in grammar.HEADERS}
    with_header = set().union(*fitting.values())
    if not with_header:
        if len(texts) == 1 and plain:  # do not parse it: it may be huge, and no other text can disagree
            return "none"
        return "none" if any(_is_grid(texts[d]) for d in plain) else "unknown"

    valid = {d for d, text in enumerate(texts) if _is_grid(text)}
    without_header, bracketed = valid & plain, valid - plain
    only_without, both_ways = len(without_header - with_header), len(without_header & with_header)
    header = cast(Header, max(fitting, key=lambda each: len(fitting[each])))
    if fitting[header] - without_header:  # some texts are valid only with this header
        return header if len(fitting[header]) > only_without else "unknown"
    # A truncated text fits no header, so a few texts that are valid only without one are not enough to decide.
    if both_ways > 2 * (only_without + len(bracketed)):
        raise _ambiguous(header, several=len(texts) > 1)
    return "none" if only_without and 2 * only_without >= both_ways else "unknown"


def _body(text: bytes) -> bytes:
    """Return the text from its first line that is neither blank nor a comment."""
    start = re.match(rb"(?:\xef\xbb\xbf)?(?:\s*#[^\r\n]*)*+\s*", text)
    return text[start.end() :] if start else text


def _is_grid(text: bytes, header: str = "none") -> bool:
    return isinstance(grammar.parse(text, header), list)


def _fits(text: bytes, body: bytes, header: str) -> bool:
    """Return True if the text is a valid grid when it is read with this header."""
    if not _BEGINNINGS[header].match(body) or b"# type: " in text[: len(text) - len(body)]:
        return False  # the second is Octave's format, which states its own layout
    return (header != "size" or _could_be_sized(body)) and _is_grid(text, header)


def _could_be_sized(body: bytes) -> bool:
    """Return False if the text clearly has another number of cells than its first two numbers state."""
    size = re.match(rb"(\d{1,9})[\s,;]+(\d{1,9})[\s,;]", body)
    if not size or b"#" in body:
        return True
    is_cell = np.frombuffer(b" " + body.translate(_GAPS_TO_SPACES), np.uint8) != ord(" ")
    return bool(np.count_nonzero(np.diff(is_cell) & is_cell[1:]) == int(size[1]) * int(size[2]) + 2)


def _ambiguous(header: Header, several: bool) -> DungeonBatchError:
    subject, as_cells = "The texts begin" if several else "The text begins", option("header", "none")
    if header == "index":
        return DungeonBatchError(
            f"{subject} with a column that numbers the rows, as the index of pandas or R does. "
            f"Pass {as_cells} if every number is a cell, or save the grids without their index."
        )
    doubt, choice = _DOUBTS[header]
    return DungeonBatchError(
        f"{subject} {doubt} or cells. Pass {option('header', choice)} or {as_cells} to say which."
    )
