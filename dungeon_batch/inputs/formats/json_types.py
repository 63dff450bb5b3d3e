"""Find the Arrow type that holds a JSON field's values exactly, across batches and files."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import Raw

from dungeon_batch.engine.schemas import wider
from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.inputs.formats.format import schema_of
from dungeon_batch.outputs.receipts import Scan

GRIDS = {b"dungeon_batch": b"grids"}  # the metadata of the field that holds the text of the grids
_DEEPEST, _MOST_KEYS = 16, 256  # beyond these, a field stays JSON text
_MOST_FIELDS = 1000
_MOST_OBJECTS = 2**22  # of one field in a batch; only a huge line has more, and its field stays JSON text
_EXACT_IN_A_FLOAT = 2**53
_SCALARS = {"bool": pa.bool_(), "str": pa.string(), "float": pa.float64()}


class FieldTypes(msgspec.Struct, omit_defaults=True):
    """The types and integer range of a field's values so far. Scans store it as JSON."""

    types: list[str] = []  # sorted names of Python's types; "object" stands for a value that no type holds
    least: int = 0
    greatest: int = 0
    items: "FieldTypes | None" = None
    fields: dict[str, "FieldTypes"] = {}

    @staticmethod
    def of(values: Sequence[Any], depth: int = 0) -> "FieldTypes":
        if depth > _DEEPEST:
            return FieldTypes(["object"])
        types = set(map(type, values))
        seen = FieldTypes(sorted(kind.__name__ for kind in types - {type(None)}))

        def only(kind: type) -> Sequence[Any]:
            return values if len(types) == 1 else [value for value in values if type(value) is kind]

        if int in types:
            integers = only(int)
            seen.least, seen.greatest = max(min(integers), -(2**63) - 1), min(max(integers), 2**64)
        if list in types:
            seen.items = FieldTypes.of(list(chain.from_iterable(only(list))), depth + 1)
        if dict in types:
            objects = only(dict)
            if len(keys := dict.fromkeys(chain.from_iterable(objects))) > _MOST_KEYS:
                return FieldTypes(["object"])
            seen.fields = {
                key: FieldTypes.of([value.get(key) for value in objects], depth + 1) for key in keys
            }
        return seen

    def add(self, other: "FieldTypes") -> None:
        self.types = sorted({*self.types, *other.types})
        self.least, self.greatest = min(self.least, other.least), max(self.greatest, other.greatest)
        if other.items:
            self.items = self.items or FieldTypes()
            self.items.add(other.items)
        add_fields(self.fields, other.fields)
        if "object" in self.types or len(self.fields) > _MOST_KEYS:
            self.types, self.fields = ["object"], {}

    def arrow_type(self) -> pa.DataType:
        """Return the exact type, or JSON text if there is none."""
        exact = self._exact_type()
        return pa.json_() if exact is None else exact

    def _exact_type(self) -> pa.DataType | None:
        if self.types == ["float", "int"]:
            return pa.float64() if max(-self.least, self.greatest) <= _EXACT_IN_A_FLOAT else None
        if len(self.types) != 1:
            return None if self.types else pa.null()
        (kind,) = self.types
        if kind == "int" and self.least >= -(2**63) and self.greatest < 2**63:
            return pa.int64()
        if kind == "int" and self.least >= 0 and self.greatest < 2**64:
            return pa.uint64()
        if self.items:
            item = self.items._exact_type()
            return None if item is None else pa.list_(item)
        if self.fields:
            fields = {name: seen._exact_type() for name, seen in self.fields.items()}
            return None if None in fields.values() else pa.struct(fields)
        return _SCALARS.get(kind)


def decoded(text: bytes) -> Any:
    """Return the value of a JSON text, which may hold NaN and Infinity."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # NaN or Infinity; a number beyond the floats fails again
        return json.loads(text, parse_float=msgspec.json.decode)


def types_of(raws: Sequence[Raw]) -> FieldTypes:
    """Return the types of undecoded values. Those that are too many or too odd to decode stay text."""
    text = msgspec.json.encode(raws)
    if len(text) <= _MOST_OBJECTS or sum(map(text.count, b'[{"')) <= _MOST_OBJECTS:
        with suppress(ValueError, msgspec.DecodeError, RecursionError):
            return FieldTypes.of(decoded(text))
    return FieldTypes(["str" if all(bytes(raw)[:1] in b'"n' for raw in raws) else "object"])


def refuse_too_many(path: str, names: Collection[str]) -> None:
    if len(names) > _MOST_FIELDS:
        raise DungeonBatchError(
            f"The records of {path} have more than {_MOST_FIELDS:,} fields. Write a record for each dungeon, "
            'such as {"name": "cave", "grid": [[1]]}, with the same fields in all.'
        )


def add_fields(fields: dict[str, FieldTypes], others: dict[str, FieldTypes]) -> None:
    """Merge the types of `others` into `fields`."""
    for name, seen in others.items():
        fields.setdefault(name, FieldTypes()).add(seen)


def unified(scans: Mapping[str, Scan], archived: Iterable[Scan]) -> dict[str, Scan]:
    """Return the scans of JSON files, by path, with each field typed as if all the rows were in one file.

    Otherwise "3" would be a string in one shard and quoted JSON text in the next.
    """
    decoder, merged = msgspec.json.Decoder(dict[str, FieldTypes]), dict[str, FieldTypes]()
    for text in dict.fromkeys(scan.json_types for scan in (*archived, *scans.values()) if scan.json_types):
        fields = decoder.decode(text)
        add_fields(merged, {_key(name, fields): seen for name, seen in fields.items()})
    types = {key: seen.arrow_type() for key, seen in merged.items()}

    def widened(scan: Scan) -> Scan:
        fields = decoder.decode(scan.json_types)
        schema = pa.schema(
            field.with_type(_type_to_read(fields[field.name].arrow_type(), types[_key(field.name, fields)]))
            if field.metadata != GRIDS
            else field
            for field in schema_of(scan)
        )
        return msgspec.structs.replace(scan, schema=schema.serialize().to_pybytes())

    return {path: widened(scan) for path, scan in scans.items() if scan.json_types}


def _key(name: str, fields: Iterable[str]) -> str:
    """Return the name under which a field is merged: in lower case, unless the file has both spellings."""
    return name if name != name.lower() and name.lower() in fields else name.lower()


def _type_to_read(own: pa.DataType, common: pa.DataType) -> pa.DataType:
    """Return the file's own type if it can be cast to the common one, so that a new file changes few scans."""
    can_cast = pa.types.is_null(own) or (pa.json_() not in (own, common) and wider(common, own) == common)
    return own if can_cast else common
