"""The one path of `generate` and `solve`: plan, take over, make the parts, reconcile, seal."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from dungeon_batch import codes
from dungeon_batch.cluster.connection import Cluster
from dungeon_batch.cluster.pool import Pool, Probe, TaskKilledWorkers, open_pool
from dungeon_batch.errors import DungeonBatchError, FatalError, listed
from dungeon_batch.inputs.opening import Failure
from dungeon_batch.outputs import receipts
from dungeon_batch.outputs.claim import SEAL, Contents, Run, inspect
from dungeon_batch.outputs.receipts import Receipt, Seal, Skipped
from dungeon_batch.pipeline.task import EXAMPLES, Work, failure, make_parts, rejection
from dungeon_batch.planning.plan import Partition, Plan, gaps, idle_cores, tasks
from dungeon_batch.planning.resume import by_source
from dungeon_batch.progress import Progress
from dungeon_batch.results import Summary
from dungeon_batch.stores.store import Store
from dungeon_batch.version import __version__


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    store: Store
    output: str
    verb: str
    plan: Callable[[Contents, int], Plan]  # from the output's contents and the number of cores
    make: Callable[[Work, Partition], Receipt]
    began: float
    dry_run: bool
    stop_at_reject: bool = False
    skip_unreadable: bool = False


def execute(job: Job, cluster: Cluster, progress: Progress) -> Summary:
    contents = inspect(job.store, job.output)
    workers, threads = cluster.local_size
    plan = job.plan(contents, workers * threads)  # every refusal comes before anything is touched
    if job.stop_at_reject:
        for receipt in plan.reused:
            for row, name in receipt.examples:
                raise rejection(receipt.source.path if receipt.source else "", row, codes.NAMES.index(name))
    if job.dry_run:
        return _dry_summary(job, plan, workers * threads)
    if _is_finished(job, plan, contents):
        return _summary(job, plan, [], plan.unreadable)
    run = Run(job.store, job.output)
    with ExitStack() as stack:
        pool = None
        stack.enter_context(run.announced())
        if plan.partitions:
            sources = list({each.source: None for each in plan.partitions if each.source})
            pool = stack.enter_context(open_pool(cluster, Probe.of(job.store, sources, run), progress))
            stack.callback(run.withdraw)  # before the cluster closes, so that its tasks stop at once
        run.take_over()
        # An older run may have added parts in the meantime, and only now are the cluster's cores known.
        plan = job.plan(inspect(job.store, job.output, contents), pool.cores if pool else 1)
        run.remove(plan.stale)
        work = Work(run, plan.settings, plan.schema, job.stop_at_reject, job.make)
        made, failures = _make(pool, work, plan, job.verb, progress) if pool else ([], [])
        run.remove_drafts()
        plan, made, skipped = _settle(job, run, plan, made, plan.unreadable + failures)
        _reconcile(run, plan, made)
        run.seal(_seal(plan, made, skipped), plan.schema)
    return _summary(job, plan, made, skipped)


def _is_finished(job: Job, plan: Plan, contents: Contents) -> bool:
    if (
        plan.partitions
        or plan.stale
        or contents.leftovers
        or not contents.success
        or not (seal := contents.seal)
    ):
        return False
    skippable = all(job.skip_unreadable and each.damaged for each in plan.unreadable)
    return skippable and seal == _seal(plan, [], plan.unreadable, seal.package)


def _make(
    pool: Pool, work: Work, plan: Plan, verb: str, progress: Progress
) -> tuple[list[Receipt], list[Failure]]:
    results: list[Receipt | Failure] = []
    waiting = tasks(plan.partitions, pool.cores)
    with progress.counting(verb, sum(partition.rows for partition in plan.partitions)) as advance:
        # Partitions that were running when workers died get a second turn, one at a time, which clears the innocent.
        for alone in (False, True):
            suspects: list[Partition] = []
            for (_, partitions), outcome in pool.map(make_parts, ((work, task) for task in waiting), alone):
                if isinstance(outcome, TaskKilledWorkers) and not alone:
                    suspects += partitions
                    continue
                if isinstance(outcome, TaskKilledWorkers):
                    outcome = [failure(partitions[0], outcome)]
                elif isinstance(outcome, DungeonBatchError):
                    raise outcome
                results += outcome
                advance(sum(partition.rows for partition in partitions))
            waiting = ((partition,) for partition in suspects)
    return [r for r in results if isinstance(r, Receipt)], [r for r in results if isinstance(r, Failure)]


def _settle(
    job: Job, run: Run, plan: Plan, made: list[Receipt], failures: list[Failure]
) -> tuple[Plan, list[Receipt], list[Failure]]:
    """Fail, or leave the damaged files out whole: an output never holds a piece of a file."""
    skipped = {
        each.path: each
        for each in sorted(failures, key=lambda f: f.message)
        if each.damaged and job.skip_unreadable
    }
    if fatal := sorted((each for each in failures if each.path not in skipped), key=lambda f: f.message):
        raise unfinished(fatal, f"The rest is done, but {job.output} is not sealed. ")

    def wanted(receipt: Receipt) -> bool:
        return receipt.source is None or receipt.source.path not in skipped

    run.remove(receipt.name for receipt in plan.reused + made if not wanted(receipt))
    totals = {
        source: rows for source, rows in plan.totals.items() if not source or source.path not in skipped
    }
    plan = replace(plan, totals=totals, reused=list(filter(wanted, plan.reused)))
    return plan, list(filter(wanted, made)), list(skipped.values())


def unfinished(failures: Sequence[Failure], state: str = "") -> DungeonBatchError:
    skip = (
        ", or pass --skip-unreadable to leave damaged files out" if any(f.damaged for f in failures) else ""
    )
    causes = listed((each.message for each in failures), between="\n")
    return DungeonBatchError(f"{causes}\n{state}Mend the cause and run the same command again{skip}.")


def _reconcile(run: Run, plan: Plan, made: list[Receipt]) -> None:
    """The directory must hold these parts and no others, and they must cover each planned row once."""
    run.check()
    every, grouped = plan.reused + made, by_source(plan.reused + made)
    odd = sorted(
        {name for name in run.names() if not name.startswith(".")} ^ {receipt.name for receipt in every}
    )
    for source in {**plan.totals, **grouped}:
        own, total = grouped.get(source, []), plan.totals.get(source, 0)
        if sum(receipt.rows for receipt in own) != total or any(gaps(own, total)):
            odd.append(f"the rows of {source.path if source else 'the recipe'}")
    if odd:
        raise FatalError(
            f"{run.directory} does not match the plan ({listed(odd, most=5)}), so it is not sealed. "
            "Something else changed it during the run. Run the same command again."
        )


def _seal(plan: Plan, made: list[Receipt], skipped: list[Failure], package: str = __version__) -> Seal:
    return Seal(
        format=receipts.FORMAT,
        name=SEAL,
        package=package,
        settings=plan.settings,
        int96=tuple(sorted(plan.schema.int96)),
        inputs=tuple(sorted(filter(None, plan.totals), key=lambda source: source.path)),
        parts=dict(sorted((receipt.name, receipt.rows) for receipt in plan.reused + made)),
        skipped=tuple(Skipped(each.path, each.message) for each in sorted(skipped, key=lambda f: f.path)),
    )


def _summary(job: Job, plan: Plan, made: list[Receipt], skipped: list[Failure]) -> Summary:
    every = plan.reused + made
    errors: Counter[str] = Counter()
    for receipt in every:
        errors.update(receipt.errors)
    examples = sorted((r.source.path, *example) for r in every if r.source for example in r.examples)[
        :EXAMPLES
    ]
    return Summary(
        output=job.output,
        rows=sum(receipt.rows for receipt in every),
        rejected=errors.total(),
        cells=sum(receipt.cells for receipt in every),
        partitions=len(every),
        partitions_reused=len(plan.reused),
        rows_reused=sum(receipt.rows for receipt in plan.reused),
        rejected_reused=sum(sum(receipt.errors.values()) for receipt in plan.reused),
        seconds=time.monotonic() - job.began,
        read_seconds=sum(receipt.read_seconds for receipt in made),
        solve_seconds=sum(receipt.solve_seconds for receipt in made),
        write_seconds=sum(receipt.write_seconds for receipt in made),
        errors=dict(errors.most_common()),
        examples=[
            {"file": f, "row": r, "error": e, "explanation": codes.EXPLANATIONS[e]} for f, r, e in examples
        ],
        skipped=[{"path": each.path, "reason": each.message} for each in skipped],
        attempts=sum(receipt.attempts for receipt in every),
        notes=plan.notes,
        dry_run=job.dry_run,
        plan=[],
    )


def _dry_summary(job: Job, plan: Plan, cores: int) -> Summary:
    done = _summary(job, plan, [], plan.unreadable)
    removals = [f"{len(plan.stale):,} parts that do not fit this job would be removed."] if plan.stale else []
    return replace(
        done,
        rows=done.rows + sum(partition.rows for partition in plan.partitions),
        partitions=done.partitions + len(plan.partitions),
        notes=plan.notes + removals + idle_cores(plan.partitions, cores),
        plan=[
            {
                "part": p.name,
                "source": p.source and p.source.path,
                "start": p.start,
                "stop": p.stop,
                "rows": p.rows,
            }
            for p in plan.partitions
        ],
    )
