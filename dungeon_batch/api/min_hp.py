from typing import Any

from dungeon_batch.grids import objects
from dungeon_batch.options import DEFAULTS, checked, documented
from dungeon_batch.solver import dp


@documented
def min_hp(grid: Any, *, header: str = DEFAULTS["header"]) -> int:
    """The least starting health for one dungeon."""
    chosen = checked("min_hp", locals())
    return int(dp.min_hps(objects.decode_one(chosen.grid, chosen.header))[0])
