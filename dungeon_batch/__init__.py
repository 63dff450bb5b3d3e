"""Solve millions of Dungeon Game grids on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING

from dungeon_batch.errors import DungeonBatchError, UsageError
from dungeon_batch.results import (
    Report,
    Status,
    Summary,
    TooManyRejectsError,
    Verification,
    VerificationError,
)
from dungeon_batch.version import __version__

__all__ = [
    "DungeonBatchError",
    "Report",
    "Script",
    "Status",
    "Summary",
    "TooManyRejectsError",
    "UsageError",
    "Verification",
    "VerificationError",
    "__version__",
    "generate",
    "min_hp",
    "read",
    "report",
    "show",
    "solve",
    "solve_array",
    "solve_frame",
    "status",
    "to_numpy",
    "verify",
]

if TYPE_CHECKING:
    from dungeon_batch.api import (
        generate,
        min_hp,
        read,
        report,
        show,
        solve,
        solve_array,
        solve_frame,
        status,
        to_numpy,
        verify,
    )
    from dungeon_batch.cli.main import Script
else:
    # These load on first use, since schedulers and workers import the package and need none of them.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "cli.main" if name == "Script" else "api"
        return getattr(import_module(f"{__name__}.{module}"), name)

    def __dir__() -> list[str]:
        return __all__
