"""Figures and labels as both the terminal and the page show them."""

from collections.abc import Mapping
from typing import Any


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
    excess = figures["mean_excess"]
    return [
        percent(figures["share_optimal"]),
        percent(figures["share_illegal"]),
        "-" if excess is None else f"{excess:.2g}" if 0 < abs(excess) < 0.01 else f"{excess:,.2f}",
    ]


def key_label(value: Any) -> str:
    """Format a user's value. A long one loses its middle, since paths often differ only at the end."""
    text = "null" if value is None else str(value) or '""'
    return text if len(text) <= 60 else f"{text[:24]}...{text[-33:]}"
