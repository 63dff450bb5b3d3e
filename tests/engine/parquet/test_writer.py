"""The writer builds its own footer, so each Arrow type must come out as pyarrow alone would write it."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dungeon_batch.engine.parquet.writer import Sink, Writer
from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.local import LocalStore

TYPES_BY_VALUE = [
    (None, [pa.null()]),
    (True, [pa.bool_()]),
    (7, [pa.int8(), pa.uint16(), pa.uint32(), pa.uint64(), pa.float32(), pa.float64()]),
    (7, [pa.time32("s"), pa.time64("ns"), pa.duration("s"), pa.duration("ns")]),
    (7, [pa.timestamp("s"), pa.timestamp("ns"), pa.timestamp("ms", "Asia/Tokyo")]),
    (np.float16(1.5), [pa.float16()]),
    (dt.date(2024, 3, 1), [pa.date32(), pa.date64()]),
    (Decimal("1.5"), [pa.decimal32(4, 1), pa.decimal64(12, 1), pa.decimal128(30, 1), pa.decimal256(60, 1)]),
    ("1", [pa.string(), pa.large_string(), pa.string_view(), pa.json_()]),
    ("a", [pa.dictionary(pa.int8(), pa.string()), pa.dictionary(pa.int32(), pa.string(), ordered=True)]),
    (bytes(16), [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(16), pa.uuid()]),
    ([1, None], [pa.list_(pa.int8()), pa.large_list(pa.field("own", pa.float64()))]),
    ([("a", 1)], [pa.map_(pa.string(), pa.int8()), pa.map_(pa.string(), pa.int8(), keys_sorted=True)]),
    ({"x.y": ["a"]}, [pa.struct({"x.y": pa.list_(pa.string())})]),
]
COLUMNS = [
    *(pa.array([value, None], kind) for value, kinds in TYPES_BY_VALUE for kind in kinds),
    pa.array([[1, 2], [3, 4]], pa.list_(pa.int16(), 2)),
    pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(2, 2, 3)),
    pa.array(pd.period_range("2020", periods=2, freq="M").array),
    pa.array(pd.interval_range(0, 2).array),
]


@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.type))
def test_a_column_is_stored_as_pyarrow_stores_it(tmp_path, column, rows):
    field = pa.field("a", column.type, metadata={"PARQUET:field_id": "5", "unit": "m"})
    batch = pa.record_batch([column[:rows]], pa.schema([field], {"owner": "me"}))
    ours, theirs = tmp_path / "ours.parquet", tmp_path / "theirs.parquet"
    pq.write_table(pa.table(batch), theirs)
    with ours.open("wb") as file:
        writer = Writer(Sink(LocalStore(), str(ours), file), Schema(batch.schema), {})
        writer.write(batch)
        writer.end_data()
        writer.write_footer({})

    assert pq.read_table(ours).equals(pq.read_table(theirs), check_metadata=True)
    found, wanted = pq.read_metadata(ours), pq.read_metadata(theirs)
    assert found.schema.equals(wanted.schema)
    assert (found.metadata, found.created_by) == (wanted.metadata, wanted.created_by)
    if rows:
        assert found.row_group(0).column(0).statistics == wanted.row_group(0).column(0).statistics
