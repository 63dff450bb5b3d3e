"""The client's side of `generate` and `solve`: plan, take over, make the parts, reconcile, seal."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from dungeon_batch import codes
from dungeon_batch.cluster.connection import Cluster
from dungeon_batch.cluster.pool import Pool, open_pool
from dungeon_batch.errors import DungeonBatchError, listed
from dungeon_batch.inputs.files import Failure
from dungeon_batch.inputs.probe import Probe
from dungeon_batch.outputs.claim import Claim
from dungeon_batch.outputs.contents import Contents, inspect
from dungeon_batch.outputs.pulse import Pulse, beating
from dungeon_batch.outputs.receipts import Receipt, origin_after
from dungeon_batch.pipeline import finishing, summary
from dungeon_batch.pipeline.dispatch import dispatch
from dungeon_batch.pipeline.events import Events
from dungeon_batch.pipeline.ledger import rejection
from dungeon_batch.pipeline.task import Task
from dungeon_batch.planning import removals
from dungeon_batch.planning.plan import CarriedPartition, FilePartition, Plan, Planner
from dungeon_batch.progress import Progress
from dungeon_batch.results import Summary
from dungeon_batch.spelling import option
from dungeon_batch.stores.registry import Stores


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """One call of `generate` or `solve`."""

    stores: Stores
    output: str
    planner: Planner
    cluster: Cluster
    progress: Progress
    events: Events
    verb: str
    began: float
    dry_run: bool = False
    on_error: str = "keep"
    skip_unreadable: bool = False
    compression: str = "snappy"
    notes: Sequence[str] = ()  # these two are from before the plan, for the Summary
    warnings: Sequence[str] = ()

    def execute(self, contents: Contents) -> Summary:
        """`contents` is what the output held when the caller looked."""
        cores = self.cluster.expected_cores
        plan = self.planner.plan(contents, cores)  # every refusal comes before anything is touched
        if self.on_error == "fail":
            _refuse_rejects(plan.reused)
        if self.dry_run:
            plan = _noting(plan, removals.of_plan(plan, contents, "Would remove"))
            done = summary.of_plan(self.output, self.began, plan, cores)
        elif finishing.is_sealed_as_planned(plan, contents) and all(map(self._may_skip, plan.unreadable)):
            done = summary.of_run(self.output, self.began, plan, [], plan.unreadable)
        else:
            done = self._change_output(plan, contents)
        self.events.outcome = {
            name: getattr(done, name) for name in ("rows", "rows_reused", "rejected", "seconds")
        }
        return replace(done, notes=[*self.notes, *done.notes], warnings=list(self.warnings))

    def _change_output(self, plan: Plan, contents: Contents) -> Summary:
        store = self.stores.of(self.output)
        claim = Claim(store, self.output)
        with ExitStack() as stack:
            stack.enter_context(claim.announced())
            reused_rows = sum(receipt.rows for receipt in plan.reused)
            pulse = Pulse(claim.marker, sum(plan.totals.values()), reused_rows, len(plan.reused))
            stack.enter_context(beating(store, self.output, pulse))
            pool = self._open_pool(stack, claim, plan) if plan.partitions else None
            stack.enter_context(claim.blaming_newer_run())
            # Workers may have been long in coming. What another run has made meanwhile may call for a refusal.
            seen, contents = contents, inspect(store, self.output, contents)
            if contents.files != seen.files:
                plan = self.planner.plan(contents, self.cluster.expected_cores)
            claim.take_over(finishing.unfinished_record(plan, contents, contents.altered))

            # An older run may have added parts until now, and only now are the cluster's cores known.
            contents = inspect(store, self.output, contents)
            plan = self.planner.plan(contents, pool.cores if pool else 1)
            removed = removals.of_plan(plan, contents, "Removed")
            claim.remove(plan.stale)
            if contents.altered:  # their names will be used again
                claim.record(finishing.unfinished_record(plan, contents, {}))
            pulse.rows_done, pulse.parts = sum(receipt.rows for receipt in plan.reused), len(plan.reused)
            for failure in plan.unreadable:
                self.events.emit("failure", source=failure.path, error=failure.message)
            if plan.partitions and not pool:
                pool = self._open_pool(stack, claim, plan)
                stack.enter_context(claim.blaming_newer_run())  # it must come before the marker is withdrawn
            made, failures = self._make_parts(pool, claim, plan, pulse) if pool else ([], [])

            claim.remove_drafts()
            skipped = self._skipped(plan.unreadable + failures, removed)
            plan = _noting(plan, removed)
            plan, made = _without_files(claim, plan, made, {failure.path for failure in skipped})
            finishing.finish(claim, plan, contents, made, skipped)
        return summary.of_run(self.output, self.began, plan, made, skipped)

    def _open_pool(self, stack: ExitStack, claim: Claim, plan: Plan) -> Pool:
        sources = dict.fromkeys(each.origin for each in plan.partitions if isinstance(each, FilePartition))
        probe = Probe.of(self.stores, list(sources), claim)
        pool = stack.enter_context(open_pool(self.cluster, probe, self.progress))
        stack.callback(claim.withdraw)  # before the cluster closes, so that its tasks stop at once
        return pool

    def _make_parts(
        self, pool: Pool, claim: Claim, plan: Plan, pulse: Pulse
    ) -> tuple[list[Receipt], list[Failure]]:
        made: list[Receipt] = []
        failures, replaced = [], []
        model = Task(self.stores, claim, plan.schema, self.on_error == "fail", (), self.compression)
        rows = sum(partition.rows for partition in plan.partitions)
        with self.progress.counting(self.verb, rows) as advance:
            for partition, outcome in dispatch(pool, model, plan.partitions, self.events):
                advance(partition.rows)
                if isinstance(outcome, Failure):
                    failures.append(outcome)
                    self.events.emit("failure", source=outcome.path, error=outcome.message)
                    continue
                made.append(outcome)
                pulse.rows_done, pulse.parts = pulse.rows_done + outcome.rows, pulse.parts + 1
                self.events.emit("part", **_part_event(outcome, pulse))
                if isinstance(partition, CarriedPartition) and partition.old.name != outcome.name:
                    replaced.append(partition.old.name)
        if replaced:
            claim.store.sync(self.output)  # the new parts are on the disk before the old ones go
            claim.remove(replaced)
        return made, failures

    def _may_skip(self, failure: Failure) -> bool:
        return failure.damaged and self.skip_unreadable

    def _skipped(self, failures: list[Failure], removed: list[str]) -> list[Failure]:
        """One failure for each damaged file that may be left out. Any other ends the run."""
        failures = sorted(failures, key=lambda failure: failure.message)
        skipped = {failure.path: failure for failure in failures if self._may_skip(failure)}
        if fatal := [failure for failure in failures if failure.path not in skipped]:
            state = "\n".join([*removed, f"The rest is done, but {self.output} is not sealed. "])
            raise unfinished(fatal, state)
        return list(skipped.values())


def unfinished(failures: Sequence[Failure], state: str = "") -> DungeonBatchError:
    causes = listed((failure.message for failure in failures), between="\n")
    advice = "Mend the cause and run the same command again"
    if any(failure.damaged for failure in failures):
        advice += f", or pass {option('skip_unreadable', True)} to leave damaged files out"
    return DungeonBatchError(f"{causes}\n{state}{advice}.")


def _noting(plan: Plan, notes: list[str]) -> Plan:
    return replace(plan, notes=plan.notes + notes)


def _part_event(receipt: Receipt, pulse: Pulse) -> dict[str, object]:
    return {
        "part": receipt.name,
        "source": receipt.source and receipt.source.path,
        "rows": receipt.rows,
        "rejected": sum(receipt.errors.values()),
        "worker": receipt.worker,
        "seconds": receipt.read_seconds + receipt.solve_seconds + receipt.write_seconds,
        "rows_done": pulse.rows_done,
        "rows_planned": pulse.rows_planned,
    }


def _refuse_rejects(reused: Sequence[Receipt]) -> None:
    for receipt in reused:
        if receipt.examples:
            row, error = receipt.examples[0]
            raise rejection(receipt.origin.title, row, codes.NAMES.index(error), *receipt.explanations[:1])


def _without_files(
    claim: Claim, plan: Plan, made: list[Receipt], paths: set[str]
) -> tuple[Plan, list[Receipt]]:
    """Leave these files out whole: an output never holds a piece of one. Archived results stay."""
    paths = paths - {source.path for source in plan.archived}

    def stays(receipt: Receipt) -> bool:
        return origin_after(receipt, plan.moves).title not in paths

    claim.remove(receipt.name for receipt in plan.reused + made if not stays(receipt))
    if lost := [receipt for receipt in plan.reused if not stays(receipt)]:
        plan = _noting(plan, [removals.line("Removed", lost, "whose input is damaged")])
    totals = {origin: rows for origin, rows in plan.totals.items() if origin.title not in paths}
    return replace(plan, totals=totals, reused=list(filter(stays, plan.reused))), list(filter(stays, made))
