from typing import TypeVar, cast

from dungeon_batch.frames import arrays
from dungeon_batch.options import documented

Stack = TypeVar("Stack")


@documented
def solve_array(stack: Stack) -> Stack:
    """The answers as an int64 array of the same kind. A Dask array stays lazy. An invalid grid is an error."""
    return cast(Stack, arrays.solve_array(stack))
