"""The Summary of a run, from its plan and its receipts."""

import time
from collections import Counter
from dataclasses import replace
from itertools import zip_longest

from dungeon_batch import codes
from dungeon_batch.inputs.files import Failure
from dungeon_batch.outputs.receipts import EXAMPLES, Receipt, origin_after
from dungeon_batch.planning.plan import IdPartition, Partition, Plan
from dungeon_batch.planning.sizes import idle_cores
from dungeon_batch.results import PlannedPart, Summary


def of_run(output: str, began: float, plan: Plan, made: list[Receipt], skipped: list[Failure]) -> Summary:
    receipts = plan.reused + made
    errors: Counter[str] = Counter()
    for receipt in receipts:
        errors.update(receipt.errors)
    examples = sorted(
        (origin_after(receipt, plan.moves).title, row, error, explanation)
        for receipt in receipts
        for (row, error), explanation in zip_longest(receipt.examples, receipt.explanations)
    )
    return Summary(
        output=output,
        rows=sum(receipt.rows for receipt in receipts),
        rejected=errors.total(),
        cells=sum(receipt.cells for receipt in receipts),
        partitions=len(receipts),
        partitions_reused=len(plan.reused),
        rows_reused=sum(receipt.rows for receipt in plan.reused),
        rejected_reused=sum(sum(receipt.errors.values()) for receipt in plan.reused),
        seconds=time.monotonic() - began,
        read_seconds=sum(receipt.read_seconds for receipt in made),
        solve_seconds=sum(receipt.solve_seconds for receipt in made),
        write_seconds=sum(receipt.write_seconds for receipt in made),
        errors=dict(errors.most_common()),
        examples=[
            {
                "file": file,
                "row": row,
                "error": error,
                "explanation": explanation or codes.EXPLANATIONS[error],
            }
            for file, row, error, explanation in examples[:EXAMPLES]
        ],
        skipped=[{"path": failure.path, "reason": failure.message} for failure in skipped],
        attempts=sum(receipt.attempts for receipt in receipts),
        notes=plan.notes,
        dry_run=False,
        plan=[],
    )


def of_plan(output: str, began: float, plan: Plan, cores: int) -> Summary:
    """What a dry run returns."""
    done = of_run(output, began, plan, [], plan.unreadable)
    return replace(
        done,
        rows=done.rows + sum(partition.rows for partition in plan.partitions),
        partitions=done.partitions + len(plan.partitions),
        notes=plan.notes + idle_cores(plan.partitions, cores),
        dry_run=True,
        plan=list(map(_planned, plan.partitions)),
    )


def _planned(partition: Partition) -> PlannedPart:
    return {
        "part": partition.name,
        "source": None if isinstance(partition, IdPartition) else partition.origin.path,
        "start": partition.span.start,
        "stop": partition.span.stop,
        "rows": partition.rows,
    }
