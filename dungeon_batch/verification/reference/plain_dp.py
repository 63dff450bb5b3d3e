"""The Dungeon Game in plain Python. `verify` and the tests compare the kernels with it."""

from collections.abc import Sequence

Grid = Sequence[Sequence[int]]


def need_table(grid: Grid) -> list[list[int]]:
    """Return, for each cell, the least health with which the knight can enter it and still reach the end."""
    rows, cols = len(grid), len(grid[0])
    need = [[0] * cols for _ in range(rows)]
    for i in reversed(range(rows)):
        for j in reversed(range(cols)):
            onward = []
            if i + 1 < rows:
                onward.append(need[i + 1][j])
            if j + 1 < cols:
                onward.append(need[i][j + 1])
            need[i][j] = max(1, min(onward, default=1) - grid[i][j])
    return need


def min_hp(grid: Grid) -> int:
    """Return the least starting health that survives some route."""
    return need_table(grid)[0][0]
