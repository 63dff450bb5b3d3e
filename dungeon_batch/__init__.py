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
    from dungeon_batch.api.generate import generate
    from dungeon_batch.api.min_hp import min_hp
    from dungeon_batch.api.read import read
    from dungeon_batch.api.report import report
    from dungeon_batch.api.show import show
    from dungeon_batch.api.solve import solve
    from dungeon_batch.api.solve_array import solve_array
    from dungeon_batch.api.solve_frame import solve_frame
    from dungeon_batch.api.status import status
    from dungeon_batch.api.to_numpy import to_numpy
    from dungeon_batch.api.verify import verify
    from dungeon_batch.cli.script import Script
else:
    # Functions load on first use, so that `--help` and a scheduler pay for neither Numba nor Arrow.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "cli.script" if name == "Script" else f"api.{name}"
        return getattr(import_module(f"{__name__}.{module}"), name)

    def __dir__() -> list[str]:
        return __all__
