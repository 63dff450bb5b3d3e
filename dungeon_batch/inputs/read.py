"""Read the rows of a described file in any format, and check that the file has not changed since it was listed."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dungeon_batch.engine import buffers
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.engine.storage.paths import is_url, protocol_of
from dungeon_batch.engine.storage.registry import Stores, are_portable, protocols_in_use
from dungeon_batch.engine.storage.store import Entry
from dungeon_batch.engine.storage.versions import stamps_differ
from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.inputs.files import InputFile, respelt_as
from dungeon_batch.inputs.formats.format import Implied, Piece, RawFile, Request, format_named
from dungeon_batch.outputs.lock import OutputLock
from dungeon_batch.outputs.receipts import Source

_PROBED_FILES = 8  # a sample is enough, since each task checks its own file too
_SHARING_ADVICE = (
    "Every worker needs the input and the output at the client's paths: "
    "use a shared file system or object store."
)


class FileState(StrEnum):
    """How a file now compares with the record of it. The values appear in messages."""

    SAME = "the same"
    CHANGED = "changed"
    GONE = "gone"
    DAMAGED = "damaged"
    OUT_OF_REACH = "out of reach"  # for callers that go on after a StorageError


def _state_of(stores: Stores, source: Source) -> FileState:
    if (entry := stores.stat(source.path)) is None:
        return FileState.GONE
    is_same = (entry.size, entry.version) == (source.size, source.version)
    return FileState.SAME if is_same and not stamps_differ(source.stamp, entry.stamp) else FileState.CHANGED


@contextmanager
def unchanged(stores: Stores, source: Source) -> Iterator[None]:
    """Check before and after the block that the file is still the one that was planned."""

    def check() -> None:
        if _state_of(stores, source) is not FileState.SAME:
            raise DungeonBatchError(
                f"{source.path} has changed or gone since the job was planned, or this worker sees another "
                "file there. Run the command again once the file is complete."
            )

    check()
    try:
        yield
    except DungeonBatchError:
        check()  # a file that is being replaced looks damaged
        raise
    check()


def raw_file(stores: Stores, file: Entry | Source) -> RawFile:
    return RawFile(stores.of(file.path), file.path, file.size)


def batches(stores: Stores, piece: Piece, request: Request) -> Iterator[pa.RecordBatch]:
    """Yield the piece's rows in order, with the requested columns that the file has, stored or implied."""
    source, row = piece.source, piece.first_row
    in_file = {name: stored for name, stored in piece.implied.renamed if name in request.names}
    in_job = {stored: name for name, stored in in_file.items()}
    if in_file:  # the file spells some names in another letter case
        dungeons = request.dungeons and in_file.get(request.dungeons, request.dungeons)
        request = replace(
            request, names=[in_file.get(name, name) for name in request.names], dungeons=dungeons
        )
    with unchanged(stores, source):
        for batch in format_named(source.format).batches(raw_file(stores, source), piece, request):
            batch = _with_implied(batch, piece.implied, row, request.names)
            yield batch.rename_columns(in_job) if in_job else batch
            row += len(batch)
        if request.digest:
            request.digest.finish()
        if source.scan and row != piece.first_row + piece.rows:
            raise DungeonBatchError(
                f"{source.path} has changed since its rows were counted. Run the command again."
            )


def _with_implied(
    batch: pa.RecordBatch, implied: Implied, first_row: int, names: Collection[str]
) -> pa.RecordBatch:
    count = len(batch)
    for name, value in implied.constants:
        if name in names:
            column = pa.nulls(count, pa.string()) if value is None else buffers.repeated(value, count)
            batch = batch.append_column(name, column)
    if implied.numbering and implied.numbering.name in names:
        batch = batch.append_column(implied.numbering.name, implied.numbering.column(first_row, count))
    return batch


def cut(tables: Iterable[pa.RecordBatch], lengths: Iterable[int]) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Cut a stream into consecutive runs of these lengths. Yield the batches with the number of their run."""
    runs = (np.broadcast_to(number, length) for number, length in enumerate(lengths))
    return ((int(run[0]), table) for run, table in buffers.zip_batches(runs, tables))


class Selection(NamedTuple):
    """A batch that holds some of the requested rows."""

    rows: Array  # their numbers in the file
    table: pa.RecordBatch
    places: Array  # where they are in the table


def rows_at(stores: Stores, file: InputFile, names: Collection[str], rows: Array) -> Iterator[Selection]:
    """Yield the batches that hold these sorted rows, and skip the blocks that hold none."""
    ends = np.cumsum([0, *(block.rows for block in file.blocks)])
    holds_some = np.diff(np.searchsorted(rows, ends)) > 0
    for piece in respelt_as(file, names).pieces(holds_some.tolist()):
        first = piece.first_row
        done, end = np.searchsorted(rows, [first, first + piece.rows])  # indices into `rows`
        for table in batches(stores, piece, Request(names)):
            stop = np.searchsorted(rows, first + len(table))
            if stop > done:
                yield Selection(rows[done:stop], table, rows[done:stop] - first)
            first, done = first + len(table), stop
            if done == end:
                break


@dataclass(frozen=True, slots=True)
class Probe:
    """A check that a worker sees the same files as the client. Calling it returns the problems found."""

    stores: Stores
    files: Sequence[Source]
    lock: OutputLock | None
    needs_this_process: bool  # some files, as in memory://, exist only in the client's process

    @staticmethod
    def of(stores: Stores, files: Sequence[Source], lock: OutputLock | None = None) -> "Probe":
        paths = [file.path for file in files] + ([lock.directory] if lock else [])
        protocols = {protocol_of(path) for path in paths if is_url(path)}
        if lock is None:  # read-only commands open other files too: `verify` reads the inputs
            protocols |= protocols_in_use()
        sample = files[:: len(files) // _PROBED_FILES + 1]
        return Probe(stores, sample, lock, not are_portable(protocols))

    def __call__(self) -> set[str]:
        problems = set()
        for file in self.files:
            state = _state_of(self.stores, file)
            if state is FileState.GONE:
                problems.add(f"cannot see {file.path}. {_SHARING_ADVICE}")
            elif state is FileState.CHANGED:
                problems.add(f"sees another file at {file.path}. {_SHARING_ADVICE}")
        if self.lock and not self.lock.holds():
            problems.add(unseen_output(self.lock))
        return problems


def unseen_output(lock: OutputLock) -> str:
    return f"cannot see the output {lock.directory}. {_SHARING_ADVICE}"
