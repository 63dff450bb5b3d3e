"""Plan a `solve`: what becomes of each old part, the output's schema, and the partitions left to do."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from dungeon_batch.errors import DungeonBatchError, listed, quoted
from dungeon_batch.inputs.opening import Failure, InputFile, distinct
from dungeon_batch.labels.added import added_schema, refuse_clashes
from dungeon_batch.outputs.claim import Contents
from dungeon_batch.outputs.receipts import Receipt, Source
from dungeon_batch.parquet import metadata
from dungeon_batch.planning import resume
from dungeon_batch.planning.plan import Plan, cut_file, target_size, undone_groups
from dungeon_batch.schemas import Schema, unify
from dungeon_batch.settings import Settings


@dataclass(frozen=True, slots=True)
class SolvePlanner:
    output: str
    settings: Settings
    files: Sequence[InputFile]
    unreadable: list[Failure]
    skip_unreadable: bool
    on_missing: str
    overwrite: bool
    partition_size: int | None

    def plan(self, contents: Contents, cores: int) -> Plan:
        old = resume.same_job(contents, self.output, self.settings, self.overwrite)
        orphans = self._orphans(contents, old)
        totals: dict[Source | None, int] = {
            s: s.rows for s in [*(file.source for file in self.files), *orphans]
        }
        # The parts of a file that cannot be read just now stay: the run fails, and the next may need them.
        spared = {each.path for each in self.unreadable if not (each.damaged and self.skip_unreadable)}
        old = [r for r in old if r.source in totals or (r.source and r.source.path in spared)]
        schema = self._schema(contents.files[old[0].name].schema if old else None, bool(orphans))
        reused = resume.consistent(contents, old, schema)
        done = resume.by_source(reused)
        undone = [(file, undone_groups(file, done.get(file.source, []))) for file in self.files]
        size = sum(
            size for file, own in undone for (_, size), todo in zip(file.groups, own, strict=True) if todo
        )
        target = target_size(size, cores, self.partition_size)
        partitions = [each for file, own in undone for each in cut_file(self.settings, file, own, target)]
        notes = [f"Kept the results of {len(orphans):,} files that are no longer inputs."] if orphans else []
        stale = resume.all_but(contents, reused)
        return Plan(self.settings, schema, totals, reused, stale, partitions, self.unreadable, notes)

    def _orphans(self, contents: Contents, old: list[Receipt]) -> list[Source]:
        """The files whose results stay although they are no longer inputs."""
        sealed = contents.seal.inputs if contents.seal and contents.seal.settings == self.settings else ()
        present = {file.source.path for file in self.files} | {each.path for each in self.unreadable}
        done = resume.by_source(old)
        gone = [s for s in dict.fromkeys([*sealed, *done]) if s and s.rows and s.path not in present]
        if self.on_missing == "keep":
            for source in gone:
                if (rows := sum(receipt.rows for receipt in done.get(source, []))) != source.rows:
                    raise DungeonBatchError(
                        f"{self.output} holds {rows:,} of the {source.rows:,} rows of {source.path}, which is no "
                        "longer an input. Put the file back to finish it, or pass --on-missing drop."
                    )
            return gone
        if gone and self.on_missing == "refuse" and not self.overwrite:
            raise DungeonBatchError(
                f"{self.output} holds results of {listed((s.path for s in gone), most=3)}, now gone or not among the "
                "inputs. Pass --on-missing keep to keep those results, or --on-missing drop to remove them."
            )
        return []

    def _schema(self, fixed: Schema | None, has_orphans: bool) -> Schema:
        """The first run fixes the schema. Only --overwrite may change it, and then every part is made again."""
        # A file with no rows often has made-up types, so it has a say only if all are so.
        files = distinct([file for file in self.files if file.source.rows] or self.files)
        named = [(file.source.path, self._kept(file.schema)) for file in files]
        if fixed and (has_orphans or not self.overwrite):
            self._refuse_wider(fixed, named)
            return fixed
        self.settings.check_choice([name for file in files for name in file.schema.arrow.names])
        kept, added = unify(named), added_schema(self.settings)
        refuse_clashes(kept.arrow.names, self.settings)
        arrow = metadata.with_pandas(
            pa.schema([*kept.arrow, *added]), (file.schema.arrow for file in files), added
        )
        return (
            fixed
            if fixed and fixed.int96 == kept.int96 and set(fixed.arrow) == set(arrow)
            else Schema(arrow, kept.int96)
        )

    def _kept(self, schema: Schema) -> Schema:
        fields = [field for field in schema.arrow if self.settings.keeps(field.name)]
        return Schema(pa.schema(fields), frozenset(filter(self.settings.keeps, schema.int96)))

    def _refuse_wider(self, fixed: Schema, named: list[tuple[str, Schema]]) -> None:
        added = added_schema(self.settings).names
        old = Schema(pa.schema(field for field in fixed.arrow if field.name not in added), fixed.int96)
        for path, schema in named:
            refuse_clashes(schema.arrow.names, self.settings)
            both = unify([(self.output, old), (path, schema)], remedy="--drop and --overwrite")
            for field in both.arrow:
                if field not in old.arrow or (field.name in old.int96) != (field.name in both.int96):
                    raise DungeonBatchError(
                        f"{path} needs the column {quoted(field.name)} as {'nullable ' * field.nullable}{field.type}, "
                        f"which the schema of {self.output} does not allow. Pass --overwrite to solve all inputs "
                        "again with a wider schema, or with --drop as well to leave the column out."
                    )
