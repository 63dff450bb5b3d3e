"""What parts and seals say about themselves. These structures are the stored format: add, never change."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, Generic, TypeAlias, TypeVar

import msgspec
import xxhash

from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.grids.layout import Layout
from dungeon_batch.recipes.recipe import Recipe
from dungeon_batch.settings import GenerateSettings, Settings, SolveSettings
from dungeon_batch.stores.paths import base_name

FORMAT = 2
KEY = b"dungeon_batch"
SEAL = "seal.parquet"
PART_NAME = re.compile(r"part-[\w.-]*-[0-9a-f]{16}-\d{6,}\.parquet")
EXAMPLES = 5  # the rejects that a receipt lists

S = TypeVar("S", bound=Settings, covariant=True)


class Scan(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a first pass learnt of a file that has no footer, so that no later run need read it for that."""

    schema: bytes  # in Arrow's IPC form
    blocks: tuple[int, ...]  # the rows of each; a few hundred at most, since every receipt repeats them
    size: int  # the bytes of work, which for a compressed file are more than it takes
    header: str = "auto"  # this and the next are the options that the file was read with
    column: str | None = None
    bracketed: bool = False  # the reader puts every grid in brackets, so none has a header left
    revision: int = 1  # of the readers; a scan by earlier ones is not reused
    backslashes: bool = False  # a CSV file escapes quotes with them
    json_types: bytes = b""  # what a JSON file's own values were, before its schema was widened to fit others


class Source(msgspec.Struct, frozen=True, omit_defaults=True):
    """One state of an input file."""

    path: str
    size: int
    version: str  # the modification time in nanoseconds, or the ETag
    rows: int
    keys: tuple[tuple[str, str | None], ...] = ()  # from hive directories
    format: str = "parquet"
    scan: Scan | None = None

    @property
    def title(self) -> str:
        return self.path


Origin: TypeAlias = Source | Recipe  # where rows come from


class Record(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    format: int
    name: str
    package: str
    int96: tuple[str, ...]  # the columns that are stored as INT96


class _Receipt(Record, frozen=True, omit_defaults=True, kw_only=True):
    start: int  # the first block of the source, or the first id
    stop: int
    first_row: int  # within the origin
    rows: int
    cells: int  # of the dungeons that were not rejected
    errors: dict[str, int]
    examples: tuple[tuple[int, str], ...]  # the first rejects: row of the source, and code
    attempts: int  # dungeons drawn, including those that were thrown away
    digest: str  # XXH3-64 of the bytes before the footer
    writer: str  # "copy" or "encode"
    writer_reason: str  # why not "copy"
    worker: str
    started: float  # seconds since 1970
    read_seconds: float
    solve_seconds: float
    write_seconds: float
    explanations: tuple[str, ...] = ()  # of the examples, where there is more to say than the code does


class SolveReceipt(_Receipt, frozen=True, omit_defaults=True, kw_only=True):
    settings: SolveSettings
    source: Source
    layout: Layout

    @property
    def origin(self) -> Source:
        return self.source

    @property
    def holds_dungeons(self) -> bool:
        """Whether the part has every column that its dungeons are decoded from."""
        return all(map(self.settings.keeps, self.layout.columns))

    def title(self, row: int) -> str:
        return f"{base_name(self.source.path)} row {self.first_row + row}"


class GenerateReceipt(_Receipt, frozen=True, omit_defaults=True, kw_only=True):
    settings: GenerateSettings
    source: None  # this and the next are stored as null
    layout: None
    generator_check: str = ""  # shows that the user's function still gives the same grids

    @property
    def origin(self) -> Recipe:
        return self.settings.recipe

    def title(self, row: int) -> str:
        return f"id {self.first_row + row}"


Receipt: TypeAlias = SolveReceipt | GenerateReceipt


class Skipped(msgspec.Struct, frozen=True):
    path: str
    reason: str


class Move(msgspec.Struct, frozen=True):
    """An input that is no longer where its parts say."""

    source: Source  # as those parts give it
    path: str


class Annex(msgspec.Struct, frozen=True):
    """The bytes of a large seal that hold its lists."""

    start: int
    size: int
    digest: str


class Seal(Record, Generic[S], frozen=True, omit_defaults=True, kw_only=True):
    settings: S
    inputs: tuple[Source, ...]
    parts: dict[str, int]  # name to rows
    skipped: tuple[Skipped, ...]
    footers: dict[str, str] = {}  # a part's name to the XXH3-64 of its footer; empty in format 1
    moved: tuple[Move, ...] = ()
    carried: tuple[str, ...] = ()  # the parts that were made from older parts, so may lack an input's columns
    sealed_at: float = 0.0  # seconds since 1970
    annex: Annex | None = None


class Unfinished(msgspec.Struct, frozen=True):
    """Stands in for the seal from a run's first change until some run finishes, and keeps what the seal knew."""

    rows_planned: int
    archived: tuple[Source, ...]  # the files that are no longer inputs, and whose results must stay
    footers: dict[str, str]
    moved: tuple[Move, ...]
    carried: tuple[str, ...] = ()


class _Version(msgspec.Struct):
    format: int


class _Settings(msgspec.Struct):
    settings: dict[str, Any]


def origin_after(receipt: Receipt, moves: Mapping[Source, Source]) -> Origin:
    return moves.get(receipt.source, receipt.source) if isinstance(receipt, SolveReceipt) else receipt.origin


def encode(record: Record) -> dict[bytes, bytes]:
    return {KEY: msgspec.json.encode(_with_own_defaults(record))}


def decode(key_values: Mapping[bytes, bytes], path: str) -> Receipt | Seal[Settings] | None:
    """The file's own record. One with another name came along when someone copied or rewrote a part."""
    stored, name = key_values.get(KEY, b""), base_name(path)
    try:
        if msgspec.json.decode(stored, type=_Version).format > FORMAT:
            raise DungeonBatchError(
                f"{path} was written by a newer dungeon-batch. Upgrade this one to read it."
            )
        generated = "recipe" in msgspec.json.decode(stored, type=_Settings).settings
        kind: Any = GenerateReceipt if generated else SolveReceipt
        if name == SEAL:
            kind = Seal[GenerateSettings] if generated else Seal[SolveSettings]
        record: Receipt | Seal[Settings] = msgspec.json.decode(stored, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return record if record.name == name else None


def generated_part_name(settings: GenerateSettings, first_id: int) -> str:
    return f"part-dungeons-{_identity(settings, None)}-{first_id:015d}.parquet"


def solved_part_name(settings: SolveSettings, source: Source, first_block: int) -> str:
    stem = base_name(source.path).rsplit(".", 1)[0].removeprefix("part-")
    stem = re.sub(r"[^\w.-]+", "_", stem, flags=re.ASCII)
    stem = stem if len(stem) <= 80 else f"{stem[:40]}_{stem[-39:]}"  # files are numbered at either end
    return f"part-{stem}-{_identity(settings, source)}-{first_block:06d}.parquet"


def _identity(*job: object) -> str:
    return xxhash.xxh3_64_hexdigest(msgspec.json.encode(list(map(_with_own_defaults, job))))


def _with_own_defaults(value: object) -> object:
    """msgspec leaves out only the very object that is the default, and a text that was pickled is another."""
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
