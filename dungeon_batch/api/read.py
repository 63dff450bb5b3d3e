from collections.abc import Mapping, Sequence
from typing import Any

import dask.dataframe as dd

from dungeon_batch.checks import Names, PathLike
from dungeon_batch.frames import read_frame
from dungeon_batch.options import DEFAULTS, checked, documented


@documented
def read(
    path: PathLike | Sequence[PathLike],
    columns: Names = None,
    filters: Any = None,
    unfinished: bool = False,
    *,
    format: str | None = None,
    as_files: bool = False,
    header: str = DEFAULTS["header"],
    column: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> dd.DataFrame:
    """Read lazily, with list and nullable columns intact. An output must be finished, and is read by its seal."""
    return read_frame.read(checked("read", locals()))
