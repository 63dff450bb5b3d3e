"""From a format's name to its functions."""

from importlib import import_module

from dungeon_batch.inputs.formats.format import Format


def format_named(name: str) -> Format:
    format: Format = import_module(f"{__package__}.{name}").FORMAT
    return format
