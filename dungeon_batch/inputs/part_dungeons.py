"""Find the dungeons behind the rows of a part: draw them from its recipe, or read them from it or its input."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.engine.storage.versions import StretchDigest
from dungeon_batch.errors import StorageError
from dungeon_batch.generation.draw import draw
from dungeon_batch.generation.recipe import Recipe
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.decode import decode
from dungeon_batch.grids.layout import Layout, detect
from dungeon_batch.inputs.describe import reopen
from dungeon_batch.inputs.read import FileState, rows_at
from dungeon_batch.outputs.contents import Part
from dungeon_batch.outputs.output import Output
from dungeon_batch.outputs.receipts import GenerateReceipt, Input, Segment, SolveReceipt, Source


class Found(NamedTuple):
    """The file that is now at an input's path, and how it compares with the one that was solved."""

    state: FileState
    source: Source


def look_for(
    stores: Stores, inputs: Sequence[Input], digests: Callable[[Sequence[Source]], Mapping[Source, object]]
) -> dict[str, Found]:
    """Return the state of each input, by id. `digests` is asked only about files whose metadata has changed."""
    store = stores.most_concurrent(input.path for input in inputs)
    looks = store.in_parallel(lambda input: _look(stores, input), inputs)
    digest_of = digests([source for state, source in looks if state is None])
    found = {}
    for input, (state, source) in zip(inputs, looks, strict=True):
        if state is None and not isinstance(digest_of[source], str):
            state = FileState.OUT_OF_REACH
        state = state or (FileState.SAME if digest_of[source] == input.digest else FileState.CHANGED)
        # Another file may have taken an archived input's name.
        found[input.id] = Found(
            FileState.GONE if state is FileState.CHANGED and input.archived else state, source
        )
    return found


def _look(stores: Stores, input: Input) -> tuple[FileState | None, Source]:
    """Return an input's state by its metadata alone, or None if only its bytes can tell."""
    try:
        entry = stores.stat(input.path)
    except StorageError:
        return FileState.OUT_OF_REACH, input.source
    if entry is None:
        return FileState.GONE, input.source
    source = replace(input.source, version=entry.version, stamp=entry.stamp)
    if entry.size != input.size or entry.is_dir or entry.is_special:
        return FileState.CHANGED, source
    if not input.digest:  # formats 1 and 2 record no digest
        return FileState.SAME if entry.version == input.version else FileState.CHANGED, source
    return FileState.SAME if source == input.source else None, source


@dataclass(frozen=True, slots=True)
class Location:
    """Where the dungeons of some rows of a part are: in a recipe, in the part, in its input, or nowhere."""

    rows: range  # of the part: one segment, or all of a generated part
    segment: Segment | None = None
    layout: Layout | None = None  # of the dungeons in `input`, or else in the part; None if neither has them
    route_column: str | None = None
    input: Source | None = None  # set only if the part lacks the dungeons or the routes
    recipe: Recipe | None = None
    lacks_routes: bool = False

    @property
    def has_dungeons(self) -> bool:
        return bool(self.layout or self.recipe)

    @property
    def columns(self) -> list[str]:
        """The columns that the rows were solved from."""
        return [*self.layout.columns, *filter(None, [self.route_column])] if self.layout else []

    @property
    def shift(self) -> int:
        """What to add to a row's number in the part to get its number in the input."""
        return self.segment.first_row - self.rows.start if self.segment else 0


def locate_generated(part: Part) -> Location:
    """Return the location of a generated part's dungeons. A custom generator is never run again."""
    assert isinstance(part.receipt, GenerateReceipt)
    recipe, schema = part.receipt.settings.recipe, part.schema.arrow
    layout = detect(schema, "dungeon", recipe.cell_dtype.name) if "dungeon" in schema.names else None
    return Location(range(part.receipt.rows), layout=layout, recipe=recipe if recipe.is_built_in else None)


def locate_solved(
    part: Part, offset: int, segment: Segment, find_input: Callable[[str], Found], routes: str | None = None
) -> Location:
    """Return the location of a segment's dungeons, and of its column `routes` if one is given.

    The segment begins at row `offset`. `find_input` gets its input's id, but only if the part lacks something.
    """
    receipt = part.receipt
    assert isinstance(receipt, SolveReceipt)
    rows, kept = range(offset, offset + segment.rows), receipt.holds_dungeons(segment)
    if kept and (routes is None or receipt.settings.keeps(routes)):
        return Location(rows, segment, segment.layout, routes)
    state, source = find_input(segment.input)
    if state is FileState.SAME:
        return Location(rows, segment, segment.layout, routes, source)
    return Location(rows, segment, segment.layout, lacks_routes=True) if kept else Location(rows, segment)


def dungeon_at(stores: Stores, output: Output, part: Part, row: int) -> Batch | str:
    """Return the dungeon at a row of a part, or a message that says why it is not available."""
    if isinstance(part.receipt, GenerateReceipt):
        return next(generated_dungeons(stores, part, np.array([row])))

    def digests(sources: Iterable[Source]) -> dict[Source, str]:
        return {s: StretchDigest(stores.of(s.path), s.path, s.size, range(s.size)).finish() for s in sources}

    @cache
    def find_input(id: str) -> Found:
        return look_for(stores, [output.contents.inputs[id]], digests)[id]

    segment, input_row = part.segment_at(row)
    location = locate_solved(part, row - (input_row - segment.first_row), segment, find_input)
    if not location.has_dungeons:
        state, source = find_input(segment.input)
        return f"{source.path} is {state}, and the output did not keep its dungeons"
    return next(_dungeons(stores, part, location, np.array([row])))


def generated_dungeons(stores: Stores, part: Part, rows: Array) -> Iterator[Batch]:
    """Yield the dungeons at sorted rows of a generated part, a batch at a time."""
    return _dungeons(stores, part, locate_generated(part), rows)


def _dungeons(stores: Stores, part: Part, location: Location, rows: Array) -> Iterator[Batch]:
    if (recipe := location.recipe) and isinstance(part.receipt, GenerateReceipt):
        for first in range(0, len(rows), recipe.batch_rows):
            yield draw(recipe, part.receipt.start + rows[first : first + recipe.batch_rows]).batch
        return
    assert location.layout
    source, rows = (location.input, rows + location.shift) if location.input else (part.file, rows)
    for chosen in rows_at(stores, reopen(stores, source), location.layout.columns, rows):
        yield decode(chosen.table, location.layout).take(chosen.places)
