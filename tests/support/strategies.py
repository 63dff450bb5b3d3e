"""Grids for property tests, and the way from a column to grids."""

import pyarrow as pa
from hypothesis import strategies as st

from dungeon_batch import codes
from dungeon_batch.grids import headers
from dungeon_batch.grids.decode import decode
from dungeon_batch.grids.layout import detect
from dungeon_batch.verification.reference import plain_decoding

small = st.integers(-9, 9)
int32s = st.one_of(small, st.sampled_from([-(2**31), 2**31 - 1]), st.integers(-(2**31), 2**31 - 1))


@st.composite
def grids(draw, cells=int32s, side=4):
    rows, cols = draw(st.integers(1, side)), draw(st.integers(1, side))
    return draw(st.lists(st.lists(cells, min_size=cols, max_size=cols), min_size=rows, max_size=rows))


def unpacked(batch):
    return [codes.NAMES[code] if code else batch.grid(d) for d, code in enumerate(batch.codes)]


def decoded(column, cell_type=None, more=(), header="none", **others):
    """Each row's grid or code. The plain decoder, and slices of the same rows, must give the same."""
    table = pa.record_batch({"dungeon": column, **dict(more), **others})
    layout = headers.resolve_header(detect(table.schema, None, cell_type), table, header)
    whole = unpacked(decode(table, layout))
    assert [plain_decoding.grid_of(row, layout, table.schema) for row in table.to_pylist()] == whole
    if len(table) > 1:
        assert unpacked(decode(table[1:], layout)) == whole[1:]
        assert unpacked(decode(table[:-1], layout)) == whole[:-1]
    return whole
