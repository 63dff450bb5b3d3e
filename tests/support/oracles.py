"""Slow, plain definitions that share no idea with the code that they check."""

from itertools import accumulate, combinations

from dungeon_batch.verification.reference import plain_dp


def all_routes(grid):
    steps = len(grid) + len(grid[0]) - 2
    for downs in combinations(range(steps), len(grid) - 1):
        yield "".join("D" if k in downs else "R" for k in range(steps))


def places(route):
    return [(route[:k].count("D"), route[:k].count("R")) for k in range(len(route) + 1)]


def health_needed(grid, route):
    if set(route) - set("RD") or places(route)[-1] != (len(grid) - 1, len(grid[0]) - 1):
        return None
    return 1 - min(0, *accumulate(grid[i][j] for i, j in places(route)))


def _walk(grid, prefers_right):
    route, i, j = "", 0, 0
    while (i, j) != (len(grid) - 1, len(grid[0]) - 1):
        right = i == len(grid) - 1 or (j < len(grid[0]) - 1 and prefers_right(i, j))
        route, i, j = route + "DR"[right], i + (not right), j + right
    return route


def labels(grid):
    need, cells = plain_dp.need_table(grid), [cell for row in grid for cell in row]
    route = _walk(grid, lambda i, j: need[i][j + 1] <= need[i + 1][j])
    along = [grid[i][j] for i, j in places(route)]
    totals = list(accumulate(along))
    lowest = totals.index(min(totals))
    worst = min(along[: lowest + 1])
    trap = places(route)[along.index(worst)] if worst < 0 else (None, None)
    return {
        "min_hp": need[0][0],
        "route": route,
        **dict(
            zip(
                ("lowest_row", "lowest_col", "trap_row", "trap_col"),
                (*places(route)[lowest], *trap),
                strict=True,
            )
        ),
        "need": need,
        "greedy_hp": health_needed(grid, _walk(grid, lambda i, j: grid[i][j + 1] >= grid[i + 1][j])),
        "cell_count": len(cells),
        "cell_min": min(cells),
        "cell_max": max(cells),
        "cell_sum": sum(cells),
        "trap_count": sum(cell < 0 for cell in cells),
    }


def philox(seed, counter):
    (c0, c1, c2, c3), k0, k1 = counter, seed % 2**32, seed >> 32
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(c0 * 0xD2511F53, 2**32), divmod(c2 * 0xCD9E8D57, 2**32)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return [c0, c1, c2, c3]


def uniform(seed, purpose, id, attempt, count, low, high):
    """The stream as docs/reference/random-stream.md defines it."""
    span = high - low + 1
    digits = 4 if span <= 64 else 2 if span <= 4096 else 1
    values, outcomes = [], span**digits
    for k in range(-(-count // digits)):
        for retry in range(256):
            word = philox(seed, (purpose << 28 | k // 4, attempt | retry << 24, id % 2**32, id >> 32))[k % 4]
            if word * outcomes % 2**32 >= 2**32 % outcomes:
                break
        number = word * outcomes >> 32
        values += [low + number // span**place % span for place in reversed(range(digits))]
    return values[:count]
