"""Reading a file of any format in this process, as a job would."""

import pyarrow as pa

from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.grids.decode import decode
from dungeon_batch.inputs import read
from dungeon_batch.inputs.detect_layouts import with_layouts
from dungeon_batch.inputs.find import open_files
from dungeon_batch.inputs.formats.format import Request
from dungeon_batch.settings import SolveSettings
from support.strategies import unpacked


def opened(path, format=None, **options):
    stores = Stores()
    (file,) = with_layouts(
        stores, open_files(stores, [str(path)], format=format, **options), SolveSettings(**options)
    )
    return file


def batches_of(file):
    """Each block is read apart, so that every place where the file can be cut is tried."""
    request = Request(file.schema.arrow.names)
    return [batch for piece in file.pieces(target=0) for batch in read.batches(Stores(), piece, request)]


def grids_of(path, **options):
    """Each row's grid or code."""
    file = opened(path, **options)
    return [grid for batch in batches_of(file) for grid in unpacked(decode(batch, file.layout))]


def table_of(path, **options):
    return pa.Table.from_batches(batches_of(opened(path, **options)))


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
