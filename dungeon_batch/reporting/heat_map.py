"""A dungeon as coloured squares under its route, of bounded size however large the grid is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dungeon_batch.reporting.walk import Walk

_MOST_SIDE = 48


def heat_map(walk: Walk) -> dict[str, Any]:
    """Return the values for the template's `heat_map`. A large grid is drawn as the means of blocks of cells."""
    height, width = walk.cells.shape
    block = -(-max(height, width) // _MOST_SIDE)
    tops, lefts = np.arange(0, height, block), np.arange(0, width, block)
    talls, wides = np.diff([*tops, height]), np.diff([*lefts, width])
    sums = np.add.reduceat(np.add.reduceat(walk.cells, tops, 0, dtype=np.int64), lefts, 1)
    means = sums / np.outer(talls, wides)
    strengths = np.abs(means) / max(np.abs(means).max(), 1e-9)
    places = np.concatenate([walk.places[:: -(-len(walk.places) // 1000)], walk.places[-1:]])

    def point(place: Sequence[int]) -> tuple[float, float]:
        return round((place[1] + 0.5) / wides[0], 2), round((place[0] + 0.5) / talls[0], 2)

    return {
        "walk": walk,
        "height": len(tops),
        "width": len(lefts),
        "averaged": means.shape != walk.cells.shape,
        "labelled": max(height, width) <= 20 and np.abs(means).max() < 10_000,
        "digits": max(len(str(int(extreme))) for extreme in (means.min(), means.max())),
        "cells": [
            (j, i, int(means[i, j]), means[i, j] < 0, round(0.8 * strengths[i, j], 2))
            for i, j in np.ndindex(means.shape)
        ],
        "route": " ".join("{},{}".format(*point(place)) for place in places),
        "lowest": point(walk.lowest),
    }
