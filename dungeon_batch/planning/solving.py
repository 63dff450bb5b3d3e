"""Plan a `solve`: what becomes of each old part, and the partitions left to do."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from dungeon_batch.errors import DungeonBatchError, listed
from dungeon_batch.inputs.files import Failure, InputFile
from dungeon_batch.inputs.letter_case import spelt_alike
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.receipts import Origin, Receipt, SolveReceipt, Source
from dungeon_batch.planning import history, output_schema, resume
from dungeon_batch.planning.plan import CarriedPartition, FilePartition, Plan
from dungeon_batch.planning.sizes import refuse_too_many, target_size
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import SolveSettings
from dungeon_batch.spelling import option

Parts = Mapping[Source, list[SolveReceipt]]  # by their input, where it is now


@dataclass(frozen=True, slots=True, kw_only=True)
class SolvePlanner:
    output: str
    settings: SolveSettings
    files: Sequence[InputFile]
    moves: Mapping[Source, Source] = field(default_factory=dict)  # as `Contents.moves`, with the new ones
    unreadable: Sequence[Failure] = ()
    skip_unreadable: bool = False
    on_missing: str = "refuse"
    overwrite: bool = False
    partition_size: int | None = None

    def plan(self, contents: Contents, cores: int) -> Plan:
        resume.same_job(contents, self.output, self.settings, self.overwrite)
        old = self._old_parts(contents)
        archived = self._archived(contents, old)
        current = self._current(old, archived, contents.carried)
        kept_history = [receipt for source in archived for receipt in history.cover(source, old[source])]
        schema = self._schema(contents, current, kept_history)
        reused = resume.consistent(contents, current, schema, self.moves)
        partitions = self._cut(reused, cores)
        fitting, carried = self._history(contents, old, archived, schema)
        reused += fitting
        totals: dict[Origin, int] = {file.source: file.source.rows for file in self.files}
        totals |= {source: source.rows for source in archived}
        refuse_too_many(max(len(totals), len(reused) + len(partitions) + len(carried)))
        still_carried = contents.carried.intersection(receipt.name for receipt in reused)
        return Plan(
            settings=self.settings,
            schema=schema,
            totals=totals,
            reused=reused,
            stale=resume.all_but(contents, [*reused, *(partition.old for partition in carried)]),
            partitions=[*carried, *partitions],
            archived=archived,
            moves=self.moves,
            carried=still_carried | {partition.name for partition in carried},
            unreadable=list(self.unreadable),
            notes=_notes(archived, sum(partition.rows for partition in carried)),
        )

    def _old_parts(self, contents: Contents) -> Parts:
        """Of any settings, those of this job first."""
        parts = defaultdict(list)
        for receipt in sorted(contents.receipts, key=lambda receipt: receipt.settings != self.settings):
            if isinstance(receipt, SolveReceipt):
                parts[self.moves.get(receipt.source, receipt.source)].append(receipt)
        return parts

    def _archived(self, contents: Contents, old: Parts) -> list[Source]:
        """The files whose results stay although they are no longer inputs."""
        readable = {file.source.path for file in self.files}
        unreadable = {failure.path for failure in self.unreadable}
        as_stored = {moved: stored for stored, moved in contents.moves.items()}
        stored = (as_stored.get(source, source) for source in contents.promised)
        promised = [self.moves.get(source, source) for source in stored]
        absent = [
            source
            for source in dict.fromkeys([*promised, *old])
            if source.rows and source.path not in readable
        ]
        gone = [source for source in absent if source.path not in unreadable]
        if self.on_missing == "keep":
            for source in gone:
                if not history.is_whole(source, old.get(source, [])):
                    raise history.incomplete(self.output, source, old.get(source, []))
            # What a damaged stub or a broken link stands in for is as gone as any other file.
            return [source for source in absent if history.is_whole(source, old.get(source, []))]
        if gone and self.on_missing == "refuse" and not self.overwrite:
            raise DungeonBatchError(
                f"{self.output} holds results of {listed((source.path for source in gone), most=3)}, now gone or "
                f"not among the inputs. Pass {option('on_missing', 'keep')} to keep those results, or "
                f"{option('on_missing', 'drop')} to remove them."
            )
        return []

    def _current(
        self, old: Parts, archived: Sequence[Source], carried: Collection[str]
    ) -> list[SolveReceipt]:
        """This job's parts of the inputs as they are now, if their dungeons are still read in the same way.

        An input that has come back is solved afresh, since it may have columns that its carried parts lack.
        """
        current = [
            receipt
            for file in self.files
            for receipt in old.get(file.source, [])
            if receipt.layout == file.layout and receipt.name not in carried
        ]
        # The parts of a file that cannot be read just now stay too: the run fails, and the next may need them.
        spared = {
            failure.path for failure in self.unreadable if not (failure.damaged and self.skip_unreadable)
        }
        spared -= {source.path for source in archived}
        current += [
            receipt for source, receipts in old.items() if source.path in spared for receipt in receipts
        ]
        return [receipt for receipt in current if receipt.settings == self.settings]

    def _schema(
        self, contents: Contents, current: list[SolveReceipt], kept_history: list[SolveReceipt]
    ) -> Schema:
        """The first run fixes the schema. Only `overwrite` may change it, and then every part is made again."""
        files = spelt_alike([*self.files, *history.as_inputs(contents, kept_history)])
        same_job = [receipt for receipt in current + kept_history if receipt.settings == self.settings]
        newest = max(same_job, key=lambda receipt: receipt.started, default=None)
        fixed = contents.files[newest.name].schema if newest else None
        if fixed and not self.overwrite:
            output_schema.refuse_wider(self.output, fixed, files, self.settings)
            return fixed
        # A column that these settings have always dropped may have been in the archived files alone.
        fresh = output_schema.of(files, self.settings, check_names=not (fixed and kept_history))
        if fixed and _in_name_order(fixed).same_columns(_in_name_order(fresh)):
            return fixed  # only the order differs
        return fresh

    def _history(
        self, contents: Contents, old: Parts, archived: Sequence[Source], schema: Schema
    ) -> tuple[list[SolveReceipt], list[CarriedPartition]]:
        """The parts of archived files that fit this job, and the others, which are carried over."""

        def fits(receipt: SolveReceipt) -> bool:
            stored = contents.files[receipt.name].schema
            return receipt.settings == self.settings and stored.same_columns(schema)

        fitting, carried = [], []
        for source in archived:
            for receipt in history.cover(source, sorted(old[source], key=fits, reverse=True)):
                if fits(receipt):
                    fitting.append(receipt)
                else:
                    carried.append(history.carried(self.output, contents, receipt, self.settings))
        return fitting, carried

    def _cut(self, reused: list[Receipt], cores: int) -> list[FilePartition]:
        done = resume.by_origin(reused, self.moves)
        work = [(file, _undone_blocks(file, done.get(file.source, []))) for file in self.files]
        size = sum(piece.size for file, undone in work for piece in file.pieces(undone))
        target = target_size(size, cores, self.partition_size)
        return [
            FilePartition(self.settings, piece, file.layout)
            for file, undone in work
            if file.layout
            for piece in file.pieces(undone, target)
        ]


def _in_name_order(schema: Schema) -> Schema:
    return Schema(pa.schema(sorted(schema.arrow, key=lambda field: field.name)), schema.int96)


def _undone_blocks(file: InputFile, done: Sequence[Receipt]) -> list[bool]:
    undone = [True] * len(file.blocks)
    for receipt in done:
        undone[receipt.start : receipt.stop] = [False] * (receipt.stop - receipt.start)
    return undone


def _notes(archived: Sequence[Source], carried_rows: int) -> list[str]:
    files = "1 file that is no longer an input"
    if len(archived) > 1:
        files = f"{len(archived):,} files that are no longer inputs"
    notes = [f"Kept the results of {files}."] if archived else []
    if carried_rows:
        notes.append(f"Of those rows, {carried_rows:,} are carried over to the new settings or schema.")
    return notes
