"""The client's side of `generate` and `solve`: plan, lock the output, make the parts, swap them in, and seal."""

import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import msgspec

from dungeon_batch import codes
from dungeon_batch.engine.cluster.connection import Cluster
from dungeon_batch.engine.cluster.pool import Pool, open_pool
from dungeon_batch.engine.progress import Progress
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import DungeonBatchError, FatalError, listed, option
from dungeon_batch.inputs.files import Failure
from dungeon_batch.inputs.probe import Probe
from dungeon_batch.job import summary
from dungeon_batch.job.dispatch import dispatch
from dungeon_batch.job.events import Events
from dungeon_batch.job.plan import FilePartition, Job, Plan, StoredPartition
from dungeon_batch.job.stats import rejection
from dungeon_batch.job.summary import Work
from dungeon_batch.job.task import Task
from dungeon_batch.job.workers import Workers
from dungeon_batch.outputs import names
from dungeon_batch.outputs.contents import Contents, Part, inspect, moves_still_needed
from dungeon_batch.outputs.lock import OutputLock
from dungeon_batch.outputs.receipts import FORMAT, Journal, Removal, Seal, Skipped
from dungeon_batch.outputs.status import Heartbeat, beating
from dungeon_batch.results import Summary
from dungeon_batch.settings import Settings
from dungeon_batch.version import __version__


@dataclass(kw_only=True)
class Run:
    """One call of `generate` or `solve`."""

    stores: Stores
    output: str
    job: Job
    cluster: Cluster
    progress: Progress
    events: Events
    verb: str
    began: float
    dry_run: bool = False
    on_error: str = "keep"
    skip_unreadable: bool = False
    compression: str = "snappy"
    _work: Work = field(default_factory=Work)
    _checked: set[str] = field(default_factory=set)  # footer digests of the parts known to be sound

    def execute(self, contents: Contents) -> Summary:
        """`contents` is what the output held when the caller looked."""
        if contents.journal and contents.journal.swapping and not self.dry_run:
            lock = OutputLock(self.stores.of(self.output), self.output)
            with lock.announced():
                contents = self._take_over(lock, contents)
        cores = self.cluster.expected_cores
        plan = self.job.plan(contents, cores, ())  # every refusal comes before anything is touched
        if self.on_error == "fail":
            _refuse_rejects(plan)
        if self.dry_run:
            return summary.of_plan(self.output, self.began, plan, contents, cores)
        if not (_is_sealed_as_planned(plan, contents) and all(map(self._may_skip, plan.unreadable))):
            plan = self._change_output(plan, contents)
        done = summary.of_run(self.output, self.began, plan, self._work)
        self.events.outcome = {
            name: getattr(done, name) for name in ("rows", "rows_reused", "rejected", "seconds")
        }
        return done

    def _change_output(self, plan: Plan, seen: Contents) -> Plan:
        """Return the last plan, which has nothing left to do and is what the seal says."""
        lock = OutputLock(self.stores.of(self.output), self.output)
        with ExitStack() as stack:
            stack.enter_context(lock.announced())
            heartbeat = Heartbeat(lock.marker, plan.rows, *_done(plan))
            stack.enter_context(beating(lock.store, self.output, heartbeat))
            pool = self._open_pool(stack, lock, plan) if plan.partitions else None
            stack.enter_context(lock.blaming_newer_run())
            cores = pool.cores if pool else self.cluster.expected_cores

            # Workers may have been long in coming. What another run has made meanwhile may call for a refusal.
            if (contents := inspect(lock.store, self.output, seen.all_parts)).all_parts != seen.all_parts:
                self.job.plan(contents, cores, ())
            contents = self._take_over(lock, contents)
            if _has_changed(contents, seen) or cores != self.cluster.expected_cores:
                plan = self.job.plan(contents, cores, ())
            self._log_failures(plan.unreadable)

            skipped: list[Failure] = []
            while True:
                if altered := self._altered(plan, contents):
                    contents = contents.with_altered(altered, "its data does not match its receipt")
                    plan = self.job.plan(contents, cores, skipped)
                    continue
                self._begin(lock, plan, contents)
                heartbeat.rows_planned, (heartbeat.rows_done, heartbeat.parts) = plan.rows, _done(plan)
                if not plan.partitions:
                    self._raise_unless_skipped(plan.unreadable)
                    break
                if not pool:
                    pool = self._open_pool(stack, lock, plan)
                    stack.enter_context(lock.blaming_newer_run())  # while the marker is still there
                made, failures = self._make_parts(pool, lock, plan, heartbeat)
                lock.remove_drafts()
                self._raise_unless_skipped([*plan.unreadable, *failures])
                contents = inspect(lock.store, self.output, [*contents.all_parts, *made])
                _require_there(lock, [*plan.reused, *made], contents)
                # A file that has turned out to be damaged keeps its earlier results, so the plan may change.
                skipped += {failure.path: failure for failure in failures}.values()
                plan = self.job.plan(contents, cores, skipped)
                if plan.partitions and not failures:
                    raise _mismatch(lock, map(str, plan.partitions))
            self._finish(lock, plan, contents)
        return plan

    def _open_pool(self, stack: ExitStack, lock: OutputLock, plan: Plan) -> Pool:
        pieces = (each for part in plan.partitions if isinstance(part, FilePartition) for each in part.pieces)
        probe = Probe.of(self.stores, list(dict.fromkeys(each.piece.source for each in pieces)), lock)
        pool = stack.enter_context(open_pool(self.cluster, probe, self.progress, self.events.worker_lost))
        stack.callback(lock.withdraw)  # before the cluster closes, so that its tasks stop at once
        return pool

    def _take_over(self, lock: OutputLock, contents: Contents) -> Contents:
        """End older runs, and finish a swap that one of them had begun. Return what the output then holds."""
        lock.take_over()
        contents = inspect(lock.store, self.output, contents.all_parts)
        if not (contents.journal and contents.journal.swapping):
            return contents
        self._swap(lock, contents.journal, list(contents.parts))
        return inspect(lock.store, self.output, contents.all_parts)

    def _altered(self, plan: Plan, contents: Contents) -> list[Part]:
        """Check the parts that rows are taken from, and last of all those that are about to get their first seal."""
        parts = [each.part for each in plan.partitions if isinstance(each, StoredPartition)]
        if not plan.partitions:
            parts = [part for part in plan.reused if contents.vouched.get(part.name) != part.footer_digest]
        unchecked = {part.footer_digest: part for part in parts if part.footer_digest not in self._checked}
        altered = Workers(self.stores, self.cluster, self.progress).altered(list(unchecked.values()))
        self._checked |= unchecked.keys() - {part.footer_digest for part in altered}
        return altered

    def _begin(self, lock: OutputLock, plan: Plan, contents: Contents) -> None:
        """Record the plan, and clear away what is of no use. The seal stays while readers will see no change."""
        journal = _journal(plan, contents)
        damaged = [name for name in contents.damaged if not names.WAITING.fullmatch(name)]
        unseals = bool(damaged) or not all(partition.waits for partition in plan.partitions)
        if unseals:
            lock.remove([names.SUCCESS])
        self._log_removals(summary.removals_of_damaged(contents))
        lock.remove(
            [*contents.damaged, *(names.waiting(part.name) for part in plan.unused(contents.waiting))]
        )
        lock.record(journal)
        if unseals and contents.seal:
            lock.remove([contents.seal.name])
            lock.sync([contents.seal.name])

    def _make_parts(
        self, pool: Pool, lock: OutputLock, plan: Plan, heartbeat: Heartbeat
    ) -> tuple[list[Part], list[Failure]]:
        made: list[Part] = []
        failures: list[Failure] = []
        model = Task(self.stores, lock, plan.schema, self.on_error == "fail", (), self.compression)
        with self.progress.counting(self.verb, sum(each.rows for each in plan.partitions)) as advance:
            for partition, outcome in dispatch(pool, model, plan.partitions, self.events):
                advance(partition.rows)
                failures += outcome.failures
                self._log_failures(outcome.failures)
                if outcome.part:
                    made.append(part := replace(outcome.part, schema=plan.schema))  # one copy is enough
                    self._checked.add(part.footer_digest)
                    self._work.add(
                        part, solved=not isinstance(partition, StoredPartition) or partition.solves
                    )
                    heartbeat.rows_done, heartbeat.parts = (
                        heartbeat.rows_done + part.receipt.rows,
                        heartbeat.parts + 1,
                    )
                    self.events.part(part.receipt, heartbeat)
        return made, failures

    def _finish(self, lock: OutputLock, plan: Plan, contents: Contents) -> None:
        """Swap the waiting parts in, and seal."""
        journal = _journal(plan, contents)
        successors = [part.name for part in plan.reused if contents.waiting.get(part.name) is part]
        if successors or plan.unused(contents.parts):
            replaced = set(successors)  # by a rename over them
            journal = msgspec.structs.replace(
                journal,
                inputs=tuple(plan.inputs),
                footers={
                    name: digest for name, digest in journal.footers.items() if name not in journal.retired
                },
                retired=tuple(name for name in journal.retired if name not in replaced),
                swapping=True,
                removals=tuple(summary.removals_of_plan(plan, contents)),
            )
            lock.record(journal)
            self._swap(lock, journal, successors)
        else:
            lock.remove([names.SUCCESS, *journal.retired])
        self._work.new_parts = [
            p.name for p in plan.reused if contents.vouched.get(p.name) != p.footer_digest
        ]
        lock.seal(_seal(plan, contents), plan.schema)

    def _swap(self, lock: OutputLock, journal: Journal, successors: Sequence[str]) -> None:
        self._log_removals(journal.removals)
        lock.swap(journal, successors)

    def _log_removals(self, removals: Sequence[Removal]) -> None:
        self._work.removals += removals
        for removal in removals:
            self.events.emit("removal", **msgspec.to_builtins(removal) | {"parts": list(removal.parts)})

    def _log_failures(self, failures: Sequence[Failure]) -> None:
        for failure in failures:
            self.events.emit("failure", source=failure.path, error=failure.message)

    def _may_skip(self, failure: Failure) -> bool:
        return failure.damaged and self.skip_unreadable

    def _raise_unless_skipped(self, failures: Sequence[Failure]) -> None:
        skipped = {failure.path for failure in failures if self._may_skip(failure)}
        if fatal := sorted(
            (each for each in failures if each.path not in skipped), key=lambda each: each.message
        ):
            state = [*summary.removal_lines("Removed", self._work.removals), ""]
            raise unfinished(
                fatal, "\n".join(state) + f"The rest is done, but {self.output} is not finished. "
            )


def unfinished(failures: Sequence[Failure], state: str = "") -> DungeonBatchError:
    causes = listed((failure.message for failure in failures), between="\n")
    advice = "Mend the cause and run the same command again"
    if any(failure.damaged for failure in failures):
        advice += f", or pass {option('skip_unreadable', True)} to leave damaged files out"
    return DungeonBatchError(f"{causes}\n{state}{advice}.")


def _done(plan: Plan) -> tuple[int, int]:
    """Return the rows and the parts that are there already."""
    return sum(part.receipt.rows for part in plan.reused), len(plan.reused)


def _has_changed(contents: Contents, seen: Contents) -> bool:
    """Unchanged parts are the very same objects, since `inspect` was given them."""
    same_parts = list(map(id, contents.all_parts)) == list(map(id, seen.all_parts))
    return not same_parts or (contents.manifest, contents.foreign) != (seen.manifest, seen.foreign)


def _journal(plan: Plan, contents: Contents) -> Journal:
    vouched, manifest = contents.vouched, contents.manifest
    return Journal(
        rows_planned=plan.rows,
        inputs=tuple(plan.inputs_meanwhile),
        footers={name: vouched[name] for name in contents.parts if name in vouched},
        moved=moves_still_needed(contents, contents.parts.values()),
        generator_source=manifest.generator_source if manifest else "",
        seed=plan.seed,
        retired=(
            *([contents.seal.name] if contents.seal else ()),
            *(p.name for p in plan.unused(contents.parts)),
        ),
    )


def _seal(plan: Plan, contents: Contents) -> Seal[Settings]:
    parts = sorted(plan.reused, key=lambda part: part.name)
    return Seal(
        format=FORMAT,
        name=names.seal_beside([part.name for part in parts]),
        package=__version__,
        settings=plan.settings,
        int96=tuple(sorted(plan.schema.int96)),
        inputs=tuple(sorted(plan.inputs, key=lambda input: (input.path, input.id))),
        parts={part.name: part.receipt.rows for part in parts},
        skipped=tuple(
            Skipped(each.path, each.message) for each in sorted(plan.unreadable, key=lambda f: f.path)
        ),
        footers={part.name: part.footer_digest for part in parts},
        moved=moves_still_needed(contents, parts),
        generator_source=plan.generator_source,
        sealed_at=time.time(),
    )


def _is_sealed_as_planned(plan: Plan, contents: Contents) -> bool:
    """Return True if the output already matches the plan. The seal's version and time are ignored."""
    seal = contents.seal
    has_work = plan.partitions or plan.unused(contents.parts) or contents.damaged or contents.leftovers
    if has_work or not seal or not contents.success:
        return False
    planned = _seal(plan, contents)
    return seal == msgspec.structs.replace(
        planned,
        format=seal.format,
        package=seal.package,
        sealed_at=seal.sealed_at,
        footers=planned.footers if seal.footers else {},
    )


def _require_there(lock: OutputLock, parts: Sequence[Part], contents: Contents) -> None:
    found = {part.footer_digest for part in contents.all_parts}
    if odd := [*contents.foreign, *(part.name for part in parts if part.footer_digest not in found)]:
        raise _mismatch(lock, odd)


def _mismatch(lock: OutputLock, odd: Iterable[str]) -> FatalError:
    return FatalError(
        f"{lock.directory} does not match the plan ({listed(odd, most=5)}), so it is not sealed. "
        "Something else changed it during the run. Run the same command again."
    )


def _refuse_rejects(plan: Plan) -> None:
    """Rejects that an earlier run has kept stop the job just as new ones would."""
    copied = [each for each in plan.partitions if isinstance(each, StoredPartition) and not each.solves]
    segments = [segment for part in plan.reused for segment in part.receipt.segments]
    for segment in (*segments, *(each.segment for partition in copied for each in partition.segments)):
        if segment.examples:
            row, error = segment.examples[0]
            path = next(input.path for input in plan.inputs if input.id == segment.input)
            raise rejection(path, row, codes.NAMES.index(error), *segment.explanations[:1])
