"""What parts and seals say about themselves. These structures are the stored format: add, never change."""

import re
from typing import TypeVar

import msgspec
import xxhash

from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.grids.layout import Layout
from dungeon_batch.parquet.footer import Footer
from dungeon_batch.settings import Settings

FORMAT = 1
KEY = b"dungeon_batch"
PART_NAME = re.compile(r"part-[\w.-]*-[0-9a-f]{16}-\d{6,}\.parquet")


class Source(msgspec.Struct, frozen=True, omit_defaults=True):
    """One state of an input file."""

    path: str
    size: int
    version: str  # the modification time in nanoseconds, or the ETag
    rows: int
    keys: tuple[tuple[str, str | None], ...] = ()  # from hive directories


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    format: int
    name: str
    package: str
    settings: Settings
    int96: tuple[str, ...]  # the columns that are stored as INT96


class Receipt(Record, frozen=True, omit_defaults=True):
    source: Source | None
    layout: Layout | None
    start: int  # the first row group of the source, or the first id
    stop: int
    first_row: int  # within the source
    rows: int
    cells: int  # of the dungeons that were not rejected
    errors: dict[str, int]
    examples: tuple[tuple[int, str], ...]  # the first rejects: row of the source, and code
    attempts: int  # dungeons drawn, including those that --min-hp threw away
    digest: str  # XXH3-64 of the bytes before the footer
    writer: str  # "copy" or "encode"
    writer_reason: str  # why not "copy"
    worker: str
    started: float  # seconds since 1970
    read_seconds: float
    solve_seconds: float
    write_seconds: float


class Skipped(msgspec.Struct, frozen=True):
    path: str
    reason: str


class Seal(Record, frozen=True, omit_defaults=True):
    inputs: tuple[Source, ...]
    parts: dict[str, int]  # name to rows
    skipped: tuple[Skipped, ...]


class _Version(msgspec.Struct):
    format: int


R = TypeVar("R", bound=Record)


def encode(record: Record) -> dict[bytes, bytes]:
    return {KEY: msgspec.json.encode(record)}


def decode(footer: Footer, path: str, kind: type[R]) -> R | None:
    """The file's own record. One with another name came along when someone copied or rewrote a part."""
    stored = footer.key_values.get(KEY, b"")
    try:
        if msgspec.json.decode(stored, type=_Version).format > FORMAT:
            raise DungeonBatchError(
                f"{path} was written by a newer dungeon-batch. Upgrade this one to read it."
            )
        record = msgspec.json.decode(stored, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return record if record.name == path.rpartition("/")[2] else None


def part_name(settings: Settings, source: Source | None, start: int) -> str:
    identity = xxhash.xxh3_64_hexdigest(msgspec.json.encode((settings, source)))
    if source is None:
        return f"part-dungeons-{identity}-{start:015d}.parquet"
    stem = source.path.rpartition("/")[2].rsplit(".", 1)[0].removeprefix("part-")
    stem = re.sub(r"[^\w.-]+", "_", stem, flags=re.ASCII)
    stem = stem if len(stem) <= 80 else f"{stem[:40]}_{stem[-39:]}"  # files are numbered at either end
    return f"part-{stem}-{identity}-{start:06d}.parquet"
