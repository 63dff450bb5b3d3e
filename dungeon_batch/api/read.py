"""`read`: an output, or any Parquet files, as a Dask DataFrame whose columns keep their Arrow types."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from dungeon_batch import options
from dungeon_batch.grids.pandas_types import for_dask, to_pandas
from dungeon_batch.inputs.opening import distinct, open_files
from dungeon_batch.options import PathLike
from dungeon_batch.parquet.reader import Reader
from dungeon_batch.planning.plan import Partition, cut_file, undone_groups
from dungeon_batch.schemas import conform, unify
from dungeon_batch.settings import Settings
from dungeon_batch.stores.store import Store

_PARTITION_BYTES = 2**24  # as stored; nested lists grow several times over in memory


def read(
    path: PathLike | Sequence[PathLike], *, storage_options: Mapping[str, Any] | None = None
) -> dd.DataFrame:
    """Read lazily, with list and nullable columns intact. An output must be finished, and is read by its seal."""
    store = Store(storage_options)
    files = open_files(store, options.paths("path", path))
    schema = unify(
        [(f.source.path, f.schema) for f in distinct([f for f in files if f.source.rows] or files)]
    ).arrow
    partitions = [p for f in files for p in cut_file(Settings(), f, undone_groups(f, []), _PARTITION_BYTES)]
    meta = to_pandas(for_dask(pa.Table.from_batches([], schema)))
    frame: dd.DataFrame = dd.from_map(
        partial(_read_partition, store, schema),
        [(each,) for each in partitions] or [()],
        meta=meta,
        enforce_metadata=False,
    )
    return frame


def _read_partition(
    store: Store, schema: pa.Schema, held: tuple[Partition, ...], columns: list[str] | None = None
) -> pd.DataFrame:
    """Dask passes `columns` when a computation needs only some."""
    wanted = schema if columns is None else pa.schema(map(schema.field, columns))
    batches = []
    for partition in held:
        assert partition.source
        with Reader(store, partition.source) as reader:
            groups, row = range(partition.start, partition.stop), partition.first_row
            reader.fit_int96(groups, wanted.names)
            for group in groups:
                for batch in reader.batches(group, row, wanted.names):
                    batches.append(conform(batch, wanted) if len(wanted) else batch)
                    row += len(batch)
    return to_pandas(for_dask(pa.Table.from_batches(batches, wanted)))
