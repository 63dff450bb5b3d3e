"""Plan a `solve`: what becomes of each old part, and the partitions left to do."""

from collections.abc import Sequence
from dataclasses import dataclass

from dungeon_batch.errors import DungeonBatchError, listed
from dungeon_batch.inputs.files import Failure, InputFile
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.receipts import Origin, Receipt, Source
from dungeon_batch.planning import output_schema, resume
from dungeon_batch.planning.plan import FilePartition, Plan
from dungeon_batch.planning.sizes import target_size
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import SolveSettings
from dungeon_batch.spelling import option


@dataclass(frozen=True, slots=True, kw_only=True)
class SolvePlanner:
    output: str
    settings: SolveSettings
    files: Sequence[InputFile]
    unreadable: Sequence[Failure] = ()
    skip_unreadable: bool = False
    on_missing: str = "refuse"
    overwrite: bool = False
    partition_size: int | None = None

    def plan(self, contents: Contents, cores: int) -> Plan:
        old = resume.same_job(contents, self.output, self.settings, self.overwrite)
        archived = self._archived(contents, old)
        sources = [file.source for file in self.files] + archived
        totals: dict[Origin, int] = {source: source.rows for source in sources}
        current = self._current(old, totals)
        schema = self._schema(contents, current, bool(archived))
        reused = resume.consistent(contents, current, schema)
        return Plan(
            settings=self.settings,
            schema=schema,
            totals=totals,
            reused=reused,
            stale=resume.all_but(contents, reused),
            partitions=self._cut(reused, cores),
            unreadable=list(self.unreadable),
            notes=[f"Kept the results of {len(archived):,} files that are no longer inputs."]
            if archived
            else [],
        )

    def _current(self, old: list[Receipt], totals: dict[Origin, int]) -> list[Receipt]:
        """The parts of a file that cannot be read just now stay too: the run fails, and the next may need them."""
        spared = {
            failure.path for failure in self.unreadable if not (failure.damaged and self.skip_unreadable)
        }
        return [receipt for receipt in old if receipt.origin in totals or receipt.origin.title in spared]

    def _archived(self, contents: Contents, old: list[Receipt]) -> list[Source]:
        """The files whose results stay although they are no longer inputs."""
        sealed = contents.seal.inputs if contents.seal and contents.seal.settings == self.settings else ()
        present = {file.source.path for file in self.files} | {failure.path for failure in self.unreadable}
        done = resume.by_origin(old)
        known = [source for source in dict.fromkeys([*sealed, *done]) if isinstance(source, Source)]
        gone = [source for source in known if source.rows and source.path not in present]
        if self.on_missing == "keep":
            for source in gone:
                if (rows := sum(receipt.rows for receipt in done.get(source, []))) != source.rows:
                    raise DungeonBatchError(
                        f"{self.output} holds {rows:,} of the {source.rows:,} rows of {source.path}, which is no "
                        f"longer an input. Put the file back to finish it, or pass {option('on_missing', 'drop')}."
                    )
            return gone
        if gone and self.on_missing == "refuse" and not self.overwrite:
            raise DungeonBatchError(
                f"{self.output} holds results of {listed((source.path for source in gone), most=3)}, now gone or "
                f"not among the inputs. Pass {option('on_missing', 'keep')} to keep those results, or "
                f"{option('on_missing', 'drop')} to remove them."
            )
        return []

    def _schema(self, contents: Contents, current: list[Receipt], has_archived: bool) -> Schema:
        """The first run fixes the schema. Only `overwrite` may change it, and then every part is made again."""
        fixed = contents.files[current[0].name].schema if current else None
        if fixed and (has_archived or not self.overwrite):
            output_schema.refuse_wider(self.output, fixed, self.files, self.settings)
            return fixed
        fresh = output_schema.of(self.files, self.settings)
        if fixed and fixed.int96 == fresh.int96 and set(fixed.arrow) == set(fresh.arrow):
            return fixed  # only the order differs
        return fresh

    def _cut(self, reused: list[Receipt], cores: int) -> list[FilePartition]:
        done = resume.by_origin(reused)
        work = [(file, _undone_blocks(file, done.get(file.source, []))) for file in self.files]
        size = sum(piece.size for file, undone in work for piece in file.pieces(undone))
        target = target_size(size, cores, self.partition_size)
        return [
            FilePartition(self.settings, piece, file.layout)
            for file, undone in work
            if file.layout
            for piece in file.pieces(undone, target)
        ]


def _undone_blocks(file: InputFile, done: Sequence[Receipt]) -> list[bool]:
    undone = [True] * len(file.blocks)
    for receipt in done:
        undone[receipt.start : receipt.stop] = [False] * (receipt.stop - receipt.start)
    return undone
