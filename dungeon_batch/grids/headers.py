"""Decide, once for a column of texts, whether a size or labels stand before their cells."""

from typing import cast

import numpy as np
import pyarrow as pa

from dungeon_batch import codes
from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.grids import buffers, text
from dungeon_batch.grids.layout import Header, Layout
from dungeon_batch.kernels.jit import Array
from dungeon_batch.spelling import option

SAMPLE_ROWS, SAMPLE_BYTES = 1000, 2**20  # the first rows, up to the one that passes either
# So many at the start end the sample: most columns are JSON, and planning reads each file.
_BRACKETED_TEXTS = 16


def settled(layout: Layout, sample: pa.RecordBatch, header: str) -> Layout:
    """The layout with its header: the one that is stated, or for `auto` the one that the first rows show."""
    if header != "auto" or not layout.holds_text:
        return stated(layout, header)
    has_values = buffers.plain(sample[layout.column]).null_count < len(sample)
    return layout.with_header(decided(layout.cells_in(sample[:SAMPLE_ROWS])) if has_values else "unknown")


def stated(layout: Layout, header: str) -> Layout:
    return layout.with_header(cast(Header, header)) if layout.holds_text else layout


def is_sample_enough(texts: pa.Array) -> bool:
    """Whether no later row could change the decision."""
    data, offsets = buffers.byte_runs(texts)
    bracketed = np.count_nonzero(_open_with_brackets(data, offsets)[:_BRACKETED_TEXTS])
    return len(texts) >= SAMPLE_ROWS or len(data) >= SAMPLE_BYTES or bool(bracketed == _BRACKETED_TEXTS)


def _open_with_brackets(data: Array, offsets: Array) -> Array:
    """A flag for each text that is not empty."""
    flags: Array = data[offsets[:-1][np.diff(offsets) > 0]] == ord("[")
    return flags


def decided(texts: pa.Array) -> Header:
    """Go by the texts that can be read in one way only. Refuse where too few can."""
    if texts.null_count == len(texts):
        return "unknown"
    data, offsets = buffers.byte_runs(texts)
    offsets = offsets[: np.searchsorted(offsets, SAMPLE_BYTES) + 1]
    if _open_with_brackets(data, offsets)[:_BRACKETED_TEXTS].all():
        return "unknown"  # brackets have no header, and finding that out should load no kernel
    bare, sized, labelled = (
        text.decode(texts[: len(offsets) - 1], mode) for mode in ("none", "size", "range")
    )
    bracketed = (bare.codes == codes.OK) & (bare.counts == sized.counts)
    as_bare, as_sized, as_labelled = (
        (batch.codes == codes.OK) & ~bracketed for batch in (bare, sized, labelled)
    )

    only_bare = np.count_nonzero(as_bare & ~as_sized & ~as_labelled)
    with_size, with_labels = np.count_nonzero(as_sized), np.count_nonzero(as_labelled)
    header: Header = "size" if with_size >= with_labels else "range"
    if ((as_sized if header == "size" else as_labelled) & ~as_bare).any():
        return header if max(with_size, with_labels) > only_bare else "unknown"
    # A text that was cut short fits no header, so a few such must not make cells of all the other headers.
    both_ways = np.count_nonzero(as_bare) - only_bare
    if both_ways > 2 * (only_bare + np.count_nonzero(bracketed)):
        raise _two_ways(header, several=len(bare) > 1)
    return "none" if 0 < only_bare >= both_ways / 2 else "unknown"


def _two_ways(header: Header, several: bool) -> DungeonBatchError:
    meaning, choice = (
        ("a size (rows and columns)", "size") if header == "size" else ("column labels", "labels")
    )
    return DungeonBatchError(
        f"{'The texts begin' if several else 'The text begins'} with numbers that could be {meaning} or cells. "
        f"Pass {option('header', choice)} or {option('header', 'none')} to say which."
    )
