"""The dungeons behind the rows of a part: rebuilt from the recipe, or read from the part or its input."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.engine.storage.digests import StretchDigest
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import StorageError
from dungeon_batch.generation.draw import draw
from dungeon_batch.grids.batch import Batch
from dungeon_batch.grids.decode import decode
from dungeon_batch.grids.layout import Layout, detect
from dungeon_batch.inputs.describe import reopen
from dungeon_batch.inputs.read import FileState, rows_at
from dungeon_batch.outputs.contents import Part
from dungeon_batch.outputs.output import Output
from dungeon_batch.outputs.receipts import GenerateReceipt, Input, Source


class Found(NamedTuple):
    """What lies at an input's path now."""

    state: FileState
    source: Source


def look_for(
    stores: Stores, inputs: Sequence[Input], digests: Callable[[Sequence[Source]], Mapping[Source, object]]
) -> dict[str, Found]:
    """Return, by id, whether each input is still there. Only a file that has been touched is given to `digests`."""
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
    """Return no state if only the file's bytes can tell."""
    try:
        entry = stores.stat(input.path)
    except StorageError:
        return FileState.OUT_OF_REACH, input.source
    if entry is None:
        return FileState.GONE, input.source
    source = replace(input.source, version=entry.version, stamp=entry.stamp)
    if entry.size != input.size or entry.is_dir or entry.is_special:
        return FileState.CHANGED, source
    if not input.digest:  # formats 1 and 2 have only this to go by
        return FileState.SAME if entry.version == input.version else FileState.CHANGED, source
    return FileState.SAME if source == input.source else None, source


def dungeon_at(stores: Stores, output: Output, part: Part, row: int) -> Batch | str:
    """Return the dungeon at a row of a part, or why it cannot be had."""
    if isinstance(part.receipt, GenerateReceipt):
        return next(generated_dungeons(stores, part, np.array([row])))
    segment, input_row = part.segment_at(row)
    if part.receipt.holds_dungeons(segment):
        return next(_read(stores, part.file, segment.layout, np.array([row])))

    def digests(sources: Iterable[Source]) -> dict[Source, str]:
        return {s: StretchDigest(stores.of(s.path), s.path, s.size, range(s.size)).finish() for s in sources}

    ((state, source),) = look_for(stores, [output.input_of(segment)], digests).values()
    if state is not FileState.SAME:
        return f"{source.path} is {state}, and the output did not keep its dungeons"
    return next(_read(stores, source, segment.layout, np.array([input_row])))


def generated_dungeons(stores: Stores, part: Part, rows: Array) -> Iterator[Batch]:
    """Yield the dungeons at sorted rows of a generated part, some at a time."""
    assert isinstance(part.receipt, GenerateReceipt)
    settings = part.receipt.settings
    if (recipe := settings.recipe).is_built_in:
        for first in range(0, len(rows), recipe.batch_rows):
            yield draw(recipe, part.receipt.start + rows[first : first + recipe.batch_rows]).batch
    else:
        schema = pa.schema((name, column.type) for name, column in settings.columns.items())
        yield from _read(stores, part.file, detect(schema, "dungeon", recipe.cell_dtype.name), rows)


def _read(stores: Stores, source: Source, layout: Layout, rows: Array) -> Iterator[Batch]:
    for chosen in rows_at(stores, reopen(stores, source), layout.columns, rows):
        yield decode(chosen.table, layout).take(chosen.places)
