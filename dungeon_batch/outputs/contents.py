"""What an output directory holds: its parts, its seal, and the inputs that they record."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec
import xxhash

from dungeon_batch.engine.parquet import metadata
from dungeon_batch.engine.parquet.footer import decoding, fingerprint, read_footer
from dungeon_batch.engine.parquet.structs import MAGIC
from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.failures import UnsupportedFileError
from dungeon_batch.engine.storage.paths import base_name
from dungeon_batch.engine.storage.store import Entry, Store
from dungeon_batch.engine.storage.versions import add_digests
from dungeon_batch.errors import DamagedFileError, DungeonBatchError
from dungeon_batch.outputs import names, receipts
from dungeon_batch.outputs.receipts import (
    Input,
    Journal,
    Move,
    Receipt,
    Seal,
    Segment,
    SolveReceipt,
    Source,
    Span,
)
from dungeon_batch.settings import Settings


@dataclass(frozen=True, slots=True)
class Part:
    """A part, as its footer describes it."""

    entry: Entry
    receipt: Receipt
    schema: Schema  # of the columns that it stores
    footer_digest: str

    @property
    def name(self) -> str:
        return self.receipt.name

    @property
    def file(self) -> Source:
        """The part as something to read. Its partition directories give it further columns."""
        keys = names.hive_keys(self.name.split("/")[:-1])
        return Source(self.entry.path, self.entry.size, self.entry.version, self.receipt.rows, keys)

    def placed_segments(self) -> Iterator[tuple[int, Segment]]:
        """Yield each segment with the row of the part at which it begins."""
        offset = 0
        for segment in self.receipt.segments:
            yield offset, segment
            offset += segment.rows

    def segment_at(self, row: int) -> tuple[Segment, int]:
        """Return the segment that holds a row of the part, and that row's number in its input."""
        offset, segment = next(each for each in self.placed_segments() if row < each[0] + each[1].rows)
        return segment, segment.first_row + row - offset

    def is_unaltered(self, store: Store) -> bool:
        """Whether its data matches its receipt. This reads the whole part."""
        found = fingerprint(store, self.entry.path, self.entry.size)
        return (found.data, found.rows) == (self.receipt.digest, self.receipt.rows)


@dataclass(frozen=True, slots=True)
class SealFile:
    entry: Entry
    seal: Seal[Settings]
    schema: Schema


@dataclass(frozen=True)
class Contents:
    """An output's files by name. A swap that a run has begun counts as done."""

    parts: dict[str, Part] = field(default_factory=dict)
    waiting: dict[str, Part] = field(default_factory=dict)  # by the names that they will have
    seal_file: SealFile | None = None
    damaged: dict[str, str] = field(default_factory=dict)  # unusable files of ours, each with the reason
    foreign: list[str] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)  # what a run leaves until it has finished
    success: bool = False
    journal: Journal | None = None

    @property
    def seal(self) -> Seal[Settings] | None:
        return self.seal_file.seal if self.seal_file else None

    @property
    def is_empty(self) -> bool:
        return not (self.parts or self.waiting or self.seal)

    @property
    def all_parts(self) -> list[Part]:
        """The published parts, then the waiting ones."""
        return [*self.parts.values(), *self.waiting.values()]

    @property
    def manifest(self) -> Journal | Seal[Settings] | None:
        """The newest record of the output's inputs."""
        return self.journal or self.seal

    @cached_property
    def vouched(self) -> dict[str, str]:
        """The footer digests, by name, of the parts that some seal has listed."""
        if self.journal or not self.seal:
            return self.journal.footers if self.journal else {}
        listed = self.seal.parts.keys() & self.parts.keys()
        return self.seal.footers or {name: self.parts[name].footer_digest for name in listed}

    @cached_property
    def recorded(self) -> set[str]:
        """The ids of the inputs whose results readers have seen, whatever has become of their parts."""
        listed = {input.id for input in self.manifest.inputs} if self.manifest else set()
        return listed | {segment.input for part in self.parts.values() for segment in part.receipt.segments}

    @cached_property
    def inputs(self) -> dict[str, Input]:
        """By id, every input that the manifest lists or that some part has rows of."""
        inputs, shares, covered = {}, defaultdict(list), Coverage()
        for part in self.all_parts:
            for segment in part.receipt.segments:
                inputs[segment.input] = Input.of(segment.source, segment.input)
                if segment.input_digest and covered.add([segment.span]):
                    shares[segment.input].append(segment.input_digest)
        inputs |= {input.id: input for input in (self.manifest.inputs if self.manifest else ())}
        for id, digests in shares.items():
            if not inputs[id].digest and covered.rows(id) == inputs[id].rows:
                inputs[id] = msgspec.structs.replace(inputs[id], digest=add_digests(digests))
        return inputs

    @property
    def columns(self) -> list[str]:
        """The columns that came from the inputs, as this output spells them."""
        models = {id(part.schema): part for part in self.all_parts}.values()
        return [
            name
            for part in models
            for name in part.schema.arrow.names
            if not (added := part.receipt.settings.added) or name not in added.schema.names
        ]

    def with_altered(self, altered: Iterable[Part], cause: str) -> "Contents":
        """Return the contents in which these parts count as damaged."""
        parts, waiting, damaged = dict(self.parts), dict(self.waiting), dict(self.damaged)
        for part in altered:
            is_waiting = waiting.get(part.name) is part
            del (waiting if is_waiting else parts)[part.name]
            name = names.waiting(part.name) if is_waiting else part.name
            damaged[name] = f"{part.entry.path} is altered: {cause}."
        return replace(self, parts=parts, waiting=waiting, damaged=damaged)


def list_files(store: Store, directory: str) -> dict[str, Entry]:
    """Return what lies in an output and in its partition directories, by name."""
    found, level = dict[str, Entry](), [directory]
    while level:
        entries = [entry for listed in store.in_parallel(store.list, level) for entry in listed]
        level = [entry.path for entry in entries if _is_partition(entry)]
        start = len(directory.rstrip("/")) + 1
        found |= {entry.path[start:]: entry for entry in entries if not _is_partition(entry)}
    return dict(sorted(found.items()))


def _is_partition(entry: Entry) -> bool:
    return entry.is_dir and not entry.is_link and entry.name.find("=") > 0


def inspect(store: Store, directory: str, known: Iterable[Part] = ()) -> Contents:
    """Read the directory and its footers, except those of the known parts that have not changed."""
    if (itself := store.stat(directory)) and not itself.is_dir:
        raise DungeonBatchError(f"{directory} is a file, and an output is a directory. Name another path.")
    entries = list_files(store, directory)
    contents = Contents(journal=read_journal(store, entries.get(names.JOURNAL)))
    candidates = []
    for name, entry in entries.items():
        regular = not (entry.is_dir or entry.is_special)
        if names.MARKER.fullmatch(name) or names.DRAFT.fullmatch(name) or (name == names.JOURNAL and regular):
            contents.leftovers.append(name)
        elif name == names.SUCCESS and regular and not entry.size:
            contents = replace(contents, success=True)
        elif regular and (entry.name == names.SEAL or names.PART.fullmatch(entry.name)):
            candidates.append(name)
        elif regular and names.WAITING.fullmatch(name):
            contents.leftovers.append(name)
            candidates.append(name)
        elif not entry.name.startswith("."):  # readers skip dot files, such as a file manager leaves
            contents.foreign.append(name)

    unchanged, schemas = {part.entry: part for part in known}, dict[object, Schema]()

    def read(name: str) -> Part | SealFile | DungeonBatchError | bool:
        return unchanged.get(entries[name]) or _read_or_error(store, name, entries[name], schemas)

    for name, found in zip(candidates, store.in_parallel(read, candidates), strict=True):
        if isinstance(found, Part):
            (contents.parts if found.name == name else contents.waiting)[found.name] = found
        elif isinstance(found, SealFile) and not contents.seal:
            contents = replace(contents, seal_file=found)
        elif isinstance(found, DungeonBatchError):
            contents.damaged[name] = str(found)
        elif found and names.WAITING.fullmatch(name):
            contents.damaged[name] = f"{entries[name].path} has no receipt of its name."
        elif found:
            contents.foreign.append(name)
    for name in [name for name in contents.damaged if base_name(name) == names.SEAL]:
        if not (contents.parts and _begins_as_parquet(store, entries[name])):  # it may be somebody's own
            del contents.damaged[name]
            contents.foreign.append(name)
    contents = _with_ids(_after_swap(contents))
    sealed = contents.vouched
    altered = [
        part for name, part in contents.parts.items() if sealed.get(name, "") not in ("", part.footer_digest)
    ]
    return (
        contents.with_altered(altered, "its footer is not the one that was sealed") if altered else contents
    )


def _read_or_error(
    store: Store, name: str, entry: Entry, schemas: dict[object, Schema]
) -> Part | SealFile | DungeonBatchError | bool:
    """Return the file, or why it is damaged. True means that it is not ours, and False that it has just gone."""
    try:
        return read_own_file(store, name, entry, schemas) or True
    except DungeonBatchError as error:
        if (now := store.stat(entry.path)) is None and entry.version:
            return False
        if now and (now.size, now.version) != (entry.size, entry.version):
            return _read_or_error(store, name, now, schemas)
        if isinstance(error, DamagedFileError | UnsupportedFileError):  # damage can look like either
            return error
        raise


def read_own_file(
    store: Store, name: str, entry: Entry, schemas: dict[object, Schema]
) -> Part | SealFile | None:
    """Return the part or the seal, or None if the file is not ours. Files of one schema share it through `schemas`."""
    footer = read_footer(store, entry.path, entry.size)
    key_values = footer.key_values
    record = receipts.decode(key_values, entry.path)
    if isinstance(record, Seal) and record.annex:
        record = receipts.decode(receipts.read_annex(store, entry.path, entry.size, record.annex), entry.path)
    # A record of another name came along when someone copied or rewrote a part.
    if record is None or name not in (record.name, names.waiting(record.name)):
        return None
    key = key_values.get(metadata.ARROW), record.int96
    if key not in schemas:
        with decoding(store, entry.path):
            schemas[key] = Schema(metadata.stored_schema(key_values), frozenset(record.int96))
    if isinstance(record, Seal):
        return SealFile(entry, record, schemas[key])
    return Part(entry, record, schemas[key], xxhash.xxh3_64_hexdigest(footer.thrift))


def read_journal(store: Store, entry: Entry | None) -> Journal | None:
    """Return the journal, or None if there is none or it is damaged."""
    if entry is None or entry.is_dir or entry.is_special:
        return None
    try:
        return msgspec.json.decode(store.read(entry.path, 0, entry.size), type=Journal)
    except (DungeonBatchError, msgspec.DecodeError) as error:
        if (now := store.stat(entry.path)) != entry:  # a run has replaced it since it was listed
            return read_journal(store, now)
        if isinstance(error, DungeonBatchError):
            raise
        return None


def _begins_as_parquet(store: Store, entry: Entry) -> bool:
    with suppress(DungeonBatchError):
        return MAGIC.startswith(store.read(entry.path, 0, min(entry.size, len(MAGIC))))
    return False


def _after_swap(contents: Contents) -> Contents:
    if not (contents.journal and contents.journal.swapping):
        return contents
    retired = set(contents.journal.retired)
    parts = {name: part for name, part in contents.parts.items() if name not in retired} | contents.waiting
    return replace(contents, parts=dict(sorted(parts.items())), waiting={}, seal_file=None, success=False)


def _with_ids(contents: Contents) -> Contents:
    """Give ids to the inputs of formats 1 and 2, which knew a file by its path, size and version."""
    moves = {move.source: move.path for move in (contents.manifest.moved if contents.manifest else ())}
    parts = {name: _part_with_id(part, moves) for name, part in contents.parts.items()}

    def identified(inputs: Iterable[Input]) -> tuple[Input, ...]:
        return tuple(each if each.id else Input.of(each, receipts.hash_of(each.source)) for each in inputs)

    journal, file = contents.journal, contents.seal_file
    if journal:
        journal = msgspec.structs.replace(journal, inputs=identified(journal.inputs))
    if file:
        file = replace(file, seal=msgspec.structs.replace(file.seal, inputs=identified(file.seal.inputs)))
    return replace(contents, parts=parts, journal=journal, seal_file=file)


def _part_with_id(part: Part, moves: Mapping[Source, str]) -> Part:
    if not isinstance(part.receipt, SolveReceipt) or part.receipt.format >= 3:
        return part
    (segment,) = part.receipt.segments
    source = msgspec.structs.replace(segment.source, path=moves.get(segment.source, segment.source.path))
    segment = msgspec.structs.replace(segment, input=receipts.hash_of(source))
    return replace(part, receipt=msgspec.structs.replace(part.receipt, segments=(segment,)))


def moves_still_needed(contents: Contents, parts: Iterable[Part]) -> tuple[Move, ...]:
    """Return the moves of format 2 by which some of these parts get their input's id."""
    moved = contents.manifest.moved if contents.manifest else ()
    named = {segment.source for part in parts for segment in part.receipt.segments} if moved else set()
    return tuple(move for move in moved if move.source in named)


class Coverage:
    """The rows of each input that some parts hold, as spans that do not overlap."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._spans: dict[str, list[Span]] = defaultdict(list)
        for span in spans:
            self.add([span])

    def add(self, spans: Sequence[Span]) -> bool:
        """Add all the spans and return True, or add none if one of their rows is covered already."""
        if any(map(self.overlaps, spans)):
            return False
        for span in spans:
            insort(self._spans[span.input], span)
        return True

    def overlaps(self, span: Span) -> bool:
        own = self._spans.get(span.input, [])
        before = bisect_left(own, (span.input, span.first_row + span.rows))
        return before > 0 and own[before - 1].first_row + own[before - 1].rows > span.first_row

    def rows(self, input: str) -> int:
        return sum(span.rows for span in self._spans.get(input, ()))

    def gaps(self, input: str, total: int) -> Iterator[range]:
        """Yield the rows below `total` that are not covered."""
        at = 0
        for _, first, rows in [*self._spans.get(input, ()), Span(input, total, 0)]:
            if first > at:
                yield range(at, first)
            at = first + rows
