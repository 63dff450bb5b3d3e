"""The lock on an output directory. Its methods publish and remove the parts, the journal and the seal."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Self
from uuid import uuid4

import msgspec

from dungeon_batch.engine.parquet.footer import footer_digest
from dungeon_batch.engine.parquet.writer import Sink
from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.failures import retrying
from dungeon_batch.engine.storage.paths import parent
from dungeon_batch.engine.storage.store import Store
from dungeon_batch.errors import DungeonBatchError, FatalError, StorageError
from dungeon_batch.outputs.contents import Part
from dungeon_batch.outputs.names import DRAFT, HEARTBEAT, JOURNAL, MARKER, SUCCESS, WAITING, waiting
from dungeon_batch.outputs.receipts import Journal, Receipt, Seal, write_seal
from dungeon_batch.settings import Settings

_SWEEPS = 3  # a task that saw the marker just before it went may still make a draft


class Superseded(FatalError):
    """A newer run has taken over the output, and removed this run's marker."""


@dataclass(slots=True)
class OutputLock:
    """The right to change an output, held for as long as the run's marker exists. The newest run wins."""

    store: Store
    directory: str
    marker: str = field(default_factory=lambda: f".run-{uuid4().hex}")
    _last_check: float = 0.0
    _older: tuple[str, ...] = ()  # the markers that were there when this one was created

    def path(self, name: str) -> str:
        return f"{self.directory}/{name}"

    @contextmanager
    def announced(self) -> Iterator[Self]:
        """Create the run's marker file, and remove it when the block ends."""
        existed = self.store.stat(self.directory)
        try:
            self._leave_marker()
            # Listed after ours is there, so that of any two runs at least one knows of the other.
            self._older = tuple(
                name for name in self.names() if MARKER.fullmatch(name) and name != self.marker
            )
            yield self
        finally:
            self.withdraw()
            with suppress(StorageError):
                self._tidy(existed is not None)

    def _leave_marker(self) -> None:
        for last_try in (False, True):
            self.store.make_directory(self.directory)
            try:
                with self.store.create(self.path(self.marker)):
                    return
            except StorageError:
                # A run that gives up removes the empty directory that it made.
                if last_try or self.store.stat(self.directory):
                    raise

    @contextmanager
    def blaming_newer_run(self) -> Iterator[None]:
        """Report any error in the block as a takeover, if a newer run has taken the output over."""
        try:
            yield
        except DungeonBatchError:
            with suppress(StorageError):
                if self.store.stat(self.directory):
                    self.check()
            raise

    def _tidy(self, existed: bool) -> None:
        """Remove the journal, the heartbeat and drafts, unless they belong to an unfinished output with parts."""
        if existed and self.store.stat(self.path(JOURNAL)):
            return
        if self.store.stat(self.path(SUCCESS)):
            self.store.remove(self.path(HEARTBEAT))
            return
        for _ in range(_SWEEPS):
            names = self.names()
            if not all(name in (JOURNAL, HEARTBEAT) or DRAFT.fullmatch(name) for name in names):
                return
            for name in names:
                self.store.remove(self.path(name))
            if not existed:
                self.store.remove_if_empty(self.directory)
            if existed or not self.store.stat(self.directory):
                return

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
        if time.monotonic() - self._last_check > self.store.poll_seconds:
            self.check()
            self._last_check = time.monotonic()

    def take_over(self) -> None:
        """End all older runs.

        A task makes its draft before it checks its marker. So with markers removed first and drafts second,
        an older task has either published already or never will. A run that has announced itself since is
        newer, even if it is still waiting for workers, and will end this one in its turn.
        """
        self.remove(self._older)
        self.remove_drafts()

    @retrying
    def record(self, journal: Journal) -> None:
        with self.published(JOURNAL) as sink:
            sink.write(msgspec.json.encode(journal))
        self.store.sync(self.directory)

    def sync(self, names: Iterable[str]) -> None:
        """Flush the directories of these files, so that creating or removing them survives a power cut."""
        for directory in sorted({self.directory, *self._directories(names)}, reverse=True):
            self.store.sync(directory)

    def _directories(self, names: Iterable[str]) -> set[str]:
        """Return the partition directories above these files."""
        found = set()
        for directory in set(map(parent, names)):
            while directory:
                found.add(self.path(directory))
                directory = parent(directory)
        return found

    def swap(self, journal: Journal, successors: Iterable[str]) -> None:
        """Remove the journal's retired parts, and publish the waiting ones. Doing it twice does no harm.

        The old parts go first, so that a reader who does not wait for _SUCCESS never sees a row twice.
        """
        successors, there = list(successors), set(filter(WAITING.fullmatch, self.names()))
        self.remove([SUCCESS])
        self.sync([])
        self.remove(journal.retired)
        for name in successors:
            if waiting(name) in there:
                self.check()
                self._rename(self.path(waiting(name)), name)
        self.sync([*journal.retired, *successors])
        self.record(msgspec.structs.replace(journal, retired=(), swapping=False, removals=()))

    def _rename(self, path: str, name: str) -> None:
        if "/" in name:
            self.store.make_directory(parent(self.path(name)))
        self.store.rename(path, self.path(name))

    def names(self) -> list[str]:
        return [entry.name for entry in self.store.list(self.directory)]

    def remove_drafts(self) -> None:
        self.remove(filter(DRAFT.fullmatch, self.names()))

    def remove(self, names: Iterable[str]) -> None:
        names = list(names)
        for name in names:
            self.check()
            self.store.remove(self.path(name))
        for directory in sorted(self._directories(names), reverse=True):
            self.store.remove_if_empty(directory)

    @contextmanager
    def published(self, name: str) -> Iterator[Sink]:
        """Yield a draft that becomes `name` only if the block succeeds and this run still holds the output."""
        draft = self.path(f".draft-{uuid4().hex}")  # a task may run twice at once
        try:
            with self.store.create(draft) as file:
                yield Sink(self.store, self.path(name), file)
            self.check()
            self._rename(draft, name)
        except BaseException as error:
            with suppress(StorageError):
                self.store.remove(draft)
            if isinstance(error, StorageError):
                self.check()  # a newer run may have removed the draft
            raise

    def published_part(self, name: str, receipt: Receipt, schema: Schema) -> Part:
        """Return the part that has just been published under this name, without parsing its footer."""
        try:
            if (entry := self.store.stat(self.path(name))) is None:
                raise StorageError(f"Something else has removed {self.path(name)}.")
            return Part(entry, receipt, schema, footer_digest(self.store, entry.path, entry.size))
        except StorageError:
            self.check()
            raise

    @retrying
    def seal(self, seal: Seal[Settings], schema: Schema) -> None:
        """Write the seal and _SUCCESS. The parts reach the disk before the seal, and the seal before _SUCCESS."""
        self.sync(seal.parts)
        with self.published(seal.name) as sink:
            write_seal(sink, seal, schema)
        self.sync([seal.name])
        self.remove([JOURNAL])
        with self.published(SUCCESS):
            pass
