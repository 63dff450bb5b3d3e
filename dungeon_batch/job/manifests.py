"""The records of a plan that an output keeps: the journal while a run changes it, and the seal at the end."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from dungeon_batch.job import summary
from dungeon_batch.job.plan import Plan
from dungeon_batch.outputs import names
from dungeon_batch.outputs.contents import Contents, moves_still_needed
from dungeon_batch.outputs.receipts import FORMAT, Journal, Seal, Skipped
from dungeon_batch.settings import Settings
from dungeon_batch.version import __version__


def journal(plan: Plan, contents: Contents) -> Journal:
    """Return what a run records before it makes any part."""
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


def swap_journal(plan: Plan, contents: Contents, successors: Sequence[str]) -> Journal:
    """Return what a run records once all its parts exist, so that any later run can finish the swap."""
    before, overwritten = journal(plan, contents), set(successors)  # a rename replaces the part of that name
    return replace(
        before,
        inputs=tuple(plan.inputs),
        footers={name: digest for name, digest in before.footers.items() if name not in before.retired},
        retired=tuple(name for name in before.retired if name not in overwritten),
        swapping=True,
        removals=tuple(summary.removals_of_plan(plan, contents)),
    )


def seal(plan: Plan, contents: Contents) -> Seal[Settings]:
    """Return the seal of a plan that has nothing left to make."""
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


def is_sealed_as_planned(plan: Plan, contents: Contents) -> bool:
    """Return True if the output already matches the plan. The seal's version and time are ignored."""
    stored = contents.seal
    has_work = plan.partitions or plan.unused(contents.parts) or contents.damaged or contents.leftovers
    if has_work or not stored or not contents.success:
        return False
    planned = seal(plan, contents)
    return stored == replace(
        planned,
        format=stored.format,
        package=stored.package,
        sealed_at=stored.sealed_at,
        footers=planned.footers if stored.footers else {},
    )
