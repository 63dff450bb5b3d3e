"""The client's side of `generate` and `solve`: plan, take over, make the parts, reconcile, seal."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from dungeon_batch import codes
from dungeon_batch.cluster.connection import Cluster
from dungeon_batch.cluster.pool import Pool, TaskKilledWorkers, open_pool, unfit
from dungeon_batch.errors import DungeonBatchError, FatalError, listed
from dungeon_batch.inputs.files import Failure
from dungeon_batch.inputs.probe import Probe, unseen_output
from dungeon_batch.outputs.claim import Claim, Superseded
from dungeon_batch.outputs.contents import Contents, inspect
from dungeon_batch.outputs.receipts import FORMAT, SEAL, Receipt, Seal, Skipped, Source
from dungeon_batch.pipeline import summary
from dungeon_batch.pipeline.ledger import rejection
from dungeon_batch.pipeline.task import Task, failure, make_parts
from dungeon_batch.planning.plan import FilePartition, Partition, Plan, Planner, gaps
from dungeon_batch.planning.resume import by_origin
from dungeon_batch.planning.sizes import into_tasks
from dungeon_batch.progress import Progress
from dungeon_batch.results import Summary
from dungeon_batch.settings import Settings
from dungeon_batch.spelling import option
from dungeon_batch.stores.registry import Stores
from dungeon_batch.version import __version__


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """One call of `generate` or `solve`."""

    stores: Stores
    output: str
    planner: Planner
    cluster: Cluster
    progress: Progress
    verb: str
    began: float
    dry_run: bool = False
    on_error: str = "keep"
    skip_unreadable: bool = False
    compression: str = "snappy"
    notes: Sequence[str] = ()  # these two are from before the plan, for the Summary
    warnings: Sequence[str] = ()

    def execute(self) -> Summary:
        done = self._execute()
        return replace(done, notes=[*self.notes, *done.notes], warnings=[*self.warnings, *done.warnings])

    def _execute(self) -> Summary:
        store = self.stores.of(self.output)
        contents = inspect(store, self.output)
        workers, threads = self.cluster.local_size
        plan = self.planner.plan(
            contents, workers * threads
        )  # every refusal comes before anything is touched
        if self.on_error == "fail":
            _refuse_rejects(plan.reused)
        if self.dry_run:
            return summary.of_plan(self.output, self.began, plan, workers * threads)
        if self._is_finished(plan, contents):
            return summary.of_run(self.output, self.began, plan, [], plan.unreadable)

        claim = Claim(store, self.output)
        with ExitStack() as stack:
            stack.enter_context(claim.announced())
            pool = self._open_pool(stack, claim, plan) if plan.partitions else None
            claim.take_over()
            # An older run may have added parts in the meantime, and only now are the cluster's cores known.
            plan = self.planner.plan(inspect(store, self.output, contents), pool.cores if pool else 1)
            claim.remove(plan.stale)
            made, failures = self._make_parts(pool, claim, plan) if pool else ([], [])
            claim.remove_drafts()
            skipped = self._skipped(plan.unreadable + failures)
            plan, made = _without_files(claim, plan, made, {each.path for each in skipped})
            _reconcile(claim, plan, made)
            claim.seal(_seal(plan, made, skipped), plan.schema)
        return summary.of_run(self.output, self.began, plan, made, skipped)

    def _is_finished(self, plan: Plan, contents: Contents) -> bool:
        if plan.partitions or plan.stale or contents.leftovers or not contents.success or not contents.seal:
            return False
        skippable = all(self.skip_unreadable and each.damaged for each in plan.unreadable)
        return skippable and contents.seal == _seal(plan, [], plan.unreadable, contents.seal.package)

    def _open_pool(self, stack: ExitStack, claim: Claim, plan: Plan) -> Pool:
        sources = dict.fromkeys(each.origin for each in plan.partitions if isinstance(each, FilePartition))
        probe = Probe.of(self.stores, list(sources), claim)
        pool = stack.enter_context(open_pool(self.cluster, probe, self.progress))
        stack.callback(claim.withdraw)  # before the cluster closes, so that its tasks stop at once
        return pool

    def _make_parts(self, pool: Pool, claim: Claim, plan: Plan) -> tuple[list[Receipt], list[Failure]]:
        outcomes: list[Receipt | Failure] = []
        waiting = into_tasks(plan.partitions, pool.cores)
        with self.progress.counting(
            self.verb, sum(partition.rows for partition in plan.partitions)
        ) as advance:
            # What was running when workers died gets a second turn, one at a time, which clears the innocent.
            for alone in (False, True):
                suspects: list[Partition] = []
                tasks = (
                    Task(self.stores, claim, plan.schema, self.on_error == "fail", some, self.compression)
                    for some in waiting
                )
                for outcome in pool.map(make_parts, tasks, alone):
                    partitions, result = outcome.task.partitions, outcome.result
                    if isinstance(result, TaskKilledWorkers) and not alone:
                        suspects += partitions
                        continue
                    if isinstance(result, TaskKilledWorkers):
                        result = [failure(partitions[0], result)]
                    elif isinstance(result, Superseded) and claim.holds():
                        raise unfit(outcome.worker, unseen_output(claim))
                    elif isinstance(result, DungeonBatchError):
                        raise result
                    outcomes += result
                    advance(sum(partition.rows for partition in partitions))
                waiting = ((partition,) for partition in suspects)
        failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
        return [outcome for outcome in outcomes if not isinstance(outcome, Failure)], failures

    def _skipped(self, failures: list[Failure]) -> list[Failure]:
        """One failure for each damaged file that may be left out. Any other ends the run."""
        failures = sorted(failures, key=lambda each: each.message)
        skipped = {each.path: each for each in failures if each.damaged and self.skip_unreadable}
        if fatal := [each for each in failures if each.path not in skipped]:
            raise unfinished(fatal, f"The rest is done, but {self.output} is not sealed. ")
        return list(skipped.values())


def unfinished(failures: Sequence[Failure], state: str = "") -> DungeonBatchError:
    causes = listed((each.message for each in failures), between="\n")
    advice = "Mend the cause and run the same command again"
    if any(each.damaged for each in failures):
        advice += f", or pass {option('skip_unreadable', True)} to leave damaged files out"
    return DungeonBatchError(f"{causes}\n{state}{advice}.")


def _refuse_rejects(reused: Sequence[Receipt]) -> None:
    for receipt in reused:
        if receipt.examples:
            row, error = receipt.examples[0]
            raise rejection(receipt.origin.title, row, codes.NAMES.index(error))


def _without_files(
    claim: Claim, plan: Plan, made: list[Receipt], paths: set[str]
) -> tuple[Plan, list[Receipt]]:
    """Leave these files out whole: an output never holds a piece of one."""

    def others(receipts: list[Receipt]) -> list[Receipt]:
        return [receipt for receipt in receipts if receipt.origin.title not in paths]

    claim.remove(receipt.name for receipt in plan.reused + made if receipt.origin.title in paths)
    totals = {origin: rows for origin, rows in plan.totals.items() if origin.title not in paths}
    return replace(plan, totals=totals, reused=others(plan.reused)), others(made)


def _reconcile(claim: Claim, plan: Plan, made: list[Receipt]) -> None:
    """The directory must hold these parts and no others, and they must cover each planned row once."""
    claim.check()
    receipts = plan.reused + made
    visible = {name for name in claim.names() if not name.startswith(".")}
    odd = sorted(visible ^ {receipt.name for receipt in receipts})
    grouped = by_origin(receipts)
    for origin in dict.fromkeys([*plan.totals, *grouped]):
        parts, total = grouped.get(origin, []), plan.totals.get(origin, 0)
        if sum(receipt.rows for receipt in parts) != total or any(gaps(parts, total)):
            odd.append(f"the rows of {origin.title}")
    if odd:
        raise FatalError(
            f"{claim.directory} does not match the plan ({listed(odd, most=5)}), so it is not sealed. "
            "Something else changed it during the run. Run the same command again."
        )


def _seal(
    plan: Plan, made: list[Receipt], skipped: list[Failure], package: str = __version__
) -> Seal[Settings]:
    sources = [origin for origin in plan.totals if isinstance(origin, Source)]
    return Seal(
        format=FORMAT,
        name=SEAL,
        package=package,
        settings=plan.settings,
        int96=tuple(sorted(plan.schema.int96)),
        inputs=tuple(sorted(sources, key=lambda source: source.path)),
        parts=dict(sorted((receipt.name, receipt.rows) for receipt in plan.reused + made)),
        skipped=tuple(
            Skipped(each.path, each.message) for each in sorted(skipped, key=lambda each: each.path)
        ),
    )
