"""The Arrow type that holds a JSON field's values exactly, learnt a batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa

_DEEPEST, _MOST_KEYS = 16, 256  # beyond these, a field stays JSON text
_EXACT_IN_A_FLOAT = 2**53
_SCALARS = {bool: pa.bool_(), str: pa.string(), float: pa.float64()}


@dataclass(slots=True)
class Seen:
    """What the values of a field have been so far."""

    types: set[type] = field(default_factory=set)  # `object` stands for a value that no type holds
    least: int = 0
    greatest: int = 0
    items: "Seen | None" = None
    fields: dict[str, "Seen"] = field(default_factory=dict)

    @staticmethod
    def of(values: Sequence[Any], depth: int = 0) -> "Seen":
        types = set(map(type, values))
        seen = Seen(types - {type(None)})

        def only(kind: type) -> Sequence[Any]:
            return values if len(types) == 1 else [value for value in values if type(value) is kind]

        if depth > _DEEPEST:
            return Seen({object})
        if int in seen.types:
            integers = only(int)
            seen.least, seen.greatest = min(integers), max(integers)
        if list in seen.types:
            seen.items = Seen.of(list(chain.from_iterable(only(list))), depth + 1)
        if dict in seen.types:
            objects = only(dict)
            if len(keys := dict.fromkeys(chain.from_iterable(objects))) > _MOST_KEYS:
                return Seen({object})
            seen.fields = {key: Seen.of([value.get(key) for value in objects], depth + 1) for key in keys}
        return seen

    def add(self, other: "Seen") -> None:
        self.types |= other.types
        self.least, self.greatest = min(self.least, other.least), max(self.greatest, other.greatest)
        if other.items:
            self.items = self.items or Seen()
            self.items.add(other.items)
        add_fields(self.fields, other.fields)
        if object in self.types or len(self.fields) > _MOST_KEYS:
            self.types, self.fields = {object}, {}

    def arrow_type(self) -> pa.DataType:
        """JSON text, where no other type would do."""
        exact = self._exact_type()
        return pa.json_() if exact is None else exact

    def _exact_type(self) -> pa.DataType | None:
        if self.types == {int, float}:
            return pa.float64() if max(-self.least, self.greatest) <= _EXACT_IN_A_FLOAT else None
        if len(self.types) != 1:
            return None if self.types else pa.null()
        (kind,) = self.types
        if kind is int and self.least >= -(2**63) and self.greatest < 2**63:
            return pa.int64()
        if kind is int and self.least >= 0 and self.greatest < 2**64:
            return pa.uint64()
        if self.items:
            item = self.items._exact_type()
            return None if item is None else pa.list_(item)
        if self.fields:
            fields = {name: seen._exact_type() for name, seen in self.fields.items()}
            return None if None in fields.values() else pa.struct(fields)
        return _SCALARS.get(kind)


def add_fields(fields: dict[str, Seen], others: dict[str, Seen]) -> None:
    for name, seen in others.items():
        fields.setdefault(name, Seen()).add(seen)
