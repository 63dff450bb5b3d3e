"""Grids that describe themselves in a string or binary column: text, or `.npy` files."""

import re
from functools import partial

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.grids import buffers, cells, npy
from dungeon_batch.grids.batch import Batch, flag
from dungeon_batch.kernels import grammar, json_text, lines, parse_state
from dungeon_batch.kernels.jit import Array
from dungeon_batch.spelling import option

_CAUSES = {
    parse_state.MIXED_GAPS: "the separator changes, as it does with decimal commas or thousands",
    parse_state.BLANK_LINE: "a second grid begins after a blank line",
    parse_state.NO_SIZE: "the text does not begin with its rows and columns",
    parse_state.NO_LABELS: "the text does not begin with a line of column labels",
    parse_state.WRONG_LABELS: "the labels do not fit the columns",
    parse_state.TWO_WAYS: "the first numbers could be cells or a header; say which with {header}",
}


def decode(column: pa.Array, header: str) -> Batch:
    """`header` is one that a Layout can hold."""
    data, offsets = buffers.byte_runs(column)
    found = np.maximum(flag(buffers.nulls(column), codes.MISSING), codes.UNPARSABLE)
    files = npy.detect(data, offsets)
    files = files[found[files] != codes.MISSING]
    if len(files) == 0:
        return _parse(data, offsets, found, header)
    pieces = [(files, npy.decode(data, offsets[files], offsets[files + 1]))]
    if len(others := np.setdiff1d(np.arange(len(column)), files)):
        pieces.append((others, _parse(data, offsets, found, header).take(others)))
    return Batch.merged(found, pieces)


def _parse(data: Array, offsets: Array, found: Array, header: str) -> Batch:
    room = _room(data, offsets)
    starts, rows, cols = np.zeros((3, len(found)), np.int64)
    used = json_text.parse(data, offsets, room, starts, rows, cols, found)
    if (found == codes.UNPARSABLE).any():
        state, mode = np.empty(parse_state.SLOTS, np.int64), lines.HEADERS.index(header)
        used = grammar.parse(data, offsets, room, starts, rows, cols, found, state, used, mode)
    batch = Batch.of(cells.from_numpy(room[:used])[0], starts, rows, cols, found)
    return batch.explained_by(partial(_explanation, data, offsets, header))


def _room(data: Array, offsets: Array) -> Array:
    return np.empty(len(data) // 2 + len(offsets), np.int32)  # a cell and its separator take two bytes


def _explanation(data: Array, offsets: Array, header: str, d: int, code: int) -> str:
    """Parse one text again, to learn where its fault lies."""
    if code == codes.MISSING:
        return ""
    text, ends = data[offsets[d] : offsets[d + 1]], offsets[d : d + 2] - offsets[d]
    found, state = np.full(1, codes.UNPARSABLE, np.uint8), np.empty(parse_state.SLOTS, np.int64)
    starts, rows, cols = np.zeros((3, 1), np.int64)
    grammar.parse(
        text, ends, _room(text, ends), starts, rows, cols, found, state, 0, lines.HEADERS.index(header)
    )
    if found[0] != code:  # the fault is in another column
        return ""
    cause = _CAUSES.get(int(state[parse_state.CAUSE]), codes.EXPLANATIONS[codes.NAMES[code]])
    before = text[: state[parse_state.PLACE]].tobytes().decode("utf-8-sig", "replace")
    before = re.sub(r"\r{1,2}\n|\r", "\n", before)
    line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
    return f"line {line}, column {column}: {cause.format(header=option('header'))}"


def encode(batch: Batch) -> pa.Array:
    longest = len(str(np.iinfo(batch.cells.dtype).min)) + 1
    data = np.empty(int((batch.counts * longest + 2 * batch.rows + 1).sum()), np.uint8)
    offsets = np.empty(len(batch) + 1, np.int64)
    json_text.write(batch.cells, batch.starts, batch.rows, batch.cols, data, offsets)
    return buffers.from_runs(pa.string(), data[: offsets[-1]].copy(), offsets)
