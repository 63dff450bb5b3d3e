"""Stream a Parquet file's rows in batches of bounded size, and find the row groups that a filter can match."""

import logging
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from dungeon_batch.engine import buffers
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.engine.parquet import batch_sizes, page_reader
from dungeon_batch.engine.parquet.arrow_internals import LeafReader
from dungeon_batch.engine.parquet.footer import Footer, decoding, framed, unsupported
from dungeon_batch.engine.parquet.pages import Chunk, UnsupportedPage, WrongValueCount, expect
from dungeon_batch.engine.parquet.structs import MAGIC, Codec, Encoding, Leaf
from dungeon_batch.engine.schemas import refuse_lacking_types
from dungeon_batch.engine.storage.failures import damaged
from dungeon_batch.engine.storage.store import Store
from dungeon_batch.engine.storage.versions import StretchDigest
from dungeon_batch.errors import DamagedFileError, DungeonBatchError, option, quoted

if TYPE_CHECKING:
    import pyarrow.compute as pc

BATCH_BYTES = 2**22
# To read a column "directly" is to use `page_reader`. It is so fast that smaller batches would cost more in Python.
_DIRECT_BATCH_BYTES = 2**23
DIRECT_FROM_BYTES = 2**17  # for a smaller chunk, Python's overhead for each page costs more than is saved
_JULIAN_DAY_0 = -2_440_588 * 86_400 * 10**6  # in microseconds; pyarrow cannot write earlier times
_log = logging.getLogger(__name__)


class Reader:
    """An open Parquet file."""

    def __init__(self, store: Store, path: str, size: int, footer: Footer) -> None:
        self.path, self.footer = path, footer
        self._store, self._size, self._file = store, size, store.open(path, size)
        self._int96_unit = "ns"
        self.digest: StretchDigest | None = None  # if set, it is offered the bytes that are read

    def close(self) -> None:
        self._file.close()

    def fetch(self, group: int, names: Collection[str]) -> None:
        """Download these columns of a row group, if the file is remote. Until the next call, read no others."""
        if not self.footer.group_rows[group]:
            return
        spans = [self._chunk(group, leaf).stated.span for leaf in self._leaves(names)]
        self._file.close()
        self._file = self._store.open_fetched(self.path, self._size, spans)
        if self.digest and self._store.is_remote:
            self.digest.offer_spans(self.read_bytes, spans)

    def read_bytes(self, start: int, count: int) -> bytes:
        """Return a range of the file's bytes. A file that is too short is damaged."""
        with decoding(self._store, self.path):
            data: bytes = self._file.read_at(count, start)
        if len(data) != count:
            raise damaged(self.path, "a column chunk ends early")
        return data

    def batches(self, group: int, names: Collection[str], direct: str | None) -> Iterator[pa.RecordBatch]:
        """Yield the named columns of a row group in batches.

        `direct` names a column for `page_reader`, which is faster than pyarrow. It may come in a narrower type than
        the file's.
        """
        if self.footer.lacking:
            refuse_lacking_types(self.path, (f for f in self.footer.schema.arrow if f.name in names))
        done, stated = 0, self.footer.group_rows[group]
        for batch in self._batches(group, names, direct):
            yield batch
            done += len(batch)
        if done != stated:
            raise damaged(self.path, f"row group {group} has {done} rows, where its footer says {stated}")

    def check_value_counts(self, group: int, names: Collection[str]) -> None:
        """Check that these columns' pages hold no more values than the footer says.

        pyarrow would take a page's padding for values, and shift all the rows that follow.
        """
        for leaf in self._leaves(names) if self.footer.group_rows[group] else ():
            try:
                deque(self._chunk(group, leaf).pages(), maxlen=0)
            except WrongValueCount:
                raise self._wrong_count(group, leaf.path[0].decode()) from None
            except UnsupportedPage:
                continue

    def _wrong_count(self, group: int, name: str) -> DamagedFileError:
        return damaged(self.path, f"in row group {group}, the values of column {quoted(name)} do not add up")

    def _leaves(self, names: Collection[str]) -> list[Leaf]:
        return [leaf for name, leaves in self.footer.leaves.items() if name in names for leaf in leaves]

    def _chunk(self, group: int, leaf: Leaf) -> Chunk:
        stated = self.footer.stated.row_groups[group].columns[leaf.number].meta_data
        return Chunk(self.read_bytes, self._store.least_read, stated, leaf, self.footer.created_by)

    def _batches(self, group: int, names: Collection[str], direct: str | None) -> Iterator[pa.RecordBatch]:
        """Yield batches with the direct reader as far as it can go, and the rest with pyarrow."""
        done = 0
        if direct is not None and self.footer.group_rows[group]:
            with suppress(UnsupportedPage):
                for batch in self._direct(group, names, direct):
                    yield batch
                    done += len(batch)
                _log.debug("Read %(rows)d rows of %(column)s directly", {"rows": done, "column": direct})
                return
            self.check_value_counts(group, [direct])
        for batch in self._through_pyarrow(group, names, self._int96_unit):
            if done < len(batch):  # from where the direct reader gave up
                yield batch[done:]
            done = max(done - len(batch), 0)

    def _direct(self, group: int, names: Collection[str], direct: str) -> Iterator[pa.RecordBatch]:
        """Yield the direct column from `page_reader`, joined with the other columns from pyarrow."""
        leaves = self._leaves([direct])
        expect(len(leaves) == 1)
        chunk = self._chunk(group, leaves[0])
        expect(chunk.stated.total_uncompressed_size >= DIRECT_FROM_BYTES)
        if self.digest:
            chunk.read = self.digest.listening_to(chunk.read)
        columns = page_reader.read(chunk, self.footer.schema.arrow.field(direct).type, _DIRECT_BATCH_BYTES)
        others = self._through_pyarrow(group, set(names) - {direct}, self._int96_unit)
        try:
            for column, batch in buffers.zip_batches(columns, others):
                yield batch.append_column(direct, column)
        except buffers.UnequalStreams:
            raise self._wrong_count(group, direct) from None

    def _through_pyarrow(
        self, group: int, names: Collection[str], int96_unit: str
    ) -> Iterator[pa.RecordBatch]:
        """Yield the named columns as pyarrow reads them, and check that it has read every value of the lists."""
        if not (rows := self.footer.group_rows[group]):
            return
        chunks = [self._chunk(group, leaf) for leaf in self._leaves(names)]
        if any(chunk.stated.codec == Codec.LZO for chunk in chunks):
            raise unsupported(self.path, "LZO compression")
        # pyarrow stops at the stated rows, and says nothing of lists that are left over.
        unread: dict[str, int] = {}
        for chunk in chunks:
            name = chunk.leaf.path[0].decode()
            if chunk.leaf.max_repetition and chunk.leaf is self.footer.leaves[name][0]:
                unread[name] = chunk.stated.num_values
        leaves = [chunk.leaf.number for chunk in chunks]
        counts = batch_sizes.batch_rows(chunks, rows, BATCH_BYTES)
        with decoding(self._store, self.path), self._duckdb_deltas_refused(chunks):
            reader = LeafReader(
                self._file,
                self.footer.metadata,
                pre_buffer=False,  # with it, or with no buffer size, whole column chunks are held
                buffer_size=self._store.least_read,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=int96_unit,
            )
            pending = count = next(counts)
            for batch in reader.batches(group, leaves, count):
                for name in unread:
                    unread[name] -= _stored_values(batch[name])
                yield batch
                if (pending := pending - len(batch)) <= 0:  # a batch may come in pieces
                    pending = count = next(counts, count)
                    reader.resize_batches(count)
        for name, values in unread.items():
            if values:
                raise self._wrong_count(group, name)

    @contextmanager
    def _duckdb_deltas_refused(self, chunks: Collection[Chunk]) -> Iterator[None]:
        """Report DuckDB's 33-bit deltas of int32 as unsupported. pyarrow fails on them as it does on damage."""
        try:
            yield
        except (OSError, pa.ArrowInvalid) as error:
            has_deltas = any(Encoding.DELTA_BINARY_PACKED in chunk.stated.encodings for chunk in chunks)
            if (
                has_deltas
                and self.footer.created_by.startswith(b"DuckDB")
                and not getattr(error, "errno", None)
            ):
                raise unsupported(
                    self.path, f"the wide deltas of DuckDB's PARQUET_VERSION V2 ({error})"
                ) from None
            raise

    def choose_int96_unit(self, groups: range, names: Collection[str]) -> None:
        """Choose a unit in which these columns' INT96 values are exact.

        pyarrow reads years outside 1677 to 2262 wrongly in nanoseconds, and drops digits in microseconds.
        """
        names = self.footer.schema.int96.intersection(names)
        far = False  # a time lies outside the range of nanoseconds
        lossy = False  # a time cannot be held in microseconds
        for group in groups if names else ():
            for batch in self._through_pyarrow(group, names, "us"):
                for ticks in _ticks(batch):
                    far |= bool((np.abs(ticks) > (2**63 - 1) // 1000).any())
                    lossy |= bool((ticks < _JULIAN_DAY_0).any())
            for batch in self._through_pyarrow(group, names, "ns"):
                # A far-off value wraps by a multiple of 2^64, which keeps it a multiple of 8.
                lossy |= any((ticks % (8 if far else 1000)).any() for ticks in _ticks(batch))
        if far and lossy:
            raise DungeonBatchError(
                f"{quoted(sorted(names))} in {self.path} holds far-off times that cannot be "
                f"decoded exactly. Leave it out with {option('drop')}."
            )
        self._int96_unit = "us" if far else "ns"


def _stored_values(column: pa.Array) -> int:
    """Return the number of values in the column's first leaf as Parquet counts them: a null or empty list is one."""
    if isinstance(column, pa.ExtensionArray):
        return _stored_values(column.storage)
    if pa.types.is_struct(column.type):
        return _stored_values(column.field(0))
    if pa.types.is_map(column.type):
        column = pa.ListArray.from_arrays(column.offsets, column.values)
    if not buffers.is_list(column.type):
        return len(column)
    return int(np.count_nonzero(buffers.lengths(column, 0) == 0)) + _stored_values(buffers.flattened(column))


def _ticks(batch: pa.RecordBatch) -> Iterator[Array]:
    """Yield the batch's timestamps as integers, at any depth."""
    for column in batch.columns:
        for _, leaf in buffers.leaf_arrays(column):
            if pa.types.is_timestamp(leaf.type):
                yield buffers.numbers(leaf.drop_null().view(pa.int64()))


def matching_groups(
    footer: Footer, expression: "pc.Expression", schema: pa.Schema, known: "pc.Expression"
) -> list[int]:
    """Return the row groups whose statistics allow rows that match the expression.

    `schema` has the expression's columns, and `known` is true of every row of the file.
    """
    import pyarrow.dataset as ds  # slow to load, and only `read` needs it

    footer_alone = MAGIC + framed(footer.thrift)
    fragment = ds.ParquetFileFormat().make_fragment(pa.py_buffer(footer_alone), partition_expression=known)
    try:
        matching = {group.id for group in fragment.subset(expression, schema).row_groups}
    except pa.ArrowException:  # statistics of a type that it cannot compare
        return list(range(len(footer.group_rows)))
    return sorted(matching | _groups_of_zeros(footer, schema))


def _groups_of_zeros(footer: Footer, schema: pa.Schema) -> set[int]:
    """Return the row groups in which a float column runs from -0.0 to 0.0.

    pyarrow takes all their values for -0.0, and so would skip them for `isin([0.0])`.
    """
    floats = [field.name for field in schema if pa.types.is_floating(field.type)]
    leaves = [leaf.number for name in floats for leaf in footer.leaves.get(name, [])]
    groups = set()
    for group, leaf in product(range(len(footer.group_rows)), leaves):
        statistics = footer.metadata.row_group(group).column(leaf).statistics
        if statistics and statistics.has_min_max and statistics.min_raw == statistics.max_raw == 0:
            groups.add(group)
    return groups
