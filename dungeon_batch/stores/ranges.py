"""A remote file as a stream."""

import io
from collections.abc import Iterable

from dungeon_batch.stores.store import Store

CHUNK = 2**23


class Ranges(io.RawIOBase):
    """A remote file whose errors are never mistaken for damage.

    It fetches ahead by half of what has been read in a row. So a header costs few bytes, and a stream few requests.
    """

    def __init__(self, store: Store, url: str, size: int) -> None:
        self._store, self._url, self._size, self._at = store, url, size, 0
        self._ahead, self._in_a_row = memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        at = offset + (0, self._at, self._size)[whence]
        if at != self._at:
            self._at, self._ahead, self._in_a_row = at, memoryview(b""), 0
        return at

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._at, 0)
        size, held = left if size < 0 else min(size, left), len(self._ahead)
        if size > held:
            count = min(max(size - held, min(self._in_a_row // 2, CHUNK)), left - held)
            self._ahead = memoryview(bytes(self._ahead) + self._store.read(self._url, self._at + held, count))
        data, self._ahead = bytes(self._ahead[:size]), self._ahead[size:]
        self._at += size
        self._in_a_row += size
        return data


def joined(spans: Iterable[range]) -> list[range]:
    """Spans that touch or overlap become one, and so one request."""
    whole: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if whole and span.start <= whole[-1].stop:
            whole[-1] = range(whole[-1].start, max(whole[-1].stop, span.stop))
        else:
            whole.append(span)
    return whole
