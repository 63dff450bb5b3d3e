"""The `solve` job: list the inputs, describe them, compare them with the output, and start the run."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from dungeon_batch.engine.cluster.connection import Cluster
from dungeon_batch.engine.progress import Progress
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import UsageError, listed, option, quoted
from dungeon_batch.inputs import describe, find
from dungeon_batch.inputs.describe import SurveyTask, describe_all, scan_all
from dungeon_batch.inputs.files import Failure, InputFile, Listed, unify_column_case
from dungeon_batch.inputs.formats.format import Hints
from dungeon_batch.inputs.layouts import with_layouts
from dungeon_batch.job import history
from dungeon_batch.job.dispatch import FilePasses
from dungeon_batch.job.doubles import DoublesCheck
from dungeon_batch.job.events import recorded
from dungeon_batch.job.plan import Plan, refuse_other_job
from dungeon_batch.job.plan_solve import SolvePlanner
from dungeon_batch.job.run import Run, unfinished
from dungeon_batch.options import ON_MISSING
from dungeon_batch.outputs.contents import Contents, inspect
from dungeon_batch.outputs.receipts import Source
from dungeon_batch.results import Summary, TooManyRejectsError
from dungeon_batch.settings import SolveSettings


@dataclass(frozen=True, kw_only=True)
class SolveOptions:
    """The checked options of `solve`. Only `settings` affects the results, and only it is stored."""

    inputs: Sequence[str]
    output: str
    settings: SolveSettings
    format: str | None
    as_files: bool
    on_error: str
    max_reject_share: float | None
    skip_unreadable: bool
    on_missing: str
    on_changed: str | None
    forget: Sequence[str]
    allow_doubles: bool
    partition_size: int | None
    compression: str
    log: str | None
    overwrite: bool
    dry_run: bool
    quiet: bool


def solve(options: SolveOptions, cluster: Cluster, stores: Stores) -> Summary:
    """List and describe the inputs, run the job, and return its summary."""
    began, settings, output = time.monotonic(), options.settings, stores.resolve(options.output)
    if both := [key for key in settings.partition_by if key in settings.drop]:
        raise UsageError(
            f"{option('partition_by')} and {option('drop')} both name {listed(map(quoted, both))}."
        )
    progress = Progress(options.quiet)
    passes = FilePasses(stores, None if options.dry_run else cluster, progress)
    contents = cache(lambda: inspect(stores.of(output), output))

    def solved_paths() -> list[str]:
        """Return the solved inputs whose results are kept. It is not an error if all of them are gone."""
        keeps = options.on_missing in ("keep", "by-directory")
        return [input.path for input in contents().inputs.values()] if keeps else []

    with recorded("solve", output, None if options.dry_run else options.log) as events, cluster.shared():
        found = find.find(stores, options.inputs, output, options.format, options.as_files, solved_paths)
        for warning in found.warnings:
            progress.warn(warning)
        files, unreadable = _describe_inputs(passes, found.files, contents(), settings)
        if (
            unreadable
            and not files
            and not (options.skip_unreadable and all(each.damaged for each in unreadable))
        ):
            raise unfinished(unreadable)
        job = SolveJob(
            passes=passes,
            output=output,
            settings=settings,
            files=files,
            unreadable=unreadable,
            is_dead=found.tables.is_dead,
            skip_unreadable=options.skip_unreadable,
            on_missing=options.on_missing,
            on_changed=options.on_changed,
            forget=[stores.resolve(path) for path in options.forget],
            allow_doubles=options.allow_doubles,
            overwrite=options.overwrite,
            partition_size=options.partition_size,
        )
        run = Run(
            stores=stores,
            output=output,
            job=job,
            cluster=cluster,
            progress=progress,
            events=events,
            verb="Solving",
            began=began,
            dry_run=options.dry_run,
            on_error=options.on_error,
            skip_unreadable=options.skip_unreadable,
            compression=options.compression,
        )
        done = run.execute(contents())
        read = list(
            dict.fromkeys(file.layout.describe() for file in files if file.layout and file.source.rows)
        )
        done = replace(done, notes=[*found.notes, *done.notes], warnings=found.warnings, columns_read=read)
        if options.max_reject_share is not None and not options.dry_run:
            _limit_rejects(done, contents(), options.max_reject_share)
        return done


def _limit_rejects(done: Summary, before: Contents, limit: float) -> None:
    """Raise TooManyRejectsError if the share of rejects exceeds the limit, in the new rows or in all rows.

    The new rows are counted separately, because a large output would hide one bad run. They include the rows
    that a failed run wrote and that this run is the first to seal.
    """
    new_parts = set(done.new_parts)
    unsealed = [
        part.receipt
        for part in before.all_parts
        if part.name in new_parts and before.vouched.get(part.name) != part.footer_digest
    ]
    new_rejected = done.rejected - done.rejected_reused + sum(sum(each.errors.values()) for each in unsealed)
    new_rows = done.rows - done.rows_reused + sum(each.rows for each in unsealed)
    counts = {
        "new rows": (new_rejected, new_rows),
        "rows in the output": (done.rejected, done.rows),
    }
    for what, (rejected, rows) in counts.items():
        if rows and rejected / rows > limit:
            raise TooManyRejectsError(
                f"{rejected:,} of the {rows:,} {what} were rejected, more than {option('max_reject_share', limit)} "
                "allows. The output is finished. Mend or remove the bad files, or raise the threshold.",
                done,
            )


def _describe_inputs(
    passes: FilePasses,
    listed_files: Sequence[Listed],
    contents: Contents,
    settings: SolveSettings,
) -> tuple[list[InputFile], list[Failure]]:
    """Return the files that can be read, each with the layout of its dungeons, and those that cannot."""

    def survey(stretches: Sequence[SurveyTask]) -> list[Any]:
        return passes.map(
            "Counting the rows in", describe.survey, stretches, lambda s: (s.source, len(s.span))
        )

    stores, hints = passes.stores, Hints(settings.header, settings.column)
    scans = scan_all(stores, listed_files, hints, contents, survey)
    traced = "source_file" not in settings.added.schema.names  # the label `source` adds the same columns
    files, unreadable = describe_all(stores, listed_files, scans, traced)
    files = unify_column_case(files, settings.named_columns, contents.columns)
    return with_layouts(stores, files, settings, contents), unreadable


@dataclass(kw_only=True)
class SolveJob:
    """Plans a run of `solve`. A run plans several times, so what is read from the inputs is cached."""

    passes: FilePasses
    output: str
    settings: SolveSettings
    files: Sequence[InputFile]
    unreadable: Sequence[Failure]
    is_dead: Callable[[str], bool]
    skip_unreadable: bool = False
    on_missing: str = ON_MISSING.default
    on_changed: str | None = None
    forget: Sequence[str] = ()
    allow_doubles: bool = False
    overwrite: bool = False
    partition_size: int | None = None
    _digests: dict[Source, str | Failure] = field(default_factory=dict)
    # The new inputs and the kept inputs that have been compared for duplicate rows.
    _compared: tuple[frozenset[str], frozenset[str]] = (frozenset(), frozenset())

    def plan(self, contents: Contents, cores: int, unreadable: Sequence[Failure]) -> Plan:
        refuse_other_job(contents, self.output, self.settings, self.overwrite)
        undigested = [
            each for each in history.files_to_digest(self.files, contents) if each not in self._digests
        ]
        self._digests |= self.passes.digests(undigested)
        digests = {source.path: found for source, found in self._digests.items() if isinstance(found, str)}
        unreadable = [
            *self.unreadable,
            *unreadable,
            *(f for f in self._digests.values() if isinstance(f, Failure)),
        ]
        failed = {failure.path for failure in unreadable}
        decided = history.Policy(
            output=self.output,
            contents=contents,
            present=history.identify(
                [f for f in self.files if f.source.path not in failed], contents, digests
            ),
            digests=digests,
            unreadable=unreadable,
            is_dead=self.is_dead,
            exists=lambda path: self.passes.stores.stat(path) is not None,
            on_missing=self.on_missing,
            on_changed=self.on_changed,
            forget=self.forget,
        ).decide()
        plan = SolvePlanner(
            output=self.output,
            settings=self.settings,
            contents=contents,
            history=decided,
            unreadable=unreadable,
            skip_unreadable=self.skip_unreadable,
            overwrite=self.overwrite,
            partition_size=self.partition_size,
        ).plan(cores)
        arrivals, kept = frozenset(decided.arrivals), frozenset(decided.kept)
        if not (self.allow_doubles or (arrivals <= self._compared[0] and kept <= self._compared[1])):
            DoublesCheck(self.passes, self.output, contents, decided, self.on_missing).run()
            self._compared = arrivals, kept
        return plan
