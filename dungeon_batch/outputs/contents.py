"""What an output directory holds, file by file."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
import xxhash

from dungeon_batch.errors import DamagedFileError, DungeonBatchError
from dungeon_batch.outputs import receipts, sealing
from dungeon_batch.outputs.receipts import PART_NAME, SEAL, Origin, Receipt, Seal, Source, Unfinished
from dungeon_batch.parquet import metadata
from dungeon_batch.parquet.footer import decoding, read_footer
from dungeon_batch.parquet.refusals import MAGIC, UnsupportedFileError
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import Settings
from dungeon_batch.stores.store import Entry, Store

SUCCESS, UNFINISHED = "_SUCCESS", ".unfinished"
MARKER, DRAFT = re.compile(r"\.run-[0-9a-f]{32}"), re.compile(r"\.draft-[0-9a-f]{32}")


@dataclass(frozen=True, slots=True)
class OwnFile:
    """A part or the seal, as its footer describes it."""

    entry: Entry
    record: Receipt | Seal[Settings]
    schema: Schema
    footer_digest: str = ""


@dataclass(slots=True)
class Contents:
    files: dict[str, OwnFile] = field(default_factory=dict)
    damaged: dict[str, str] = field(default_factory=dict)  # named as ours are, and why each is of no use
    # Those of the damaged that have another footer, and its sealed digest.
    altered: dict[str, str] = field(default_factory=dict)
    foreign: list[str] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)  # what a run leaves until it has finished
    success: bool = False
    unfinished: Unfinished | None = None

    @property
    def seal(self) -> Seal[Settings] | None:
        record = self.files[SEAL].record if SEAL in self.files else None
        return record if isinstance(record, Seal) else None

    @property
    def receipts(self) -> list[Receipt]:
        return [file.record for file in self.files.values() if not isinstance(file.record, Seal)]

    @property
    def columns(self) -> list[str]:
        """Those that came from the inputs, as this output spells them."""
        models = {id(file.schema): file for file in self.files.values()}.values()
        added = {
            name
            for file in models
            if file.record.settings.added
            for name in file.record.settings.added.schema.names
        }
        return [name for file in models for name in file.schema.arrow.names if name not in added]

    @property
    def promised(self) -> tuple[Source, ...]:
        """The inputs whose results were whole here, whatever has become of their parts."""
        return self.seal.inputs if self.seal else self.unfinished.archived if self.unfinished else ()

    @property
    def moves(self) -> dict[Source, Source]:
        """From an input as its parts give it to the same file where it was last seen."""
        known = self.seal or self.unfinished
        moved = known.moved if known else ()
        return {move.source: msgspec.structs.replace(move.source, path=move.path) for move in moved}

    @property
    def carried(self) -> frozenset[str]:
        """The names of the parts that were made from older parts, and have only the columns that those had."""
        known = self.seal or self.unfinished
        return frozenset(known.carried if known else ())

    @property
    def current_receipts(self) -> list[Receipt]:
        """With no seal to go by, the newest run's parts, in name order.

        A stopped run may leave parts of another job, of an input's older state, or that overlap.
        """
        by_age, moves = sorted(self.receipts, key=lambda receipt: receipt.started), self.moves
        if not by_age:
            return []
        origins = {receipt.name: receipts.origin_after(receipt, moves) for receipt in by_age}
        newest_states = {origin.title: origin for origin in origins.values()}
        newest, ends, kept = self.files[by_age[-1].name], dict[Origin, int](), []
        for receipt in sorted(by_age, key=lambda receipt: receipt.first_row):
            origin = origins[receipt.name]
            if (
                receipt.settings == newest.record.settings
                and self.files[receipt.name].schema.same_columns(newest.schema)
                and origin == newest_states[origin.title]
                and receipt.first_row >= ends.get(origin, 0)
            ):
                kept.append(receipt)
                ends[origin] = receipt.first_row + receipt.rows
        return sorted(kept, key=lambda receipt: receipt.name)


def inspect(store: Store, directory: str, known: Contents | None = None) -> Contents:
    """Read the directory and its footers, except those that `known` has in the same state."""
    if (itself := store.stat(directory)) and not itself.is_dir:
        raise DungeonBatchError(f"{directory} is a file, and an output is a directory. Name another path.")
    contents = Contents()
    candidates = _sort_by_name(store, store.list(directory), contents)
    schemas: dict[object, Schema] = {}

    def read(entry: Entry) -> OwnFile | DungeonBatchError | Entry | None:
        """The entry itself if it is not ours, and None if another run has removed it meanwhile."""
        if known and entry.name in known.files and known.files[entry.name].entry == entry:
            return known.files[entry.name]
        try:
            return own_file(store, entry, schemas) or entry
        except DungeonBatchError as error:
            if (now := store.stat(entry.path)) is None and entry.version:
                return None
            if now and (now.size, now.version) != (entry.size, entry.version):
                return read(now)
            # Damage can make a part look unsupported, and release 1.0 wrote seals past the limit.
            if isinstance(error, DamagedFileError | UnsupportedFileError):
                return error
            raise

    for entry, outcome in zip(candidates, store.in_parallel(read, candidates), strict=True):
        if isinstance(outcome, OwnFile):
            contents.files[entry.name] = outcome
        elif isinstance(outcome, Entry):
            contents.foreign.append(entry.name)
        elif outcome is not None:
            contents.damaged[entry.name] = str(outcome)
    if SEAL in contents.damaged and not _may_be_our_seal(store, f"{directory}/{SEAL}", contents):
        del contents.damaged[SEAL]
        contents.foreign.append(SEAL)
    _set_aside_altered(contents)
    return contents


def _sort_by_name(store: Store, entries: Iterable[Entry], contents: Contents) -> list[Entry]:
    """Enter what a name is enough for, and return the files that are named as a part or the seal."""
    candidates = []
    for entry in entries:
        regular = not (entry.is_dir or entry.is_special)
        if MARKER.fullmatch(entry.name) or DRAFT.fullmatch(entry.name):
            contents.leftovers.append(entry.name)
        elif entry.name == UNFINISHED and regular:
            contents.leftovers.append(entry.name)
            contents.unfinished = read_unfinished(store, entry)
        elif entry.name == SUCCESS and regular and not entry.size:
            contents.success = True
        elif (entry.name == SEAL or PART_NAME.fullmatch(entry.name)) and regular:
            candidates.append(entry)
        elif not entry.name.startswith("."):  # readers skip dot files, such as a file manager leaves
            contents.foreign.append(entry.name)
    return candidates


def read_unfinished(store: Store, entry: Entry | None) -> Unfinished | None:
    """None if there is none, or if a run has replaced it since it was listed."""
    if entry is None:
        return None
    try:
        return msgspec.json.decode(store.read(entry.path, 0, entry.size), type=Unfinished)
    except (DungeonBatchError, msgspec.DecodeError) as error:
        if (now := store.stat(entry.path)) != entry:
            return read_unfinished(store, now)
        if isinstance(error, DungeonBatchError):
            raise
        return None


def own_file(store: Store, entry: Entry, schemas: dict[object, Schema]) -> OwnFile | None:
    """None if the file is not ours. Files of one schema share it through `schemas`."""
    footer = read_footer(store, entry.path, entry.size)
    key_values = footer.key_values
    record = receipts.decode(key_values, entry.path)
    if isinstance(record, Seal) and record.annex:
        record = receipts.decode(sealing.read_annex(store, entry.path, entry.size, record.annex), entry.path)
    if record is None:
        return None
    key = key_values.get(metadata.ARROW), record.int96
    if key not in schemas:
        with decoding(store, entry.path):
            schemas[key] = Schema(metadata.stored_schema(key_values), frozenset(record.int96))
    return OwnFile(entry, record, schemas[key], xxhash.xxh3_64_hexdigest(footer.thrift))


def _may_be_our_seal(store: Store, path: str, contents: Contents) -> bool:
    """An unreadable file of that name is replaced only among our parts, and if it begins as Parquet does."""
    if not contents.files:
        return False
    with suppress(DungeonBatchError):
        entry = store.stat(path)
        return entry is None or MAGIC.startswith(store.read(path, 0, min(entry.size, len(MAGIC))))
    return False


def _set_aside_altered(contents: Contents) -> None:
    """A part whose footer is not the sealed one counts as damaged, so that no later run seals the change."""
    known = contents.seal or contents.unfinished
    for name, digest in known.footers.items() if known else ():
        if name in contents.files and contents.files[name].footer_digest != digest:
            contents.altered[name] = digest
            path = contents.files.pop(name).entry.path
            contents.damaged[name] = f"{path} is altered: its footer is not the one that was sealed."
