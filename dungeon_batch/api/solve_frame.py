from typing import TypeVar, cast

from dungeon_batch.checks import Names, Split
from dungeon_batch.frames import solve_frame as in_memory
from dungeon_batch.options import DEFAULTS, checked, documented

Frame = TypeVar("Frame")


@documented
def solve_frame(
    frame: Frame,
    *,
    header: str = DEFAULTS["header"],
    column: str | None = None,
    cell_type: str | None = None,
    keep: Names = None,
    drop: Names = None,
    extras: Names = None,
    split: Split = None,
    route_column: str | None = None,
    prefix: str = "",
    no_timing: bool = False,
    on_error: str = DEFAULTS["on_error"],
) -> Frame:
    """A new frame of the same kind, with the columns that `solve` adds. A lazy frame stays lazy."""
    return cast(Frame, in_memory.solve_frame(checked("solve_frame", locals())))
