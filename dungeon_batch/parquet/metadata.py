"""Keep a footer's key-value metadata true when columns are added, dropped or widened.

Dropping it would lose pandas' index and shift Spark's legacy dates. Keeping it as it is would make Spark
hide the new columns.
"""

import base64
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from dungeon_batch.parquet.footer import Footer

PANDAS, ARROW = b"pandas", b"ARROW:schema"
_SPARK = b"org.apache.spark.sql.parquet.row.metadata"
_STALE = (PANDAS, ARROW, _SPARK, b"parquet.avro.schema", b"avro.schema")
_SPARK_TYPES = {
    pa.int64(): "long",
    pa.string(): "string",
    pa.timestamp("us", "UTC"): "timestamp",
    pa.list_(pa.list_(pa.int64())): {
        "type": "array",
        "elementType": {"type": "array", "elementType": "long", "containsNull": True},
        "containsNull": True,
    },
}
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError)  # other writers' JSON is not to be trusted


def _pandas(schema: pa.Schema) -> Any:
    return json.loads((schema.metadata or {})[PANDAS])


def named_range_index(schema: pa.Schema, rows: int) -> tuple[str, int, int] | None:
    """The name, start and step of an index that pandas stored as metadata alone."""
    with suppress(*_MALFORMED):
        (index,) = _pandas(schema)["index_columns"]
        name, start, step = index["name"], index["start"], index["step"]
        # Dask gives an unnamed index the second name. A wrong length was inherited from a larger table.
        if name not in (None, "__null_dask_index__") and len(range(start, index["stop"], step)) == rows:
            return str(name), start, step
    return None


def with_pandas(schema: pa.Schema, inputs: Iterable[pa.Schema], added: pa.Schema) -> pa.Schema:
    """Describe the output to pandas: the inputs' index and dtypes where they still hold, and nullable answers."""
    types = dict(zip(schema.names, schema.types, strict=True))
    columns: dict[str, Any] = {}
    indexes, attributes = set(), dict[str, Any]()
    for source in inputs:
        index: tuple[str, ...] = ()
        with suppress(*_MALFORMED):
            described = _pandas(source)
            index = tuple(
                name for name in described["index_columns"] if isinstance(name, str) and name in types
            )
            attributes |= described.get("attributes") or {}
            for column in described["columns"]:
                name = column["field_name"]
                if name in types and name in source.names and source.field(name).type == types[name]:
                    # pandas cannot parse back the names that it gives to nested Arrow dtypes.
                    nested = column["numpy_type"].endswith("[pyarrow]") and "<" in column["numpy_type"]
                    columns.setdefault(name, column | {"numpy_type": "object"} if nested else column)
        indexes.add(index)
    index = indexes.pop() if len(indexes) == 1 and all(set(each) <= set(columns) for each in indexes) else ()
    for name, column in columns.items():
        if name not in index:
            column["name"] = name
    for name in (field.name for field in added if field.type == pa.int64()):
        # Otherwise one rejected row would turn a column to float, and round every grid_hash.
        columns[name] = {
            "name": name,
            "field_name": name,
            "pandas_type": "int64",
            "numpy_type": "Int64",
            "metadata": None,
        }
    described = {
        "index_columns": index,
        "column_indexes": [],
        "columns": list(columns.values()),
        "attributes": attributes,
    }
    return schema.with_metadata({PANDAS: json.dumps(described)}) if columns else schema


def own(schema: pa.Schema) -> dict[bytes, bytes]:
    """What pyarrow stores for a schema."""
    return {**(schema.metadata or {}), ARROW: base64.b64encode(schema.serialize().to_pybytes())}


def stored_schema(key_values: Mapping[bytes, bytes]) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(key_values.get(ARROW, b""))))


def inherited(footer: Footer, output: pa.Schema) -> dict[bytes, bytes]:
    """What a part takes over from its source's footer."""
    key_values, source = footer.key_values, footer.columns.schema.arrow
    kept = {key: value for key, value in key_values.items() if key not in _STALE}
    # If a column cannot be described, the key is left out and Spark goes by Parquet's own schema.
    with suppress(*_MALFORMED):
        known = {field["name"]: field for field in json.loads(key_values[_SPARK])["fields"]}
        fields = [
            known[f.name] | {"nullable": f.nullable}
            if f.name in known and source.field(f.name).type == f.type
            else {"name": f.name, "type": _SPARK_TYPES[f.type], "nullable": True, "metadata": {}}
            for f in output
        ]
        kept[_SPARK] = json.dumps({"type": "struct", "fields": fields}).encode()
    return kept
