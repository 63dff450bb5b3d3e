"""Keep a footer's key-value metadata true when columns are added, dropped or widened.

Dropping it would lose pandas' index and shift Spark's legacy dates. Keeping it as it is would make Spark
hide the new columns.
"""

import base64
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import xxhash

from dungeon_batch.engine.parquet.footer import ARROW as ARROW
from dungeon_batch.engine.parquet.footer import Footer
from dungeon_batch.engine.schemas import PARQUET_TYPE, Schema, note, noted

_PANDAS = b"pandas"
_OURS = b"dungeon_batch"  # begins our own keys, which an input has if we wrote it
_SPARK = b"org.apache.spark.sql.parquet.row.metadata"
# These describe the columns, so they are no longer true once columns change.
_STALE = (_PANDAS, ARROW, _SPARK, b"parquet.avro.schema", b"avro.schema")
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
_NUMPY_INTEGER = re.compile(r"u?int\d+|bool")
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError)  # raised by JSON of an unexpected shape


def _pandas_metadata(schema: pa.Schema) -> Any:
    return json.loads((schema.metadata or {})[_PANDAS])


def named_range_index(schema: pa.Schema, rows: int) -> tuple[str, int, int] | None:
    """Return the name, start and step of a named index that pandas stored only as metadata, or None."""
    with suppress(*_MALFORMED):
        (index,) = _pandas_metadata(schema)["index_columns"]
        name, start, step = index["name"], index["start"], index["step"]
        # Dask has its own name for an unnamed index. An index of the wrong length came from a larger table.
        if name not in (None, "__null_dask_index__") and len(range(start, index["stop"], step)) == rows:
            return str(name), start, step
    return None


def with_pandas(schema: pa.Schema, inputs: Sequence[pa.Schema], added: pa.Schema) -> pa.Schema:
    """Add pandas' metadata: the inputs' index and dtypes where they still hold, and nullable added integers."""
    columns, index, attributes = _kept_pandas_metadata(schema, inputs)
    for name, column in columns.items():
        if name not in index:
            column["name"] = name
    # fastparquet assumes that a NumPy integer column has no nulls, and needs an entry for every column of times.
    for name in _numpy_integers(columns.values()) - _never_null(inputs) - set(index):
        del columns[name]
    times = [_time_column(field) for field in schema if field.name not in columns]
    for name in (field.name for field in added if field.type == pa.int64()):
        # Otherwise one null would turn a column to float, and round its 64-bit values.
        columns[name] = _pandas_column(name, "int64", "Int64")
    described = {
        "index_columns": index,
        "column_indexes": [],
        "columns": [*columns.values(), *filter(None, times)],
        "attributes": attributes,
    }
    return schema.with_metadata({_PANDAS: json.dumps(described)}) if columns else schema


def _kept_pandas_metadata(
    schema: pa.Schema, inputs: Sequence[pa.Schema]
) -> tuple[dict[str, Any], tuple[str, ...], dict[str, Any]]:
    """Return the inputs' entries for the columns that keep their type, the index if all agree, and the attributes."""
    types = dict(zip(schema.names, schema.types, strict=True))
    columns: dict[str, Any] = {}
    indexes, attributes = set(), dict[str, Any]()
    for source in inputs:
        index: tuple[str, ...] = ()
        with suppress(*_MALFORMED):
            described = _pandas_metadata(source)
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
    return columns, index, attributes


def _pandas_column(name: str, pandas_type: str, numpy_type: str, zone: str | None = None) -> dict[str, Any]:
    return {
        "name": name,
        "field_name": name,
        "pandas_type": pandas_type,
        "numpy_type": numpy_type,
        "metadata": {"timezone": zone} if zone else None,
    }


def _numpy_integers(columns: Iterable[Any]) -> set[str]:
    return {column["field_name"] for column in columns if _NUMPY_INTEGER.fullmatch(column["numpy_type"])}


def _never_null(inputs: Sequence[pa.Schema]) -> set[str]:
    """Return the columns that were NumPy's integers or booleans in every input."""
    with suppress(*_MALFORMED):
        return set.intersection(*(_numpy_integers(_pandas_metadata(source)["columns"]) for source in inputs))
    return set()


def _time_column(field: pa.Field) -> dict[str, Any] | None:
    """Return pandas' description of a timestamp or date column; None for any other."""
    if not (pa.types.is_timestamp(field.type) or pa.types.is_date(field.type)):
        return None
    zone = getattr(field.type, "tz", None)
    pandas_type = "date" if pa.types.is_date(field.type) else "datetimetz" if zone else "datetime"
    return _pandas_column(field.name, pandas_type, f"datetime64[{getattr(field.type, 'unit', 'ms')}]", zone)


def with_shared(schema: pa.Schema, inputs: Sequence[pa.Schema]) -> pa.Schema:
    """Add the metadata on which all the inputs agree, such as the features of a Hugging Face dataset."""
    every = [_lasting(source.metadata or {}) for source in inputs] or [{}]
    shared = {
        key: value for key, value in every[0].items() if all(pairs.get(key) == value for pairs in every)
    }
    return schema.with_metadata({**shared, **(schema.metadata or {})}) if shared else schema


def for_part(output: Schema, footer: Footer) -> Schema:
    """Return the output's schema with the metadata and the logical types of one input file.

    The metadata goes into the schema, since pyarrow shows only what is inside the stored schema.
    """
    source = footer.schema.arrow
    notes = {field.name: note(field, PARQUET_TYPE) for field in source if field.type != pa.null()}
    fields = [noted(f, PARQUET_TYPE, notes[f.name]) if f.name in notes else f for f in output.arrow]
    pandas = {key: value for key, value in (output.arrow.metadata or {}).items() if key == _PANDAS}
    return replace(output, arrow=pa.schema(fields, _lasting(source.metadata or {}) | pandas or None))


def digest_of_notes(footer: Footer) -> int:
    """Return a digest of the metadata that an output inherits. Files that differ in it cannot share an output file."""
    arrow = footer.schema.arrow
    types = [(field.name, text) for field in arrow if (text := note(field, PARQUET_TYPE))]
    entries = sorted((_lasting(footer.key_values) | _lasting(arrow.metadata or {})).items())
    return xxhash.xxh3_64_intdigest(repr((types, entries)).encode()) if types or entries else 0


def _lasting(key_values: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    """Return the entries that stay true when columns change."""
    return {
        key: value for key, value in key_values.items() if key not in _STALE and not key.startswith(_OURS)
    }


def entries_for(schema: pa.Schema) -> dict[bytes, bytes]:
    """Return the footer entries that pyarrow would store for a schema."""
    return {**(schema.metadata or {}), ARROW: base64.b64encode(schema.serialize().to_pybytes())}


def stored_schema(key_values: Mapping[bytes, bytes]) -> pa.Schema:
    """Return the Arrow schema that is stored in a footer's entries."""
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(key_values.get(ARROW, b""))))


def inherited(footer: Footer, output: pa.Schema) -> dict[bytes, bytes]:
    """Return the entries that an output inherits from its input's footer, with Spark's schema brought up to date."""
    key_values, source = footer.key_values, footer.schema.arrow
    kept = _lasting(key_values)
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
