"""Find the dungeons in each described file."""

from collections.abc import Sequence
from dataclasses import replace

from dungeon_batch.errors import DamagedFileError, DungeonBatchError
from dungeon_batch.grids.decode import refuse_guessing
from dungeon_batch.grids.layout import Layout, detect
from dungeon_batch.inputs import reading
from dungeon_batch.inputs.files import InputFile, distinct
from dungeon_batch.inputs.formats.format import Request
from dungeon_batch.settings import SolveSettings
from dungeon_batch.stores.registry import Stores


def with_layouts(stores: Stores, files: Sequence[InputFile], settings: SolveSettings) -> list[InputFile]:
    """Find each file's dungeons, or refuse the job. A file with no rows need not have any."""
    layouts: dict[int, Layout] = {}
    for file in distinct([file for file in files if file.source.rows]):
        try:
            layouts[id(file.schema)] = _layout(stores, file, settings)
        except DungeonBatchError as error:
            raise DungeonBatchError(f"{file.source.path}: {error}") from None
    return [replace(file, layout=layouts.get(id(file.schema))) for file in files]


def _layout(stores: Stores, file: InputFile, settings: SolveSettings) -> Layout:
    layout = detect(file.schema.arrow, settings.column, settings.cell_type)
    settings.added.check_route_column(file.schema.arrow)
    if layout.untyped:
        try:
            sample = next(reading.batches(stores, next(file.pieces()), Request(layout.columns)))
        except DamagedFileError:
            return layout  # its partition will meet the damage, and report it with the rest
        refuse_guessing(sample, layout)
    return layout
