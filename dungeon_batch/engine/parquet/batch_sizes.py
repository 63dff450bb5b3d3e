"""Estimate the decoded size of a row group's rows, so that batches can be sized before they are read.

A footer gives only totals, and of encoded bytes. A few bytes of dictionary indices or shared prefixes can stand for
gigabytes, and the large rows may all lie together. Where that is possible, the pages are measured.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.engine.parquet import page_kernels
from dungeon_batch.engine.parquet.pages import (
    Chunk,
    Page,
    PageBody,
    UnsupportedPage,
    decode_indices,
    decode_levels,
    expect,
    locate_strings,
)
from dungeon_batch.engine.parquet.structs import Encoding, Physical

_MOST_ROWS = 2**16
MEASURED_FROM_BYTES = 2**26  # chunks that cannot decode to more than this are not measured
_STEP = 2**20  # within so many bytes, rows count as equally large
_MOST_MEASURED = 2**23  # values of a page that are measured one by one
_UNMEASURED_ROWS = 256  # in a batch of a chunk whose pages cannot be measured


class _RunningSizes(NamedTuple):
    """Cumulative sizes: the first `rows[k]` rows take about `sizes[k]` bytes."""

    rows: Array
    sizes: Array


class _ChunkSizes:
    """The sizes of one column chunk's next rows. It reads pages only as far ahead as a batch can reach."""

    def __init__(self, pages: Iterator[_RunningSizes]) -> None:
        self._pages, self._known = pages, _RunningSizes(np.zeros(1), np.zeros(1))

    def ahead(self, done: int, batch_bytes: int) -> _RunningSizes:
        """Return cumulative sizes that are 0 at row `done`, and cover at least the next batch."""
        rows, sizes = self._known
        while rows[-1] <= done + _MOST_ROWS and (
            rows[-1] <= done or sizes[-1] < np.interp(done, rows, sizes) + batch_bytes
        ):
            if (page := next(self._pages, None)) is None:
                break
            rows, sizes = np.append(rows, rows[-1] + page.rows), np.append(sizes, sizes[-1] + page.sizes)
        first = max(int(np.searchsorted(rows, done)) - 1, 0)
        self._known = rows, sizes = _RunningSizes(rows[first:], sizes[first:])
        return _RunningSizes(rows, sizes - np.interp(done, rows, sizes))


def batch_rows(chunks: Sequence[Chunk], rows: int, batch_bytes: int) -> Iterator[int]:
    """Yield the number of rows for each batch, so that each takes about `batch_bytes`."""
    measured, even_bytes = [], 1.0  # of a row, in the chunks that need no measuring
    for chunk in chunks:
        usual, worst = _stated_sizes(chunk)
        if worst > MEASURED_FROM_BYTES // len(chunks):
            assumed_row_bytes = max(usual / rows, batch_bytes / _UNMEASURED_ROWS)
            measured.append(_ChunkSizes(_measured_sizes(chunk, rows, assumed_row_bytes)))
        else:
            even_bytes += usual / rows
    done = 0
    while done < rows:
        stop = min(done + batch_bytes / even_bytes, done + _MOST_ROWS, rows)
        if measured:
            ahead = [each.ahead(done, batch_bytes) for each in measured]
            marks = np.unique(np.concatenate([[done, stop], *(own.rows for own in ahead)]).clip(done, stop))
            sizes = sum((np.interp(marks, *own) for own in ahead), (marks - done) * even_bytes)
            stop = np.interp(batch_bytes, sizes, marks)
        count = max(1, int(stop) - done)
        if count >= 8 and done + count < rows:
            count -= count % 8  # a multiple of the kernels' vector width
        yield count
        done += count


def _stated_sizes(chunk: Chunk) -> tuple[int, int]:
    """Return, from the footer alone, the chunk's likely decoded bytes and the most that a few rows could take."""
    stated = chunk.stated
    size = max(_value_bytes(chunk) * stated.num_values, stated.total_uncompressed_size)
    if stated.type != Physical.BYTE_ARRAY:
        return size, size if chunk.leaf.max_repetition else 0
    text = stated.size_statistics.unencoded_byte_array_data_bytes if stated.size_statistics else None
    if text is None or Encoding.DELTA_BYTE_ARRAY in stated.encodings:  # pyarrow leaves prefixes out of it
        return size, size + stated.num_values * stated.total_uncompressed_size
    return max(size, text), size + text


def _value_bytes(chunk: Chunk) -> int:
    """Return the decoded bytes of one value, without the text of a string."""
    is_fixed = chunk.stated.type == Physical.FIXED_LEN_BYTE_ARRAY
    return max(8, chunk.leaf.element.type_length or 0) if is_fixed else 8


def _measured_sizes(chunk: Chunk, rows: int, assumed_row_bytes: float) -> Iterator[_RunningSizes]:
    """Yield the cumulative sizes within each page. If a page cannot be measured, assume `assumed_row_bytes`."""
    dictionary = np.empty(0, np.int32)
    try:
        for page in chunk.pages():
            if page.is_dictionary and chunk.stated.type == Physical.BYTE_ARRAY:
                _, sizes = locate_strings(chunk.body(page).values, page.details.num_values)
                dictionary = sizes.astype(np.int32)
            elif not page.is_dictionary and page.details.num_values:
                yield _page_sizes(chunk, page, dictionary)
    except UnsupportedPage:
        yield _RunningSizes(np.array([rows]), np.array([rows * assumed_row_bytes]))


def _page_sizes(chunk: Chunk, page: Page, dictionary: Array) -> _RunningSizes:
    """Return the cumulative sizes of a page's rows. The last entry is for the whole page."""
    count, leaf = page.details.num_values, chunk.leaf
    per_value = _value_bytes(chunk) + page.header.uncompressed_page_size / count
    longest = int(dictionary.max(initial=0)) if page.holds_indices else 0
    has_prefixes = (
        page.details.encoding == Encoding.DELTA_BYTE_ARRAY and leaf.element.type == Physical.BYTE_ARRAY
    )
    is_uneven = (has_prefixes or longest * count > _STEP) and count <= _MOST_MEASURED
    expect(is_uneven or not has_prefixes)
    if not is_uneven and not leaf.max_repetition:
        return _RunningSizes(np.array([count]), np.array([count * (per_value + longest)]))

    body = chunk.body(page)
    if leaf.max_repetition:
        starts = np.append(
            np.flatnonzero(decode_levels(body.repetitions, leaf.max_repetition, count) == 0), count
        )
    else:
        starts = np.arange(count + 1)
    if is_uneven:
        before = starts * per_value + _text_before(chunk, page, body, dictionary)[starts]
    else:
        before = starts * (per_value + longest)
    # Both sides of each step, so that the size of a large row is not spread over its small neighbours.
    steps = np.flatnonzero(np.diff(before // _STEP))
    kept = np.unique(np.concatenate([steps, steps + 1, [len(starts) - 1]]))
    return _RunningSizes(kept, before[kept])


def _text_before(chunk: Chunk, page: Page, body: PageBody, dictionary: Array) -> Array:
    """Return, for each value and for the end, the bytes of dictionary text or shared prefixes before it."""
    count, level = page.details.num_values, chunk.leaf.max_definition
    present = decode_levels(body.definitions, level, count) == level if level else np.ones(count, bool)
    lengths = np.empty(np.count_nonzero(present), np.int32)
    if len(lengths) and page.holds_indices:
        lengths = decode_indices(body.values, dictionary, len(lengths))
    elif len(lengths):
        expect(page_kernels.read_deltas(body.values, lengths) and lengths.min() >= 0)
    before = np.zeros(count + 1, np.int64)
    before[1:][present] = lengths
    return np.cumsum(before, out=before)
