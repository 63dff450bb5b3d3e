"""A remote file as a stream."""

import io
from collections.abc import Callable, Iterable


class Ranges(io.RawIOBase):
    """A remote file whose every read is one request, and whose errors are never mistaken for damage."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._at = read, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._at, 0)
        data = self._read(self._at, left if size < 0 else min(size, left))
        self._at += len(data)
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
