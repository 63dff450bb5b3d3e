from typing import TypeVar, cast

from dungeon_batch.options import documented
from dungeon_batch.pipeline import stacks

Stack = TypeVar("Stack")


@documented
def solve_array(stack: Stack) -> Stack:
    """The answers as an int64 array of the same kind. A Dask array stays lazy. An invalid grid is an error."""
    return cast(Stack, stacks.solve_array(stack))
