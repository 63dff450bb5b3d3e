"""Fill the HTML templates, and format figures as both the terminal and the page show them."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from dungeon_batch.codes import EXPLANATIONS
from dungeon_batch.errors import printable
from dungeon_batch.views import group_chart

if TYPE_CHECKING:
    import jinja2


def render(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.html").render(values)


@cache
def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dungeon_batch.views", "."),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"explanations": EXPLANATIONS, "chart": group_chart}
    environment.filters |= {
        "bar_label": bar_label,
        "counted": count,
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


def count(how_many: int, noun: str) -> str:
    return f"{how_many:,} {noun}{'s' * (how_many != 1)}"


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
