from typing import Any

import numpy as np
from numpy.typing import NDArray

from dungeon_batch.frames import arrays
from dungeon_batch.options import DEFAULTS, checked, documented


@documented
def to_numpy(
    frame: Any,
    column: str | None = None,
    pad: int | None = None,
    *,
    header: str = DEFAULTS["header"],
    cell_type: str | None = None,
) -> NDArray[np.int32]:
    """A frame's grids, in any encoding, as one int32 array of shape (N, H, W). An invalid grid is an error."""
    return arrays.to_numpy(checked("to_numpy", locals()))
