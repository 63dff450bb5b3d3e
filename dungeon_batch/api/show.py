from collections.abc import Mapping
from typing import Any

from dungeon_batch.options import DEFAULTS, checked, documented
from dungeon_batch.reporting import finding
from dungeon_batch.reporting.walk import Walk


@documented
def show(
    target: str,
    *,
    row: int | None = None,
    id: int | str | None = None,
    format: str | None = None,
    as_files: bool = False,
    header: str = DEFAULTS["header"],
    column: str | None = None,
    cell_type: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Walk:
    """One dungeon with its optimal route: a grid as text or, with `row` or `id`, one in a file or an output."""
    return finding.find(checked("show", locals()))
