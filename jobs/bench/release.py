"""An earlier release as one more peer. It is taken from git, and runs with this environment's libraries."""

import compileall
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from bench import inputs
from bench.harness import OUT, WARMING_ROWS, Bench, Command

NAME, COMMIT = "release 1.1", "7f6f2b5"
_CHECKOUT = Path(__file__).parents[2]


@cache
def tree(root: Path, checkout: Path = _CHECKOUT, commit: str = COMMIT) -> Path | None:
    """Return a directory under `root` that holds the release's package, or None if git cannot give it."""
    directory, archive = root / f"release-{commit}", root / "release.zip"
    if not directory.exists():
        command = ["git", "-C", str(checkout), "archive", "--output", str(archive), commit, "dungeon_batch"]
        if not shutil.which("git") or subprocess.run(command, capture_output=True).returncode:
            archive.unlink(missing_ok=True)
            print(f"  {NAME} is left out: it needs git, and a clone that has commit {commit}.", flush=True)
            return None
        shutil.rmtree(draft := root / "draft", ignore_errors=True)
        shutil.unpack_archive(archive, draft)
        archive.unlink()
        draft.rename(directory)
    compileall.compile_dir(directory, quiet=1)
    return directory


def python(directory: Path) -> Command:
    """Return an interpreter that imports the package from there. With no -P, the working directory would win."""
    return [shutil.which("env"), f"PYTHONPATH={directory}", sys.executable, "-P"]


def solving(bench: Bench, encoding: str, source: Path, *flags: object) -> dict[str, Command]:
    """Return the release's `solve` by its name, with its kernels compiled; or nothing, if it is left out."""
    if (directory := tree(bench.root)) is None:
        return {}
    solve = [*python(directory), "-m", "dungeon_batch", "solve", "--output", OUT, *flags]
    bench.prepare([*solve, inputs.cached(bench.root, encoding, WARMING_ROWS, files=1)])
    return {NAME: [*solve, source]}
