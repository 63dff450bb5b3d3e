"""Solve millions of Dungeon Game grids from Parquet on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING

from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.version import __version__

__all__ = [
    "DungeonBatchError",
    "Report",
    "Summary",
    "Verification",
    "__version__",
    "generate",
    "min_hp",
    "read",
    "report",
    "solve",
    "solve_frame",
    "verify",
]

if TYPE_CHECKING:
    from dungeon_batch.api.generate import generate
    from dungeon_batch.api.read import read
    from dungeon_batch.api.report import report
    from dungeon_batch.api.solve import solve
    from dungeon_batch.api.solve_frame import min_hp, solve_frame
    from dungeon_batch.api.verify import verify
    from dungeon_batch.results import Report, Summary, Verification
else:
    # Loaded on first use, so that `--help` and a scheduler pay for neither Numba nor Arrow.
    _HOMES = {
        **dict.fromkeys(("min_hp", "solve_frame"), "api.solve_frame"),
        **dict.fromkeys(("Report", "Summary", "Verification"), "results"),
        **{name: f"api.{name}" for name in ("generate", "read", "report", "solve", "verify")},
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
