"""Stream a Parquet file's rows in batches of bounded size."""

from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from dungeon_batch.errors import DungeonBatchError, quoted
from dungeon_batch.grids import buffers
from dungeon_batch.parquet import direct
from dungeon_batch.parquet.arrow_internals import LeafReader
from dungeon_batch.parquet.footer import Footer, damaged, decoding
from dungeon_batch.parquet.pages import Chunk, Unusual, expect
from dungeon_batch.spelling import option
from dungeon_batch.stores.store import Store

BATCH_BYTES = 2**22
DIRECT_FROM_BYTES = 2**17  # a smaller chunk does not repay the Python around each page
_JULIAN_DAY_0 = -2_440_588 * 86_400 * 10**6  # in microseconds; pyarrow cannot write earlier times
_MOST_ROWS, _PROBE_ROWS = 2**16, 16


class Reader:
    """An open Parquet file."""

    def __init__(self, store: Store, path: str, size: int, footer: Footer) -> None:
        self.path, self.footer = path, footer
        self._store, self._file = store, store.open(path, size)
        self._int96_unit = "ns"

    def close(self) -> None:
        self._file.close()

    def read_bytes(self, start: int, count: int) -> bytes:
        with decoding(self._store, self.path):
            data: bytes = self._file.read_at(count, start)
        if len(data) != count:
            raise damaged(self.path, "a column chunk ends early")
        return data

    def batches(self, group: int, names: Collection[str], dungeons: str | None) -> Iterator[pa.RecordBatch]:
        """The named columns of a row group. The column `dungeons` may come in a narrower type than the file's."""
        done, stated = 0, self.footer.group_rows[group]
        for batch in self._fastest(group, names, dungeons):
            yield batch
            done += len(batch)
        if done != stated:
            raise damaged(self.path, f"row group {group} has {done} rows, where its footer says {stated}")

    def _fastest(self, group: int, names: Collection[str], dungeons: str | None) -> Iterator[pa.RecordBatch]:
        given = 0
        if dungeons is not None:
            with suppress(Unusual):
                for batch in self._direct(group, names, dungeons):
                    yield batch
                    given += len(batch)
                return
        for batch in self._through_pyarrow(group, names, self._int96_unit):
            if given < len(batch):  # from where the direct reader gave up
                yield batch[given:]
            given = max(given - len(batch), 0)

    def _direct(self, group: int, names: Collection[str], dungeons: str) -> Iterator[pa.RecordBatch]:
        """The dungeons from our own reader, beside the other columns from pyarrow's. Each cuts its own batches."""
        others = self._through_pyarrow(group, set(names) - {dungeons}, self._int96_unit)
        waiting = pa.record_batch([])
        for column in self._dungeons(group, dungeons):
            while len(column):
                if len(waiting) == 0:
                    waiting = next(others, waiting)
                if len(waiting) == 0:
                    raise damaged(self.path, f"row group {group} has more dungeons than rows")
                count = min(len(waiting), len(column))
                yield waiting[:count].append_column(dungeons, column[:count])
                waiting, column = waiting[count:], column[count:]

    def _dungeons(self, group: int, name: str) -> Iterator[pa.Array]:
        columns, metadata = self.footer.columns, self.footer.metadata
        leaves = columns.leaves.get(name, [])
        expect(len(leaves) == 1)
        stated = metadata.row_group(group).column(leaves[0])
        expect(stated.total_uncompressed_size >= DIRECT_FROM_BYTES)
        chunk = Chunk(self.read_bytes, self._store.least_read, stated, metadata.schema.column(leaves[0]))
        return direct.read(chunk, columns.schema.arrow.field(name).type, BATCH_BYTES)

    def _through_pyarrow(
        self, group: int, names: Collection[str], int96_unit: str
    ) -> Iterator[pa.RecordBatch]:
        leaves = [leaf for name, own in self.footer.columns.leaves.items() if name in names for leaf in own]
        with decoding(self._store, self.path):
            stated = self.footer.metadata.row_group(group)
            if stated.num_rows == 0:
                return
            chunks = [stated.column(leaf) for leaf in leaves]
            decoded_size = sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)
            row_bytes = decoded_size / stated.num_rows
            reader = LeafReader(
                self._file,
                self.footer.metadata,
                pre_buffer=False,  # with it, or with no buffer size, whole column chunks are held
                buffer_size=self._store.least_read,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=int96_unit,
            )
            # A dictionary can hide how large the values are, so batches start small and then go by what they hold.
            hidden = any(
                chunk.has_dictionary_page and chunk.physical_type == "BYTE_ARRAY" for chunk in chunks
            )
            rows = _rows_for(row_bytes, _PROBE_ROWS if hidden else _MOST_ROWS)
            for batch in reader.batches(group, leaves, rows):
                yield batch
                if len(batch) == rows:
                    seen_bytes = _decoded_bytes(batch) / rows
                    rows = _rows_for(max(row_bytes, seen_bytes), min(rows * 256, _MOST_ROWS))
                    reader.resize_batches(rows)

    def fit_int96(self, groups: range, names: Collection[str]) -> None:
        """Choose a unit in which these columns' INT96 values are exact.

        pyarrow reads years outside 1677 to 2262 wrongly in nanoseconds, and drops digits in microseconds.
        """
        names = self.footer.columns.schema.int96.intersection(names)
        far = lossy = False
        for group in groups if names else ():
            for unit in ("us", "ns"):
                for batch in self._through_pyarrow(group, names, unit):
                    for ticks in (t for column in batch.columns for t in _timestamps(column)):
                        far |= unit == "us" and bool((np.abs(ticks) > (2**63 - 1) // 1000).any())
                        lossy |= unit == "us" and bool((ticks < _JULIAN_DAY_0).any())
                        # A far-off value wraps by a multiple of 2^64, which keeps it a multiple of 8.
                        lossy |= unit == "ns" and bool((ticks % (8 if far else 1000)).any())
        if far and lossy:
            raise DungeonBatchError(
                f"{quoted(sorted(names))} in {self.path} holds far-off times that cannot be "
                f"decoded exactly. Leave it out with {option('drop')}."
            )
        self._int96_unit = "us" if far else "ns"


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
