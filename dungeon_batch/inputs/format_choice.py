"""Decide which format a file has, and which files of a directory or a glob are the dataset."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from dungeon_batch import codes
from dungeon_batch.engine.parquet.structs import MAGIC
from dungeon_batch.engine.storage.failures import DeniedError
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.engine.storage.store import Entry, Store
from dungeon_batch.errors import DungeonBatchError, StorageError, listed, option
from dungeon_batch.file_formats import PARQUET, format_by_suffix, may_be_parquet
from dungeon_batch.grids.decode import decode
from dungeon_batch.grids.layout import NoDungeonsError
from dungeon_batch.inputs import read
from dungeon_batch.inputs.describe import describe
from dungeon_batch.inputs.detect_layouts import first_rows, with_layouts
from dungeon_batch.inputs.files import Listed
from dungeon_batch.inputs.formats.format import Hints, format_named
from dungeon_batch.inputs.matching import Matches
from dungeon_batch.inputs.table_formats import hugging_face_extras
from dungeon_batch.settings import SolveSettings

ByFormat = dict[str | None, list[Entry]]

_DOCUMENT = re.compile(
    r"(read_?me|licen[cs]e|copying|notice|notes|authors|changelog|changes|citation|requirements)(\.\w+)?",
    re.I,
)
_GRID_LIKE = re.compile(rb"\[\s*\[\s*-?\d|^[-\d \t,;]*\d[ \t,;]+-?\d+\s*$", re.M)
_HADOOP_DIRECTORY = "_$folder$"  # the suffix of an empty object that stands for a directory
_TOOLS_DIRECTORY = re.compile(
    r"_delta_log|_change_data|_spark_metadata|__pycache__|__MACOSX|\.(hoodie|git|dvc|cache|ipynb_checkpoints)"
)


def choose(stores: Stores, given: str, matches: Matches, format: str | None) -> tuple[str, list[Entry]]:
    """Return the input's format, and its files of that format. One input has only one format."""
    store = stores.of(matches.root)
    extras = hugging_face_extras(matches.discovered_files)
    data = [
        entry
        for entry in matches.discovered_files
        if entry.path not in extras and not _is_document(entry.name)
    ]
    by_format = _by_format(store, data)
    if format:
        return format, [*matches.explicit_files, *_files_of_format(by_format, format)]
    formats = store.in_parallel(partial(_format_of_named, store), matches.explicit_files)
    for entry, its_format in zip(matches.explicit_files, formats, strict=True):
        by_format[its_format].append(entry)
    known = sorted(filter(None, by_format))
    if len(known) > 1:
        known = [_format_with_dungeons(stores, given, {name: by_format[name] for name in known})]
    format = known[0] if known else PARQUET
    return format, by_format[format]


def _format_with_dungeons(stores: Stores, given: str, by_format: dict[str, list[Entry]]) -> str:
    """Return the one format whose files hold dungeons. The other files are extras, such as config.json."""
    *lighter, heaviest = sorted(by_format, key=lambda name: sum(entry.size for entry in by_format[name]))
    holders: dict[str, Entry] = {}
    for name in (*lighter, heaviest):
        if holders or name != heaviest:  # read the largest only if another format holds dungeons too
            smallest_first = sorted(by_format[name], key=lambda entry: entry.size)
            holding = (entry for entry in smallest_first if _may_hold_dungeons(stores, entry, name))
            if entry := next(holding, None):
                holders[name] = entry
    if len(holders) > 1:
        samples = listed(f"{name} ({holders[name].name})" for name in sorted(holders))
        raise DungeonBatchError(
            f"{given} holds dungeons in several formats: {samples}. Choose one with {option('format')}, "
            "or solve each format into an output of its own."
        )
    return next(iter(holders), heaviest)


def _may_hold_dungeons(stores: Stores, entry: Entry, format_name: str) -> bool:
    """Return False if `solve` would find no grid of several cells in the file, as in a config.json."""
    if entry.is_special or not entry.size:
        return False
    format, raw, scan = format_named(format_name), read.raw_file(stores, entry), None
    try:
        if first_pass := format.first_pass:  # its first byte range is enough
            survey = first_pass.survey(raw, Hints(), first_pass.byte_ranges(raw)[0])
            scan = first_pass.join(raw, Hints(), [survey])
        file = describe(stores, Listed(entry, (), format_name), scan)
        (file,) = with_layouts(stores, [file], SolveSettings())
        if file.layout is None or not file.layout.holds_text:
            return file.layout is not None
        batch = decode(first_rows(stores, file, file.layout), file.layout)
        is_prose = (batch.codes == codes.UNPARSABLE) | ((batch.counts == 1) & format.may_be_prose)
        return not is_prose.all()
    except NoDungeonsError:
        return False
    except StorageError:
        raise
    except DungeonBatchError:  # it may still be meant as data, so look for grids in its raw text
        if not format.is_text or raw.codec:
            return True
        return bool(_GRID_LIKE.search(raw.read(0, 2**16).replace(b"\0", b"")))


def passed_over(matches: Matches, format: str, chosen: Sequence[Entry]) -> list[str]:
    """Return the matched paths that will not be read, except for the metadata files of known tools."""
    accounted_for = {entry.path for entry in chosen} | hugging_face_extras(matches.discovered_files)
    visible = [
        entry
        for entry in (*matches.explicit_files, *matches.discovered_files)
        if entry.path not in accounted_for
    ]
    hidden = [entry for entry in matches.hidden if _may_be_hidden_data(entry, format)]
    return [entry.path for entry in visible + hidden if not entry.name.endswith(_HADOOP_DIRECTORY)]


def _may_be_hidden_data(hidden: Entry, format: str) -> bool:
    if hidden.is_dir:
        return not _TOOLS_DIRECTORY.fullmatch(hidden.name)
    return format_by_suffix(hidden.name) == format and not hidden.name.startswith("._")  # macOS's attributes


def _by_format(store: Store, entries: Sequence[Entry]) -> ByFormat:
    """Group files by their suffix's format, or by their first bytes if their names may be Parquet's."""
    by_format: ByFormat = defaultdict(list)
    doubtful = []
    for entry in entries:
        if may_be_parquet(entry.name):
            doubtful.append(entry)
        else:
            by_format[format_by_suffix(entry.name)].append(entry)
    verdicts = store.in_parallel(partial(_begins_as_parquet, store), doubtful)
    for entry, is_parquet in zip(doubtful, verdicts, strict=True):
        by_format[PARQUET if is_parquet else None].append(entry)
    return by_format


def _format_of_named(store: Store, entry: Entry) -> str:
    """Return the format of a file that the user has named. Parquet's magic bytes overrule the suffix."""
    format = format_by_suffix(entry.name) or PARQUET
    return PARQUET if format == PARQUET or _begins_as_parquet(store, entry) else format


def _begins_as_parquet(store: Store, entry: Entry) -> bool:
    if entry.is_special or entry.size < len(MAGIC):
        return False
    try:
        return store.read(entry.path, 0, len(MAGIC)) == MAGIC
    except DeniedError:
        return False  # a warning, or the later attempt to open it, will name the file


def _files_of_format(by_format: ByFormat, format: str) -> list[Entry]:
    """Return the files to read as `format`. If all are of one other format, take them, as for Spark's .json lines."""
    if format != PARQUET and len(by_format) == 1 and PARQUET not in by_format:
        return next(iter(by_format.values()))
    return by_format[format]


def _is_document(name: str) -> bool:
    return bool(_DOCUMENT.fullmatch(name)) and format_by_suffix(name) in (None, "text")
