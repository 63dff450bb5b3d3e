"""The client's side of `generate` and `solve`: list, plan, submit, seal.

Start at `Run.execute`. What differs between the two commands is a `Job`, from `solve.py` or `generate.py`.
`dispatch.py` sends the partitions to `task.py`. The package's docstring defines the terms.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from dungeon_batch import codes
from dungeon_batch.engine.cluster.connection import Cluster
from dungeon_batch.engine.cluster.pool import Pool, open_pool
from dungeon_batch.engine.progress import Progress
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import DungeonBatchError, FatalError, listed, option
from dungeon_batch.inputs.files import Failure
from dungeon_batch.inputs.read import Probe
from dungeon_batch.job import manifests, summary
from dungeon_batch.job.dispatch import FilePasses, dispatch
from dungeon_batch.job.events import Advanced, Event, Events, WorkerLost, recorded
from dungeon_batch.job.plan import FilePartition, Plan, StoredPartition
from dungeon_batch.job.receipt_builder import rejection
from dungeon_batch.job.summary import Work
from dungeon_batch.job.task import Task
from dungeon_batch.outputs import names
from dungeon_batch.outputs.contents import Contents, Part, inspect
from dungeon_batch.outputs.lock import OutputLock
from dungeon_batch.outputs.receipts import Removal
from dungeon_batch.outputs.status import Heartbeat, beating
from dungeon_batch.results import Summary
from dungeon_batch.settings import GenerateSettings


class Job(Protocol):
    """What a run asks of its command, once the inputs are listed or the recipe is known."""

    @property
    def stops_at_reject(self) -> bool:
        """Whether an invalid row fails the run."""

    def plan(self, contents: Contents, cores: int, unreadable: Sequence[Failure]) -> Plan:
        """Return the plan, or refuse the job. `unreadable` has the inputs that this run's tasks found damaged."""

    def may_skip(self, failure: Failure) -> bool:
        """Whether the output may be sealed without the input that failed."""

    def conclude(self, done: Summary) -> Summary:
        """Return the summary with the command's own fields filled in."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """One call of `generate` or `solve`, with the checked options that both take."""

    output: str  # resolved
    partition_size: int | None
    compression: str
    log: str | None
    overwrite: bool
    dry_run: bool
    cluster: Cluster
    stores: Stores
    progress: Progress
    began: float = field(default_factory=time.monotonic)

    def execute(self, command: str, prepare: Callable[[], Job]) -> Summary:
        """Run the job, and return its summary.

        `prepare` lists the inputs (`solve.list_inputs`), or tries out the recipe of `generate`.
        """
        with (
            recorded(command, self.output, None if self.dry_run else self.log) as events,
            self.cluster.shared(),
        ):
            job, work = prepare(), Work()  # list
            contents, cores = self._without_pending_swap(events, work), self.cluster.expected_cores
            plan = job.plan(contents, cores, ())  # plan; a refused job must leave the output alone
            if job.stops_at_reject:
                _refuse_rejects(plan)
            if self.dry_run:
                return job.conclude(summary.of_plan(self.output, self.began, plan, contents, cores))

            if not (
                manifests.is_sealed_as_planned(plan, contents) and all(map(job.may_skip, plan.unreadable))
            ):
                with ExitStack() as stack:
                    lock = stack.enter_context(self._new_lock().announced())
                    change = _Change(self, job, events, work, stack, lock, plan, contents, cores)
                    change.take_over()
                    change.make_parts()  # submit
                    change.swap_and_seal()  # seal
                plan = change.plan
            events.summary = job.conclude(summary.of_run(self.output, self.began, plan, work))
            return events.summary

    @cached_property
    def contents(self) -> Contents:
        """What the output held when this run first looked."""
        return inspect(self.stores.of(self.output), self.output)

    @property
    def passes(self) -> FilePasses:
        return FilePasses(self.stores, None if self.dry_run else self.cluster, self.progress)

    def _without_pending_swap(self, events: Events, work: Work) -> Contents:
        """Return the output's contents, after finishing any swap that a killed run had begun."""
        if self.dry_run or not (self.contents.journal and self.contents.journal.swapping):
            return self.contents
        with self._new_lock().announced() as lock:
            return _take_over(lock, self.contents, events, work)

    def _new_lock(self) -> OutputLock:
        return OutputLock(self.stores.of(self.output), self.output)


@dataclass
class _Change:
    """The three steps by which a run changes its output. It plans again whenever it learns something new."""

    run: Run
    job: Job
    events: Events
    work: Work
    stack: ExitStack  # ends the heartbeat, the cluster and the lock
    lock: OutputLock
    plan: Plan
    contents: Contents
    cores: int
    _pool: Pool | None = None
    _skipped: list[Failure] = field(default_factory=list)  # the inputs that tasks have found damaged
    _trusted_digests: set[str] = field(default_factory=set)  # footer digests of the parts that need no check

    def take_over(self) -> None:
        """Stop any older run on this output. If there is work, wait for a worker first."""
        self._start_heartbeat()
        if self.plan.partitions:
            self.cores = self._open_pool().cores
        self.stack.enter_context(self.lock.blaming_newer_run())
        # Another run may have written parts while this one waited for workers. Plan only to raise any refusal.
        seen, now = self.contents, inspect(self.lock.store, self.run.output, self.contents.all_parts)
        if now.all_parts != seen.all_parts:
            self.job.plan(now, self.cores, ())
        self.contents = _take_over(self.lock, now, self.events, self.work)
        if _has_changed(self.contents, seen) or self.cores != self.run.cluster.expected_cores:
            self._plan_again()
        self.events.emit(*self.plan.unreadable)

    def make_parts(self) -> None:
        """Submit and plan again until no partition is left. An altered part or a damaged input adds a round."""
        while True:
            if altered := self._altered_parts():
                self.contents = self.contents.with_altered(altered, "its data does not match its receipt")
                self._plan_again()
                continue
            self._record_plan()
            made, failures = self._submit() if self.plan.partitions else ([], [])
            self._raise_unless_skipped([*self.plan.unreadable, *failures])
            if not self.plan.partitions:
                return
            self.contents = inspect(self.lock.store, self.run.output, [*self.contents.all_parts, *made])
            _require_parts_present(self.lock, [*self.plan.reused, *made], self.contents)
            # The next plan has the new parts under `reused`. A file that has turned out to be damaged keeps its
            # earlier results, so that plan may have partitions again.
            self._skipped += {failure.path: failure for failure in failures}.values()
            self._plan_again()
            if self.plan.partitions and not failures:
                raise _mismatch(self.lock, map(str, self.plan.partitions))

    def swap_and_seal(self) -> None:
        """Put the waiting parts in the place of the old ones, and write the seal."""
        plan, contents, lock = self.plan, self.contents, self.lock
        successors = [part.name for part in plan.reused if contents.waiting.get(part.name) is part]
        if successors or plan.unused(contents.parts):
            journal = manifests.swap_journal(plan, contents, successors)
            lock.record(journal)
            _report_removals(journal.removals, self.events, self.work)
            lock.swap(journal, successors)
        else:
            lock.remove([names.SUCCESS, *([contents.seal.name] if contents.seal else ())])
        self.work.new_parts = [part.name for part in self._never_sealed()]
        lock.seal(manifests.seal(plan, contents), plan.schema)

    def _plan_again(self) -> None:
        self.plan = self.job.plan(self.contents, self.cores, self._skipped)

    def _start_heartbeat(self) -> None:
        counts = _initial_progress(self.plan)
        heartbeat = Heartbeat(self.lock.marker, counts.rows_planned, counts.rows_done, counts.parts)

        def update(event: Event) -> None:
            if isinstance(event, Advanced):
                heartbeat.rows_planned, heartbeat.rows_done = event.rows_planned, event.rows_done
                heartbeat.parts = event.parts

        self.stack.enter_context(beating(self.lock.store, self.run.output, heartbeat))
        self.stack.enter_context(self.events.heard_by(update))

    @contextmanager
    def _progress_bar(self, rows: int) -> Iterator[None]:
        verb = "Generating" if isinstance(self.plan.settings, GenerateSettings) else "Solving"
        with self.run.progress.counting(verb, rows) as advance:

            def update(event: Event) -> None:
                if isinstance(event, Advanced):
                    advance(event.rows_tried)

            with self.events.heard_by(update):
                yield

    def _open_pool(self) -> Pool:
        run, partitions = self.run, [each for each in self.plan.partitions if isinstance(each, FilePartition)]
        files = dict.fromkeys(each.piece.source for partition in partitions for each in partition.pieces)
        probe = Probe.of(run.stores, list(files), self.lock)
        pool = open_pool(
            run.cluster, probe, run.progress, lambda worker: self.events.emit(WorkerLost(worker))
        )
        self._pool = self.stack.enter_context(pool)
        self.stack.callback(self.lock.withdraw)  # before the cluster closes, so that its tasks stop at once
        self.stack.enter_context(self.lock.blaming_newer_run())  # while the marker is still there
        return self._pool

    def _never_sealed(self) -> list[Part]:
        vouched = self.contents.vouched
        return [part for part in self.plan.reused if vouched.get(part.name) != part.footer_digest]

    def _altered_parts(self) -> list[Part]:
        """Return the parts whose data does not match their receipt.

        It checks the old parts that rows are taken from or, in the last round, the parts that no seal has listed yet.
        """
        partitions = self.plan.partitions
        taken_from = [each.part for each in partitions if isinstance(each, StoredPartition)]
        parts = taken_from if partitions else self._never_sealed()
        unchecked = {
            part.footer_digest: part for part in parts if part.footer_digest not in self._trusted_digests
        }
        altered = self.run.passes.altered(list(unchecked.values()))
        self._trusted_digests |= unchecked.keys() - {part.footer_digest for part in altered}
        return altered

    def _record_plan(self) -> None:
        """Write the journal, and remove useless files. The seal stays if no published part changes before the swap."""
        plan, contents, lock = self.plan, self.contents, self.lock
        damaged = [name for name in contents.damaged if not names.WAITING.fullmatch(name)]
        unseals = bool(damaged) or not all(partition.waits for partition in plan.partitions)
        if unseals:
            lock.remove([names.SUCCESS])
        _report_removals(summary.removals_of_damaged(contents), self.events, self.work)
        unused = [names.waiting(part.name) for part in plan.unused(contents.waiting)]
        lock.remove([*contents.damaged, *unused])
        lock.record(manifests.journal(plan, contents))
        if unseals and contents.seal:
            lock.remove([contents.seal.name])
            lock.sync([contents.seal.name])
        self.events.emit(_initial_progress(plan))

    def _submit(self) -> tuple[list[Part], list[Failure]]:
        """Have the workers make the plan's partitions, and return the parts and the failures."""
        run, plan, pool = self.run, self.plan, self._pool or self._open_pool()
        made: list[Part] = []
        failures: list[Failure] = []
        model = Task(
            run.stores, self.lock, plan.schema, self.job.stops_at_reject, (), run.compression, pool.is_fixed
        )
        rows_planned, rows_done, parts, *_ = _initial_progress(plan)
        with self._progress_bar(rows_planned - rows_done):
            for partition, (part, own_failures) in dispatch(pool, model, plan.partitions, self.events):
                failures += own_failures
                if part:
                    made.append(replace(part, schema=plan.schema))  # one copy of the schema is enough
                    self._trusted_digests.add(part.footer_digest)
                    self.work.add(part, solved=not isinstance(partition, StoredPartition) or partition.solves)
                    rows_done, parts = rows_done + part.receipt.rows, parts + 1
                receipt = part.receipt if part else None
                self.events.emit(
                    *own_failures, Advanced(rows_planned, rows_done, parts, partition.rows, receipt)
                )
        self.lock.remove_drafts()
        return made, failures

    def _raise_unless_skipped(self, failures: Sequence[Failure]) -> None:
        skipped = {failure.path for failure in failures if self.job.may_skip(failure)}
        if fatal := [failure for failure in failures if failure.path not in skipped]:
            state = [*summary.removal_lines("Removed", self.work.removals)]
            state.append(f"The rest is done, but {self.run.output} is not finished. ")
            raise unfinished(sorted(fatal, key=lambda failure: failure.message), "\n".join(state))


def unfinished(failures: Sequence[Failure], state: str = "") -> DungeonBatchError:
    """Return the error for a run that cannot finish because of these failures."""
    causes = listed((failure.message for failure in failures), between="\n")
    advice = "Mend the cause and run the same command again"
    if any(failure.damaged for failure in failures):
        advice += f", or pass {option('skip_unreadable', True)} to leave damaged files out"
    return DungeonBatchError(f"{causes}\n{state}{advice}.")


def _take_over(lock: OutputLock, contents: Contents, events: Events, work: Work) -> Contents:
    """End older runs, and finish a swap that one of them had begun. Return what the output then holds."""
    lock.take_over()
    contents = inspect(lock.store, lock.directory, contents.all_parts)
    if not (contents.journal and contents.journal.swapping):
        return contents
    _report_removals(contents.journal.removals, events, work)
    lock.swap(contents.journal, list(contents.parts))
    return inspect(lock.store, lock.directory, contents.all_parts)


def _report_removals(removals: Sequence[Removal], events: Events, work: Work) -> None:
    """Put removals in the log and the summary."""
    work.removals += removals
    events.emit(*removals)


def _initial_progress(plan: Plan) -> Advanced:
    """Return the progress event for a new plan, in which only the reused parts are done."""
    return Advanced(plan.rows, sum(part.receipt.rows for part in plan.reused), len(plan.reused))


def _has_changed(contents: Contents, seen: Contents) -> bool:
    """Return True if the output has changed since `seen`. `inspect` reuses the object of an unchanged part."""
    same_parts = list(map(id, contents.all_parts)) == list(map(id, seen.all_parts))
    return not same_parts or (contents.manifest, contents.foreign) != (seen.manifest, seen.foreign)


def _require_parts_present(lock: OutputLock, parts: Sequence[Part], contents: Contents) -> None:
    found = {part.footer_digest for part in contents.all_parts}
    if unexpected := [*contents.foreign, *(part.name for part in parts if part.footer_digest not in found)]:
        raise _mismatch(lock, unexpected)


def _mismatch(lock: OutputLock, unexpected: Iterable[str]) -> FatalError:
    return FatalError(
        f"{lock.directory} does not match the plan ({listed(unexpected, most=5)}), so it is not sealed. "
        "Something else changed it during the run. Run the same command again."
    )


def _refuse_rejects(plan: Plan) -> None:
    """Raise if the results that the plan keeps include a reject, as a task would for a new one."""
    copied = [each for each in plan.partitions if isinstance(each, StoredPartition) and not each.solves]
    segments = [segment for part in plan.reused for segment in part.receipt.segments]
    for segment in (*segments, *(each.segment for partition in copied for each in partition.segments)):
        if segment.examples:
            row, error = segment.examples[0]
            path = next(input.path for input in plan.inputs if input.id == segment.input)
            raise rejection(path, row, codes.NAMES.index(error), *segment.explanations[:1])
