"""The formats that can be read."""

from dungeon_batch.inputs.formats.format import Format
from dungeon_batch.inputs.formats.parquet import PARQUET

FORMATS = (PARQUET,)
SUFFIXES = tuple(suffix for format in FORMATS for suffix in format.suffixes)


def format_of(path: str) -> Format:
    """By the suffix. A file that was named outright may have any, and is taken for Parquet."""
    return next((format for format in FORMATS if path.lower().endswith(format.suffixes)), PARQUET)
