"""The end of a run: check the directory against the plan, and say in the seal what it holds."""

import time
from collections.abc import Mapping, Sequence

import msgspec

from dungeon_batch.errors import FatalError, listed
from dungeon_batch.inputs.files import Failure
from dungeon_batch.outputs.claim import Claim
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.receipts import FORMAT, SEAL, Move, Receipt, Seal, Skipped, Source, Unfinished
from dungeon_batch.planning.plan import Plan, gaps
from dungeon_batch.planning.resume import by_origin
from dungeon_batch.settings import Settings
from dungeon_batch.stores.store import Entry
from dungeon_batch.version import __version__


def unfinished_record(plan: Plan, contents: Contents, altered: Mapping[str, str]) -> Unfinished:
    """`altered` has the sealed digests of the altered parts that are still there."""
    return Unfinished(
        rows_planned=sum(plan.totals.values()),
        archived=tuple(plan.archived),
        footers={**altered, **_reused_footers(plan, contents)},
        moved=_moves(plan, contents.receipts),
        carried=tuple(sorted(contents.carried.union(plan.carried))),
    )


def is_sealed_as_planned(plan: Plan, contents: Contents) -> bool:
    """Whatever release wrote the seal, and whenever."""
    seal, has_work = contents.seal, plan.partitions or plan.stale or contents.leftovers
    if has_work or not seal or not contents.success:
        return False
    planned = _seal(plan, plan.reused, plan.unreadable, seal.footers)
    return seal == msgspec.structs.replace(
        planned, format=seal.format, package=seal.package, sealed_at=seal.sealed_at
    )


def finish(claim: Claim, plan: Plan, contents: Contents, made: list[Receipt], skipped: list[Failure]) -> None:
    receipts = plan.reused + made
    entries = _reconcile(claim, plan, contents, receipts)
    new_footers = claim.footer_digests([entries[receipt.name] for receipt in made])
    footers = _reused_footers(plan, contents) | new_footers
    claim.seal(_seal(plan, receipts, skipped, dict(sorted(footers.items()))), plan.schema)


def _reconcile(claim: Claim, plan: Plan, contents: Contents, receipts: list[Receipt]) -> dict[str, Entry]:
    """The directory must hold these parts and no others, and they must cover each planned row once."""
    entries = {
        entry.name: entry for entry in claim.store.list(claim.directory) if not entry.name.startswith(".")
    }
    claim.check()
    odd = sorted(entries.keys() ^ {receipt.name for receipt in receipts})
    for receipt in plan.reused:
        then = contents.files[receipt.name].entry
        if entries.get(receipt.name, then).size != then.size:
            odd.append(receipt.name)
    grouped = by_origin(receipts, plan.moves)
    for origin in dict.fromkeys([*plan.totals, *grouped]):
        parts, total = grouped.get(origin, []), plan.totals.get(origin, 0)
        if sum(receipt.rows for receipt in parts) != total or any(gaps(parts, total)):
            odd.append(f"the rows of {origin.title}")
    if odd:
        raise FatalError(
            f"{claim.directory} does not match the plan ({listed(odd, most=5)}), so it is not sealed. "
            "Something else changed it during the run. Run the same command again."
        )
    return entries


def _seal(
    plan: Plan, receipts: list[Receipt], skipped: list[Failure], footers: dict[str, str]
) -> Seal[Settings]:
    sources = [origin for origin in plan.totals if isinstance(origin, Source)]
    return Seal(
        format=FORMAT,
        name=SEAL,
        package=__version__,
        settings=plan.settings,
        int96=tuple(sorted(plan.schema.int96)),
        inputs=tuple(sorted(sources, key=lambda source: source.path)),
        parts=dict(sorted((receipt.name, receipt.rows) for receipt in receipts)),
        skipped=tuple(
            Skipped(each.path, each.message) for each in sorted(skipped, key=lambda each: each.path)
        ),
        footers=footers,
        moved=_moves(plan, receipts),
        carried=tuple(sorted(plan.carried)),
        sealed_at=time.time(),
    )


def _reused_footers(plan: Plan, contents: Contents) -> dict[str, str]:
    return {receipt.name: contents.files[receipt.name].footer_digest for receipt in plan.reused}


def _moves(plan: Plan, receipts: Sequence[Receipt]) -> tuple[Move, ...]:
    """Those that some part still needs."""
    named = {receipt.source for receipt in receipts}
    moves = [Move(stored, moved.path) for stored, moved in plan.moves.items() if stored in named]
    return tuple(sorted(moves, key=lambda move: move.source.path))
