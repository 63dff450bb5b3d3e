"""Say which parts a run removes, and why."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from dungeon_batch.errors import listed
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.receipts import Receipt, Seal, SolveReceipt
from dungeon_batch.planning.plan import Plan
from dungeon_batch.stores.paths import split_token


def of_plan(plan: Plan, contents: Contents, verb: str) -> list[str]:
    """A line for each reason."""
    paths = {origin.title for origin in plan.totals}
    unreadable = {failure.path for failure in plan.unreadable}
    by_reason: dict[str, list[Receipt]] = defaultdict(list)
    useless = []
    for name in plan.stale:
        record = contents.files[name].record if name in contents.files else None
        if record is None or isinstance(record, Seal):
            useless.append(name)
        else:
            by_reason[_reason(record, plan, paths, unreadable)].append(record)
    lines = [line(verb, receipts, reason) for reason, receipts in by_reason.items()]
    if useless:
        lines.append(f"{verb} {_parts(useless)}, damaged or altered: {listed(useless, most=3)}.")
    return lines


def _reason(receipt: Receipt, plan: Plan, paths: Collection[str], unreadable: Collection[str]) -> str:
    if isinstance(receipt, SolveReceipt) and type(receipt.settings) is type(plan.settings):
        source = plan.moves.get(receipt.source, receipt.source)
        if source.path in unreadable:
            return "whose input cannot be read"
        if source.path not in paths:
            return "whose input is gone or no longer named"
        if source not in plan.totals:
            return "whose input has changed"
    return "of other settings" if receipt.settings != plan.settings else "that no longer fit the job"


def line(verb: str, receipts: Sequence[Receipt], reason: str) -> str:
    origins = listed(dict.fromkeys(split_token(receipt.origin.title)[0] for receipt in receipts), most=3)
    return (
        f"{verb} {_parts(receipts)} (rows {sum(receipt.rows for receipt in receipts):,}) {reason}: {origins}."
    )


def _parts(parts: Sequence[object]) -> str:
    return "1 part" if len(parts) == 1 else f"{len(parts):,} parts"
