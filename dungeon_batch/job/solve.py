"""The `solve` job: list the inputs, describe them, and compare them with the output."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from dungeon_batch.errors import UsageError, listed, option, quoted
from dungeon_batch.inputs import describe, find
from dungeon_batch.inputs.detect_layouts import with_layouts
from dungeon_batch.inputs.files import Failure, InputFile, Listed, unify_column_case
from dungeon_batch.inputs.formats.format import Hints
from dungeon_batch.job import input_changes
from dungeon_batch.job.dispatch import FilePasses
from dungeon_batch.job.doubles import DoublesCheck
from dungeon_batch.job.plan import Plan, refuse_other_job
from dungeon_batch.job.plan_solve import SolvePlanner
from dungeon_batch.job.run import Run, unfinished
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.receipts import Source
from dungeon_batch.results import Summary, TooManyRejectsError
from dungeon_batch.settings import SolveSettings


@dataclass(frozen=True, kw_only=True)
class SolveOptions:
    """The checked options that only `solve` takes. Only `settings` affects the results, and only it is stored."""

    inputs: Sequence[str]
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


def solve(run: Run, options: SolveOptions) -> Summary:
    """Run the job, and return its summary."""
    if both := [key for key in options.settings.partition_by if key in options.settings.drop]:
        raise UsageError(
            f"{option('partition_by')} and {option('drop')} both name {listed(map(quoted, both))}."
        )
    return run.execute("solve", lambda: list_inputs(run, options))


def list_inputs(run: Run, options: SolveOptions) -> "SolveJob":
    """Find and describe the input files, and return the job of solving them."""

    def solved_paths() -> list[str]:
        """Return the solved inputs whose results are kept. It is not an error if all of them are gone."""
        keeps = options.on_missing in ("keep", "by-directory")
        return [input.path for input in run.contents.inputs.values()] if keeps else []

    found = find.find(run.stores, options.inputs, run.output, options.format, options.as_files, solved_paths)
    for warning in found.warnings:
        run.progress.warn(warning)
    files, unreadable = _describe_inputs(run.passes, found.files, run.contents, options.settings)
    job = SolveJob(run, options, found, files, unreadable)
    if not files and not all(map(job.may_skip, unreadable)):
        raise unfinished(unreadable)
    return job


def _describe_inputs(
    passes: FilePasses,
    listed_files: Sequence[Listed],
    contents: Contents,
    settings: SolveSettings,
) -> tuple[list[InputFile], list[Failure]]:
    """Return the files that can be read, each with the layout of its dungeons, and those that cannot."""

    def survey(stretches: Sequence[describe.SurveyTask]) -> list[Any]:
        return passes.map(
            "Counting the rows in", describe.survey, stretches, lambda s: (s.source, len(s.span))
        )

    stores, hints = passes.stores, Hints(settings.header, settings.column)
    traced = "source_file" not in settings.added.schema.names  # the label `source` adds the same columns
    files, unreadable = describe.describe_all(stores, listed_files, hints, contents, survey, traced)
    files = unify_column_case(files, settings.named_columns, contents.columns)
    return with_layouts(stores, files, settings, contents), unreadable


@dataclass
class SolveJob:
    """Plans a run of `solve`. A run plans several times, so what is read from the inputs is cached."""

    run: Run
    options: SolveOptions
    found: find.Listing
    files: Sequence[InputFile]
    unreadable: Sequence[Failure]
    _digests: dict[Source, str | Failure] = field(default_factory=dict)
    # The new inputs and the kept inputs that have been compared for duplicate rows.
    _compared: tuple[frozenset[str], frozenset[str]] = (frozenset(), frozenset())

    @property
    def stops_at_reject(self) -> bool:
        return self.options.on_error == "fail"

    @cached_property
    def _paths_to_forget(self) -> list[str]:
        return [self.run.stores.resolve(path) for path in self.options.forget]

    def may_skip(self, failure: Failure) -> bool:
        return failure.damaged and self.options.skip_unreadable

    def plan(self, contents: Contents, cores: int, unreadable: Sequence[Failure]) -> Plan:
        run, options = self.run, self.options
        refuse_other_job(contents, run.output, options.settings, run.overwrite)
        undigested = [
            each for each in input_changes.files_to_digest(self.files, contents) if each not in self._digests
        ]
        self._digests |= run.passes.digests(undigested)
        digests = {source.path: found for source, found in self._digests.items() if isinstance(found, str)}
        unreadable = [
            *self.unreadable,
            *unreadable,
            *(f for f in self._digests.values() if isinstance(f, Failure)),
        ]
        failed = {failure.path for failure in unreadable}
        decided = input_changes.Policy(
            output=run.output,
            contents=contents,
            present=input_changes.identify(
                [f for f in self.files if f.source.path not in failed], contents, digests
            ),
            digests=digests,
            unreadable=unreadable,
            is_dead=self.found.tables.is_dead,
            exists=lambda path: run.stores.stat(path) is not None,
            on_missing=options.on_missing,
            on_changed=options.on_changed,
            forget=self._paths_to_forget,
        ).decide()
        plan = SolvePlanner(
            output=run.output,
            settings=options.settings,
            contents=contents,
            history=decided,
            unreadable=unreadable,
            skip_unreadable=options.skip_unreadable,
            overwrite=run.overwrite,
            partition_size=run.partition_size,
        ).plan(cores)
        arrivals, kept = frozenset(decided.arrivals), frozenset(decided.kept)
        if not (options.allow_doubles or (arrivals <= self._compared[0] and kept <= self._compared[1])):
            DoublesCheck(run.passes, run.output, contents, decided, options.on_missing).run()
            self._compared = arrivals, kept
        return plan

    def conclude(self, done: Summary) -> Summary:
        layouts = (file.layout.describe() for file in self.files if file.layout and file.source.rows)
        done = replace(
            done,
            notes=[*self.found.notes, *done.notes],
            warnings=self.found.warnings,
            columns_read=list(dict.fromkeys(layouts)),
        )
        if self.options.max_reject_share is not None and not done.dry_run:
            _limit_rejects(done, self.run.contents, self.options.max_reject_share)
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
