"""All that we use of pyarrow beyond its documented calls. tests/engine/test_private_interfaces.py names each."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq


class LeafReader:
    """pyarrow's `ParquetReader`, which lies under the public `ParquetFile`.

    That one selects columns by dotted names, so it takes a column "a.b" for a field of "a", and it cannot
    change the size of batches on the way.
    """

    def __init__(self, file: pa.NativeFile, metadata: pq.FileMetaData, **options: object) -> None:
        self._reader = pq.ParquetReader()
        self._reader.open(file, metadata=metadata, arrow_extensions_enabled=True, **options)

    @property
    def schema(self) -> pa.Schema:
        return self._reader.schema_arrow

    def batches(self, group: int, leaves: Sequence[int], rows: int) -> Iterator[pa.RecordBatch]:
        batches: Iterator[pa.RecordBatch] = self._reader.iter_batches(
            rows, [group], leaves, use_threads=False
        )
        return batches

    def resize_batches(self, rows: int) -> None:
        self._reader.set_batch_size(rows)
