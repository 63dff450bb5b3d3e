"""The digest of a file's bytes, which several tasks can compute in shares.

It is the sum, modulo 2^128, of the XXH3-128 of each MiB, seeded with that MiB's number. Receipts store it.
"""

from collections.abc import Callable, Iterable

import xxhash

from dungeon_batch.engine.storage.store import Store

_CHUNK = 2**20


def add_digests(digests: Iterable[str]) -> str:
    """Return a file's digest, given the shares that cover it."""
    return f"{sum(int(digest, 16) for digest in digests) % 2**128:032x}"


class StretchDigest:
    """Computes one share of a file's digest: that of the MiB blocks which begin in a range of its bytes."""

    def __init__(self, store: Store, path: str, size: int, stretch: range) -> None:
        self._store, self._path = store, path
        self._at, self._stop = (
            min(-(-end // _CHUNK) * _CHUNK, size) for end in (stretch.start, stretch.stop)
        )
        self._chunk = xxhash.xxh3_128(seed=self._at // _CHUNK)
        self._sum = 0

    def offer(self, start: int, data: bytes) -> None:
        """Take bytes that were read for another purpose, so that they are not read twice."""
        if start < self._stop:
            self._read_up_to(start)
            self._update(memoryview(data)[self._at - start : self._stop - start])

    def offer_range(self, read: Callable[[int, int], bytes], span: range) -> None:
        """Take a span of bytes through `read`, which is cheaper than reading them from the store."""
        stop = min(span.stop, self._stop)
        for start in range(max(span.start, self._at), stop, _CHUNK):
            self.offer(start, read(start, min(_CHUNK, stop - start)))

    def finish(self) -> str:
        """Read what has not been offered, and return the share."""
        self._read_up_to(self._stop)
        return f"{self._sum % 2**128:032x}"

    def _read_up_to(self, stop: int) -> None:
        step = max(self._store.least_read, _CHUNK)
        while self._at < stop:
            self._update(memoryview(self._store.read(self._path, self._at, min(step, stop - self._at))))

    def _update(self, data: memoryview) -> None:
        while data:
            count = min(len(data), _CHUNK - self._at % _CHUNK)
            self._chunk.update(data[:count])
            data, self._at = data[count:], self._at + count
            if self._at % _CHUNK == 0 or self._at == self._stop:
                self._sum += self._chunk.intdigest()
                self._chunk = xxhash.xxh3_128(seed=self._at // _CHUNK)
