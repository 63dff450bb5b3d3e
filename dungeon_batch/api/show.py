from collections.abc import Mapping
from typing import Any

from dungeon_batch.options import DEFAULTS, checked, documented
from dungeon_batch.reporting import show as finding
from dungeon_batch.reporting.drawing import Drawing


@documented
def show(
    target: Any,
    *,
    row: int | None = None,
    id: int | str | None = None,
    format: str | None = None,
    as_files: bool = False,
    header: str = DEFAULTS["header"],
    column: str | None = None,
    cell_type: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Drawing:
    """One dungeon with its optimal route, as an object that displays itself.

    The target is whatever `min_hp` takes, or a path. Where that holds several dungeons, `row` or `id` chooses.
    """
    return finding.find(checked("show", locals()))
