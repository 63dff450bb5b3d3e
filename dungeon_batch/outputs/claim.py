"""An output directory: what it holds, and the one way in which a run changes it."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from uuid import uuid4

from dungeon_batch.errors import DamagedFileError, DungeonBatchError, FatalError, StorageError
from dungeon_batch.outputs import receipts
from dungeon_batch.outputs.receipts import PART_NAME, Receipt, Record, Seal
from dungeon_batch.parquet import metadata
from dungeon_batch.parquet.footer import decoding, read_footer
from dungeon_batch.parquet.splice import SpliceWriter
from dungeon_batch.parquet.writer import PlainWriter, Sink, Writer
from dungeon_batch.schemas import Schema
from dungeon_batch.stores.store import Entry, Store, in_parallel, is_url, retried

SEAL, SUCCESS = "seal.parquet", "_SUCCESS"
_MARKER, _DRAFT = re.compile(r"\.run-[0-9a-f]{32}"), re.compile(r"\.draft-[0-9a-f]{32}")


class Superseded(FatalError):
    """The run's marker is gone."""


@dataclass(frozen=True, slots=True)
class Stored:
    """A file of ours, as its footer describes it."""

    entry: Entry
    record: Record
    schema: Schema


@dataclass(slots=True)
class Contents:
    files: dict[str, Stored] = field(default_factory=dict)  # parts and the seal
    damaged: dict[str, str] = field(default_factory=dict)  # named as ours are, and why each is unreadable
    foreign: list[str] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)  # markers and drafts
    success: bool = False

    @property
    def seal(self) -> Seal | None:
        record = self.files[SEAL].record if SEAL in self.files else None
        return record if isinstance(record, Seal) else None

    @property
    def receipts(self) -> list[Receipt]:
        return [file.record for file in self.files.values() if isinstance(file.record, Receipt)]


def inspect(store: Store, directory: str, known: Contents | None = None) -> Contents:
    """Read the directory and its footers, except those that `known` has in the same state."""
    if (own := retried(lambda: store.stat(directory))) and not own.is_dir:
        raise DungeonBatchError(f"{directory} is a file, and an output is a directory. Name another path.")
    contents, candidates = Contents(), []
    for entry in retried(lambda: store.list(directory)):
        if _MARKER.fullmatch(entry.name) or _DRAFT.fullmatch(entry.name):
            contents.leftovers.append(entry.name)
        elif entry.name == SUCCESS and not (entry.size or entry.is_dir):
            contents.success = True
        elif (entry.name == SEAL or PART_NAME.fullmatch(entry.name)) and not entry.is_dir:
            candidates.append(entry)
        elif not entry.name.startswith("."):  # readers skip dot files, such as a file manager leaves
            contents.foreign.append(entry.name)
    schemas: dict[object, Schema] = {}

    def read(entry: Entry) -> Stored | DamagedFileError | None:
        if known and entry.name in known.files and known.files[entry.name].entry == entry:
            return known.files[entry.name]
        try:
            return _stored(store, entry, schemas)
        except DamagedFileError as error:
            return error

    for entry, found in zip(candidates, in_parallel(read, candidates, is_url(directory)), strict=True):
        if isinstance(found, Stored):
            contents.files[entry.name] = found
        elif found is None:
            contents.foreign.append(entry.name)
        else:
            contents.damaged[entry.name] = str(found)
    return contents


def _stored(store: Store, entry: Entry, schemas: dict[object, Schema]) -> Stored | None:
    footer = read_footer(store, entry.path, entry.size)
    record: Record | None = receipts.decode(footer, entry.path, Seal if entry.name == SEAL else Receipt)
    if record is None:
        return None
    key_values = footer.key_values
    if (key := (key_values.get(metadata.ARROW), record.int96)) not in schemas:
        with decoding(store, entry.path):
            schemas[key] = Schema(metadata.stored_schema(key_values), frozenset(record.int96))
    return Stored(entry, record, schemas[key])


def encoding_writer(sink: Sink, schema: Schema, tuned: Mapping[str, str]) -> Writer:
    """A writer that encodes every column. pyarrow alone would make all timestamps INT96, or none."""
    return (
        SpliceWriter(sink, schema, tuned, None, ())
        if schema.int96
        else PlainWriter(sink, schema.arrow, tuned)
    )


@dataclass(frozen=True, slots=True)
class Run:
    """The right to change an output, held for as long as the run's marker exists. The newest run wins."""

    store: Store
    directory: str
    marker: str = field(default_factory=lambda: f".run-{uuid4().hex}")
    _checked: list[float] = field(default_factory=lambda: [0.0])

    def path(self, name: str) -> str:
        return f"{self.directory}/{name}"

    @contextmanager
    def announced(self) -> Iterator[None]:
        """Leave the marker for the length of the block."""

        def announce() -> None:
            self.store.make_directory(self.directory)
            self.store.remove(self.path(self.marker))
            with self.store.create(self.path(self.marker)):
                pass

        existed = retried(lambda: self.store.stat(self.directory))
        try:
            retried(announce)
            yield
        finally:
            self.withdraw()
            if not existed and not is_url(self.directory):
                with suppress(OSError):
                    os.rmdir(self.directory)  # only if the run wrote nothing

    def withdraw(self) -> None:
        """Remove the marker. Tasks that are still running notice, and stop."""
        with suppress(StorageError):
            self.store.remove(self.path(self.marker))

    def holds(self) -> bool:
        return self.store.stat(self.path(self.marker)) is not None

    def check(self) -> None:
        if not self.holds():
            raise Superseded(f"A newer run has taken over {self.directory}. Let that one finish.")

    def check_now_and_then(self) -> None:
        if time.monotonic() - self._checked[0] > (3 if is_url(self.directory) else 0.2):
            self.check()
            self._checked[0] = time.monotonic()

    def take_over(self) -> None:
        """End all older runs, and withdraw the claim that the output is finished.

        A task makes its draft before it checks its marker. So with markers removed first and drafts second,
        an older task has either published already or never will.
        """
        self.remove(name for name in self.names() if _MARKER.fullmatch(name) and name != self.marker)
        self.remove_drafts()
        self.remove([SUCCESS, SEAL])
        self.store.sync(self.directory)

    def names(self) -> list[str]:
        return [entry.name for entry in retried(lambda: self.store.list(self.directory))]

    def remove_drafts(self) -> None:
        self.remove(filter(_DRAFT.fullmatch, self.names()))

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            retried(self.check)
            retried(lambda: self.store.remove(self.path(name)))  # noqa: B023

    @contextmanager
    def published(self, name: str) -> Iterator[Sink]:
        """Yield a draft that becomes `name` only if the block succeeds and this run still holds the output."""
        draft = self.path(f".draft-{uuid4().hex}")  # a task may run twice at once
        try:
            with self.store.create(draft) as file:
                yield Sink(self.store, self.path(name), file)
            self.check()
            self.store.rename(draft, self.path(name))
        except BaseException as error:
            with suppress(StorageError):
                self.store.remove(draft)
            if isinstance(error, StorageError):
                self.check()  # a newer run may have removed the draft
            raise

    def seal(self, seal: Seal, schema: Schema) -> None:
        def write_seal() -> None:
            with self.published(SEAL) as sink, closing(encoding_writer(sink, schema, {})) as writer:
                writer.finish(lambda _: receipts.encode(seal))

        def write_success() -> None:
            with self.published(SUCCESS):
                pass

        for step in (write_seal, write_success):
            self.store.sync(self.directory)
            retried(step)
