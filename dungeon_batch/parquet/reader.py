"""Stream an input file's rows in batches of bounded size."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dungeon_batch.errors import DungeonBatchError, quoted
from dungeon_batch.grids import buffers
from dungeon_batch.outputs.receipts import Source
from dungeon_batch.parquet import direct, metadata
from dungeon_batch.parquet.footer import Footer, damaged, decoding, read_footer
from dungeon_batch.parquet.pages import Chunk, Unusual, expect
from dungeon_batch.schemas import Schema
from dungeon_batch.stores.store import Store, is_url

BATCH_BYTES = 2**22
DIRECT_FROM_BYTES = 2**17  # a smaller chunk does not repay the Python around each page
_REMOTE_READ, _LOCAL_READ = 2**23, 2**16
_JULIAN_DAY_0 = -2_440_588 * 86_400 * 10**6  # in microseconds; pyarrow cannot write earlier times
_MOST_ROWS, _PROBE_ROWS = 2**16, 16


@dataclass(frozen=True, slots=True)
class Description:
    """The columns that a file yields: those it stores, then its hive keys and its named range index."""

    schema: Schema
    leaves: dict[str, list[int]]  # the Parquet columns of each stored column
    keys: dict[str, str | None]
    index: tuple[str, int, int] | None


def _open(file: pa.NativeFile, footer: Footer, **options: object) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    reader.open(file, metadata=footer.metadata, arrow_extensions_enabled=True, **options)
    return reader


def describe(footer: Footer, source: Source) -> Description:
    reader = _open(pa.BufferReader(b""), footer)
    schema, leaves, int96 = reader.schema_arrow, dict[str, list[int]](), set()
    for leaf, (name, *_) in enumerate(reader.column_paths):
        leaves.setdefault(name, []).append(leaf)
        if footer.metadata.schema.column(leaf).physical_type == "INT96":
            int96.add(name)
    taken = {name.lower() for name in leaves}
    keys = {key: value for key, value in source.keys if key.lower() not in taken}
    for key in keys:
        schema = schema.append(pa.field(key, pa.string()))
    index = metadata.named_range_index(schema, source.rows)
    if index and index[0].lower() in map(str.lower, schema.names):
        index = None
    if index:
        schema = schema.append(pa.field(index[0], pa.int64()))
    return Description(Schema(schema, frozenset(int96)), leaves, keys, index)


@lru_cache(8)
def _described(store: Store, source: Source) -> tuple[Footer, Description]:
    """Cached, so that a file cut into many partitions does not pay for its whole footer in each."""
    footer = read_footer(store, source.path, source.size)
    with decoding(store, source.path):
        return footer, describe(footer, source)


def state_of(store: Store, source: Source) -> Literal["the same", "changed", "gone"]:
    if (entry := store.stat(source.path)) is None:
        return "gone"
    return "the same" if (entry.size, entry.version) == (source.size, source.version) else "changed"


class Reader:
    """One input file. Entering and leaving both check that it is still the file that was planned."""

    def __init__(self, store: Store, source: Source) -> None:
        self.store, self.source = store, source
        self.int96_unit = "ns"

    def __enter__(self) -> Self:
        self._check_unchanged()
        try:
            self.footer, self.description = _described(self.store, self.source)
        except DungeonBatchError:
            self._check_unchanged()  # a file that is being replaced looks damaged
            raise
        self.file = self.store.open(self.source.path, self.source.size)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.file.close()
        if kind is None or issubclass(kind, DungeonBatchError):
            self._check_unchanged()

    def _check_unchanged(self) -> None:
        if state_of(self.store, self.source) != "the same":
            raise DungeonBatchError(
                f"{self.source.path} has changed or gone since the job was planned, or this worker sees another "
                "file there. Run the command again once the file is complete."
            )

    def read_bytes(self, start: int, count: int) -> bytes:
        with decoding(self.store, self.source.path):
            data: bytes = self.file.read_at(count, start)
        if len(data) != count:
            raise damaged(self.source.path, "a column chunk ends early")
        return data

    def batches(
        self, group: int, first_row: int, names: Collection[str], dungeons: str | None = None
    ) -> Iterator[pa.RecordBatch]:
        """The named columns of a row group, whose first row has the number `first_row` in the file.

        The column `dungeons` may come in a narrower type than the file's, if that is faster.
        """
        done = 0
        for batch in self._fastest(group, names, dungeons):
            yield self._with_derived(batch, first_row + done, names)
            done += len(batch)
        if done != (stated := self.footer.metadata.row_group(group).num_rows):
            raise damaged(
                self.source.path, f"row group {group} has {done} rows, where its footer says {stated}"
            )

    def _fastest(self, group: int, names: Collection[str], dungeons: str | None) -> Iterator[pa.RecordBatch]:
        given = 0
        with suppress(Unusual):
            for batch in self._direct(group, names, dungeons or ""):
                yield batch
                given += len(batch)
            return
        for batch in self._stored(group, names, self.int96_unit):  # from where the direct reader gave up
            if given < len(batch):
                yield batch[given:]
            given = max(given - len(batch), 0)

    def _direct(self, group: int, names: Collection[str], dungeons: str) -> Iterator[pa.RecordBatch]:
        leaves, stated = self.description.leaves.get(dungeons, []), self.footer.metadata.row_group(group)
        expect(len(leaves) == 1 and stated.column(leaves[0]).total_uncompressed_size >= DIRECT_FROM_BYTES)
        least_read = _REMOTE_READ if is_url(self.source.path) else _LOCAL_READ
        chunk = Chunk(
            self.read_bytes,
            least_read,
            stated.column(leaves[0]),
            self.footer.metadata.schema.column(leaves[0]),
        )
        others, rest = self._stored(group, set(names) - {dungeons}, self.int96_unit), pa.record_batch([])
        for column in direct.read(chunk, self.description.schema.arrow.field(dungeons).type, BATCH_BYTES):
            while len(column):
                if not len(rest := rest if len(rest) else next(others, rest)):
                    raise damaged(self.source.path, f"row group {group} has more dungeons than rows")
                count = min(len(rest), len(column))
                yield rest[:count].append_column(dungeons, column[:count])
                rest, column = rest[count:], column[count:]

    def _stored(self, group: int, names: Collection[str], int96_unit: str) -> Iterator[pa.RecordBatch]:
        leaves = [leaf for name, own in self.description.leaves.items() if name in names for leaf in own]
        with decoding(self.store, self.source.path):
            stated = self.footer.metadata.row_group(group)
            if stated.num_rows == 0:
                return
            chunks = [stated.column(leaf) for leaf in leaves]
            row_bytes = (
                sum(max(8 * c.num_values, c.total_uncompressed_size) for c in chunks) / stated.num_rows
            )
            reader = _open(
                self.file,
                self.footer,
                pre_buffer=False,  # with it, or with no buffer size, whole column chunks are held
                buffer_size=_REMOTE_READ if is_url(self.source.path) else _LOCAL_READ,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=int96_unit,
            )
            # A dictionary can hide how large the values are, so batches start small and then go by what they hold.
            hidden = any(c.has_dictionary_page and c.physical_type == "BYTE_ARRAY" for c in chunks)
            rows = _rows_for(row_bytes, _PROBE_ROWS if hidden else _MOST_ROWS)
            for batch in reader.iter_batches(rows, [group], leaves, use_threads=False):
                yield batch
                if len(batch) == rows:
                    rows = _rows_for(
                        max(row_bytes, _decoded_bytes(batch) / rows), min(rows * 256, _MOST_ROWS)
                    )
                    reader.set_batch_size(rows)

    def _with_derived(self, batch: pa.RecordBatch, first_row: int, names: Collection[str]) -> pa.RecordBatch:
        for key, value in self.description.keys.items():
            if key in names:
                column = (
                    pa.nulls(len(batch), pa.string())
                    if value is None
                    else buffers.repeated(value, len(batch))
                )
                batch = batch.append_column(key, column)
        if self.description.index and self.description.index[0] in names:
            name, start, step = self.description.index
            batch = batch.append_column(
                name, buffers.from_numbers(start + step * (first_row + np.arange(len(batch))))
            )
        return batch

    def fit_int96(self, groups: range, names: Collection[str]) -> None:
        """Choose a unit in which these columns' INT96 values are exact.

        pyarrow reads years outside 1677 to 2262 wrongly in nanoseconds, and drops digits in microseconds.
        """
        names = self.description.schema.int96.intersection(names)
        far = lossy = False
        for group in groups if names else ():
            for unit in ("us", "ns"):
                for batch in self._stored(group, names, unit):
                    for ticks in (t for column in batch.columns for t in _timestamps(column)):
                        far |= unit == "us" and bool((np.abs(ticks) > (2**63 - 1) // 1000).any())
                        lossy |= unit == "us" and bool((ticks < _JULIAN_DAY_0).any())
                        # A far-off value wraps by a multiple of 2^64, which keeps it a multiple of 8.
                        lossy |= unit == "ns" and bool((ticks % (8 if far else 1000)).any())
        if far and lossy:
            raise DungeonBatchError(
                f"{quoted(sorted(names))} in {self.source.path} holds far-off times that cannot be "
                "decoded exactly. Leave it out with --drop."
            )
        self.int96_unit = "us" if far else "ns"


def _rows_for(row_bytes: float, most: int) -> int:
    rows = max(1, min(int(BATCH_BYTES / max(row_bytes, 1)), most))
    return rows if rows < 8 else rows - rows % 8  # whole vectors


def _decoded_bytes(batch: pa.RecordBatch) -> float:
    def size(column: pa.Array) -> float:
        if pa.types.is_dictionary(column.type):
            return float(column.dictionary.nbytes / max(len(column.dictionary), 1) * len(column))
        return float(column.get_total_buffer_size())

    return sum(map(size, batch.columns))


def _timestamps(column: pa.Array) -> Iterator[np.ndarray]:
    if pa.types.is_timestamp(column.type):
        yield buffers.numbers(column.drop_null().view(pa.int64()))
    elif pa.types.is_struct(column.type):
        for field in column.flatten():
            yield from _timestamps(field)
    elif pa.types.is_nested(column.type):
        yield from _timestamps(column.values)
