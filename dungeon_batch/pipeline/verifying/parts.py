"""What a worker checks of one part."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow.compute as pc

from dungeon_batch.errors import DamagedFileError, listed
from dungeon_batch.inputs.files import InputFile
from dungeon_batch.inputs.reading import FileState
from dungeon_batch.kernels.jit import Array
from dungeon_batch.outputs.output import Part
from dungeon_batch.outputs.receipts import GenerateReceipt, Receipt, SolveReceipt
from dungeon_batch.pipeline.verifying import old_parts, stretches
from dungeon_batch.pipeline.verifying.proofs import Proof, Wrong
from dungeon_batch.pipeline.verifying.stretches import Evidence, input_state
from dungeon_batch.stores.registry import Stores
from dungeon_batch.stores.retries import retrying


@dataclass(frozen=True, slots=True)
class Check:
    part: Part
    sample: Array  # the rows to recompute in plain Python, sorted
    every_row: bool


class Gap(NamedTuple):
    """Why something could not be checked: "`origin` is `state`, so `consequence`"."""

    origin: str
    state: str
    consequence: str


@dataclass(frozen=True, slots=True)
class Finding:
    part: str
    problem: str = ""
    gap: Gap | None = None
    rows_checked: int = 0
    too_large: int = 0  # sampled rows that only the certificate has checked
    checksum: int | None = None  # of the answers, for a part of release 1.0


def check_parts(task: tuple[Stores, tuple[Check, ...]]) -> list[Finding]:
    stores, checks = task
    return [_check_part(stores, check) for check in checks]


@retrying
def _check_part(stores: Stores, check: Check) -> Finding:
    part, path = check.part, check.part.file.path
    advice = f" {old_parts.redo()}" if old_parts.is_old(part) else ""
    try:
        if not part.is_unaltered(stores.of(path)):
            return Finding(path, f"{path} is altered: its data does not match its receipt.")
        state = input_state(stores, part)
        if part.input and state is FileState.CHANGED:
            return Finding(path, f"{path} is stale: {part.input.path} has changed since it was solved.")
        return _check_rows(stores, check, state)
    except Wrong as wrong:
        return Finding(path, f"{path} is wrong {wrong}.{advice}")
    except DamagedFileError as error:
        subject = "" if path in str(error) else f"{path} cannot be trusted, since its input "
        return Finding(path, f"{subject}{error}{advice}")


def _check_rows(stores: Stores, check: Check, state: FileState | None) -> Finding:
    part, receipt, checksum = check.part, check.part.receipt, None
    evidence = Evidence.of(stores, part, state)
    if isinstance(receipt, SolveReceipt) and old_parts.is_old(part):
        evidence = old_parts.as_read_today(stores, part, evidence, state)
        checksum = old_parts.checksum(stores, receipt, evidence.part)

    # What release 1.0 misread may be one row in a million, so no sample will do for its parts.
    proof, whole = Proof(receipt, evidence), check.every_row or old_parts.is_old(part)
    if whole or (evidence.has_dungeons and len(check.sample)):
        for stretch in stretches.read(stores, part, evidence, None if whole else check.sample):
            proof.check(stretch, check.sample)
    _check_counts(stores, evidence.part, receipt)
    rows = receipt.rows if check.every_row else len(check.sample)
    return Finding(
        part.file.path,
        gap=_gap(part, evidence, state),
        rows_checked=rows if evidence.has_dungeons else 0,
        too_large=proof.too_large,
        checksum=checksum,
    )


def _check_counts(stores: Stores, file: InputFile, receipt: Receipt) -> None:
    """Summaries and resumed runs take their counts from the receipts alone."""
    if (added := receipt.settings.added) is None:
        return
    errors: Counter[str] = Counter()
    for table in stretches.tables(stores, file, [added.prefix + "error"], range(receipt.rows)):
        column = table[added.prefix + "error"]
        if column.null_count < len(column):
            counts = pc.value_counts(column.drop_null()).to_pylist()
            errors.update({count["values"]: count["counts"] for count in counts})
    if errors != Counter(receipt.errors):
        stated, counted = (
            listed(f"{rows:,} {code}" for code, rows in sorted(counts.items())) or "none"
            for counts in (receipt.errors, errors)
        )
        raise Wrong(f"in its receipt: its rejects are {stated} there, and {counted} in the rows")


def _gap(part: Part, evidence: Evidence, state: FileState | None) -> Gap | None:
    receipt = part.receipt
    if isinstance(receipt, GenerateReceipt):
        if receipt.origin.is_built_in:
            return None
        origin, state_text = str(receipt.origin.generator), "a function that verify never runs"
    elif part.input and state is not FileState.SAME:
        origin, state_text = part.input.path, str(state)
    else:
        return None
    if not evidence.has_dungeons:
        return Gap(origin, state_text, "the answers could not be checked: the dungeons were not kept")
    consequence = "the answers were checked against the kept dungeons"
    if evidence.lacks_routes:
        consequence += ", but route_hp could not be checked: the routes were not kept"
    return Gap(origin, state_text, consequence)
