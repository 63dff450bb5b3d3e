"""An output as its readers see it: the parts that the seal vouches for."""

from dataclasses import dataclass

from dungeon_batch.errors import DungeonBatchError, listed
from dungeon_batch.outputs.contents import SUCCESS, Contents, inspect
from dungeon_batch.outputs.receipts import SEAL, GenerateReceipt, Receipt, SolveReceipt, Source
from dungeon_batch.parquet.footer import fingerprint
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import Settings
from dungeon_batch.spelling import option
from dungeon_batch.stores.store import Store

RESUME = "Run its generate or solve command again to finish it."


@dataclass(frozen=True, slots=True)
class Part:
    file: Source  # the part itself, as something to read
    receipt: Receipt
    moved_to: Source | None = None

    @property
    def input(self) -> Source | None:
        """The file that the part was solved from, where it was last seen; None if it was generated."""
        return self.moved_to or self.receipt.source

    def is_unaltered(self, store: Store) -> bool:
        """Reads the whole part."""
        found = fingerprint(store, self.file.path, self.file.size)
        return (found.data, found.rows) == (self.receipt.digest, self.receipt.rows)


@dataclass(frozen=True, slots=True)
class Output:
    directory: str
    contents: Contents
    parts: list[Part]  # in name order

    @property
    def schema(self) -> Schema:
        return self.contents.files[SEAL if self.contents.seal else self.parts[0].receipt.name].schema

    @property
    def settings(self) -> Settings:
        return (self.contents.seal or self.parts[0].receipt).settings

    @property
    def finished(self) -> bool:
        return self.contents.success and self.contents.seal is not None

    def faults(self) -> list[str]:
        """How the parts that the seal lists differ from those that are there."""
        there = {part.receipt.name for part in self.parts}
        sealed = self.contents.seal.parts if self.contents.seal else ()
        return [self._fault(name) for name in sealed if name not in there]

    def _fault(self, name: str) -> str:
        if name in self.contents.files:
            return f"{self.directory}/{name} is stale: the seal lists another part of this name."
        if name in self.contents.foreign:
            return f"{self.directory}/{name} is altered: its receipt is gone."
        return self.contents.damaged.get(name) or f"{self.directory}/{name} is missing."

    def skip_notes(self) -> list[str]:
        skipped = self.contents.seal.skipped if self.contents.seal else ()
        return [f"{each.path} was skipped as unreadable." for each in skipped]

    def unlisted_files(self) -> list[str]:
        contents = self.contents
        names = {*contents.files, *contents.damaged, *contents.foreign}
        return sorted(names - {SEAL, SUCCESS, *contents.seal.parts}) if contents.seal else []

    def require_whole(self) -> None:
        if faults := self.faults():
            raise DungeonBatchError(f"{listed(faults, between=chr(10))}\nThe output is incomplete. {RESUME}")

    def require_finished(self, other_way: str = "") -> None:
        if not self.finished:
            cause = f"{self.directory} is unfinished: it lacks {SEAL} or {SUCCESS}."
            raise DungeonBatchError(f"{cause} {RESUME} {other_way}".rstrip())
        self.require_whole()


def find_output(store: Store, directory: str) -> Output | None:
    """The parts that the seal vouches for; with no seal, all that there are. None if it is no output of ours."""
    entry = store.stat(directory)
    if entry is None or not entry.is_dir:
        return None
    contents = inspect(store, directory)
    if not contents.files:
        if contents.leftovers or contents.damaged:
            causes = listed(contents.damaged.values(), between="\n")
            raise DungeonBatchError(
                f"{causes}\n{directory} is unfinished, and has no readable part. {RESUME}".lstrip()
            )
        return None
    return output_of(directory, contents)


def output_of(directory: str, contents: Contents) -> Output:
    parts, moves = [], contents.moves
    for receipt in _vouched_for(contents):
        entry = contents.files[receipt.name].entry
        moved_to = moves.get(receipt.source) if isinstance(receipt, SolveReceipt) else None
        parts.append(Part(Source(entry.path, entry.size, entry.version, receipt.rows), receipt, moved_to))
    return Output(directory, contents, parts)


def _vouched_for(contents: Contents) -> list[Receipt]:
    if (seal := contents.seal) is None:
        return contents.receipts
    inputs, moves, schema = set(seal.inputs), contents.moves, contents.files[SEAL].schema
    return [
        receipt
        for receipt in contents.receipts
        if seal.parts.get(receipt.name) == receipt.rows
        and receipt.settings == seal.settings
        and (isinstance(receipt, GenerateReceipt) or moves.get(receipt.source, receipt.source) in inputs)
        and contents.files[receipt.name].schema.same_columns(schema)
    ]


def open_output(store: Store, directory: str) -> Output:
    if output := find_output(store, directory):
        return output
    raise no_output(store, directory)


def no_output(store: Store, directory: str) -> DungeonBatchError:
    state = "is not an output of dungeon-batch" if store.stat(directory) else "does not exist"
    return DungeonBatchError(
        f"{directory} {state}. Name the directory that generate or solve got as {option('output')}."
    )
