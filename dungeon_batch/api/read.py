from collections.abc import Mapping, Sequence
from typing import Any

import dask.dataframe as dd

from dungeon_batch.checks import PathLike
from dungeon_batch.options import checked, documented
from dungeon_batch.pipeline import lazy_frame


@documented
def read(
    path: PathLike | Sequence[PathLike], *, storage_options: Mapping[str, Any] | None = None
) -> dd.DataFrame:
    """Read lazily, with list and nullable columns intact. An output must be finished, and is read by its seal."""
    return lazy_frame.read(checked("read", locals()))
