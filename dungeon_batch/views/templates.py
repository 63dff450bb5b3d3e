"""Fill the templates beside this module. Jinja loads only when one is needed."""

from functools import cache
from typing import TYPE_CHECKING

from dungeon_batch.codes import EXPLANATIONS
from dungeon_batch.errors import printable
from dungeon_batch.views import group_chart, words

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
        "bar_label": words.bar_label,
        "counted": words.count,
        "key_label": words.key_label,
        "number": words.number,
        "percent": words.percent,
        "quantile_label": words.quantile_label,
        "route_cells": words.route_cells,
    }
    return environment


def _visible(value: object) -> object:
    """Spell out control characters in users' text. Markup that a macro made is of a subclass, and passes."""
    return printable(value) if type(value) is str else value
