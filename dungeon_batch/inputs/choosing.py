"""Which format a file has, and which files of a directory or a glob are the dataset."""

import re
from collections import defaultdict
from collections.abc import Sequence

from dungeon_batch.errors import DungeonBatchError, StorageError, listed
from dungeon_batch.file_formats import format_by_suffix
from dungeon_batch.spelling import option
from dungeon_batch.stores.paths import parent
from dungeon_batch.stores.store import Entry, Store

_PARQUET_MAGIC = b"PAR1"
_DOCUMENT = re.compile(
    r"(read_?me|licen[cs]e|copying|notice|notes|authors|changelog|changes|citation|requirements)(\.\w+)?",
    re.I,
)
_HUGGING_FACE_INDEXES = ("dataset_info.json", "dataset_dict.json")
_HUGGING_FACE_EXTRA = re.compile(r"(state|dataset_info|dataset_dict)\.json|cache-.*\.arrow")


def format_of_named(store: Store, entry: Entry) -> str:
    """The format of a file that was asked for by name. One that holds Parquet is Parquet whatever its suffix."""
    format = format_by_suffix(entry.name)
    return "parquet" if format in (None, "parquet") or _begins_as_parquet(store, entry) else str(format)


def _begins_as_parquet(store: Store, entry: Entry) -> bool:
    if entry.is_special or entry.size < len(_PARQUET_MAGIC):
        return False
    try:
        return store.read(entry.path, 0, len(_PARQUET_MAGIC)) == _PARQUET_MAGIC
    except StorageError:
        return False  # whoever opens the file reports it


def choose(
    store: Store, given: str, met: Sequence[Entry], named: Sequence[Entry], format: str | None
) -> tuple[str, list[Entry]]:
    """The one format that a directory or glob yields, and its files. A glob such as *.data names its matches."""
    by_format: dict[str | None, list[Entry]] = defaultdict(list)
    for entry in _without_side_files(met):
        by_format[format_by_suffix(entry.name)].append(entry)
    if format:
        return format, [*named, *_of_format(by_format, format)]
    formats = store.in_parallel(lambda entry: format_of_named(store, entry), named)
    for entry, its_format in zip(named, formats, strict=True):
        by_format[its_format].append(entry)
    known = sorted(filter(None, by_format))
    if "parquet" in known or not known:
        return "parquet", by_format["parquet"]
    if len(known) > 1:
        samples = listed(f"{name} ({by_format[name][0].name})" for name in known)
        raise DungeonBatchError(
            f"{given} holds files of several formats: {samples}. Choose one with {option('format')}."
        )
    return known[0], by_format[known[0]]


def _of_format(by_format: dict[str | None, list[Entry]], format: str) -> list[Entry]:
    """Files of a single other kind will do, since Spark, for one, calls its JSON Lines .json."""
    if format not in by_format and len(by_format) == 1 and "parquet" not in by_format:
        return next(iter(by_format.values()))
    return by_format[format]


def _without_side_files(entries: Sequence[Entry]) -> list[Entry]:
    """Without what describes a dataset and is no part of it."""
    saved_datasets = {parent(entry.path) for entry in entries if entry.name in _HUGGING_FACE_INDEXES}

    def is_side_file(entry: Entry) -> bool:
        if _DOCUMENT.fullmatch(entry.name):
            return format_by_suffix(entry.name) in (None, "text")
        return bool(_HUGGING_FACE_EXTRA.fullmatch(entry.name)) and parent(entry.path) in saved_datasets

    return [entry for entry in entries if not is_side_file(entry)]
