"""What our kernel compresses, the library must give back; and no page may be the larger for it."""

import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dungeon_batch.parquet.compression import Compressor, by_kernel
from dungeon_batch.parquet.encoding import RawPage
from dungeon_batch.parquet.structs import Encoding

PIECES = [b"]", b"[[", b"], [", b",", b" ", b"-", b"7", b"12, ", b"-1000, ", b"-10000, ", b"\0", b"\xff" * 61]


def assert_comes_back(text):
    stored = by_kernel(np.frombuffer(text, np.uint8).copy())
    assert pa.decompress(stored, len(text), "snappy", asbytes=True) == text


def text_of_grids(seed, widest, count=300):
    grids = np.random.default_rng(seed).integers(-widest, widest + 1, (count, 16, 16))
    return "".join(map(json.dumps, grids.tolist())).encode()


@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=9)), st.sampled_from([1, 9, 400]))
def test_any_bytes_come_back(pieces, times):
    assert_comes_back(b"".join(pieces) * times)


@pytest.mark.parametrize("piece", PIECES)
def test_runs_of_any_length_come_back(piece):
    for size in range(400):
        assert_comes_back((piece * size)[:size])


@pytest.mark.parametrize("widest", [0, 9, 1000, 2**31])
def test_grids_come_back(widest):
    assert_comes_back(text_of_grids(0, widest))


@pytest.mark.parametrize("reach", [2**8, 2**11, 2**16, 2**17])
def test_a_repeat_at_the_edge_of_a_copys_reach_comes_back(reach):
    for gap in range(reach - 12, reach):
        assert_comes_back(b"[[123, " + b"x" * gap + b", 123, 4]]" + b" " * 99)


@pytest.mark.parametrize(
    ("codec", "widest", "by_our_kernel"),
    [
        ("snappy", [1000, 1000, 1000], [False, True, True]),
        ("snappy", [9, 9, 9], [False, False, False]),
        ("snappy", [1000, 1000, 9, 1000], [False, True, False, False]),
        ("snappy", [10**6, 10**6, 9], [False, False, False]),
        ("zstd", [1000, 1000], [False, False]),
    ],
)
def test_the_kernel_is_used_only_while_it_does_as_well(codec, widest, by_our_kernel):
    compressor, differs = Compressor(codec), []
    for seed, each in enumerate(widest):
        text = text_of_grids(seed, each, count=700)
        page = RawPage(1, Encoding.PLAIN, np.frombuffer(text, np.uint8).copy(), is_grid_text=True)
        stored, usual = compressor.compress(page).tobytes(), pa.compress(text, codec, asbytes=True)
        assert pa.decompress(stored, len(text), codec, asbytes=True) == text
        assert len(stored) <= len(usual)
        differs.append(stored != usual)
    assert differs == by_our_kernel
