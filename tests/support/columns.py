"""Columns of four rows, in types that are easily changed on their way through a job."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa

MOMENT = dt.datetime(2024, 3, 1, 12, 30, 0, 123456)
COLUMNS = {
    "big": pa.array([2**62 + 1, None, -1, 0]),
    "zoned": pa.array([MOMENT, None, MOMENT, MOMENT], pa.timestamp("us", "Asia/Tokyo")),
    "money": pa.array([Decimal("1.10"), None, Decimal("-99999999999999999.99"), Decimal(0)]),
    "kind": pa.array(["b", "a", None, "b"]).dictionary_encode(),
    "tags": pa.array([[("a", 1)], None, [], [("b", None)]], pa.map_(pa.string(), pa.int8())),
    "a.b": pa.array([{"x": 1.5, "y": ["p"]}, None, {"x": None, "y": []}, {"x": 2.5, "y": None}]),
    "flag": pa.array([True, None, False, True]),
}
