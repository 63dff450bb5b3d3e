from typing import Any

from dungeon_batch.grids import objects
from dungeon_batch.options import DEFAULTS, checked, documented


@documented
def min_hp(grid: Any, *, header: str = DEFAULTS["header"]) -> int:
    """The least starting health for one dungeon."""
    return int(objects.decode_one(checked("min_hp", locals()).grid).min_hps()[0])
