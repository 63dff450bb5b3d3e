"""A batch stays small however well its rows were compressed, and wherever the large ones lie."""

import numpy as np
import pyarrow as pa
import pytest
from support.files import write
from support.footers import edited_footer

from dungeon_batch.engine.parquet.reader import BATCH_BYTES
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.inputs import read
from dungeon_batch.inputs.find import open_files
from dungeon_batch.inputs.formats.format import Request

SHORT, LONG = 70_000, 800
TEXTS = pa.DictionaryArray.from_arrays(
    pa.array(np.repeat([0, 1], [SHORT, LONG]), mask=np.arange(SHORT + LONG) % 7 == 0), ["", "x" * 100_000]
)


def lists_of(values, sizes):
    return pa.ListArray.from_arrays(np.cumsum([0, *sizes]), values)


def long_lists():
    sizes = np.repeat([1, 12_000], [SHORT, LONG])
    return lists_of(np.zeros(sizes.sum(), np.int64), sizes)


CASES = {
    "dictionary": (lambda: TEXTS, {}),
    "dictionary in v2 pages": (lambda: TEXTS, {"data_page_version": "2.0", "compression": "lz4"}),
    "dictionary in lists": (lambda: lists_of(TEXTS, [2] * (len(TEXTS) // 2)), {"compression": "brotli"}),
    "plain": (
        TEXTS.dictionary_decode,
        {"use_dictionary": False, "compression": "zstd", "write_batch_size": 16},
    ),
    "shared prefixes": (
        TEXTS.dictionary_decode,
        {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
    ),
    "fixed size": (lambda: pa.array([bytes(100_000)] * LONG, pa.binary(100_000)), {}),
    "long lists": (long_lists, {}),
}


def batch_sizes(path):
    (file,) = open_files(stores := Stores(), [str(path)])
    batches = read.batches(stores, next(file.pieces()), Request(["a"]))
    return np.array([(len(batch), batch.nbytes) for batch in batches]).T


@pytest.mark.parametrize("case", CASES)
def test_large_rows_after_many_small_ones(tmp_path, case):
    make, options = CASES[case]
    path = write(tmp_path / "a.parquet", {"a": (column := make())}, store_schema=False, **options)
    with_statistics = batch_sizes(path)
    with edited_footer(path) as footer:  # as most writers leave it
        footer.row_groups[0].columns[0].meta_data.size_statistics = None
    for rows, sizes in (with_statistics, batch_sizes(path)):
        assert rows.sum() == len(column)
        assert sizes.max() < 3 * BATCH_BYTES
        assert len(rows) < 50  # the small rows do not pay for the large
