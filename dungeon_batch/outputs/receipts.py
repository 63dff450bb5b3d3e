"""The records that parts and seals hold about themselves. They are the stored format: add, never change."""

from collections.abc import Mapping
from contextlib import closing
from functools import cache
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

import cramjam
import msgspec
import xxhash

from dungeon_batch.engine.parquet.writer import Sink, Writer
from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.failures import damaged
from dungeon_batch.engine.storage.paths import base_name
from dungeon_batch.engine.storage.store import Entry, Store
from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.grids.layout import Layout
from dungeon_batch.outputs.names import SEAL, Keys
from dungeon_batch.settings import GenerateSettings, Settings, SolveSettings

FORMAT = 3
KEY = b"dungeon_batch"
EXAMPLES = 5  # the rejects that a segment lists
RECIPE = ""  # stands for an input's id in a generated output
_MOST_IN_FOOTER = 2**20  # bytes; every reader of the output parses the seal's footer

S = TypeVar("S", bound=Settings, covariant=True)


class Scan(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a first pass learnt of a file that has no footer, so that no later run need read it for that."""

    schema: bytes  # in Arrow's IPC form
    blocks: tuple[int, ...]  # the rows of each; a few hundred at most, since every receipt repeats them
    size: int  # the bytes of work; for a compressed file, more than its stored size
    header: str = "auto"  # this and the next are the options that the file was read with
    column: str | None = None
    bracketed: bool = False  # the reader puts every grid in brackets, so none has a header left
    revision: int = 1  # of the readers; a scan by earlier ones is not reused
    backslashes: bool = False  # a CSV file escapes quotes with them
    json_types: bytes = b""  # what a JSON file's own values were, before its schema was widened to fit others


class Source(msgspec.Struct, frozen=True, omit_defaults=True):
    """A file as a listing showed it, and how it is read."""

    path: str
    size: int
    version: str  # the modification time in nanoseconds, or the ETag
    rows: int
    keys: Keys = ()
    format: str = "parquet"
    scan: Scan | None = None
    stamp: str = ""  # as `Entry.stamp`; formats 1 and 2 have none

    @property
    def entry(self) -> Entry:
        return Entry(self.path, self.size, self.version, False, stamp=self.stamp)


class Input(Source, frozen=True, omit_defaults=True):
    """A file whose results an output holds, where it was last seen."""

    id: str = ""  # stays the same when the file is touched or renamed
    digest: str = ""  # of its bytes; empty until all its rows are solved, and in formats 1 and 2
    archived: bool = False  # a run has kept its results although the file was gone

    @classmethod
    def of(cls, source: Source, id: str, digest: str = "") -> Self:
        return cls(**{name: getattr(source, name) for name in Source.__struct_fields__}, id=id, digest=digest)

    @property
    def source(self) -> Source:
        return Source(*msgspec.structs.astuple(self)[: len(Source.__struct_fields__)])


class Span(NamedTuple):
    """Consecutive rows of one input, or consecutive ids."""

    input: str
    first_row: int
    rows: int


class Segment(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The rows that a part has from one input."""

    input: str = ""  # the id
    source: Source  # as it was when the part was made
    layout: Layout
    start: int  # the first block
    stop: int
    first_row: int  # within the input
    rows: int
    cells: int  # of the dungeons that were not rejected
    errors: dict[str, int] = {}
    examples: tuple[tuple[int, str], ...] = ()  # the first rejects: row of the input, and code
    explanations: tuple[str, ...] = ()  # of the examples, where there is more to say than the code does
    input_digest: str = ""  # those of an input's segments add up to the digest of its bytes
    samples: dict[str, bytes] | None = None  # hashes of a few rows, by column; see `job/receipt_builder.py`
    carried: bool = False  # made from an older part, so it may lack some of the input's columns

    @property
    def span(self) -> Span:
        return Span(self.input, self.first_row, self.rows)


class Record(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    format: int
    name: str
    package: str
    int96: tuple[str, ...]  # the columns that are stored as INT96


class _Receipt(Record, frozen=True, omit_defaults=True, kw_only=True):
    rows: int
    cells: int
    errors: dict[str, int]
    attempts: int  # dungeons drawn, including those that were thrown away
    digest: str  # XXH3-64 of the bytes before the footer
    writer: str  # "copy" or "encode"
    writer_reason: str  # why not "copy"
    worker: str
    started: float  # seconds since 1970
    read_seconds: float
    solve_seconds: float
    write_seconds: float

    @property
    def seconds(self) -> float:
        return self.read_seconds + self.solve_seconds + self.write_seconds


class SolveReceipt(_Receipt, frozen=True, omit_defaults=True, kw_only=True):
    settings: SolveSettings
    segments: tuple[Segment, ...] = ()  # in the order of their rows

    @property
    def spans(self) -> list[Span]:
        return [segment.span for segment in self.segments]

    def holds_dungeons(self, segment: Segment) -> bool:
        """Whether the part has every column that the segment's dungeons are decoded from."""
        return all(map(self.settings.keeps, segment.layout.columns))


class GenerateReceipt(_Receipt, frozen=True, omit_defaults=True, kw_only=True):
    settings: GenerateSettings
    start: int  # the first id
    stop: int
    generator_check: str = ""  # digests of the first grids that the user's function gave
    generator_source: str = ""  # a digest of that function's code

    @property
    def segments(self) -> tuple[Segment, ...]:
        return ()

    @property
    def spans(self) -> list[Span]:
        return [Span(RECIPE, self.start, self.rows)]


Receipt: TypeAlias = SolveReceipt | GenerateReceipt


class Skipped(msgspec.Struct, frozen=True):
    path: str
    reason: str


class Move(msgspec.Struct, frozen=True):
    """How format 2 recorded that an input was no longer where its parts say."""

    source: Source
    path: str


class Annex(msgspec.Struct, frozen=True):
    """The bytes of a large seal that hold its lists."""

    start: int
    size: int
    digest: str


class Seal(Record, Generic[S], frozen=True, omit_defaults=True, kw_only=True):
    settings: S
    inputs: tuple[Input, ...]
    parts: dict[str, int]  # name to rows
    skipped: tuple[Skipped, ...]
    footers: dict[str, str] = {}  # a part's name to the XXH3-64 of its footer; empty in format 1
    moved: tuple[Move, ...] = ()
    generator_source: str = ""  # a digest of the user's function, when it was last known to give every part
    sealed_at: float = 0.0  # seconds since 1970
    annex: Annex | None = None


class Removal(msgspec.Struct, frozen=True):
    """Results that a run removes or replaces."""

    source: str | None  # None for generated rows and for damaged parts
    parts: tuple[str, ...]
    rows: int | None  # None for damaged parts
    reason: str


class Journal(msgspec.Struct, frozen=True, omit_defaults=True):
    """The manifest of an unfinished output: the run's plan, and the last seal's lists. Sealing removes it."""

    rows_planned: int
    inputs: tuple[Input, ...] = msgspec.field(default=(), name="archived")
    footers: dict[str, str] = {}  # of the parts that a seal has vouched for
    moved: tuple[Move, ...] = ()
    generator_source: str = ""
    seed: int | None = None
    retired: tuple[str, ...] = ()  # the seal and the parts that go once their successors all exist
    swapping: bool = False  # the successors all exist, so whichever run comes next finishes the swap
    removals: tuple[Removal, ...] = ()  # what the swap removes


class _Version(msgspec.Struct):
    format: int


class _Head(msgspec.Struct):
    name: str
    settings: dict[str, Any]


def encode(record: Record) -> dict[bytes, bytes]:
    return {KEY: msgspec.json.encode(record)}


def decode(key_values: Mapping[bytes, bytes], path: str) -> Receipt | Seal[Settings] | None:
    """Return the record in a footer, or None if it has none of ours."""
    stored = key_values.get(KEY, b"")
    try:
        if msgspec.json.decode(stored, type=_Version).format > FORMAT:
            raise DungeonBatchError(
                f"{path} was written by a newer dungeon-batch. Upgrade this one to read it."
            )
        head = msgspec.json.decode(stored, type=_Head)
        generated = "recipe" in head.settings
        kind: Any = GenerateReceipt if generated else SolveReceipt
        if base_name(head.name) == SEAL:
            kind = Seal[GenerateSettings] if generated else Seal[SolveSettings]
        record: Receipt | Seal[Settings] = msgspec.json.decode(stored, type=kind)
        if isinstance(record, SolveReceipt) and record.format < 3:  # it has its one segment's fields
            return msgspec.structs.replace(record, segments=(msgspec.json.decode(stored, type=Segment),))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return record


def hash_of(*values: object) -> str:
    """Return 16 hex digits that depend on the values alone, in whichever process they are."""
    return xxhash.xxh3_64_hexdigest(msgspec.json.encode(list(map(_with_own_defaults, values))))


def _with_own_defaults(value: object) -> object:
    """Return a struct whose default texts are the very default objects.

    msgspec omits a default only by identity, and pickling makes a copy, which would change the hash.
    """
    if not isinstance(value, msgspec.Struct):
        return value
    values = {name: _with_own_defaults(getattr(value, name)) for name in value.__struct_fields__}
    defaults = {name: text for name, text in _text_defaults(type(value)).items() if values[name] == text}
    return msgspec.structs.replace(value, **(values | defaults))


@cache
def _text_defaults(kind: type[msgspec.Struct]) -> dict[str, str]:
    return {
        field.name: field.default for field in msgspec.structs.fields(kind) if isinstance(field.default, str)
    }


def write_seal(sink: Sink, seal: Seal[Settings], schema: Schema) -> None:
    """Write a seal, as a Parquet file of no rows.

    Its lists grow with the job, and Parquet's readers refuse a footer past 100 MB. So long lists lie compressed
    before the footer, where no reader of an empty file looks.
    """
    with closing(Writer(sink, schema, {})) as writer:
        writer.end_data()
        key_values = encode(seal)
        if len(key_values[KEY]) > _MOST_IN_FOOTER:
            packed = bytes(cramjam.zstd.compress(key_values[KEY], level=1))
            annex = Annex(sink.tell(), len(packed), xxhash.xxh3_64_hexdigest(packed))
            sink.write(packed)
            key_values = encode(
                msgspec.structs.replace(
                    seal, inputs=(), parts={}, skipped=(), footers={}, moved=(), annex=annex
                )
            )
        writer.write_footer(key_values)


def read_annex(store: Store, path: str, size: int, annex: Annex) -> Mapping[bytes, bytes]:
    """Return the whole record of a large seal, as the footer would have held it."""
    inside = 0 <= annex.start <= annex.start + annex.size <= size
    packed = store.read(path, annex.start, annex.size) if inside else b""
    if xxhash.xxh3_64_hexdigest(packed) != annex.digest:
        raise damaged(path, "its list of parts does not match its digest")
    return {KEY: bytes(cramjam.zstd.decompress(packed))}
