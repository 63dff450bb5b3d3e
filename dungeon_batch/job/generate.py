"""The `generate` job: work out the recipe, and plan the ids that the output lacks."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import xxhash

from dungeon_batch.checks import GridFunction
from dungeon_batch.engine.parquet import metadata
from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import DungeonBatchError, option
from dungeon_batch.generation import draw, user_draws, user_function
from dungeon_batch.generation.recipe import Recipe, settled
from dungeon_batch.generation.user_draws import BLOCK_IDS, Shipped
from dungeon_batch.grids.batch import Batch
from dungeon_batch.inputs.files import Failure
from dungeon_batch.inputs.part_dungeons import generated_dungeons
from dungeon_batch.job.plan import IdPartition, Plan, fits, refuse_other_job, refuse_too_many, target_size
from dungeon_batch.job.run import Run
from dungeon_batch.outputs import names
from dungeon_batch.outputs.contents import Contents, Coverage, Part
from dungeon_batch.outputs.receipts import RECIPE, GenerateReceipt, hash_of
from dungeon_batch.results import Summary
from dungeon_batch.settings import GenerateSettings
from dungeon_batch.solver.added_columns import Sides

_ROW_OVERHEAD = 16  # bytes added to each dungeon's cells when sizing partitions
_SEED_BITS = 48  # TOML and every reader of JSON take such a number exactly


@dataclass(frozen=True, kw_only=True)
class GenerateOptions:
    """The checked options that only `generate` takes."""

    count: int
    seed: int | None
    recipe: Recipe  # not yet `settled`
    generator: GridFunction | str | None
    encoding: str
    solve: bool
    drop: tuple[str, ...]
    extras: tuple[str, ...]
    split: Sides
    no_timing: bool


def generate(run: Run, options: GenerateOptions) -> Summary:
    """Work out the recipe, run the job, and return its summary."""
    contents = run.contents
    stored = _stored_recipe(contents)
    known_seed = options.seed
    if known_seed is None:
        known_seed = stored.seed if stored else contents.journal.seed if contents.journal else None
    seed = secrets.randbits(_SEED_BITS) if known_seed is None else known_seed
    function = None if options.generator is None else user_function.resolve(options.generator)
    generator = None if function is None else user_function.name_of(function)
    recipe = settled(options.recipe, seed, generator, stored)
    settings = GenerateSettings(
        recipe=recipe,
        encoding=options.encoding,
        solve=options.solve,
        drop=options.drop,
        extras=options.extras,
        no_timing=options.no_timing and options.solve,  # without solving, there are no timing columns
        split=options.split,
    )
    settings.check()

    def try_out() -> GenerateJob:
        draw.try_out(recipe, options.count)
        shipped = None if function is None else user_draws.ship(recipe, function, options.count)
        for warning in draw.warnings(recipe, shipped):
            run.progress.warn(warning)
        return GenerateJob(run, settings, options.count, shipped)

    done = run.execute("generate", try_out)
    return replace(done, seed=known_seed) if run.dry_run else done  # the real run will draw another seed


def _stored_recipe(contents: Contents) -> Recipe | None:
    """Return the recipe in the output's seal, or else in one of its parts."""
    records = [*filter(None, [contents.seal]), *(part.receipt for part in contents.all_parts)]
    return next(
        (each.settings.recipe for each in records if isinstance(each.settings, GenerateSettings)), None
    )


@dataclass
class GenerateJob:
    """Plans a run of `generate`: which parts are reused, and which ids are still to be drawn."""

    run: Run
    settings: GenerateSettings
    count: int
    function: Shipped | None
    # By footer digest: whether `function` gives that part.
    _matches: dict[str, bool] = field(default_factory=dict)

    stops_at_reject = False

    def may_skip(self, failure: Failure) -> bool:
        return False

    def conclude(self, done: Summary) -> Summary:
        return replace(done, warnings=draw.warnings(self.settings.recipe, self.function))

    def plan(self, contents: Contents, cores: int, unreadable: Sequence[Failure]) -> Plan:
        refuse_other_job(contents, self.run.output, self.settings, self.run.overwrite)
        schema, covered = self._schema(), Coverage()
        self._refuse_shrinking(contents)
        usable = [
            part
            for part in contents.all_parts
            if fits(part, self.settings, schema) and _ids(part).stop <= self.count
        ]
        reused = [
            part for part in self._matching_the_function(usable, contents) if covered.add(part.receipt.spans)
        ]
        source = self.function.source if self.function else ""
        plan = Plan(
            settings=self.settings, schema=schema, reused=reused, partitions=(), generator_source=source
        )
        missing = list(covered.gaps(RECIPE, self.count))
        return replace(plan, partitions=self._cut(missing, cores, waits=bool(plan.unused(contents.parts))))

    def _refuse_shrinking(self, contents: Contents) -> None:
        stored_ids = (
            0 if self.run.overwrite else max((_ids(part).stop for part in contents.parts.values()), default=0)
        )
        if stored_ids > self.count:
            raise DungeonBatchError(
                f"{self.run.output} holds dungeons up to id {stored_ids - 1:,}, and "
                f"{option('count', self.count)} would remove some. Raise {option('count')}, choose another "
                f"{option('output')}, or pass {option('overwrite', True)}."
            )

    def _matching_the_function(self, parts: list[Part], contents: Contents) -> list[Part]:
        """Return the parts that the user's function still reproduces. If its code has changed, redraw to compare."""
        if (function := self.function) is None:
            return parts
        sealed_with_this_source = contents.manifest and contents.manifest.generator_source == function.source
        to_redraw = []
        for part in parts:
            receipt, digest = part.receipt, part.footer_digest
            assert isinstance(receipt, GenerateReceipt)
            if not function.agrees_with(receipt.generator_check):
                self._matches[digest] = False
            elif receipt.generator_source == function.source or (
                sealed_with_this_source and contents.vouched.get(part.name) == digest
            ):
                self._matches[digest] = True
            elif digest not in self._matches:
                to_redraw.append((part, function))
        verdicts = self.run.passes.map(
            "Drawing again", _redraw_matches, to_redraw, lambda i: (i[0].file, i[0].entry.size)
        )
        self._matches |= {
            part.footer_digest: matches for (part, _), matches in zip(to_redraw, verdicts, strict=True)
        }
        others = [part for part in parts if not self._matches[part.footer_digest]]
        if any(contents.parts.get(part.name) is part for part in others) and not self.run.overwrite:
            raise DungeonBatchError(
                f"The generator {self.settings.recipe.generator} now gives other grids than {self.run.output} holds. "
                f"Restore the function and its version of NumPy, choose another {option('output')}, or pass "
                f"{option('overwrite', True)}."
            )
        return [part for part in parts if self._matches[part.footer_digest]]

    def _schema(self) -> Schema:
        drawn = [pa.field(name, column.type) for name, column in self.settings.columns.items()]
        added = self.settings.added.schema if self.settings.added else pa.schema([])
        return Schema(metadata.with_pandas(pa.schema([*drawn, *added]), [], added))

    def _cut(self, missing: list[range], cores: int, waits: bool) -> list[IdPartition]:
        """Cut the missing ranges of ids into partitions of about the target size."""
        recipe, job_hash = self.settings.recipe, hash_of(self.settings, None)
        row_size = (self.function or recipe).mean_cells * recipe.cell_dtype.itemsize + _ROW_OVERHEAD
        target = target_size(int(sum(map(len, missing)) * row_size), cores, self.run.partition_size)
        step = int(target / row_size) + 1
        if self.function:  # a block that two partitions share is drawn twice
            step += -step % BLOCK_IDS
        refuse_too_many(sum(len(gap[::step]) for gap in missing))
        return [
            IdPartition(
                self.settings,
                names.generated_part(job_hash, start),
                waits,
                range(start, min(start + step, gap.stop)),
                self.function,
            )
            for gap in missing
            for start in gap[::step]
        ]


def _ids(part: Part) -> range:
    assert isinstance(part.receipt, GenerateReceipt)
    return range(part.receipt.start, part.receipt.stop)


def _redraw_matches(stores: Stores, item: tuple[Part, Shipped]) -> bool:
    """Return whether the function draws exactly the dungeons that the part holds."""
    part, function = item
    assert isinstance(part.receipt, GenerateReceipt)
    drawn = (each.batch for each in draw.batches(part.receipt.settings.recipe, _ids(part), function))
    return _digest(drawn) == _digest(generated_dungeons(stores, part, np.arange(part.receipt.rows)))


def _digest(batches: Iterable[Batch]) -> list[int]:
    """Return digests of the dungeons' shapes and cells that do not depend on where the batches are cut."""
    digests = [xxhash.xxh3_128() for _ in range(3)]
    for batch in batches:
        for digest, numbers in zip(digests, (batch.rows, batch.cols, batch.cells), strict=True):
            digest.update(numbers.astype("<i4").tobytes())
    return [digest.intdigest() for digest in digests]
