"""Find one schema that holds the columns of several files, and cast each file's columns to it."""

import json
import pickletools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from dungeon_batch.engine import buffers
from dungeon_batch.engine.storage.failures import UnsupportedFileError
from dungeon_batch.errors import DungeonBatchError, option, quoted

_T = pa.types
_UNITS = ("s", "ms", "us", "ns")
# Keys of "notes": entries in a field's metadata, for what its Arrow type cannot express.
PARQUET_TYPE = b"dungeon_batch.parquet_type"  # the Parquet schema of a column such as a VARIANT
LACKING_TYPE = b"dungeon_batch.lacking_type"  # why pyarrow cannot read the column as what it is
_POLARS_ENUM = b"_PL_ENUM_VALUES"  # a key's prefix; Polars reads values that it does not list as null
_RAY_TENSORS = (b"ray.data.arrow_tensor", b"ray.data.arrow_tensor_v2")
_TUPLE_OPCODES = {"PROTO", "FRAME", "TUPLE2", "MEMOIZE", "BINPUT", "STOP"}


@dataclass(frozen=True)
class Schema:
    """An Arrow schema, and which columns Parquet stores as INT96. Arrow cannot express that, but Spark needs it."""

    arrow: pa.Schema
    int96: frozenset[str] = frozenset()

    def same_columns(self, other: "Schema") -> bool:
        return self.int96 == other.int96 and self.arrow.equals(other.arrow) and self._enums == other._enums

    @cached_property
    def _enums(self) -> list[list[bytes]]:
        return list(map(enum_values, self.arrow))


def note(field: pa.Field, key: bytes) -> bytes | None:
    """Return an entry of the field's metadata, or None."""
    return (field.metadata or {}).get(key)


def noted(field: pa.Field, key: bytes, value: bytes | None) -> pa.Field:
    """Return the field with this entry in its metadata. A value of None removes the entry."""
    if note(field, key) == value:
        return field
    others = {name: text for name, text in (field.metadata or {}).items() if name != key}
    return field.with_metadata(others if value is None else others | {key: value})


def enum_values(field: pa.Field) -> list[bytes]:
    """Return the encoded values of each Polars Enum in the column, at any depth."""
    own = [values for key, values in (field.metadata or {}).items() if key.startswith(_POLARS_ENUM)]
    children = (field.type.field(k) for k in range(field.type.num_fields))
    return own + [values for child in children for values in enum_values(child)]


def _without_enums(field: pa.Field) -> pa.Field:
    """Return the field without Polars' Enum metadata. Polars then reads it as Categorical."""
    kind = field.type
    if _T.is_struct(kind):
        kind = pa.struct(map(_without_enums, kind))
    elif _T.is_fixed_size_list(kind):
        kind = pa.list_(_without_enums(kind.value_field), kind.list_size)
    elif _T.is_list(kind) or _T.is_large_list(kind):
        kind = (pa.list_ if _T.is_list(kind) else pa.large_list)(_without_enums(kind.value_field))
    others = {key: text for key, text in (field.metadata or {}).items() if not key.startswith(_POLARS_ENUM)}
    return pa.field(field.name, kind, field.nullable, others or None)


def _extension(field: pa.Field) -> tuple[bytes, bytes]:
    """Return the name and the parameters of the field's extension type; both empty if it has none."""
    if isinstance(field.type, pa.ExtensionType):  # its library is imported, and has registered the type
        return field.type.extension_name.encode(), field.type.__arrow_ext_serialize__()
    return note(field, b"ARROW:extension:name") or b"", note(field, b"ARROW:extension:metadata") or b""


def _pandas_type(field: pa.Field) -> str | None:
    """Return pandas' extension type with its parameters, such as a period's frequency, or None."""
    name, details = _extension(field)
    return b" ".join([name, details]).decode(errors="replace") if name.startswith(b"pandas.") else None


def ray_tensor_shape(field: pa.Field) -> tuple[int, int] | None:
    """Return the shape of a column of Ray's 2-D tensors, or None. Ray stores them as flat lists."""
    name, stored = _extension(field)
    if name not in _RAY_TENSORS:
        return None
    try:
        sides = json.loads(stored) if stored.startswith(b"[") else _pickled_values(stored)
    except (ValueError, RecursionError):
        return None
    if len(sides) != 2 or not all(type(side) is int and 0 <= side < 2**31 for side in sides):
        return None
    return sides[0], sides[1]


def _pickled_values(stored: bytes) -> list[Any]:
    """Return the values of a pickled tuple, as some releases of Ray store it. The pickle is never run."""
    return [value for code, value, _ in pickletools.genops(stored) if code.name not in _TUPLE_OPCODES]


def unify(named: Sequence[tuple[str, Schema]], remedy: str = "") -> Schema:
    """Return the narrowest schema that holds all these files' columns, in order of first appearance.

    `named` pairs each file's path with its schema. `remedy` is the option that an error suggests.
    """
    fields: dict[str, pa.Field] = {}
    origins: dict[str, str] = {}
    for path, schema in named:
        for field in schema.arrow:
            known = fields.setdefault(field.name, field)
            if (wide := _wider_field(known, field)) is None:
                raise DungeonBatchError(
                    f"Column {quoted(field.name)} is {_type_of(known)} in {origins[field.name]} but "
                    f"{_type_of(field)} in {path}, and an output has one schema. Leave the column out with "
                    f"{remedy or option('drop')}, or give the files separate outputs."
                )
            if field.name not in origins or wide.type != known.type:
                origins[field.name] = path
            fields[field.name] = wide
    everywhere = set(fields).intersection(*(schema.arrow.names for _, schema in named))
    # A column stays INT96 only if every file that has values in it stores it so.
    int96 = {name for _, schema in named for name in schema.int96}
    int96 -= {f.name for _, s in named for f in s.arrow if f.name not in s.int96 and not _T.is_null(f.type)}
    return Schema(
        pa.schema(f if n in everywhere else f.with_nullable(True) for n, f in fields.items()),
        frozenset(int96),
    )


def _type_of(field: pa.Field) -> str:
    shape = ray_tensor_shape(field)
    return f"{field.type} of shape {shape}" if shape else _pandas_type(field) or str(field.type)


def _wider_field(a: pa.Field, b: pa.Field) -> pa.Field | None:
    """Return a field that holds the values of both, with only the metadata that is true of both, or None."""
    if len({ray_tensor_shape(a), ray_tensor_shape(b)} - {None}) > 1:
        return None  # the output would state one shape for both
    typed = [field for field in (a, b) if not _T.is_null(field.type)]
    kind = wider(a.type, b.type)
    if kind is None or len(set(map(_pandas_type, typed))) > 1:
        return None
    wide = (typed[0] if typed else a).with_type(kind).with_nullable(a.nullable or b.nullable)
    if any(enum_values(field) != enum_values(wide) for field in typed):
        wide = _without_enums(wide)
    for field in (b, a):
        if parquet_type := note(field, PARQUET_TYPE):
            if stored_as(field.type) != stored_as(kind):  # the note would not be true of the wider type
                return None
            wide = noted(wide, PARQUET_TYPE, parquet_type)
    return wide


def wider(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """Return a type that holds the values of both, or None. It is `a` itself if that is wide enough."""
    if a == b or _T.is_null(b):
        return a
    if _T.is_null(a):
        return b
    if _T.is_dictionary(a) and _T.is_dictionary(b) and a.ordered == b.ordered:
        values = wider(a.value_type, b.value_type)
        return values and pa.dictionary(wider(a.index_type, b.index_type) or pa.int64(), values, a.ordered)
    if (buffers.plain_type(a), buffers.plain_type(b)) != (a, b):
        # Tensors would lose their shape.
        tensors = any(isinstance(kind, pa.FixedShapeTensorType) for kind in (a, b))
        return None if tensors else wider(buffers.plain_type(a), buffers.plain_type(b))
    if buffers.is_string(a) and buffers.is_string(b):
        return a
    if buffers.is_binary(a) and buffers.is_binary(b):
        return pa.binary() if _T.is_fixed_size_binary(a) else a
    if _T.is_timestamp(a) and _T.is_timestamp(b) and a.tz == b.tz:
        return max(a, b, key=lambda kind: _UNITS.index(kind.unit))
    if buffers.is_number(a) and buffers.is_number(b):
        return _wider_number(a, b)
    return _wider_container(a, b)


def _wider_number(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    if not (_T.is_decimal(a) or _T.is_decimal(b)):
        dtype = np.promote_types(a.to_pandas_dtype(), b.to_pandas_dtype())
        if dtype.kind == "f" and _T.is_integer(a) and _T.is_integer(b):  # uint64 with a signed integer
            return None
        # int64 with a float becomes float64, by a cast that fails rather than round.
        return pa.from_numpy_dtype(dtype)
    if _T.is_floating(a) or _T.is_floating(b):
        return None
    sizes = [  # the digits before and after the point
        (t.precision - t.scale, t.scale) if _T.is_decimal(t) else (min(t.bit_width // 3 + 1, 20), 0)
        for t in (a, b)
    ]
    whole, scale = map(max, zip(*sizes, strict=True))
    return pa.decimal128(whole + scale, scale) if whole + scale <= 38 else None


def _wider_container(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    if buffers.is_list(a) and buffers.is_list(b):
        item = _wider_field(a.value_field, b.value_field)
        if item is not None and _T.is_fixed_size_list(a) and getattr(b, "list_size", None) == a.list_size:
            return pa.list_(item, a.list_size)
        if item is not None and not _T.is_fixed_size_list(a) and item == a.value_field:
            return a
        return item and (pa.large_list if _T.is_large_list(a) else pa.list_)(item)
    if _T.is_map(a) and _T.is_map(b):
        key, item = _wider_field(a.key_field, b.key_field), _wider_field(a.item_field, b.item_field)
        return key and item and pa.map_(key, item)
    if _T.is_struct(a) and _T.is_struct(b):
        try:
            return pa.struct(unify([("", Schema(pa.schema(list(kind)))) for kind in (a, b)]).arrow)
        except DungeonBatchError:
            return None
    return None


def stored_as(kind: pa.DataType) -> pa.DataType:
    """Return the type without the distinctions that only Arrow makes. Equal results mean equal Parquet columns."""
    if _T.is_dictionary(kind):
        return stored_as(kind.value_type)
    if buffers.is_list(kind):
        return pa.list_(kind.value_field.with_type(stored_as(kind.value_type)))
    if _T.is_struct(kind):
        return pa.struct(field.with_type(stored_as(field.type)) for field in kind)
    if buffers.is_string(kind):
        return pa.string()
    return pa.binary() if buffers.is_binary(kind) and not _T.is_fixed_size_binary(kind) else kind


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Return the batch with the schema's columns: cast where the batch has them, and null where it does not."""
    own = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns = [cast(own[f.name], f) if f.name in own else _nulls(len(batch), f.type) for f in schema]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _nulls(count: int, kind: pa.DataType) -> pa.Array:
    """Return `count` nulls. `pa.nulls` makes required struct fields null too, which pyarrow < 27 cannot write."""
    if _T.is_struct(kind):
        with suppress(pa.ArrowNotImplementedError):
            return pa.array([None] * count, kind)
    return pa.nulls(count, kind)


def cast(column: pa.Array, field: pa.Field) -> pa.Array:
    """Return the column as the field's type. Refuse a cast that would change a value."""
    if column.type == field.type:
        return column
    if _T.is_null(column.type):
        return _nulls(len(column), field.type)
    try:
        try:
            return buffers.plain(column).cast(field.type)
        except pa.ArrowNotImplementedError:  # Arrow has no casts among some list types
            return pa.array(column.to_pylist(), field.type)
    except (pa.ArrowException, OverflowError) as error:
        raise DungeonBatchError(
            f"Column {quoted(field.name)} cannot become {field.type}, as other files need, without changing a value "
            f"({error}). Leave it out with {option('drop')}, or give the files separate outputs."
        ) from None


def refuse_lacking_types(path: str, fields: Iterable[pa.Field]) -> None:
    """Raise UnsupportedFileError if one of the columns has a type that pyarrow lacks."""
    for field in fields:
        if cause := note(field, LACKING_TYPE):
            raise UnsupportedFileError(
                f"Column {quoted(field.name)} in {path} has a type that pyarrow lacks ({cause.decode()}). "
                f"Leave it out with {option('drop')}, or write it as another type."
            )
