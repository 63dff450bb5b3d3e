"""Check one part on a worker: its digest, its inputs, its answers and its receipt's counts."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow.compute as pc

from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.engine.storage.failures import retrying
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import DamagedFileError, listed
from dungeon_batch.inputs.describe import reopen
from dungeon_batch.inputs.part_dungeons import Found, Location
from dungeon_batch.inputs.read import FileState
from dungeon_batch.outputs.contents import Part
from dungeon_batch.outputs.receipts import GenerateReceipt
from dungeon_batch.verification.check_rows import Proof, WrongPart
from dungeon_batch.verification.read_rows import locate_all, read_part, read_rows


@dataclass(frozen=True, slots=True)
class Check:
    """What to check in one part."""

    part: Part
    inputs: Mapping[str, Found]  # the inputs of this part, by id
    sample: Array  # the rows to recompute in plain Python, sorted
    every_row: bool


class Gap(NamedTuple):
    """Why something could not be checked: "`origin` is `state`, so `consequence`"."""

    origin: str
    state: str
    consequence: str


@dataclass(frozen=True, slots=True)
class Finding:
    """The result of checking one part. `problem` is empty if it passed."""

    part: str
    problem: str = ""
    gaps: frozenset[Gap] = frozenset()
    rows_checked: int = 0
    too_large: int = 0  # sampled rows that only the certificate has checked


def check_parts(task: tuple[Stores, tuple[Check, ...]]) -> list[Finding]:
    stores, checks = task
    return [_check_part(stores, check) for check in checks]


@retrying
def _check_part(stores: Stores, check: Check) -> Finding:
    part, path = check.part, check.part.entry.path
    try:
        if not part.is_unaltered(stores.of(path)):
            return Finding(path, f"{path} is altered: its data does not match its receipt.")
        if changed := [source.path for state, source in check.inputs.values() if state is FileState.CHANGED]:
            return Finding(
                path, f"{path} is stale: {listed(changed, most=3)} has changed since it was solved."
            )
        return _check_rows(stores, check)
    except WrongPart as wrong:
        return Finding(path, f"{path} is wrong {wrong}.")
    except DamagedFileError as error:
        subject = "" if path in str(error) else f"{path} cannot be trusted, since its input "
        return Finding(path, f"{subject}{error}")


def _check_rows(stores: Stores, check: Check) -> Finding:
    part, locations = check.part, locate_all(check.part, check.inputs)
    proof, rows_checked = Proof(part.receipt), 0
    if check.every_row or (len(check.sample) and any(location.has_dungeons for location in locations)):
        for batch in read_part(stores, part, locations, None if check.every_row else check.sample):
            proof.check(batch, check.sample)
            rows_checked += len(batch.rows) if batch.location.has_dungeons else 0
    _check_counts(stores, part)
    gaps = frozenset(filter(None, (_gap(check, location) for location in locations)))
    return Finding(part.entry.path, gaps=gaps, rows_checked=rows_checked, too_large=proof.too_large)


def _check_counts(stores: Stores, part: Part) -> None:
    """Check the receipt's counts of rejects against the rows, since summaries and resumed runs trust them."""
    receipt = part.receipt
    if (added := receipt.settings.added) is None:
        return
    file = reopen(stores, part.file)
    errors: Counter[str] = Counter()
    for table in read_rows(stores, file, [added.prefix + "error"], range(receipt.rows)):
        column = table[added.prefix + "error"]
        if column.null_count < len(column):
            counts = pc.value_counts(column.drop_null()).to_pylist()
            errors.update({count["values"]: count["counts"] for count in counts})
    if errors != Counter(receipt.errors):
        stated, counted = (
            listed(f"{rows:,} {code}" for code, rows in sorted(counts.items())) or "none"
            for counts in (receipt.errors, errors)
        )
        raise WrongPart(f"in its receipt: its rejects are {stated} there, and {counted} in the rows")


def _gap(check: Check, location: Location) -> Gap | None:
    """Return what limited the check of these rows, or None if nothing did."""
    receipt = check.part.receipt
    if isinstance(receipt, GenerateReceipt) and not location.recipe:
        origin, state_text = str(receipt.settings.recipe.generator), "a function that verify never runs"
    elif location.segment and (found := check.inputs[location.segment.input]).state is not FileState.SAME:
        origin, state_text = found.source.path, str(found.state)
    else:
        return None
    if not location.has_dungeons:
        return Gap(origin, state_text, "the answers could not be checked: the dungeons were not kept")
    consequence = "the answers were checked against the kept dungeons"
    if location.lacks_routes:
        consequence += ", but route_hp could not be checked: the routes were not kept"
    return Gap(origin, state_text, consequence)
