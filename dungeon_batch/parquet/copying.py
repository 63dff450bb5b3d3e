"""Copy ranges of bytes to a part in order, without reading again what a reader already has in hand."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from dungeon_batch.parquet.writer import Sink

_BLOCK = 2**20
Read = Callable[[int, int], bytes | pa.Buffer]


class _Waiting(NamedTuple):
    read: Read
    span: range


class Copier:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._waiting: deque[_Waiting] = deque()
        self._waiting_bytes = 0

    def add(self, read: Read, span: range) -> int:
        """Returns where in the part the range will begin."""
        place = self._sink.tell() + self._waiting_bytes
        self._waiting.append(_Waiting(read, span))
        self._waiting_bytes += len(span)
        return place

    def offer(self, start: int, data: bytes) -> None:
        """These bytes were read for another purpose, from the one file whose ranges are waiting."""
        offered = range(start, start + len(data))
        if not any(waiting.span.start in offered for waiting in self._waiting):
            return
        while self._waiting[0].span.start not in offered:
            self._copy_next_block()
        span = self._waiting[0].span
        self._write(memoryview(data)[span.start - start : span.stop - start])

    def finish(self) -> None:
        while self._waiting:
            self._copy_next_block()

    def _copy_next_block(self) -> None:
        read, span = self._waiting[0]
        self._write(read(span.start, min(len(span), _BLOCK)))

    def _write(self, data: bytes | memoryview | pa.Buffer) -> None:
        self._sink.write(data)
        self._waiting_bytes -= len(data)
        read, span = self._waiting.popleft()
        if rest := span[len(data) :]:
            self._waiting.appendleft(_Waiting(read, rest))
