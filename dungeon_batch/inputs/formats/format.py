"""The interface of a file format: describe a file, and yield the batches of a piece of it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from dungeon_batch.engine import buffers
from dungeon_batch.engine.parquet.reader import Reader
from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.failures import LFS_POINTER, lfs_pointer
from dungeon_batch.engine.storage.store import Store
from dungeon_batch.engine.storage.versions import StretchDigest
from dungeon_batch.file_formats import MAGIC_BYTES, compression_of
from dungeon_batch.outputs.receipts import Scan, Source

if TYPE_CHECKING:
    import pyarrow.compute as pc

T = TypeVar("T")

REVISION = 2  # raise it when a reader's results change, so that stored scans are not reused
MOST_BLOCKS = 512  # in a file with no footer; few, since each of the file's receipts lists them all


@dataclass(frozen=True)
class RawFile:
    """An input file as stored bytes. A format's functions read from this."""

    store: Store
    path: str
    size: int

    def read(self, start: int, most: int) -> bytes:
        return self.store.read(self.path, start, min(most, self.size - start))

    @cached_property
    def codec(self) -> str | None:
        """The codec that the whole file is compressed with, if any. A Git LFS pointer is refused."""
        head = self.read(0, MAGIC_BYTES)
        if head.startswith(LFS_POINTER):
            raise lfs_pointer(self.path)
        return compression_of(head)


class Block(NamedTuple):
    """Rows that can be read on their own, such as a row group. Files are split only between blocks."""

    rows: int
    size: int  # in bytes, as an estimate of the work


class Numbering(NamedTuple):
    """A column that is computed, not stored: `start + step * row`."""

    name: str
    start: int
    step: int

    def column(self, first_row: int, rows: int) -> pa.Array:
        return buffers.from_numbers(self.start + self.step * np.arange(first_row, first_row + rows))


@dataclass(frozen=True, slots=True)
class Outline:
    """A file's schema and blocks, as its format reports them."""

    schema: Schema
    blocks: tuple[Block, ...]
    numbering: Numbering | None = None
    metadata_digest: int = 0  # of the metadata that the part inherits from the file


@dataclass(frozen=True, slots=True)
class Implied:
    """How a job's view of a file differs from what the file stores: added columns, and renamed ones."""

    constants: tuple[tuple[str, str | None], ...]  # from hive directories, and the file's own path
    numbering: Numbering | None
    renamed: tuple[tuple[str, str], ...] = ()  # a column's name in the job, and in this file


@dataclass(frozen=True, slots=True)
class Piece:
    """Consecutive blocks of a file: the unit that a task reads."""

    source: Source
    implied: Implied
    blocks: range
    first_row: int
    rows: int
    size: int

    @property
    def scan(self) -> Scan:
        """The scan of a file that has no footer."""
        assert self.source.scan
        return self.source.scan


@dataclass(frozen=True, slots=True)
class Request:
    """Which columns to read."""

    names: Collection[str]
    dungeons: str | None = None  # the dungeon column, which may be returned in a narrower type
    copied: Collection[str] = ()  # columns that are copied undecoded, and read only to detect damage
    reader: Reader | None = None  # an open Parquet reader to reuse
    digest: StretchDigest | None = None  # receives the bytes as they are read, to save a second read


class Condition(NamedTuple):
    """A filter on the rows of one file."""

    expression: "pc.Expression"
    schema: pa.Schema  # of the columns that it names
    known: "pc.Expression"  # true of every row of the file


@dataclass(frozen=True, slots=True)
class Hints:
    """The user's options that affect how a file with no footer is parsed."""

    header: str = "auto"
    column: str | None = None

    @staticmethod
    def of(scan: Scan) -> "Hints":
        """Return the options that a file was scanned with."""
        return Hints(scan.header, scan.column)

    def scan(self, schema: pa.Schema, blocks: Sequence[int], size: int) -> Scan:
        """Return the scan of a file, given the rows in each block and the bytes of all the rows."""
        stored = schema.serialize().to_pybytes()
        return Scan(stored, tuple(blocks), size, self.header, self.column, revision=REVISION)


def block_size(size: int) -> int:
    """Return the bytes per block of a file that can be split anywhere. Stored receipts depend on this formula."""
    return max(-(-size // MOST_BLOCKS), min(size // 32, 2**22), 2**16)


def schema_of(scan: Scan) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(scan.schema))


@dataclass(frozen=True, slots=True)
class FirstPass(Generic[T]):
    """How to describe a file with no footer: workers survey byte ranges of it, and the client joins the surveys."""

    byte_ranges: Callable[[RawFile], Sequence[range]]
    survey: Callable[[RawFile, Hints, range], T]
    join: Callable[[RawFile, Hints, Sequence[T]], Scan]


def sequential_pass(scan: Callable[[RawFile, Hints], Scan]) -> FirstPass[Scan]:
    """Return the first pass of a format that can only be read from its start, given its `scan` function."""
    return FirstPass(
        byte_ranges=lambda file: [range(file.size)],
        survey=lambda file, hints, _span: scan(file, hints),
        join=lambda _file, _hints, scans: scans[0],
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class Format:
    """What a format's module exports as `FORMAT`. The functions raise DamagedFileError for unreadable bytes."""

    # A format has one of these two: its footer gives a file's outline, or the file must be read once.
    outline: Callable[[RawFile], Outline] | None = None
    first_pass: FirstPass[Any] | None = None
    batches: Callable[[RawFile, Piece, Request], Iterator[pa.RecordBatch]]  # a few megabytes each
    # Makes the types in a job's scans (by path) agree with each other, and with the scans of files that are gone.
    unify: Callable[[Mapping[str, Scan], Sequence[Scan]], Mapping[str, Scan]] | None = None
    open_parquet: Callable[[Store, Source], Reader] | None = None  # for a part to copy column chunks from
    matching_blocks: Callable[[Store, Source, Condition], Collection[int]] | None = None  # by statistics
    is_text: bool = False  # the file can be searched for grids as raw text
    may_be_prose: bool = False  # any text reads as rows, so a lone number is no sign of a dungeon


def format_named(name: str) -> Format:
    """Return the `FORMAT` of the module of this name in this folder, which is imported on first use."""
    format: Format = import_module(f"{__package__}.{name}").FORMAT
    return format
