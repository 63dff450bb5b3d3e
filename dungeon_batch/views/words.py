"""Figures and labels as both the terminal and the page show them."""

from collections.abc import Mapping
from typing import Any


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:,.1f}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}" if share >= 0.001 or not share else f"{share * 100:.2g}%"


def count(how_many: int, noun: str) -> str:
    return f"{how_many:,} {noun}{'s' * (how_many != 1)}"


def bar_label(bar: Mapping[str, Any]) -> str:
    return number(bar["low"]) if bar["low"] == bar["high"] else f"{bar['low']:,} to {bar['high']:,}"


def quantile_label(level: str) -> str:
    return "median" if level == "0.5" else f"{float(level):.0%}"


def key_label(value: Any) -> str:
    text = "null" if value is None else str(value)
    return text if len(text) <= 60 else text[:57] + "..."
