"""Files as a Dask DataFrame whose columns keep their Arrow types."""

from functools import partial

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from dungeon_batch.grids.pandas_types import for_dask, to_pandas
from dungeon_batch.inputs import reading
from dungeon_batch.inputs.files import deciding_the_schema
from dungeon_batch.inputs.formats.format import Piece, Request
from dungeon_batch.inputs.opening import open_files
from dungeon_batch.options import Chosen
from dungeon_batch.schemas import conform, unify
from dungeon_batch.stores.registry import Stores

_PARTITION_BYTES = 2**24  # as stored; nested lists grow several times over in memory


def read(chosen: Chosen) -> dd.DataFrame:
    stores = Stores(chosen.storage_options)
    files = open_files(stores, chosen.path)
    schema = unify([(file.source.path, file.schema) for file in deciding_the_schema(files)]).arrow
    partitions = [(piece,) for file in files for piece in file.pieces(target=_PARTITION_BYTES)]
    frame: dd.DataFrame = dd.from_map(
        partial(_read_partition, stores, schema),
        partitions or [()],
        meta=_read_partition(stores, schema, ()),
        enforce_metadata=False,
    )
    return frame


def _read_partition(
    stores: Stores, schema: pa.Schema, pieces: tuple[Piece, ...], columns: list[str] | None = None
) -> pd.DataFrame:
    """Dask passes `columns` when a computation needs only some."""
    wanted = schema if columns is None else pa.schema(map(schema.field, columns))
    batches = [
        conform(batch, wanted) if len(wanted) else batch
        for piece in pieces
        for batch in reading.batches(stores, piece, Request(wanted.names))
    ]
    return to_pandas(for_dask(pa.Table.from_batches(batches, wanted)))
