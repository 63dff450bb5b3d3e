"""Recognise inputs that have moved, by comparing their rows with the parts that were made before."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import pyarrow as pa

from dungeon_batch.cluster.connection import Cluster
from dungeon_batch.cluster.pool import open_pool
from dungeon_batch.errors import DungeonBatchError, StorageError, listed
from dungeon_batch.grids.decode import decode
from dungeon_batch.inputs import reading
from dungeon_batch.inputs.files import InputFile
from dungeon_batch.inputs.formats.format import Request
from dungeon_batch.inputs.letter_case import respelt_as
from dungeon_batch.inputs.opening import reopen
from dungeon_batch.inputs.probe import Probe
from dungeon_batch.labels.labeller import Labeller
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.output import Part
from dungeon_batch.outputs.receipts import SolveReceipt, Source
from dungeon_batch.planning.moves import Lookalike, lookalikes
from dungeon_batch.planning.sizes import bundled
from dungeon_batch.progress import Progress
from dungeon_batch.schemas import conform
from dungeon_batch.stores.paths import is_url, locate, split_token
from dungeon_batch.stores.registry import Stores

_NOT_FROM_ROWS = ("solve_ns", "solved_at", "worker", "source_file", "source_row")


class _OldPart(NamedTuple):
    receipt: SolveReceipt
    file: Source
    is_carried: bool


@dataclass(frozen=True, slots=True)
class _Comparison:
    pair: Lookalike
    parts: Sequence[_OldPart]


def find_moves(
    stores: Stores,
    files: Sequence[InputFile],
    contents: Contents,
    cluster: Cluster | None,
    progress: Progress,
) -> tuple[dict[Source, Source], list[str]]:
    """`Contents.moves` brought up to date, and a warning about probable copies. No cluster means this process."""
    present = {file.source for file in files}
    moves = {stored: moved for stored, moved in contents.moves.items() if stored not in present}
    moves |= _respelt(files, contents)
    parts, carried = defaultdict(list), contents.carried
    for receipt in contents.receipts:
        if isinstance(receipt, SolveReceipt):
            entry = contents.files[receipt.name].entry
            file = Source(entry.path, entry.size, entry.version, receipt.rows)
            parts[moves.get(receipt.source, receipt.source)].append(
                _OldPart(receipt, file, receipt.name in carried)
            )
    comparisons = [_Comparison(pair, parts[pair.old]) for pair in lookalikes(files, parts)]
    equal = _equal_pairs(stores, comparisons, cluster, progress) if comparisons else []

    new_places: dict[Source, Source] = {}
    taken: set[Source] = set()
    copies: dict[Source, str] = {}
    for new, old in equal:
        if new.source not in taken and old not in new_places and _has_moved(stores, old, new.source):
            new_places[old] = new.source
            taken.add(new.source)
        else:
            copies.setdefault(new.source, f"{new.source.path} (of {old.path})")
    moves = {stored: new_places.get(moved, moved) for stored, moved in moves.items()} | new_places
    return moves, _warnings([text for source, text in copies.items() if source not in taken])


def _respelt(files: Sequence[InputFile], contents: Contents) -> dict[Source, Source]:
    """Release 1.0 recorded a URL as it was given, with its token, its cache or a relative archive.

    One with a token loses its version, so that its parts are replaced by ones that hold none.
    """
    paths = {file.source.path for file in files}
    respelt = {}
    for source in {receipt.source for receipt in contents.receipts if receipt.source}:
        if source.path not in paths and is_url(source.path):
            with suppress(DungeonBatchError):
                text, token = split_token(source.path)
                if (path := locate(text)) in paths:
                    version = "" if token else source.version
                    respelt[source] = msgspec.structs.replace(source, path=path, version=version)
    return respelt


def _has_moved(stores: Stores, old: Source, new: Source) -> bool:
    if not old.version or (old.version, old.keys) != (new.version, new.keys):
        return False
    try:
        # A link that is left at the old path, so that jobs go on working, is no second file.
        return stores.stat(old.path) is None or stores.resolve(old.path) == new.path
    except StorageError:  # such as a mount that has gone stale
        return True


def _warnings(copies: list[str]) -> list[str]:
    if not copies:
        return []
    return [
        f"Probably copies of files that were solved before: {listed(copies, most=3)}. They count as new, since "
        "the old file is still there or their modification time differs, so their rows may be in the output twice."
    ]


def _equal_pairs(
    stores: Stores, comparisons: list[_Comparison], cluster: Cluster | None, progress: Progress
) -> list[Lookalike]:
    if cluster is None:
        return [comparison.pair for comparison in comparisons if _has_same_rows(stores, comparison)]
    equal = set()
    probe = Probe.of(stores, [comparison.pair.new.source for comparison in comparisons])
    rows = sum(comparison.pair.old.rows for comparison in comparisons)
    with open_pool(cluster, probe, progress) as pool, progress.counting("Comparing", rows) as advance:
        bundles = bundled(comparisons, lambda comparison: comparison.pair.old.size, pool.cores)
        for (_, bundle), verdicts in pool.results(_compare, ((stores, bundle) for bundle in bundles)):
            equal |= {id(comparison) for comparison, same in zip(bundle, verdicts, strict=True) if same}
            advance(sum(comparison.pair.old.rows for comparison in bundle))
    return [comparison.pair for comparison in comparisons if id(comparison) in equal]


def _compare(task: tuple[Stores, tuple[_Comparison, ...]]) -> list[bool]:
    stores, comparisons = task
    return [_has_same_rows(stores, comparison) for comparison in comparisons]


def _has_same_rows(stores: Stores, comparison: _Comparison) -> bool:
    """An altered part is no evidence of another file: taking it for such would double the rows."""
    return all(
        _gives(stores, comparison.pair.new, old)
        or not Part(old.file, old.receipt).is_unaltered(stores.of(old.file.path))
        for old in comparison.parts
    )


def _gives(stores: Stores, new: InputFile, old: _OldPart) -> bool:
    """Whether the new file gives all that the part holds: its columns and, if it lacks the grids, its answers."""
    receipt, part = old.receipt, reopen(stores, old.file)
    added = receipt.settings.added
    unwanted = {added.prefix + name for name in _NOT_FROM_ROWS}.intersection(added.schema.names)
    if receipt.holds_dungeons:
        unwanted.update(added.schema.names)
    if receipt.source.scan:  # rows that had no columns of their own hold their file's old path
        unwanted.add("source_file")
    if old.is_carried:  # its other columns may be nulls in place of what was once dropped
        unwanted |= set(part.schema.arrow.names) - {*receipt.layout.columns, *added.schema.names}
    schema = pa.schema(field for field in part.schema.arrow if field.name not in unwanted)
    stored = (
        batch for piece in part.pieces() for batch in reading.batches(stores, piece, Request(schema.names))
    )
    file = respelt_as(new, [*schema.names, *receipt.layout.columns])
    if not set(receipt.layout.columns) <= set(file.schema.arrow.names):
        return False
    try:
        return _equal_streams(stored, _rows_again(stores, file, receipt, schema), schema)
    except StorageError:
        raise
    except (DungeonBatchError, pa.ArrowException):  # damage, or other types than the part's
        return False


def _rows_again(
    stores: Stores, file: InputFile, receipt: SolveReceipt, schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    added = receipt.settings.added
    names = {*schema.names, *receipt.layout.columns, added.route_column} - {*added.schema.names}
    wanted = [receipt.start <= block < receipt.stop for block in range(len(file.blocks))]
    for piece in file.pieces(wanted):
        for batch in reading.batches(stores, piece, Request({name for name in names if name is not None})):
            if not receipt.holds_dungeons:
                routes = None if added.route_column is None else batch[added.route_column]
                for name, column in added.compute(
                    Labeller(decode(batch, receipt.layout)), "", routes
                ).items():
                    batch = batch.append_column(name, column)
            yield batch


def _equal_streams(
    ones: Iterable[pa.RecordBatch], others: Iterator[pa.RecordBatch], schema: pa.Schema
) -> bool:
    """Each stream cuts its own batches."""
    other = pa.record_batch([])
    for one in ones:
        while len(one):
            if len(other) == 0:
                other = next(others, other)
            count = min(len(one), len(other))
            if count == 0 or not _equal(conform(one[:count], schema), conform(other[:count], schema)):
                return False
            one, other = one[count:], other[count:]
    return len(other) == 0 and next(others, None) is None


def _equal(one: pa.RecordBatch, other: pa.RecordBatch) -> bool:
    """For Arrow, NaN differs from itself, and so do equal values under different dictionaries."""
    pairs = zip(one.columns, other.columns, strict=True)
    try:
        return all(a.equals(b) or repr(a.to_pylist()) == repr(b.to_pylist()) for a, b in pairs)
    except (OverflowError, ValueError):  # times that Python cannot hold
        return False
