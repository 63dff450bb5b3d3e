"""Compress the pages of a column chunk."""

import numpy as np
import pyarrow as pa

from dungeon_batch.kernels import snappy
from dungeon_batch.kernels.jit import Array
from dungeon_batch.parquet import thrift
from dungeon_batch.parquet.encoding import RawPage

_FROM_BYTES = 2**18  # a smaller page says little about the others, and would not repay compiling a kernel


class Compressor:
    """Snappy is slowest on the text of grids with varied cells, and there our kernel is as thorough and quicker.

    The library compresses the first such page. The kernel then goes on for as long as it shrinks pages as much.
    """

    def __init__(self, codec: str) -> None:
        self._codec = codec
        self._kernel_may = codec == "snappy"
        self._library_share: float | None = None

    def compress(self, page: RawPage) -> Array:
        if not (self._kernel_may and page.is_grid_text and len(page.body) >= _FROM_BYTES):
            return self._by_library(page.body)
        if self._library_share is None:
            stored = self._by_library(page.body)
            self._library_share = len(stored) / len(page.body)
            return stored
        stored = by_kernel(page.body)
        self._kernel_may = len(stored) <= self._library_share * len(page.body)
        return stored if self._kernel_may else self._by_library(page.body)

    def _by_library(self, body: Array) -> Array:
        return body if self._codec == "none" else np.frombuffer(pa.compress(body, self._codec), np.uint8)


def by_kernel(body: Array) -> Array:
    """A raw snappy stream: the body's length, then the elements."""
    length = np.frombuffer(thrift.varint(len(body)), np.uint8)
    stored = np.empty(len(length) + snappy.most_bytes(len(body)), np.uint8)
    stored[: len(length)] = length
    return stored[: len(length) + snappy.compress(body, stored[len(length) :])]
