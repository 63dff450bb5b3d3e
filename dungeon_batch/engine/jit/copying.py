"""Compiled loops that copy integers and bytes."""

from dungeon_batch.engine.jit.compiling import Array, kernel


@kernel
def narrow(values: Array, narrowed: Array) -> bool:
    """Copy signed integers into a narrower type, and return True if all of them fitted."""
    changed = 0
    for k in range(len(values)):
        narrowed[k] = values[k]
        changed |= narrowed[k] ^ values[k]
    return changed == 0


@kernel
def gather(items: Array, starts: Array, counts: Array, gathered: Array) -> None:
    """Copy the runs of `counts[d]` items from `starts[d]` into `gathered`, one after another."""
    at = 0
    for d in range(len(starts)):
        source, target = items[starts[d] : starts[d] + counts[d]], gathered[at : at + counts[d]]
        for k in range(len(source)):
            target[k] = source[k]
        at += counts[d]
