"""The Summary of a run, and the list of what it removes."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from dungeon_batch import codes
from dungeon_batch.engine.storage.paths import base_name, split_token
from dungeon_batch.errors import counted, listed
from dungeon_batch.file_formats import PARQUET
from dungeon_batch.job.input_changes import REDONE
from dungeon_batch.job.plan import FilePartition, IdPartition, Partition, Plan
from dungeon_batch.outputs import names
from dungeon_batch.outputs.contents import Contents, Part
from dungeon_batch.outputs.receipts import EXAMPLES, RECIPE, Receipt, Removal
from dungeon_batch.results import Example, PlannedPart, Summary


@dataclass(slots=True)
class Work:
    """What a run has done to the output."""

    made: dict[str, Receipt] = field(default_factory=dict)  # by footer digest
    solved: set[str] = field(default_factory=set)  # those of them whose answers are not copies
    removals: list[Removal] = field(default_factory=list)
    new_parts: list[str] = field(default_factory=list)  # sealed for the first time

    def add(self, part: Part, solved: bool) -> None:
        self.made[part.footer_digest] = part.receipt
        if solved:
            self.solved.add(part.footer_digest)


def of_run(output: str, began: float, plan: Plan, work: Work) -> Summary:
    receipts = [part.receipt for part in plan.reused]
    reused = [part.receipt for part in plan.reused if part.footer_digest not in work.solved]
    errors: Counter[str] = Counter()
    for receipt in receipts:
        errors.update(receipt.errors)
    return Summary(
        output=output,
        rows=sum(receipt.rows for receipt in receipts),
        rejected=errors.total(),
        cells=sum(receipt.cells for receipt in receipts),
        partitions=len(receipts),
        partitions_reused=sum(part.footer_digest not in work.made for part in plan.reused),
        rows_reused=sum(receipt.rows for receipt in reused),
        rejected_reused=sum(sum(receipt.errors.values()) for receipt in reused),
        seconds=time.monotonic() - began,
        read_seconds=sum(receipt.read_seconds for receipt in work.made.values()),
        solve_seconds=sum(receipt.solve_seconds for receipt in work.made.values()),
        write_seconds=sum(receipt.write_seconds for receipt in work.made.values()),
        errors=dict(errors.most_common()),
        examples=_examples(plan),
        skipped=[{"path": failure.path, "reason": failure.message} for failure in plan.unreadable],
        attempts=sum(receipt.attempts for receipt in receipts),
        notes=[*plan.notes, *removal_lines("Removed", work.removals)],
        dry_run=False,
        plan=[],
        seed=plan.seed,
        new_parts=sorted(work.new_parts),
    )


def _examples(plan: Plan) -> list[Example]:
    paths = {input.id: input.path for input in plan.inputs}
    examples = sorted(
        (paths[segment.input], row, error, explanation or codes.EXPLANATIONS[error])
        for part in plan.reused
        for segment in part.receipt.segments
        for (row, error), explanation in zip_longest(segment.examples, segment.explanations)
    )
    return [
        {"file": file, "row": row, "error": error, "explanation": explanation}
        for file, row, error, explanation in examples[:EXAMPLES]
    ]


def of_plan(output: str, began: float, plan: Plan, contents: Contents, cores: int) -> Summary:
    """Return the summary of a dry run."""
    done = of_run(output, began, plan, Work())
    removals = [*removals_of_plan(plan, contents), *removals_of_damaged(contents)]
    return replace(
        done,
        rows=plan.rows,
        partitions=done.partitions + len(plan.partitions),
        notes=[*plan.notes, *removal_lines("Would remove", removals), *_idle_cores(plan.partitions, cores)],
        dry_run=True,
        plan=[planned for partition in plan.partitions for planned in _planned(partition)],
    )


def _planned(partition: Partition) -> Iterator[PlannedPart]:
    work: list[tuple[str | None, range, int]]
    if isinstance(partition, IdPartition):
        work = [(None, partition.ids, partition.rows)]
    elif isinstance(partition, FilePartition):
        work = [(each.piece.source.path, each.piece.blocks, each.piece.rows) for each in partition.pieces]
    else:
        work = [
            (e.source.path, range(e.segment.start, e.segment.stop), e.segment.rows)
            for e in partition.segments
        ]
    for source, blocks, rows in work:
        yield {
            "part": partition.name,
            "source": source,
            "start": blocks.start,
            "stop": blocks.stop,
            "rows": rows,
        }


def _idle_cores(partitions: Sequence[Partition], cores: int) -> list[str]:
    """Return a note, if one block is so much of the work that cores will wait for it."""
    pieces = [each.piece for part in partitions if isinstance(part, FilePartition) for each in part.pieces]
    single_blocks = [piece for piece in pieces if len(piece.blocks) == 1]
    largest = max(single_blocks, key=lambda piece: piece.size, default=None)
    if largest is None or largest.size * cores < 1.5 * sum(piece.size for piece in pieces):
        return []
    if largest.source.format != PARQUET:
        return [
            f"{largest.source.path} holds {largest.rows:,} rows that cannot be split, so the job will not keep "
            f"{cores} cores busy. Write several files, or JSON Lines or .npy without compression."
        ]
    return [
        f"A single row group of {largest.source.path} holds {largest.rows:,} rows and cannot be split, so the job "
        f"will not keep {cores} cores busy. Write the input with smaller row groups."
    ]


def removals_of_plan(plan: Plan, contents: Contents) -> list[Removal]:
    """Return the published results that the plan removes or solves again, for each input and reason."""
    parts: dict[tuple[str, str], list[str]] = defaultdict(list)
    rows: Counter[tuple[str, str]] = Counter()
    for part in plan.unused(contents.parts):
        for span in part.receipt.spans:
            if reason := _reason(plan, part, span.input):
                parts[span.input, reason].append(part.name)
                rows[span.input, reason] += span.rows
    paths = {id: split_token(input.path)[0] for id, input in contents.inputs.items()}
    return [
        Removal(paths.get(id), tuple(own), rows[id, reason], reason) for (id, reason), own in parts.items()
    ]


def _reason(plan: Plan, part: Part, id: str) -> str | None:
    """Return why an input's rows in this part are removed, or None if they only move into another part."""
    if plan.removed.get(id, REDONE) != REDONE:
        return plan.removed[id]
    anew = "" if id == RECIPE else ", which are made anew"
    if part.receipt.settings != plan.settings:
        return f"of other settings{anew}"
    if not part.schema.same_columns(plan.schema):
        return f"of another schema{anew}"
    return "that no longer fit the job" if id == RECIPE else plan.removed.get(id)


def removals_of_damaged(contents: Contents) -> list[Removal]:
    parts = tuple(name for name in contents.damaged if names.PART.fullmatch(base_name(name)))
    return [Removal(None, parts, None, "damaged or altered")] if parts else []


def removal_lines(verb: str, removals: Sequence[Removal]) -> Iterator[str]:
    """Yield a line for each reason."""
    for reason in dict.fromkeys(removal.reason for removal in removals):
        own = [removal for removal in removals if removal.reason == reason]
        parts = dict.fromkeys(name for removal in own for name in removal.parts)
        how_many = counted(len(parts), "part")
        if own[0].rows is None:
            yield f"{verb} {how_many}, {reason}: {listed(parts, most=3)}."
        else:
            sources = listed(dict.fromkeys(removal.source or "the recipe" for removal in own), most=3)
            rows = sum(removal.rows or 0 for removal in own)
            yield f"{verb} the results (rows {rows:,}, in {how_many}) {reason}: {sources}."
