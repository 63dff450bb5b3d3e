"""Read an output back: its parts according to its seal, and the dungeons behind chosen rows."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dungeon_batch.errors import DungeonBatchError, listed
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.decode import decode
from dungeon_batch.kernels.jit import Array
from dungeon_batch.outputs.claim import SEAL, SUCCESS, Contents, inspect
from dungeon_batch.outputs.receipts import Receipt, Source
from dungeon_batch.parquet.reader import Reader, state_of
from dungeon_batch.recipes.draw import draw
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import Settings
from dungeon_batch.stores.store import Store

RESUME = "Run its generate or solve command again to finish it."


@dataclass(frozen=True, slots=True)
class PartFile:
    file: Source  # the part itself, as something to read
    receipt: Receipt


@dataclass(frozen=True, slots=True)
class Output:
    directory: str
    contents: Contents
    parts: list[PartFile]  # in name order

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
        return (
            [self._fault(name) for name in self.contents.seal.parts if name not in there]
            if self.contents.seal
            else []
        )

    def _fault(self, name: str) -> str:
        if name in self.contents.files:
            return f"{self.directory}/{name} is stale: the seal lists another part of this name."
        if name in self.contents.foreign:
            return f"{self.directory}/{name} is altered: its receipt is gone."
        return self.contents.damaged.get(name) or f"{self.directory}/{name} is missing."

    def skips(self) -> list[str]:
        skipped = self.contents.seal.skipped if self.contents.seal else ()
        return [f"{each.path} was skipped as unreadable." for each in skipped]

    def extras(self) -> list[str]:
        contents = self.contents
        names = {*contents.files, *contents.damaged, *contents.foreign}
        return sorted(names - {SEAL, SUCCESS, *contents.seal.parts}) if contents.seal else []

    def require_whole(self) -> None:
        if faults := self.faults():
            raise DungeonBatchError(f"{listed(faults, between=chr(10))}\nThe output is incomplete. {RESUME}")

    def require_finished(self) -> None:
        if not self.finished:
            raise DungeonBatchError(f"{self.directory} is unfinished: it lacks {SEAL} or {SUCCESS}. {RESUME}")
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
    receipts = contents.receipts
    if seal := contents.seal:
        inputs, schema = {None, *seal.inputs}, contents.files[SEAL].schema
        receipts = [
            r
            for r in receipts
            if (seal.parts.get(r.name), seal.settings) == (r.rows, r.settings)
            and r.source in inputs
            and contents.files[r.name].schema.same_columns(schema)
        ]
    entries = [(contents.files[receipt.name].entry, receipt) for receipt in receipts]
    return Output(
        directory, contents, [PartFile(Source(e.path, e.size, e.version, r.rows), r) for e, r in entries]
    )


def open_output(store: Store, directory: str) -> Output:
    if output := find_output(store, directory):
        return output
    state = "is not an output of dungeon-batch" if store.stat(directory) else "does not exist"
    raise DungeonBatchError(
        f"{directory} {state}. Name the directory that generate or solve got as --output."
    )


def rows_at(
    store: Store, file: Source, names: Collection[str], positions: Array
) -> Iterator[tuple[Array, pa.RecordBatch, Array]]:
    """For each batch of a file that holds some of the sorted positions: those, the batch, and where they are in it."""
    with Reader(store, file) as reader:
        end = 0
        for group, rows in enumerate(reader.footer.group_rows):
            first, end = end, end + rows
            low, high = np.searchsorted(positions, [first, end])
            for table in reader.batches(group, first, names) if low < high else ():
                stop = np.searchsorted(positions, first + len(table))
                if stop > low:
                    yield positions[low:stop], table, positions[low:stop] - first
                first, low = first + len(table), stop
                if low == high:
                    break


def holds_grids(receipt: Receipt) -> bool:
    """Whether the part alone, through its recipe or its columns, gives its dungeons."""
    return receipt.layout is None or all(map(receipt.settings.keeps, receipt.layout.columns))


def unreachable(store: Store, receipt: Receipt) -> str | None:
    """Why a part's dungeons cannot be had, if they cannot."""
    if (
        receipt.source
        and not holds_grids(receipt)
        and (state := state_of(store, receipt.source)) != "the same"
    ):
        return f"{receipt.source.path} is {state}, and the output did not keep its dungeons"
    return None


def title(receipt: Receipt, row: int) -> str:
    origin = f"{receipt.source.path.rpartition('/')[2]} row" if receipt.source else "id"
    return f"{origin} {receipt.first_row + row}"


def grids_at(store: Store, part: PartFile, positions: Array) -> Iterator[tuple[Array, Batch]]:
    """The dungeons at sorted rows of a part, some at a time: rebuilt, from the part, or from its input."""
    receipt = part.receipt
    if recipe := receipt.settings.recipe:
        for some in np.array_split(positions, int(len(positions) * recipe.mean_cells) // 2**20 + 1):
            if len(some):
                yield some, draw(recipe, receipt.start + some).batch
        return
    assert receipt.layout
    assert receipt.source
    file, first = (part.file, 0) if holds_grids(receipt) else (receipt.source, receipt.first_row)
    for some, table, within in rows_at(store, file, receipt.layout.columns, first + positions):
        yield some - first, decode(table, receipt.layout).take(within)
