"""Keep the logical types that Parquet has and Arrow lacks, such as VARIANT, INTERVAL, ENUM and GEOMETRY.

pyarrow reads and writes their values without the type. So the Arrow field of such a column carries the column's
Parquet schema as a note in its metadata, and that schema replaces the one that pyarrow wrote.
"""

import base64
from typing import Annotated

import pyarrow as pa
from msgspec.structs import replace

from dungeon_batch.engine.parquet import thrift
from dungeon_batch.engine.parquet.structs import Column, Converted, Physical, SchemaElement
from dungeon_batch.engine.schemas import PARQUET_TYPE, note, noted


class _Note(thrift.Struct, kw_only=True):
    elements: Annotated[list[SchemaElement], 1, thrift.list_of(thrift.struct(SchemaElement))]


def with_note(field: pa.Field, column: Column) -> pa.Field:
    """Return the field with its Parquet schema as a note, if it needs one.

    Otherwise any note is removed: it is left over from before another program rewrote the file.
    """
    if not any(map(_is_lost_in_arrow, column.elements)):
        return noted(field, PARQUET_TYPE, None)
    return noted(field, PARQUET_TYPE, base64.b64encode(thrift.encode(_Note(elements=column.elements))))


def _is_lost_in_arrow(element: SchemaElement) -> bool:
    logical = element.logical_type
    if logical and (logical.unknown or (logical.time and logical.time.is_adjusted_to_utc)):
        return True
    return element.converted_type in (Converted.ENUM, Converted.BSON, Converted.INTERVAL)


def noted_elements(field: pa.Field) -> list[SchemaElement]:
    """Return the Parquet schema in the field's note; an empty list if it has none."""
    encoded = note(field, PARQUET_TYPE)
    return thrift.decode(_Note, base64.b64decode(encoded))[0].elements if encoded else []


def has_integer_decimals(elements: list[SchemaElement]) -> bool:
    return any(
        element.converted_type == Converted.DECIMAL and element.type in (Physical.INT32, Physical.INT64)
        for element in elements
    )


def restored(written: list[SchemaElement], original: list[SchemaElement]) -> list[SchemaElement] | None:
    """Return the original schema of a column if it also describes the chunks that pyarrow wrote, or else None."""
    top = replace(original[0], name=written[0].name, repetition_type=written[0].repetition_type)
    elements = [
        # A decimal is the same number however wide it is stored.
        replace(old, type=new.type, type_length=new.type_length)
        if old.converted_type == Converted.DECIMAL
        else old
        for old, new in zip([top, *original[1:]], written, strict=False)
    ]
    return elements if list(map(_storage, elements)) == list(map(_storage, written)) else None


def _storage(element: SchemaElement) -> tuple[int | None, ...]:
    length = element.type_length if element.type == Physical.FIXED_LEN_BYTE_ARRAY else None
    return element.type, length, element.repetition_type or 0, element.num_children or 0
