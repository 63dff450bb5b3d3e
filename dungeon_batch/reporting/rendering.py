"""Fill the HTML templates, lay out their chart, and format figures for both the terminal and the page.

The templates use no scripts, fetch nothing and escape user text.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, Any

from dungeon_batch.codes import EXPLANATIONS
from dungeon_batch.errors import counted, printable

if TYPE_CHECKING:
    import jinja2

_WIDTH, _HEIGHT = 1000, 100  # of a group's viewBox
_NARROWEST, _LOWEST = 2.0, 3.0  # in the same units, so that every bar that has a dungeon can be seen
_LABEL_ROOM = 44  # the characters that fit along the axis, with gaps


def render(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.html").render(values)


@cache
def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dungeon_batch.reporting"),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "explanations": EXPLANATIONS,
        "AnswerAxis": AnswerAxis,
        "view_box": f"0 0 {_WIDTH} {_HEIGHT}",
    }
    environment.filters |= {
        "bar_label": bar_label,
        "counted": counted,
        "key_label": key_label,
        "number": number,
        "percent": percent,
        "quantile_label": quantile_label,
        "route_cells": route_cells,
    }
    return environment


def _visible(value: object) -> object:
    """Escape control characters in user text. Jinja's markup is a subclass of str, and is left alone."""
    return printable(value) if type(value) is str else value


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:,.1f}"


def percent(share: float | None) -> str:
    """Format a share. Only exactly 0 and exactly 1 show as 0.0% and 100.0%."""
    if share is None:
        return "-"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share * 100:.2g}%" if 0 < share < 0.001 else f"{share:.1%}"


def bar_label(bar: Mapping[str, Any]) -> str:
    return number(bar["low"]) if bar["low"] == bar["high"] else f"{bar['low']:,} to {bar['high']:,}"


def quantile_label(level: str) -> str:
    return "median" if level == "0.5" else f"{float(level):.0%}"


def route_cells(figures: Mapping[str, Any]) -> list[str]:
    """Format a route column's figures: the share optimal, the share not legal, and the mean excess."""
    excess = figures["mean_excess"]
    return [
        percent(figures["share_optimal"]),
        percent(figures["share_illegal"]),
        "-" if excess is None else f"{excess:.2g}" if 0 < abs(excess) < 0.01 else f"{excess:,.2f}",
    ]


def key_label(value: Any) -> str:
    """Format a user's value. A long one is cut in the middle, since paths often differ only at the end."""
    text = "null" if value is None else str(value) or '""'
    return text if len(text) <= 60 else f"{text[:24]}...{text[-33:]}"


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
            left = min(self._edge(bar["low"]), _WIDTH - _NARROWEST)
            right = max(self._edge(min(bar["high"], self.high) + 1), left + _NARROWEST)
            top = _HEIGHT - max(_HEIGHT * density / tallest, _LOWEST)
            steps.append(f"M{left:.1f} {_HEIGHT}V{top:.0f}H{right:.1f}V{_HEIGHT}Z")
        return "".join(steps)

    def _edge(self, answer: int) -> float:
        return _WIDTH * (answer - self.low) / (self.high - self.low + 1)
