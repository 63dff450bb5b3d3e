"""Check the path of a report's page, so that a mistyped one cannot overwrite data."""

from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.outputs.names import SEAL, SUCCESS
from dungeon_batch.outputs.output import Output
from dungeon_batch.spelling import option
from dungeon_batch.stores.paths import base_name, is_within, locate, parent
from dungeon_batch.stores.registry import Stores
from dungeon_batch.stores.store import Entry, Store

_HEAD_BYTES = 1024


def page_target(stores: Stores, given: str, output: Output) -> str:
    """Return the real path to write to. Only a page or an empty file is ever replaced."""
    if objection := _objection(stores, given, output):
        raise DungeonBatchError(f"{given} {objection}. Choose another path for {option('html')}.")
    return stores.resolve(given)


def _objection(stores: Stores, given: str, output: Output) -> str | None:
    path = stores.resolve(given)
    if is_within(path, output.directory):
        return "is inside the output, where a page would break its readers. It belongs outside"
    if path in _inputs(output):
        return "is an input of this output"
    entry = stores.stat(locate(given))  # the real path of /dev/stdout may name nothing
    if entry and entry.is_dir:
        return "is a directory"
    if entry and entry.is_special:
        return "is a pipe, a device or a socket, and the page would take its place"
    if all(stores.stat(f"{parent(path)}/{name}") for name in (SEAL, SUCCESS)):
        return "is inside another output, where a page would break its readers"
    if base_name(path) in (SEAL, SUCCESS):
        return "has a name that marks a dataset as finished"
    if entry and entry.size and not _is_page(stores.of(path), entry, base_name(path)):
        return "is there already, and is no HTML page"
    return None


def _inputs(output: Output) -> set[str]:
    skipped = output.contents.seal.skipped if output.contents.seal else ()
    return {each.path for each in output.contents.inputs.values()} | {each.path for each in skipped}


def _is_page(store: Store, entry: Entry, name: str) -> bool:
    head = store.read(entry.path, 0, min(entry.size, _HEAD_BYTES))
    if name.lower().endswith((".html", ".htm")):
        return b"\0" not in head  # Parquet, Arrow and NumPy files all have one near the start
    return head.lstrip().lower().startswith((b"<!doctype html", b"<html"))
