"""An output as its readers see it: the parts that the seal vouches for."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.paths import base_name
from dungeon_batch.engine.storage.store import Store
from dungeon_batch.errors import DungeonBatchError, listed, option
from dungeon_batch.outputs.contents import Contents, Coverage, Part, inspect
from dungeon_batch.outputs.names import SEAL, SUCCESS
from dungeon_batch.outputs.receipts import GenerateReceipt, Input, Segment
from dungeon_batch.settings import Settings, SolveSettings

RESUME = "Run its generate or solve command again to finish it."


@dataclass(frozen=True)
class Output:
    directory: str
    contents: Contents

    @cached_property
    def parts(self) -> list[Part]:
        """The parts that the seal lists, in name order. With no seal, those of the same job as the newest part."""
        parts, file = list(self.contents.parts.values()), self.contents.seal_file
        if file:
            ids = {input.id for input in file.seal.inputs}
            return [
                part
                for part in parts
                if file.seal.parts.get(part.name) == part.receipt.rows
                and part.receipt.settings == file.seal.settings
                and all(segment.input in ids for segment in part.receipt.segments)
                and part.schema.same_columns(file.schema)
            ]
        newest, covered = max(parts, key=lambda part: part.receipt.started, default=None), Coverage()
        return [
            part
            for part in parts
            if newest
            and part.receipt.settings == newest.receipt.settings
            and part.schema.same_columns(newest.schema)
            and covered.add(part.receipt.spans)
        ]

    @property
    def settings(self) -> Settings:
        return (self.contents.seal or self.parts[0].receipt).settings

    @property
    def schema(self) -> Schema:
        """The columns that the parts store, then those of their partition directories."""
        stored, settings = (self.contents.seal_file or self.parts[0]).schema, self.settings
        keys = settings.partition_by if isinstance(settings, SolveSettings) else ()
        fields = [*stored.arrow, *(pa.field(key, pa.string()) for key in keys)]
        return Schema(pa.schema(fields, stored.arrow.metadata), stored.int96)

    @property
    def finished(self) -> bool:
        return self.contents.success and self.contents.seal is not None

    def input_of(self, segment: Segment) -> Input:
        return self.contents.inputs[segment.input]

    def origin(self, part: Part, row: int) -> str:
        """Return where a row of a part came from: its id, or its input file and row."""
        if isinstance(part.receipt, GenerateReceipt):
            return f"id {part.receipt.start + row}"
        segment, input_row = part.segment_at(row)
        return f"{base_name(self.input_of(segment).path)} row {input_row}"

    def faults(self) -> list[str]:
        """Return how the parts that the seal lists differ from those that are there."""
        there = {part.name for part in self.parts}
        sealed = self.contents.seal.parts if self.contents.seal else ()
        return [self._fault(name) for name in sealed if name not in there]

    def _fault(self, name: str) -> str:
        if name in self.contents.parts:
            return f"{self.directory}/{name} is stale: the seal lists another part of this name."
        if name in self.contents.foreign:
            return f"{self.directory}/{name} is altered: its receipt is gone."
        return self.contents.damaged.get(name) or f"{self.directory}/{name} is missing."

    def damaged_seal(self) -> str | None:
        """Return why the seal cannot be read, if it is there and cannot."""
        return next((why for name, why in self.contents.damaged.items() if base_name(name) == SEAL), None)

    def skip_notes(self) -> list[str]:
        skipped = self.contents.seal.skipped if self.contents.seal else ()
        return [f"{each.path} was skipped as unreadable." for each in skipped]

    def unlisted_files(self) -> list[str]:
        contents = self.contents
        names = {*contents.parts, *contents.damaged, *contents.foreign} - {*contents.leftovers}
        return sorted(names - {SUCCESS, *contents.seal.parts}) if contents.seal else []

    def require_whole(self) -> None:
        if faults := self.faults():
            raise DungeonBatchError(f"{listed(faults, between=chr(10))}\nThe output is incomplete. {RESUME}")

    def require_finished(self, other_way: str = "") -> None:
        if not self.finished:
            cause = f"{self.directory} is unfinished: it lacks {SEAL} or {SUCCESS}."
            raise DungeonBatchError(f"{cause} {RESUME} {other_way}".rstrip())
        self.require_whole()


def find_output(store: Store, directory: str) -> Output | None:
    """Return the output in this directory, or None if it holds none."""
    entry = store.stat(directory)
    if entry is None or not entry.is_dir:
        return None
    contents = inspect(store, directory)
    if contents.parts or contents.seal:
        return Output(directory, contents)
    if contents.leftovers or contents.damaged:
        causes = listed(contents.damaged.values(), between="\n")
        raise DungeonBatchError(
            f"{causes}\n{directory} is unfinished, and has no readable part. {RESUME}".lstrip()
        )
    return None


def open_output(store: Store, directory: str) -> Output:
    if output := find_output(store, directory):
        return output
    raise no_output(store, directory)


def no_output(store: Store, directory: str) -> DungeonBatchError:
    state = "is not an output of dungeon-batch" if store.stat(directory) else "does not exist"
    return DungeonBatchError(
        f"{directory} {state}. Name the directory that generate or solve got as {option('output')}."
    )
