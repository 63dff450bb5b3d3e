"""A footer's flat list of schema elements, as top-level columns and their leaves."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dungeon_batch.parquet.structs import Repetition, SchemaElement
from dungeon_batch.parquet.thrift import Malformed

_REPETITIONS = (None, *Repetition)
_LAST_FIELD = 10  # of SchemaElement


class Leaf(NamedTuple):
    """A Parquet column: each row group has one chunk of it."""

    number: int
    element: SchemaElement
    path: list[bytes]
    max_repetition: int
    max_definition: int


class Column(NamedTuple):
    """A top-level column."""

    name: str
    elements: list[SchemaElement]
    leaves: list[Leaf]


def columns_of(schema: Sequence[SchemaElement]) -> list[Column]:
    elements, columns, leaves = iter(schema), list[Column](), list[Leaf]()

    def descend(path: list[bytes], repetition: int, definition: int) -> Iterator[SchemaElement]:
        element = next(elements, None)
        if element is None or element.repetition_type not in _REPETITIONS:
            raise Malformed("the schema is not a tree of columns")
        if any(0 < field.id <= _LAST_FIELD for field in element.unknown):
            raise Malformed("a field of the schema has the wrong type")
        yield element
        path = [*path, element.name]
        repetition += element.repetition_type == Repetition.REPEATED
        definition += bool(element.repetition_type)
        if not element.num_children and element.type is not None:
            leaves.append(Leaf(len(leaves), element, path, repetition, definition))
        for _ in range(element.num_children or 0):
            yield from descend(path, repetition, definition)

    for _ in range(next(elements).num_children or 0):
        first = len(leaves)
        nodes = list(descend([], 0, 0))
        columns.append(Column(nodes[0].name.decode(), nodes, leaves[first:]))
    if next(elements, None) is not None:
        raise Malformed("the schema has columns outside its root")
    return columns
