"""Which rows of each input some parts cover. An output must hold each row once."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from dungeon_batch.outputs.receipts import Span


class Coverage:
    """Spans that do not overlap."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._spans: dict[str, list[Span]] = defaultdict(list)
        for span in spans:
            self.add([span])

    def add(self, spans: Sequence[Span]) -> bool:
        """Add all the spans and return True, or add none if one of their rows is covered already."""
        if any(map(self.overlaps, spans)):
            return False
        for span in spans:
            insort(self._spans[span.input], span)
        return True

    def overlaps(self, span: Span) -> bool:
        own = self._spans.get(span.input, [])
        before = bisect_left(own, (span.input, span.first_row + span.rows))
        return before > 0 and own[before - 1].first_row + own[before - 1].rows > span.first_row

    def rows(self, input: str) -> int:
        return sum(span.rows for span in self._spans.get(input, ()))

    def gaps(self, input: str, total: int) -> Iterator[range]:
        """Yield the rows below `total` that are not covered."""
        at = 0
        for _, first, rows in [*self._spans.get(input, ()), Span(input, total, 0)]:
            if first > at:
                yield range(at, first)
            at = first + rows
