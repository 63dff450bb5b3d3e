"""The geometry of the chart that sets the distributions of a report's groups on one scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

WIDTH, HEIGHT = 1000, 100  # of a group's viewBox
_NARROWEST, _LOWEST = 2.0, 3.0  # in the same units, so that every bar that has a dungeon can be seen
_LABEL_ROOM = 44  # the characters that fit along the axis, with gaps


@dataclass(frozen=True, slots=True)
class AnswerAxis:
    """The axis that the histograms of all groups share. It is linear, from `low` to `high`."""

    low: int
    high: int

    @staticmethod
    def of(groups: Sequence[Mapping[str, Any]]) -> "AnswerAxis":
        """Return the axis that holds 99% of every group, or 95% where outliers would squeeze the rest."""
        solved = [group for group in groups if group["solved"]]
        low = min((group["min"] for group in solved), default=1)
        most, nearly_all = (
            max((group["quantiles"][level] for group in solved), default=1) for level in ("0.95", "0.99")
        )
        return AnswerAxis(low, nearly_all if nearly_all - low <= 2 * (most - low) else most)

    def percent(self, answer: int) -> float:
        """Return an answer's position, in percent of the axis."""
        return round(100 * (answer - self.low + 0.5) / (self.high - self.low + 1), 2)

    @property
    def ticks(self) -> list[int]:
        """The round answers to label, as many as there is room for."""
        most = max(_LABEL_ROOM // (len(f"{self.high:,}") + 3), 2)
        steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
        step = next(step for step in steps if self.high - self.low < step * most)
        return list(range(self.low + -self.low % step, self.high + 1, step)) or [self.low]

    def outline(self, bars: Sequence[Mapping[str, int]]) -> str:
        """Return the SVG path of a histogram. A bar's height is its dungeons per answer, over the tallest bar's."""
        shown = [bar for bar in bars if bar["count"] and bar["low"] <= self.high]
        densities = [bar["count"] / (bar["high"] - bar["low"] + 1) for bar in shown]
        tallest, steps = max(densities, default=1), []
        for bar, density in zip(shown, densities, strict=True):
            left = min(self._edge(bar["low"]), WIDTH - _NARROWEST)
            right = max(self._edge(min(bar["high"], self.high) + 1), left + _NARROWEST)
            top = HEIGHT - max(HEIGHT * density / tallest, _LOWEST)
            steps.append(f"M{left:.1f} {HEIGHT}V{top:.0f}H{right:.1f}V{HEIGHT}Z")
        return "".join(steps)

    def _edge(self, answer: int) -> float:
        return WIDTH * (answer - self.low) / (self.high - self.low + 1)
