"""Small loops that turn Arrow's buffers into cells and shapes."""

from dungeon_batch import codes
from dungeon_batch.kernels.jit import Array, kernel


@kernel
def narrow(values: Array, cells: Array) -> bool:
    """Copy signed integers into a narrower type, and say whether all of them fitted."""
    changed = 0
    for k in range(len(values)):
        cells[k] = values[k]
        changed |= cells[k] ^ values[k]
    return changed == 0


@kernel
def measure(heights: Array, widths: Array, starts: Array, cols: Array, found: Array) -> None:
    """Find each nested list's first cell, its width and its faults. A null row has width -1."""
    row = start = 0
    for d in range(len(heights)):
        starts[d], width, code = start, -1, codes.OK
        lines, uneven = widths[row : row + heights[d]], 0
        for k in range(len(lines)):  # in vectors, so that most grids skip the next loop
            uneven |= lines[k] ^ lines[0]
        if len(lines) and lines[0] >= 0 and not uneven:
            width, start, lines = lines[0], start + len(lines) * lines[0], lines[:0]
        for own in lines:
            if own < 0:
                code = max(code, codes.NULL_CELL)
                continue
            if width >= 0 and own != width:
                code = codes.RAGGED
            width = own
            start += own
        if start - starts[d] > codes.MAX_CELLS:
            code = codes.TOO_LARGE
        elif width == 0 or heights[d] == 0:
            code = max(code, codes.EMPTY)
        cols[d], found[d] = width, code
        row += heights[d]


@kernel
def line_offsets(rows: Array, cols: Array, offsets: Array) -> None:
    """Where each row of these grids begins, and the last ends."""
    line = start = 0
    for d in range(len(rows)):
        own, width = offsets[line : line + rows[d]], cols[d]
        for i in range(len(own)):
            own[i] = start + i * width
        line, start = line + rows[d], start + rows[d] * width
    offsets[line] = start


@kernel
def gather(items: Array, starts: Array, counts: Array, gathered: Array) -> None:
    """Copy runs of items, one after another."""
    at = 0
    for d in range(len(starts)):
        source, target = items[starts[d] : starts[d] + counts[d]], gathered[at : at + counts[d]]
        for k in range(len(source)):
            target[k] = source[k]
        at += counts[d]


@kernel
def to_row_major(cells: Array, starts: Array, rows: Array, cols: Array, turned: Array) -> None:
    """Rewrite grids that are stored column by column."""
    for d in range(len(starts)):
        for i in range(rows[d]):
            for j in range(cols[d]):
                turned[starts[d] + i * cols[d] + j] = cells[starts[d] + j * rows[d] + i]
