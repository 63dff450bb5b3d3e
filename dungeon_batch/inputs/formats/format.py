"""The interface of a file format: describe a file, and yield the batches of a piece of it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import pyarrow as pa

from dungeon_batch.engine.parquet.reader import Reader
from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.digests import StretchDigest
from dungeon_batch.engine.storage.store import Entry, Store
from dungeon_batch.outputs.receipts import Scan, Source

if TYPE_CHECKING:
    import pyarrow.compute as pc

T = TypeVar("T")

REVISION = 2  # of the readers, as a Scan records it
MOST_BLOCKS = 512  # of a file that has no footer, since each of its receipts lists them all


class Block(NamedTuple):
    """Rows that can be read without those before them, such as a row group. A file is cut only between blocks."""

    rows: int
    size: int  # the bytes of work that it is


class Numbering(NamedTuple):
    """A column that a file implies and does not store: `start + step * row`."""

    name: str
    start: int
    step: int


@dataclass(frozen=True, slots=True)
class Outline:
    """What planning needs to know of a file."""

    schema: Schema
    blocks: tuple[Block, ...]
    numbering: Numbering | None = None
    notes: int = 0  # a digest of the metadata that its part inherits


@dataclass(frozen=True, slots=True)
class Implied:
    """What a file's rows get beside what it stores."""

    constants: tuple[tuple[str, str | None], ...]  # from hive directories, and the file's own path
    numbering: Numbering | None
    renamed: tuple[tuple[str, str], ...] = ()  # a column's name in the job, and in this file


@dataclass(frozen=True, slots=True)
class Piece:
    """Consecutive blocks of a file."""

    source: Source
    implied: Implied
    blocks: range
    first_row: int
    rows: int
    size: int


@dataclass(frozen=True, slots=True)
class Request:
    """Which columns to read."""

    names: Collection[str]
    dungeons: str | None = None  # a column that may come in a narrower type than the file's
    copied: Collection[str] = ()  # read only so that damage is found; their values need not be exact
    reader: Reader | None = None  # of a Parquet file, if the part copies from one that is open
    digest: StretchDigest | None = None  # to be offered the bytes that are read anyway


class Condition(NamedTuple):
    """A filter on the rows of one file."""

    expression: "pc.Expression"
    schema: pa.Schema  # of the columns that it names
    known: "pc.Expression"  # holds for every row of the file


@dataclass(frozen=True, slots=True)
class Hints:
    """The options that decide how a file with no footer is understood."""

    header: str = "auto"
    column: str | None = None

    @staticmethod
    def of(scan: Scan) -> "Hints":
        return Hints(scan.header, scan.column)

    def scan(self, schema: pa.Schema, blocks: Sequence[int], size: int) -> Scan:
        return Scan(
            schema.serialize().to_pybytes(), tuple(blocks), size, self.header, self.column, revision=REVISION
        )


def block_size(size: int) -> int:
    """For a file of `size` bytes that can be cut anywhere. Receipts number blocks by it, so it never changes."""
    return max(-(-size // MOST_BLOCKS), min(size // 32, 2**22), 2**16)


def scan_of(piece: Piece) -> Scan:
    assert piece.source.scan
    return piece.source.scan


def schema_of(scan: Scan) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(scan.schema))


@dataclass(frozen=True, slots=True)
class FirstPass(Generic[T]):
    """How a file with no footer is described: workers survey stretches of it, and the client joins the results."""

    stretches: Callable[[Store, Entry], Sequence[range]]  # of bytes
    survey: Callable[[Store, Entry, Hints, range], T]
    join: Callable[[Entry, Hints, Sequence[T]], Scan]


def in_one_stretch(scan: Callable[[Store, Entry, Hints], Scan]) -> FirstPass[Scan]:
    """The first pass of a format that can only be read from its start."""
    return FirstPass(
        stretches=lambda _, entry: [range(entry.size)],
        survey=lambda store, entry, hints, _: scan(store, entry, hints),
        join=lambda _entry, _hints, scans: scans[0],
    )


@dataclass(frozen=True, slots=True)
class Format:
    """The functions raise DamagedFileError for bytes that they cannot read."""

    describe: Callable[[Store, Entry], Outline] | FirstPass[Any]
    batches: Callable[[Store, Piece, Request], Iterator[pa.RecordBatch]]  # a few megabytes each
    open_parquet: Callable[[Store, Source], Reader] | None = None  # for a part to copy column chunks from
    matching_blocks: Callable[[Store, Source, Condition], Collection[int]] | None = None  # by statistics


def format_named(name: str) -> Format:
    format: Format = import_module(f"{__package__}.{name}").FORMAT
    return format
