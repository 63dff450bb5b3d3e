"""What an output directory holds, file by file."""

import re
from dataclasses import dataclass, field

from dungeon_batch.errors import DamagedFileError, DungeonBatchError
from dungeon_batch.outputs import receipts
from dungeon_batch.outputs.receipts import PART_NAME, SEAL, Receipt, Seal
from dungeon_batch.parquet import metadata
from dungeon_batch.parquet.footer import decoding, read_footer
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import Settings
from dungeon_batch.stores.store import Entry, Store

SUCCESS = "_SUCCESS"
MARKER, DRAFT = re.compile(r"\.run-[0-9a-f]{32}"), re.compile(r"\.draft-[0-9a-f]{32}")


@dataclass(frozen=True, slots=True)
class OwnFile:
    """A part or the seal, as its footer describes it."""

    entry: Entry
    record: Receipt | Seal[Settings]
    schema: Schema


@dataclass(slots=True)
class Contents:
    files: dict[str, OwnFile] = field(default_factory=dict)
    damaged: dict[str, str] = field(default_factory=dict)  # named as ours are, and why each is unreadable
    foreign: list[str] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)  # markers and drafts
    success: bool = False

    @property
    def seal(self) -> Seal[Settings] | None:
        record = self.files[SEAL].record if SEAL in self.files else None
        return record if isinstance(record, Seal) else None

    @property
    def receipts(self) -> list[Receipt]:
        return [file.record for file in self.files.values() if not isinstance(file.record, Seal)]


def inspect(store: Store, directory: str, known: Contents | None = None) -> Contents:
    """Read the directory and its footers, except those that `known` has in the same state."""
    if (itself := store.stat(directory)) and not itself.is_dir:
        raise DungeonBatchError(f"{directory} is a file, and an output is a directory. Name another path.")
    contents, candidates = Contents(), []
    for entry in store.list(directory):
        if MARKER.fullmatch(entry.name) or DRAFT.fullmatch(entry.name):
            contents.leftovers.append(entry.name)
        elif entry.name == SUCCESS and not (entry.size or entry.is_dir):
            contents.success = True
        elif (entry.name == SEAL or PART_NAME.fullmatch(entry.name)) and not entry.is_dir:
            candidates.append(entry)
        elif not entry.name.startswith("."):  # readers skip dot files, such as a file manager leaves
            contents.foreign.append(entry.name)
    schemas: dict[object, Schema] = {}

    def read(entry: Entry) -> OwnFile | DamagedFileError | None:
        if known and entry.name in known.files and known.files[entry.name].entry == entry:
            return known.files[entry.name]
        try:
            return _own_file(store, entry, schemas)
        except DamagedFileError as error:
            return error

    for entry, outcome in zip(candidates, store.in_parallel(read, candidates), strict=True):
        if isinstance(outcome, OwnFile):
            contents.files[entry.name] = outcome
        elif outcome is None:
            contents.foreign.append(entry.name)
        else:
            contents.damaged[entry.name] = str(outcome)
    return contents


def _own_file(store: Store, entry: Entry, schemas: dict[object, Schema]) -> OwnFile | None:
    """Files of one schema share it through `schemas`."""
    key_values = read_footer(store, entry.path, entry.size).key_values
    record = receipts.decode(key_values, entry.path)
    if record is None:
        return None
    key = key_values.get(metadata.ARROW), record.int96
    if key not in schemas:
        with decoding(store, entry.path):
            schemas[key] = Schema(metadata.stored_schema(key_values), frozenset(record.int96))
    return OwnFile(entry, record, schemas[key])
